package policy

import (
	"cmp"
	"fmt"
	"slices"
	"strings"
	"time"

	"rdmad/event"
	"rdmad/internal/prose"
)

// maxListed bounds an incident's lists of consequences and of processes.
const maxListed = 32

// view returns inc as the rest of rdmad sees it.
func (inc *incident) view() event.Incident {
	cause := inc.cause.view()
	v := event.Incident{
		ID: inc.id, State: event.Firing, Change: inc.change, Revision: inc.revision,
		Started: inc.started, Updated: inc.updated,

		Kind: cause.Kind, Scope: cause.Scope, Code: cause.Code, Subject: cause.Subject, QP: cause.QP, Owner: cause.Owner,
		Candidates: inc.cause.lead.Candidates, Link: inc.cause.lead.Link, Rule: inc.cause.treatment.Rule,
		Advice: inc.cause.advice(), Runbook: inc.cause.treatment.Wording.Runbook,

		Severity: inc.status.severity, NodeHealth: inc.status.health,
		Acked: inc.status.acked, Silenced: inc.status.silenced, AwaitsVerdict: inc.status.awaitsVerdict,
		Remedy: inc.remedy, Timeline: slices.Clone(inc.timeline), Evidence: inc.evidence, QPs: inc.pastQPs,
	}
	owners := map[string]bool{}
	for _, f := range inc.faults {
		if f.state != gone {
			v.Faults = append(v.Faults, f.view())
		}
		v.Runbook = cmp.Or(v.Runbook, f.treatment.Wording.Runbook)
		v.QPs += f.qps
		if v.QPN == 0 && f.qps > 0 {
			v.QP = f.lead.QP
		}
		if v.Verdict == "" && f.lead.Verdict != "" {
			v.Peer = f.lead.Peer
			v.Verdict, v.Suspect = f.lead.Verdict, f.lead.Suspect
		}
		if key := f.lead.OwnerKey(); f.isWork() && key != "" && !owners[key] {
			owners[key] = true
			if len(v.Processes) < maxListed {
				v.Processes = append(v.Processes, f.lead.Owner)
			}
		}
		if f != inc.cause && len(v.Impact) < f.impactLimit() {
			v.Impact = append(v.Impact, event.Impact{
				Kind: f.lead.Kind, Severity: f.severity, Message: f.message(), Subject: f.lead.Subject, Over: f.state != active,
			})
		}
	}

	opening := cause.Message
	if inc.cause.state == gone && !inc.cause.isWork() && len(v.Faults) > 0 && inc.change != event.ChangeResolved {
		opening += " (now over)"
	}
	if inc.cause.isKeptOpen() && inc.change != event.ChangeResolved {
		opening += "; it is over for now, and kept open in case it returns"
	}
	v.Message = strings.Join(slices.Concat([]string{opening}, inc.consequences(v.QPs, len(owners))), "; ")
	return v
}

// isKeptOpen reports whether f has ended, and waits longer than usual because it has
// returned before.
func (f *fault) isKeptOpen() bool {
	return f.state == settling && f.treatment.Settle > 0 && f.history.Open.Extension > f.treatment.Settle
}

// impactLimit returns the length of an incident's impact at which f is left out. Owners'
// faults leave room for the node's, however late those come.
func (f *fault) impactLimit() int {
	if f.isWork() {
		return maxListed / 2
	}
	return maxListed
}

// view returns f as it would be told alone.
func (f *fault) view() event.Fault {
	v := event.Fault{
		Kind: f.lead.Kind, Severity: f.severity, Scope: f.treatment.Scope, Message: f.message(), Code: f.lead.Code,
		Subject: f.lead.Subject, QP: f.lead.QP, Owner: f.lead.Owner,
	}
	if f.blame != "" {
		v.Scope = f.blame.Info().Scope
		v.Message += "; at the time, " + f.blame.Info().Title
	}
	return v
}

// message returns f's message, with how often f has happened.
func (f *fault) message() string {
	message := f.lead.Message
	if f.verdict != nil {
		message += "; " + f.verdict.Message
	}
	if own := f.treatment.Wording.Message; own != "" {
		message = expand(own, &f.lead)
	}
	// A raised event's message has a count of its own.
	if f.episodes.Count < 2 || f.raisedBy != "" {
		return message
	}
	return fmt.Sprintf("%s (%d times within %s)", message, f.episodes.Count, prose.Span(roundUp(f.episodes.Within)))
}

// roundUp rounds d up to whole seconds or, from ten minutes on, to whole minutes.
func roundUp(d time.Duration) time.Duration {
	unit := time.Second
	if d >= 10*time.Minute {
		unit = time.Minute
	}
	return max(unit, (d + unit - 1).Truncate(unit))
}

func (f *fault) advice() string {
	if own := f.treatment.Wording.Advice; own != "" {
		return expand(own, &f.lead)
	}
	if f.blame != "" {
		return f.blame.Info().Advice
	}
	return cmp.Or(f.lead.Verdict.Info().Advice, f.lead.Kind.Info().Advice)
}

// consequences sums up what the cause brought about, one clause for each kind.
func (inc *incident) consequences(qps, owners int) []string {
	var clauses []string
	for _, f := range inc.faults {
		kind := f.lead.Kind
		title := kind.Info().Title
		if own := f.treatment.Wording.Message; own != "" && !f.isWork() {
			title = expand(own, &f.lead)
		}
		if kind != inc.cause.lead.Kind && !kind.Has(event.AboutQP) && !slices.Contains(clauses, title) {
			clauses = append(clauses, title)
		}
	}
	switch {
	case qps > 1 && owners > 1:
		return append(clauses, fmt.Sprintf("%d queue pairs (QPs) failed in all, in %d processes", qps, owners))
	case qps > 1:
		return append(clauses, fmt.Sprintf("%d queue pairs (QPs) failed in all", qps))
	case qps == 1 && !inc.cause.lead.Kind.Has(event.AboutQP):
		return append(clauses, "1 queue pair (QP) failed")
	}
	return clauses
}
