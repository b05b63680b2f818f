package qps

import (
	"slices"
	"time"

	"rdmad/event"
	"rdmad/internal/qp"
)

// emitBatch bounds the events held at once: a storm of them would take megabytes.
const emitBatch = 64

// report emits what has changed.
func (w *watcher) report() {
	w.emit(w.tracker.Flush(time.Now()))
	if !w.resting() {
		w.reportManagement()
	}
}

func (w *watcher) emit(transitions []qp.Transition) {
	buffer := make([]event.Event, min(len(transitions), emitBatch))
	for batch := range slices.Chunk(transitions, emitBatch) {
		events := buffer[:len(batch)]
		for i := range batch {
			events[i] = w.eventOf(&batch[i])
		}
		w.sink.Emit(events...)
		w.reported = time.Now()
	}
	w.rememberDEVX(transitions)
}

func (w *watcher) eventOf(t *qp.Transition) event.Event {
	if t.Ending == qp.Closed && w.owners.exited(t.Owner) {
		t.Ending = qp.Exited
	}
	port := t.Port
	if port == 0 && len(w.device.Ports) == 1 {
		port = w.device.Ports[0].Number
	}
	peers := w.source.opts.Peers
	if peers == nil || t.Change == qp.Over {
		return t.Event(w.device.Subject(port))
	}
	t.Path = peers.Complete(w.device.Index, port, t.Path)
	e := t.Event(w.device.Subject(port))
	// A driver's code that is not known as a timeout stands for some other error.
	otherError := t.Cause == "" && t.Code != ""
	e.AwaitsVerdict = e.Proof != "" && !otherError && peers.WillJudge(w.device.Index, port, t.Cause, t.Path)
	return e
}

// reportRepresented reports a rise at once if it is a representor's. The QP behind it
// is a virtual function's, in another namespace or machine, and cannot be sought.
func (w *watcher) reportRepresented(o *qp.Observation) bool {
	for _, r := range w.device.Representors {
		if r.Port == o.Port {
			subject := w.device.Subject(o.Port)
			subject.Netdev = r.Netdev
			t := qp.Transition{
				Change: qp.Unmatched, Info: qp.Info{State: qp.StateImplicated}, Cause: o.Cause, Code: o.Code, Count: o.Count,
			}
			w.sink.Emit(t.Event(subject))
			return true
		}
	}
	return false
}

// unseen returns what status says that the watcher cannot see.
func (w *watcher) unseen() []string {
	var limits []string
	switch {
	case w.source.opts.Mode == NamedOnly:
		limits = append(limits, "disabled, so only the queue pairs (QPs) that other sources name are read")
	case w.sweeper.stateless:
		limits = append(limits, "the driver does not tell the state of its queue pairs (QPs)")
	case w.reader.fragile && w.coverage.Since.IsZero():
		limits = append(limits, "the kernel is not known to have commit 709ba0e5311b, and there are no probes, "+
			"so the management queue pair (QP) is not watched, and a failure may name no QP")
	case w.reader.fragile:
		limits = append(limits, "the kernel is not known to have commit 709ba0e5311b, "+
			"so the management queue pair (QP) is not watched")
	}
	return append(limits, w.unseenDEVX()...)
}
