package qps

import (
	"context"
	"slices"

	"rdmad/event"
	"rdmad/eventsrc"
	"rdmad/internal/kernel/nldev"
	"rdmad/internal/qp"
)

// Verify implements [eventsrc.Verifier], for a QP error that was logged before the
// start. A newer one needs no verifier: if its QP is in error it is reported as
// lasting, and if not it stays open for its quiet period.
func (s *Source) Verify(ctx context.Context, e event.Event) eventsrc.Validity {
	if e.Kind != event.QPError || e.QPN == 0 || !e.Backlog {
		return eventsrc.Unknown
	}
	d, ok := s.inv.Find(e.Subject)
	if !ok || s.inv.Resting(&d) {
		return eventsrc.Unknown
	}
	reading, err := Directory{host: s.host}.Find(ctx, &d, e.QPN)
	switch ending, err := qp.EndingOf(&e.Owner, &reading, err); {
	case err != nil:
		return eventsrc.Unknown
	case ending == qp.NotEnded:
		return eventsrc.Holds
	}
	return eventsrc.Over
}

// Collect implements [eventsrc.Collector]: it adds the QPs and CQs of the incident's
// owner, or else of the first process that it hit.
func (s *Source) Collect(ctx context.Context, inc *event.Incident, into *event.Evidence) {
	owner := &inc.Owner
	if owner.OwnerKey() == "" && len(inc.Processes) > 0 {
		owner = &inc.Processes[0]
	}
	key := owner.OwnerKey()
	d, ok := s.inv.Find(inc.Subject)
	w := s.watcher(d.Index)
	if key == "" || !ok || w == nil || s.inv.Resting(&d) {
		return
	}
	evidence, err := call(ctx, w, func() event.Evidence {
		qps := w.qpsOf(ctx, key)
		// A process that has ended has no CQs left, and seeking them means listing everyone's.
		if len(qps) == 0 && owner.PID != 0 && w.source.host.exited(owner) {
			return event.Evidence{}
		}
		return event.Evidence{QPs: qps, CQs: w.cqsOf(ctx, key)}
	})
	if err == nil {
		into.QPs, into.CQs = evidence.QPs, evidence.CQs
	}
}

// qpsOf reads what it can of one owner's QPs, those in error first.
func (w *watcher) qpsOf(ctx context.Context, ownerKey string) []event.Resource {
	var inError, others []uint32
	for info := range w.tracker.All() {
		switch {
		case info.Owner == nil || info.Owner.OwnerKey() != ownerKey:
		case info.State.InError():
			inError = append(inError, info.QPN)
		default:
			others = append(others, info.QPN)
		}
	}
	slices.Sort(inError)
	slices.Sort(others)
	owned := slices.Concat(inError, others)

	var list []event.Resource
	for _, qpn := range owned[:min(len(owned), event.MaxEvidence)] {
		info, _ := w.tracker.Lookup(qpn)
		q := info.Reading().QP
		var err error
		if !info.Traits.Has(qp.DEVX) {
			q, err = w.reader.find(ctx, info.Port, info.QPN)
		}
		if err == nil {
			list = append(list, event.Resource{
				Number: q.Number, Type: q.Type.String(), State: q.State.String(), Driver: q.Driver.Attributes(),
			})
		}
	}
	return list
}

func (w *watcher) cqsOf(ctx context.Context, ownerKey string) []event.Resource {
	var list []event.Resource
	owners := newOwnerCache(w.source.host)
	_ = w.reader.kernel.CQs(ctx, w.device.Index, func(cq nldev.CQ) { // Evidence is whatever can be had.
		if len(list) == event.MaxEvidence {
			return
		}
		if owner := owners.of(cq.Creator); owner != nil && owner.OwnerKey() == ownerKey {
			list = append(list, event.Resource{Number: cq.Number, Entries: cq.Entries, Driver: cq.Driver.Attributes()})
		}
	})
	return list
}
