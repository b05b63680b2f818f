package qps

import (
	"context"
	"errors"
	"time"

	"golang.org/x/sys/unix"

	"rdmad/internal/kernel/nldev"
	"rdmad/internal/qp"
)

const (
	// sampleSize is how many QPs are read at a time where not all need be.
	sampleSize = 8
	// Reported QPs are read again after recheckSoon at first, and in the end every recheckLate.
	recheckSoon = 250 * time.Millisecond
	recheckLate = 2 * time.Second
	// counterLag is how long after a QP's state its counter may show the failure.
	counterLag = 50 * time.Millisecond
)

// readNamed reads the QPs that the tracker asks for and, if it is time, some of those reported.
func (w *watcher) readNamed(ctx context.Context) error {
	began := time.Now()
	w.tracker.Advance(began)
	for qpn, port := range w.tracker.Unread() {
		if err := w.read(ctx, port, qpn); err != nil {
			return err
		}
	}
	if !began.Before(w.recheckDue()) {
		if err := w.recheck(ctx); err != nil {
			return err
		}
	}
	if err := w.readManagement(ctx); err != nil {
		return err
	}
	return w.weigh(ctx)
}

// recheckDue says when to look for the end of reported errors. The older they are,
// the less likely it is to come just now.
func (w *watcher) recheckDue() time.Time {
	age := w.rechecked.Sub(w.reported)
	return w.rechecked.Add(min(max(age/10, recheckSoon), recheckLate))
}

// recheck reads a sample of the reported QPs. If one has changed, a sweep reads the rest.
func (w *watcher) recheck(ctx context.Context) error {
	w.rechecked = time.Now()
	w.management.unread = w.management.unread || len(w.management.inError) > 0
	for _, before := range sample(w.tracker.Reported()) {
		if err := w.read(ctx, before.Port, before.QPN); err != nil {
			return err
		}
		after, _ := w.tracker.Lookup(before.QPN)
		if !after.State.InError() && w.tracker.NumReported() > sampleSize {
			w.sweeper.pace.trip(time.Now())
		}
	}
	return nil
}

// sample returns the first few of the QPs that netlink can read, and that are connected.
func sample(qps func(yield func(qp.Info) bool)) []qp.Info {
	var list []qp.Info
	for info := range qps {
		if len(list) == sampleSize {
			break
		}
		if !info.Traits.Has(qp.DEVX) && info.State != qp.StateIdle {
			list = append(list, info)
		}
	}
	return list
}

// read asks the kernel about one QP, and tells the tracker.
func (w *watcher) read(ctx context.Context, port int, qpn uint32) error {
	w.turn.Yield()
	began := time.Now()
	q, err := w.reader.find(ctx, port, qpn)
	switch {
	case err == nil:
		w.take(&q, began)
	case errors.Is(err, nldev.ErrNoQP), errors.Is(err, errUnsafe), errors.Is(err, unix.EOPNOTSUPP):
		w.tracker.Missing(qpn, began)
	default:
		return err
	}
	return nil
}

// take passes on a reading that was begun at the given time.
func (w *watcher) take(q *nldev.QP, began time.Time) {
	if q.Type.Management() {
		w.management.take(q)
		return
	}
	reading := qp.Reading{QP: *q}
	if !w.tracker.KnowsOwner(q) {
		reading.Owner = w.owners.of(q.Creator)
	}
	w.tracker.Read(&reading, began)
}

// weigh gathers the evidence about the QPs that were just read: the probes', the
// connection manager's, the store's and the counters'.
func (w *watcher) weigh(ctx context.Context) error {
	if w.tracker.WantsObservations() {
		w.absorb()
	}
	if unweighed := w.tracker.Unweighed(); len(unweighed) > 0 {
		ids, err := w.reader.connections(ctx)
		if err != nil {
			return err
		}
		for _, info := range unweighed {
			w.turn.Yield()
			id := ids[info.QPN]
			w.tracker.Connection(info.QPN, qp.Connection{
				Peer: peerOf(id), Owner: w.owners.of(id.Creator), Closed: id.Disconnected || w.teardowns.recalls(&info),
			}, time.Now())
		}
	}
	w.tracker.Weigh()
	w.readCounters(ctx)
	return nil
}

// readCounters reads the counters if there are new errors. Their rises then give the
// causes at once, and no later rise can be taken for theirs.
func (w *watcher) readCounters(ctx context.Context) {
	if !w.tracker.WantsCounters() {
		return
	}
	if counters := w.source.opts.Counters; counters != nil {
		counters.Refresh(ctx, w.device.Index)
	}
	w.tracker.CountedBy(time.Now().Add(counterLag))
	for _, o := range w.inbox.takeRises() {
		if !w.reportRepresented(&o) {
			w.tracker.Observe(&o)
		}
	}
}
