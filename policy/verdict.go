package policy

import (
	"cmp"
	"slices"
	"time"

	"rdmad/event"
	"rdmad/internal/times"
)

// verdictWait is how long remote receivers wait for the verdict on a failed QP, so that
// they get one page with it.
const verdictWait = 4 * time.Second

// takeVerdict gives a qp.verdict to the fault of its QP, which may be gone by now. An
// owner's fault keeps the first verdict that decides, unless a later one blames the fabric.
func (p *Policy) takeVerdict(verdict *event.Event) {
	failure := *verdict
	failure.Kind = event.QPError
	f := p.faults[faultKey(&failure)]
	if c := p.conditions[failure.ConditionKey()]; c != nil && c.fault != nil {
		f = c.fault
	}
	if f == nil || f.state == gone {
		return
	}
	// One verdict may stand for several QPs of its owner.
	for c := range f.conditions {
		if !c.verdictDue.IsZero() {
			c.verdictDue = time.Time{}
			c.byPeer = c.byPeer || verdict.ByPeer
		}
	}
	p.touchFault(f)
	if f.verdict != nil && weightOf(verdict) <= weightOf(f.verdict) {
		return
	}
	p.index.remove(f)
	f.verdict = verdict
	f.lead = withVerdict(f.lead, verdict)
	p.index.add(f)
	p.reapplyRules(f)
	f.incident.log(verdict.Entry())
	p.touchIncident(f.incident, major)
	p.joinSuspect(f)
}

// weightOf ranks verdicts. When a node dies, the ranks of its job then fail on each other too.
func weightOf(verdict *event.Event) int {
	switch {
	case verdict.Suspect != "":
		return 2
	case verdict.Verdict != event.VerdictUnknown:
		return 1
	}
	return 0
}

// withVerdict returns a failure as a verdict, which may be nil, describes it. The message
// stays apart, since the verdict may be replaced.
func withVerdict(failure event.Event, verdict *event.Event) event.Event {
	if verdict == nil {
		return failure
	}
	failure.Verdict, failure.Suspect = verdict.Verdict, verdict.Suspect
	failure.Scope = cmp.Or(verdict.Verdict.Info().Scope, failure.Scope)
	failure.Peer = cmp.Or(verdict.Peer, failure.Peer)
	failure.SourceGID = cmp.Or(failure.SourceGID, verdict.SourceGID)
	return failure
}

// joinSuspect makes one incident of all those that are told as faults of f's suspect.
func (p *Policy) joinSuspect(f *fault) {
	if f.lead.Suspect == "" || f.incident == nil {
		return
	}
	same := p.index.find(suspectKeys(f), p.canShareWith(f))
	// The incident that stays is one that remote receivers have, if there is any.
	into := f.incident
	if i := slices.IndexFunc(same, func(other *fault) bool { return other.incident.isReleased() }); i >= 0 {
		into = same[i].incident
	}
	for _, other := range same {
		if from := other.incident; from != into && from.cause.lead.Suspect == f.lead.Suspect {
			p.merge(from, into)
		}
	}
}

// isReleased reports whether inc has been published for remote receivers too.
func (inc *incident) isReleased() bool { return inc.isPublished() && !inc.status.awaitsVerdict }

// verdictDue returns until when inc waits for a verdict, or the zero time if it does not.
func (p *Policy) verdictDue(inc *incident) time.Time {
	cause := inc.cause
	due := cause.fired.Add(verdictWait)
	if !cause.lead.AwaitsVerdict || cause.verdict != nil || inc.isReleased() || !due.After(p.now) {
		return time.Time{}
	}
	return due
}

// verdictDueFor returns until when a step waits for the verdicts on f's QPs, which may show that
// the owner did nothing wrong.
func (f *fault) verdictDueFor(name event.ActionName) (due time.Time) {
	if !disruptsOwner(name) {
		return time.Time{}
	}
	for c := range f.conditions {
		due = times.Latest(due, c.verdictDue)
	}
	return due
}
