package protect

import (
	"cmp"
	"context"
	"fmt"
	"slices"
	"time"

	"rdmad/event"
	"rdmad/eventsrc"
	"rdmad/internal/qp"
)

const (
	// A QP's recovery is a warning if it is at least the repeatLimit-th within repeatWindow.
	repeatLimit  = 5
	repeatWindow = time.Hour
	// A process's recoveries to one peer within gatherTime are one event.
	gatherTime = 500 * time.Millisecond
	// evidenceLag is how long after a recovery other sources may still report its failure.
	evidenceLag = 30 * time.Second
)

// A history is what is known of a QP's outages.
type history struct {
	// held is the failure that Screen has kept from paging, and verdict the latest word on
	// whose fault it was. Either may be nil.
	held, verdict *event.Event
	// recoveries has the times of the latest ones.
	recoveries []time.Time
}

// reports are the events that wait to be emitted.
type reports struct {
	failures []event.Event
	// open has the keys of the lasting failures that were released, and have not ended.
	open       map[event.ConditionKey]bool
	recoveries map[recoveryKey]*recoveries
}

type recoveryKey struct {
	client *client
	to     destination
}

// recoveries are those of one process to one peer. The most troubled QP speaks for all.
type recoveries struct {
	event event.Event
	count int
	// repeats is how often that QP has been recovered within repeatWindow.
	repeats int
}

// Screen sees every source's events before the policy does. It marks the stall or the
// failure of a protected QP as planned, so that nobody is paged for what the owner never
// notices. If the owner gets the error after all, the failure is emitted again unmarked.
func (s *Server) Screen(e *event.Event) {
	if e.Source == Name || (e.Kind != event.QPError && e.Kind != event.QPStalled && e.Kind != event.QPVerdict) {
		return
	}
	d, present := s.inv.Find(e.Subject)
	s.mu.Lock()
	defer s.mu.Unlock()
	if e.Cleared {
		s.repeatEnd(e)
	}
	r := s.qps[qpKey{d.Index, e.QPN}]
	if !present || r == nil || !r.latest.Status.holdsErrors() || e.Backlog {
		return
	}
	// A stall that names no owner may be another process's too.
	if (e.PID != 0 || e.Kind == event.QPStalled) && !e.SameOwner(&r.client.owner) {
		return
	}
	seen := *e
	if e.Verdict != "" && !e.Cleared {
		r.history.verdict = &seen
	}
	if e.Kind == event.QPError {
		r.hold(&seen)
	}
	if e.Kind != event.QPVerdict && !e.Cleared {
		e.Planned = true
	}
}

func (r *record) hold(failure *event.Event) {
	h, working := &r.history, r.latest.Status == statusProtected
	switch {
	case failure.Proof == event.ProofTeardown:
	case failure.Cleared && working:
		h.held = nil
	case failure.Cleared:
		if h.held != nil {
			h.held.Lasting = false
		}
	case working && !failure.Lasting && h.recoveredWithin(evidenceLag):
	default:
		if h.held == nil || failure.Lasting {
			h.held = failure
		}
		if working { // The owner may never poll.
			r.client.notify(r.latest.ID, noticeFailed, statement{})
		}
	}
}

func (h *history) recoveredWithin(d time.Duration) bool {
	return len(h.recoveries) > 0 && time.Since(h.recoveries[len(h.recoveries)-1]) < d
}

// report acts on what r's latest update adds to the one before.
func (s *Server) report(r *record, before *update) {
	u := r.latest
	if u.has(flagFailed) && !before.has(flagFailed) {
		s.observeFailure(r)
	}
	if u.has(flagRecovered) {
		s.noteRecovery(r)
	}
	if u.Status == statusFailed && before.Status.holdsErrors() {
		s.stats.Failed++
	}
	if !u.Status.holdsErrors() {
		s.releaseHeld(r, u.reason())
	}
}

// observeFailure tells the tracker, which would take the library's moves for a teardown,
// and then seek another QP behind the counters' rise.
func (s *Server) observeFailure(r *record) {
	o := qp.Observation{
		Time: time.Now(), Kind: qp.Failed, Device: r.key.device, Port: r.subject.Port, QPN: r.key.qpn,
		Owner: &r.client.owner,
	}
	if r.latest.has(flagTimedOut) {
		o.Cause = event.CauseRetriesExceeded
	}
	s.opts.Observe(o)
}

// releaseHeld emits the failure that Screen has held, if any. The reason may be empty.
func (s *Server) releaseHeld(r *record, reason string) {
	held, verdict := r.history.held, r.history.verdict
	r.history.held, r.history.verdict = nil, nil
	if held == nil || !s.grace.running() {
		return
	}
	held.Time = time.Time{}
	held.Ref = ""
	if reason != "" {
		held.Message += "; it was not recovered: " + reason
	}
	s.reports.failures = append(s.reports.failures, *held)
	if held.Lasting {
		s.reports.open[held.ConditionKey()] = true
	}
	if verdict != nil && verdict.Kind == event.QPVerdict {
		verdict.Time = time.Time{}
		s.reports.failures = append(s.reports.failures, *verdict)
	}
	s.reportable.Raise()
}

func (s *Server) noteRecovery(r *record) {
	h, now := &r.history, time.Now()
	stall := time.Duration(r.latest.StallMillis) * time.Millisecond
	s.stats.Recovered++
	s.stats.Stalled += stall
	h.recoveries = slices.DeleteFunc(h.recoveries, func(at time.Time) bool { return now.Sub(at) > repeatWindow })
	h.recoveries = append(h.recoveries[max(0, len(h.recoveries)-repeatLimit+1):], now)

	e := event.Event{
		Kind: event.QPRecovered, Subject: r.subject, Owner: r.client.owner, Value: stall.Seconds(),
		QP: event.QP{
			QPN: r.key.qpn, QPType: "RC", PeerQPN: r.latest.PeerQPN, Peer: r.to.route.Remote.String(),
			Verdict: event.VerdictUnknown,
		},
	}
	if v := h.verdict; v != nil {
		e.Peer = cmp.Or(v.Peer, e.Peer)
		e.Verdict, e.Suspect = v.Verdict, v.Suspect
	}
	h.held, h.verdict = nil, nil
	s.reports.gather(recoveryKey{r.client, r.to}, &e, len(h.recoveries))
	s.reportable.Raise()
}

// repeatEnd emits the end of a released failure too. It may otherwise overtake the failure, which would stay open.
func (s *Server) repeatEnd(end *event.Event) {
	if key := end.ConditionKey(); s.reports.open[key] {
		delete(s.reports.open, key)
		again := *end
		again.Time = time.Time{}
		s.reports.failures = append(s.reports.failures, again)
		s.reportable.Raise()
	}
}

func (rs *reports) gather(key recoveryKey, e *event.Event, repeats int) {
	if rs.recoveries == nil {
		rs.recoveries = map[recoveryKey]*recoveries{}
	}
	all := rs.recoveries[key]
	if all == nil {
		all = &recoveries{}
		rs.recoveries[key] = all
	}
	all.count++
	if repeats > all.repeats || (repeats == all.repeats && e.Value > all.event.Value) {
		all.event, all.repeats = *e, repeats
	}
}

func (all *recoveries) describe() event.Event {
	e := all.event
	e.Message = fmt.Sprintf("queue pair (QP) %d of %s was recovered after a stall of %.1f s, with nothing lost; "+
		"its peer is %s", e.QPN, e.Who(), e.Value, e.Peer)
	if all.count > 1 {
		e.Message += fmt.Sprintf("; there were %d recoveries to that peer", all.count)
	}
	if all.repeats >= repeatLimit {
		e.Severity = event.Warning
		e.Message += fmt.Sprintf("; it has needed that at least %d times within an hour", repeatLimit)
	}
	return e
}

func (s *Server) sendEvents(ctx context.Context, sink eventsrc.Sink) {
	for {
		select {
		case <-ctx.Done():
			return
		case <-s.reportable:
		}
		select {
		case <-ctx.Done():
			return
		case <-time.After(gatherTime):
			sink.Emit(s.takeEvents()...)
		}
	}
}

func (s *Server) takeEvents() []event.Event {
	s.mu.Lock()
	defer s.mu.Unlock()
	events := s.reports.failures
	for key, all := range s.reports.recoveries {
		if key.client.user.events.Allow() {
			events = append(events, all.describe())
		}
	}
	s.reports.failures, s.reports.recoveries = nil, nil
	return events
}
