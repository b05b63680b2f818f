package qp

import (
	"cmp"
	"maps"
	"slices"
	"time"

	"rdmad/event"
	"rdmad/internal/kernel/nldev"
	"rdmad/internal/times"
)

// A Transition is a change that is worth an event.
type Transition struct {
	Change Change
	Info
	// Reading is the kernel's last word on the QP. Its port is 0 if there is none.
	Reading nldev.QP
	// Peer is the other end's address, if that is known.
	Peer  string
	Cause event.Cause
	Code  string
	// CodeName says what Code is, if that is known.
	CodeName string
	// Scope, if set, replaces that of the cause.
	Scope event.Scope
	// Candidates may own the QP, if its owner is not known.
	Candidates []event.Owner
	// Count is the number of QPs, and goes with Unmatched.
	Count int
	// Ending goes with Over, and Replacement with the ending Replaced.
	Ending      Ending
	Replacement uint32
}

// A Change says what a [Transition] reports.
type Change uint8

// The changes.
const (
	// Lasting is a QP that is in error now, or new evidence about one. Over follows it.
	Lasting Change = iota + 1
	// Brief is the failure of a QP that no reading has shown in error. Over follows it
	// only if the QP works again.
	Brief
	// Unmatched is a rise of a failure counter that no QP accounts for.
	Unmatched
	// Over is the end of a QP's error.
	Over
)

const pruneGap = time.Second

// Flush returns what has changed since the last call, in the order of the QPs' numbers.
func (t *Tracker) Flush(now time.Time) []Transition {
	t.attribute()
	pending := t.pending
	t.pending = nil
	slices.SortStableFunc(pending, func(a, b *record) int { return cmp.Compare(a.QPN, b.QPN) })
	for _, r := range pending {
		t.attribution.blame(r)
	}
	transitions := slices.Grow([]Transition(nil), len(pending))
	for _, r := range pending {
		r.queued = false
		if r.ending == NotEnded {
			transitions = t.reportOngoing(transitions, r, now)
		} else {
			transitions = t.reportEnded(transitions, r)
		}
	}
	t.prune(now)
	return transitions
}

// prune drops what is too old to matter. It walks every recent error, so it runs seldom.
func (t *Tracker) prune(now time.Time) {
	if now.Sub(t.pruned) < pruneGap {
		return
	}
	t.pruned = now
	t.attribution.prune(now)
	oldest := now.Add(-t.attribution.delay)
	maps.DeleteFunc(t.lastFailure, func(_ uint32, r *record) bool { return r.ended.Before(oldest) })
	maps.DeleteFunc(t.destroyed, func(_ uint32, at time.Time) bool { return at.Before(oldest) })

	t.records = compact(t.records)
	t.reported = compact(t.reported)
	t.lastFailure = compact(t.lastFailure)
	t.destroyed = compact(t.destroyed)
	t.unread = compact(t.unread)
	t.unweighed = compact(t.unweighed)
	t.attribution.recent = compact(t.attribution.recent)
}

// compact returns a copy of m if that is cheap to make. A map never gives back the room
// that it took for a large job.
func compact[K comparable, V any](m map[K]V) map[K]V {
	const few = 32
	if len(m) > few {
		return m
	}
	return maps.Collect(maps.All(m))
}

func (t *Tracker) reportOngoing(list []Transition, r *record, now time.Time) []Transition {
	switch {
	case r.State == StateTornDown:
		if r.report == reportedLasting {
			return append(list, t.over(r, Disconnected))
		}
	case r.confirmed():
		r.report = reportedLasting
		t.reported[r.QPN] = r
		return append(list, r.transition(Lasting))
	case r.lags(now):
		t.enqueue(r) // A reading may yet show the error.
		// The owner has had the event, so the alert waits for one reading only.
		if _, unread := t.unread[r.QPN]; r.announced && !unread && r.report == unreported {
			return append(list, t.brief(r))
		}
	case r.report == unreported:
		t.requestRead(r)
		return append(list, t.brief(r))
	default:
		t.requestRead(r)
	}
	return list
}

func (t *Tracker) reportEnded(list []Transition, r *record) []Transition {
	if r.report == unreported && r.State == StateFailed {
		list = append(list, t.brief(r))
	}
	// A brief failure whose QP is gone stays open for its quiet period, to be noticed.
	gone := r.ending == Closed || r.ending == DeviceRemoved
	if r.report == reportedLasting || (r.report == reportedBrief && !gone) {
		list = append(list, t.over(r, r.ending))
	}
	return list
}

func (t *Tracker) brief(r *record) Transition {
	r.report = reportedBrief
	transition := r.transition(Brief)
	if !isKnown(r.Owner) {
		transition.Candidates, _ = t.candidates(r.began, r.Port)
	}
	return transition
}

func (t *Tracker) over(r *record, ending Ending) Transition {
	r.report = reportedOver
	if t.reported[r.QPN] == r {
		delete(t.reported, r.QPN)
	}
	transition := r.transition(Over)
	transition.Ending = ending
	transition.Replacement = r.replacement
	return transition
}

func (r *record) transition(change Change) Transition {
	transition := Transition{
		Change: change, Info: r.Info, Peer: cmp.Or(r.peer, r.Path.Peer()),
		Cause: r.cause, Code: r.code, CodeName: r.codeName, Scope: r.scope,
	}
	if r.Traits.Has(DEVX) {
		transition.Reading = r.Info.Reading().QP
	} else if r.confirmed() {
		transition.Reading = r.reading
	}
	return transition
}

// Deadline returns when to call [Tracker.Advance] and [Tracker.Flush] though nothing is observed, or
// the zero time.
func (t *Tracker) Deadline() time.Time {
	var deadline time.Time
	for _, r := range t.pending {
		deadline = times.Earliest(deadline, r.began.Add(failureLag))
	}
	return deadline
}

// Advance asks for a reading of the QPs whose failure should show in one by now.
func (t *Tracker) Advance(now time.Time) {
	for _, r := range t.pending {
		if r.ending == NotEnded && r.State == StateFailed && !r.confirmed() && !r.lags(now) {
			t.requestRead(r)
		}
	}
}

// Repeat has the next [Tracker.Flush] report every lasting error again.
func (t *Tracker) Repeat() {
	for _, r := range t.reported {
		t.enqueue(r)
	}
}
