package policy

import (
	"cmp"
	"encoding/json"
	"errors"
	"fmt"
	"maps"
	"slices"
	"strings"
	"time"

	"rdmad/event"
)

// Restore returns a policy with the state that [Policy.Save] put. Each condition
// in it is doubted until its source reports it again. The error names the pieces
// that could not be read; the policy works without them.
func Restore(cfg Config, now time.Time, state map[string][]byte) (*Policy, error) {
	r := &restorer{Policy: New(cfg, now), state: state, causes: map[*incident]string{}}
	restoreEach(r, windowPrefix, r.restoreWindow)
	restoreEach(r, historyPrefix, r.restoreHistory)
	restoreEach(r, incidentPrefix, r.restoreIncident)
	restoreEach(r, faultPrefix, r.restoreFault)
	for inc := range r.causes {
		r.completeIncident(inc)
	}
	restoreEach(r, nodeKey, r.restoreNode)

	p := r.Policy
	for _, c := range p.sortedConditions(func(*condition) bool { return true }) {
		p.setDoubted(c, c.basis == watched || p.InMaintenance())
	}
	p.Reconfigure(cfg)
	p.expireSuppressions()
	return p, errors.Join(r.errs...)
}

// StoredSuppressions returns the suppressions in a stored state that are in force at a time.
func StoredSuppressions(state map[string][]byte, now time.Time) []Suppression {
	var node storedNode
	_ = json.Unmarshal(state[nodeKey], &node) // A state without that record has none.
	var list []Suppression
	for _, h := range node.Suppressions {
		if !h.expired(now) {
			list = append(list, h.Suppression)
		}
	}
	return list
}

// A restorer fills a new policy from a stored state.
type restorer struct {
	*Policy
	state map[string][]byte
	// causes holds the stored key of each incident's cause.
	causes map[*incident]string
	errs   []error
}

// restoreEach decodes the records whose keys have a prefix, and calls restore with each.
// A record that cannot be restored is deleted.
func restoreEach[T any](r *restorer, prefix string, restore func(name string, stored *T) error) {
	for _, key := range slices.Sorted(maps.Keys(r.state)) {
		name, found := strings.CutPrefix(key, prefix)
		if !found {
			continue
		}
		stored := new(T)
		err := json.Unmarshal(r.state[key], stored)
		if err == nil {
			err = restore(name, stored)
		}
		if err != nil {
			r.errs = append(r.errs, fmt.Errorf("stored %s: %w", key, err))
			r.markUnsaved(key)
		}
	}
}

func (r *restorer) restoreWindow(key string, w *window) error {
	if len(w.Buckets) == 0 {
		return errors.New("it has counted nothing")
	}
	r.moveOntoClock(w)
	r.keepWindow(key, w)
	return nil
}

func (r *restorer) moveOntoClock(w *window) {
	for i := range w.Buckets {
		w.Buckets[i].Time = r.onClock(w.Buckets[i].Time)
	}
	for value, seen := range w.Values {
		w.Values[value] = r.onClock(seen)
	}
}

func (r *restorer) restoreHistory(key string, h *history) error {
	h.Episodes.Length = historyLength
	r.moveOntoClock(&h.Episodes)
	for _, b := range []*backoff{&h.Open, &h.Critical} {
		b.Ended = r.onClock(b.Ended)
		b.Returned = r.onClock(b.Returned)
	}
	r.addHistory(key, h)
	if !h.Open.Ended.IsZero() {
		r.timers.set(&h.expiry, h.Open.Ended.Add(historyLength))
	}
	return nil
}

func (r *restorer) restoreIncident(_ string, stored *storedIncident) error {
	inc := &incident{
		id: stored.ID, order: stored.Order, started: stored.Started, pastQPs: stored.PastQPs,
		timeline: stored.Timeline, evidence: stored.Evidence, remedy: stored.Remedy,
		revision: stored.Revision, change: stored.Change, updated: r.onClock(stored.Updated),
		status: incidentStatus{
			severity: stored.Severity, health: stored.Health, acked: stored.Acked, silenced: stored.Silenced,
		},
	}
	r.addIncident(inc)
	r.serial = max(r.serial, inc.order)
	r.causes[inc] = stored.Cause
	return nil
}

func (r *restorer) restoreFault(key string, stored *storedFault) error {
	inc := r.incidents[stored.Incident]
	if inc == nil {
		return errors.New("its incident is lost")
	}
	f := &fault{
		key: key, state: stored.state(), lead: stored.Lead, raisedBy: stored.RaisedBy, order: stored.Order,
		severity: stored.Severity, published: stored.Severity, verdict: stored.Verdict,
		blame: stored.Blame, episodes: stored.Episodes, why: stored.Why, ladder: stored.Ladder.ladder(),
		began:    r.onClock(cmp.Or(stored.Began, stored.Fired)),
		fired:    r.onClock(stored.Fired),
		worsened: r.onClock(cmp.Or(stored.Worsened, stored.Fired)),
		ended:    r.onClock(stored.Ended),
		// The omitted QPs are counted again when they are reported.
		qps: max(0, stored.QPs-stored.Omitted),
	}
	if stored.Acked != nil {
		f.acked = *stored.Acked
	} else if inc.status.acked {
		f.inheritAck(inc, stored.Fired)
	}
	// A store can hold an owner's fault under a key that lacks its port and its birth.
	if key == subjectKey(&f.lead) && key != faultKey(&f.lead) {
		f.key = faultKey(&f.lead)
		r.markUnsaved(faultPrefix + key)
	}
	if r.causes[inc] == key {
		inc.cause = f
	}
	f.treatment = r.cfg.Rules.treat(&f.lead, f.raisedBy, r.cfg.Limits.Mode)
	// Reconfigure regrades the conditions that have the treatment's severity.
	f.treatment.Severity = min(f.severity, f.lead.Severity)
	r.serial = max(r.serial, f.order)
	r.addFault(f)
	inc.add(f)
	for i := range stored.Conditions {
		r.restoreCondition(f, &stored.Conditions[i])
	}
	return nil
}

// inheritAck gives f the acknowledgement of its incident, if f had fired by then. A
// fault that came later is still to be told.
func (f *fault) inheritAck(inc *incident, fired time.Time) {
	f.acked = true
	for _, entry := range slices.Backward(inc.timeline) {
		if entry.Kind != event.OperatorAck {
			continue
		}
		if fired.After(entry.Time) {
			f.acked = false
			f.published = 0
		}
		return
	}
}

func (s *storedFault) state() faultState {
	switch {
	case len(s.Conditions) > 0:
		return active
	case s.Gone:
		return gone
	}
	return settling
}

func (s *storedLadder) ladder() ladder {
	l := ladder{rule: s.Rule, next: s.Next, withheld: s.Withheld}
	switch {
	case s.Observed:
		l.preview = wouldRun
	case s.Spared:
		l.preview = wouldSpare
	}
	switch {
	case s.Repaired:
		l.last = repaired
	case s.Retrying:
		l.last = retrying
	}
	return l
}

func (r *restorer) restoreCondition(f *fault, stored *storedCondition) {
	c := &condition{
		key: stored.Key, event: stored.Event, source: stored.Source, raisedBy: stored.RaisedBy,
		severity: stored.Severity, proof: stored.Proof, byPeer: stored.ByPeer, planned: stored.Planned,
		seen: r.onClock(stored.Seen), fault: f, recorded: true, reachedThreshold: true,
	}
	switch {
	case stored.Lasting:
		c.basis = watched
	case stored.Confirmed:
		c.basis = confirmed
		c.seen = r.now // The verifiers get their say before it ends.
	}
	f.conditions[c] = struct{}{}
	f.bySeverity[c.severity]++
	if c.key.Kind.Has(event.AboutQP) {
		f.hit[c.key.QPN] = struct{}{}
	}
	if c.key == f.lead.ConditionKey() {
		f.treatment.Severity = c.severity
	}
	r.addCondition(c)
	r.restoreSuspect(c)
}

// completeIncident finishes inc once its faults are restored, or drops it if its cause
// is not among them.
func (r *restorer) completeIncident(inc *incident) {
	if inc.cause == nil {
		r.errs = append(r.errs, fmt.Errorf("stored incident %s has lost its cause", inc.id))
		inc.change = ""
		r.dismiss(inc, "")
		return
	}
	slices.SortStableFunc(inc.faults, compareFaults)
	if inc.status.health == "" {
		_, inc.status.health = worstOf(inc.openFaults())
	}
}

func (r *restorer) restoreNode(_ string, stored *storedNode) error {
	r.budget.charges = stored.Charges
	for _, c := range r.budget.charges {
		c.Time = r.onClock(c.Time)
	}
	for _, name := range stored.Drained {
		r.drains.states[name] = drainedUntilHealthy
	}
	for _, name := range stored.Kept {
		r.drains.states[name] = drainedUntilEnded
	}
	for card, requests := range stored.Resets {
		requests.Latest = r.onClock(requests.Latest)
		for i, start := range requests.Starts {
			requests.Starts[i] = r.onClock(start)
		}
		r.resets.requested[card] = requests
	}
	r.suppressions.resumed = r.onClock(stored.Resumed)
	for _, h := range stored.Suppressions {
		if inc := r.incidents[h.Incident]; inc != nil && h.Serial != 0 {
			unknown := func(f *fault) bool { return f.order > h.Serial && !f.isWork() }
			h.Faults = faultKeys(slices.DeleteFunc(slices.Clone(inc.faults), unknown))
		}
		r.suppressions.active = append(r.suppressions.active, h.activeSuppression)
	}
	return nil
}
