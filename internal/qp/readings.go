package qp

import (
	"cmp"
	"iter"
	"maps"
	"slices"
	"time"

	"rdmad/event"
	"rdmad/internal/kernel/nldev"
)

// Unread returns the number and port of each QP whose state the tracker needs to know.
// The port may be 0. Answer with [Tracker.Read] or [Tracker.Missing].
func (t *Tracker) Unread() iter.Seq2[uint32, int] { return maps.All(t.unread) }

// HasUnread reports whether [Tracker.Unread] names any QP.
func (t *Tracker) HasUnread() bool { return len(t.unread) > 0 }

// KnowsOwner reports whether a reading of q can do without its owner, whom it takes
// several files of /proc to name.
func (t *Tracker) KnowsOwner(q *nldev.QP) bool {
	r := t.records[q.Number]
	return r != nil && r.Owner != nil && !r.isReplacedBy(q)
}

// isReplacedBy reports whether q is another QP than r's last reading, or another connection.
func (r *record) isReplacedBy(q *nldev.QP) bool {
	was := &r.reading
	switch {
	case r.readAt.IsZero():
		return false
	case was.PD != q.PD, was.Type != q.Type, was.Kernel != q.Kernel:
		return true
	case q.TID != 0 && was.TID != q.TID:
		return true
	}
	return was.State.Broken() && q.State.Broken() && was.Peer != q.Peer
}

// Read takes in a reading that was begun at the given time.
func (t *Tracker) Read(q *Reading, at time.Time) {
	delete(t.unread, q.Number)
	if q.DEVX || q.Port == 0 {
		return // A QP with no port has never been set up.
	}
	if old := t.records[q.Number]; old != nil && old.isReplacedBy(&q.QP) {
		t.remove(old, at)
	}
	r := t.recordOf(&Observation{Time: at, QPN: q.Number, Port: q.Port, Owner: q.Owner})
	r.Type = q.Type
	switch {
	case q.State.Broken():
		t.readInError(r, at)
	case r.State.InError() && r.lags(at):
		return
	default:
		r = t.readWorking(r, q.State, at)
	}
	r.reading = q.QP
	r.reading.Driver = nil // It would keep the whole reply in memory.
	r.readAt = at
}

func (t *Tracker) readInError(r *record, at time.Time) {
	t.raise(r, StateSuspect, at)
	if !r.confirmed() {
		t.enqueue(r)
	}
	t.unweighed[r] = struct{}{}
}

func (t *Tracker) readWorking(r *record, state nldev.QPState, at time.Time) *record {
	// The probes report a connection as its move to RTR begins, and nothing more once that is done.
	connecting := state == nldev.QPInit && r.State == StateHealthy && r.Path != nil && t.covers(r.working)
	if r.State.InError() {
		r = t.end(r, endingIn(state), at)
	}
	r.State = StateHealthy
	if state < nldev.QPRTR && !connecting {
		r.State = StateIdle
	}
	r.working = at
	return r
}

// confirmed reports whether r's error is known to last, and its end will be seen.
func (r *record) confirmed() bool { return r.reading.State.Broken() || r.Traits.Has(DEVX) }

// lags reports whether r's error may be too young to show in a reading from that time.
func (r *record) lags(at time.Time) bool {
	switch {
	case r.confirmed():
		return false
	case r.State == StateTornDown:
		return at.Sub(r.began) < teardownLag
	}
	return at.Sub(r.began) < failureLag
}

// Missing takes in that netlink had no QP of that number at the given time.
func (t *Tracker) Missing(qpn uint32, at time.Time) {
	delete(t.unread, qpn)
	if r := t.records[qpn]; r != nil && !r.Traits.Has(DEVX) {
		t.remove(r, at)
	}
}

// Exited removes the DEVX QPs of the processes for which exited is true. No reading
// would, if the probes missed their destruction.
func (t *Tracker) Exited(at time.Time, exited func(*event.Owner) bool) {
	if !t.adapter.HasDEVX {
		return
	}
	for _, r := range t.records {
		if r.Traits.Has(DEVX) && r.Owner != nil && exited(r.Owner) {
			t.remove(r, at)
		}
	}
}

// RemoveAll ends every QP, because the device is gone.
func (t *Tracker) RemoveAll(at time.Time) {
	for _, r := range t.records {
		if r.State.InError() {
			t.end(r, DeviceRemoved, at)
		}
	}
	clear(t.records)
	clear(t.unread)
}

// WantsObservations reports whether a reading has shown an error that the probes may
// have seen somebody ask for.
func (t *Tracker) WantsObservations() bool { return len(t.unweighed) > 0 || len(t.pending) > 0 }

// Unweighed returns the QPs that were just read in error, and of which the connection
// manager may know more. Answer with [Tracker.Connection].
func (t *Tracker) Unweighed() []Info {
	list := slices.Grow([]Info(nil), len(t.unweighed))
	for r := range t.unweighed {
		if r.State != StateTornDown && (r.State != StateFailed || r.queued) {
			list = append(list, r.Info)
		}
	}
	return list
}

// A Connection is what is known of a QP beyond its reading.
type Connection struct {
	// Peer is the other end's IP address and port.
	Peer string
	// Owner is the process or the module that made the connection, or nil.
	Owner *event.Owner
	// Closed means that one end has closed it cleanly.
	Closed bool
}

// Connection adds to the evidence about a QP that [Tracker.Unweighed] returned.
func (t *Tracker) Connection(qpn uint32, c Connection, at time.Time) {
	r := t.records[qpn]
	r.peer = cmp.Or(c.Peer, r.peer)
	if c.Owner != nil && (r.Owner == nil || r.Owner.PID == 0) {
		r.Owner = c.Owner
	}
	t.proveBySilence(r)
	if !c.Closed {
		return
	}
	if r.countedBy.IsZero() {
		t.recordClosing(r, at)
	}
	t.raise(r, StateTornDown, at)
}

// proveBySilence fails a QP that entered its error though nobody asked for that.
func (t *Tracker) proveBySilence(r *record) {
	if r.State != StateTornDown && t.wouldSeeTeardown(r) {
		t.raise(r, StateFailed, r.began)
	}
}

// Weigh settles the QPs that were just read in error. The probes show a teardown
// before a reading does, so their observations must be in by now.
func (t *Tracker) Weigh() {
	for r := range t.unweighed {
		t.proveBySilence(r)
	}
	clear(t.unweighed)
}

// All returns every QP, in no order.
func (t *Tracker) All() iter.Seq[Info] {
	return func(yield func(Info) bool) {
		for _, r := range t.records {
			if !yield(r.Info) {
				return
			}
		}
	}
}

// Lookup returns one QP.
func (t *Tracker) Lookup(qpn uint32) (Info, bool) {
	if r := t.records[qpn]; r != nil {
		return r.Info, true
	}
	return Info{}, false
}

// NotReadSince returns the QPs that netlink can show, and has not shown since the given time.
func (t *Tracker) NotReadSince(at time.Time) []Info {
	var list []Info
	for _, r := range t.records {
		// Netlink shows a QP singly only once it has a port, which a new one may lack. It is
		// new only if the probes cannot have missed its connection or its destruction.
		isNew := r.State == StateIdle && r.readAt.IsZero() && t.covers(r.working)
		if r.readAt.Before(at) && !r.Traits.Has(DEVX) && !isNew {
			list = append(list, r.Info)
		}
	}
	return list
}

// Reported returns the QPs that are reported as lasting, in a different order each time.
func (t *Tracker) Reported() iter.Seq[Info] {
	return func(yield func(Info) bool) {
		for _, r := range t.reported {
			if !yield(r.Info) {
				return
			}
		}
	}
}

// NumReported returns how many QPs are reported as lasting.
func (t *Tracker) NumReported() int { return len(t.reported) }

// TornDown returns the QPs that are torn down, each with the time since when.
func (t *Tracker) TornDown() iter.Seq2[Info, time.Time] {
	return func(yield func(Info, time.Time) bool) {
		for _, r := range t.records {
			if r.State == StateTornDown && !yield(r.Info, r.began) {
				return
			}
		}
	}
}
