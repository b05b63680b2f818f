// Package jobs records in the history which devices each Slurm job uses, and when.
// A job is hit by its devices' faults even while its own queue pairs look healthy.
//
// It lists protection domains (PDs), which needs no probe and no firmware command.
package jobs

import (
	"context"
	"maps"
	"sync"
	"time"

	"rdmad/event"
	"rdmad/eventsrc"
	"rdmad/internal/kernel/nldev"
	"rdmad/internal/qp"
	"rdmad/internal/tick"
	"rdmad/inventory"
)

const (
	// Interval is the period of the poll on a node that runs jobs, and so how much
	// longer than recorded a job may have used a device.
	Interval = 2 * time.Second
	// idleInterval is the period while no job has been seen for linger.
	idleInterval = 10 * time.Second
	// pollGap is the least time between polls that faults bring forward.
	pollGap = 100 * time.Millisecond

	// A job that has attached to a device maxAttachments times stays attached until
	// it has been away for linger, so that it cannot fill the history.
	maxAttachments = 4
	linger         = 10 * time.Minute
	// maxUses bounds the pairs of job and device that are followed.
	maxUses = 4096

	// usesKey is where the attached uses are remembered.
	usesKey = "uses"
)

// A Source reports [event.JobAttached] and [event.JobDetached]. It is also an
// [eventsrc.Subscriber].
type Source struct {
	inv  *inventory.Inventory
	wake tick.Signal

	mu sync.Mutex
	// hinted holds the jobs that have connected a QP since the last poll.
	hinted map[hintKey]hint

	// Tests replace these.
	listPDs func(*nldev.Conn, context.Context, uint32, func(nldev.PD)) error
	ownerOf func(tid int) event.Owner
}

type hintKey struct {
	device uint32
	job    string
}

// A hint is the latest connection of one job on one device.
type hint struct {
	owner event.Owner
	at    time.Time
}

// New returns the source.
func New(inv *inventory.Inventory) *Source {
	return &Source{
		inv: inv, wake: tick.NewSignal(), hinted: map[hintKey]hint{},
		listPDs: (*nldev.Conn).PDs, ownerOf: inventory.OwnerOf,
	}
}

// Name implements [eventsrc.Source].
func (*Source) Name() string { return "jobs" }

// Observe is a [qp.Observer]. It notes who connects, so that a job counts which comes and
// goes between two polls.
func (s *Source) Observe(observations ...qp.Observation) {
	s.mu.Lock()
	defer s.mu.Unlock()
	now := time.Now()
	for i := range observations {
		o := &observations[i]
		if o.Kind == qp.Connected && o.Owner != nil && o.Owner.Job != "" && len(s.hinted) < maxUses {
			s.hinted[hintKey{o.Device, o.Owner.Job}] = hint{*o.Owner, now}
		}
	}
}

func (s *Source) takeHints() map[hintKey]hint {
	s.mu.Lock()
	defer s.mu.Unlock()
	hinted := maps.Clone(s.hinted)
	clear(s.hinted)
	return hinted
}

// OnEvent implements [eventsrc.Subscriber]. A device's fault brings the poll forward,
// to find the jobs that it is about to kill.
func (s *Source) OnEvent(e *event.Event) {
	if e.Severity > event.Info && e.Kind.Info().Per != event.PerOwner && e.DeviceKey() != "" {
		s.wake.Raise()
	}
}

// Run implements [eventsrc.Source].
func (s *Source) Run(ctx context.Context, sink eventsrc.Sink) error {
	w := newWatch(s, sink)
	sink.Ready() // It reports no conditions.
	if _, err := s.inv.WaitLoaded(ctx); err != nil {
		return err
	}
	for ctx.Err() == nil {
		w.poll(ctx)
		time.Sleep(pollGap)
		interval := Interval
		if len(w.uses) == 0 {
			interval = idleInterval
		}
		select {
		case <-ctx.Done():
		case <-s.wake:
		case <-time.After(tick.Until(interval)):
		}
	}
	return ctx.Err()
}
