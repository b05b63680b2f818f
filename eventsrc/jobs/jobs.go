// Package jobs records in the history which devices each Slurm job uses, and when.
// A job is hit by its devices' faults even while its own queue pairs look healthy.
//
// It lists protection domains (PDs), which needs no probe and no firmware command.
package jobs

import (
	"context"
	"encoding/json"
	"maps"
	"slices"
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

// A use is one job's use of one device.
type use struct {
	Subject  event.Subject `json:"subject"`
	Owner    event.Owner   `json:"owner"`
	LastSeen time.Time     `json:"-"`
	// Attached is set between the use's two events.
	Attached    bool `json:"attached"`
	Attachments int  `json:"attachments"`
}

type useKey struct{ deviceID, job string }

type pdKey struct{ device, number uint32 }

// A watch is one run of the source.
type watch struct {
	*Source
	sink eventsrc.Sink
	uses map[useKey]*use
	// owners holds the owner of each PD in use. It spares reading /proc at each poll,
	// and outlasts the thread that made the PD.
	owners map[pdKey]event.Owner
	// events holds what the present poll has found.
	events []event.Event
}

func newWatch(s *Source, sink eventsrc.Sink) *watch {
	w := &watch{Source: s, sink: sink, uses: map[useKey]*use{}}
	var stored []use
	_ = json.Unmarshal(sink.Recall(usesKey), &stored) // With none, running jobs attach again.
	for _, u := range stored {
		u.LastSeen = time.Now().Add(-pollGap) // For all that is known, it ran until now.
		w.uses[useKey{u.Subject.DeviceID, u.Owner.Job}] = &u
	}
	return w
}

func (w *watch) poll(ctx context.Context) {
	var conn nldev.Conn
	defer conn.Close() // A socket that is kept would stop ib_core from being unloaded.
	hinted := w.takeHints()
	now := time.Now()
	owners := map[pdKey]event.Owner{}
	// listed holds the IDs of the devices whose users are known.
	listed := map[string]bool{}
	for _, d := range w.inv.View().Devices {
		for key, h := range hinted {
			if key.device == d.Index {
				w.see(&d, h.owner, h.at)
			}
		}
		err := w.listPDs(&conn, ctx, d.Index, func(pd nldev.PD) {
			if pd.Users == 0 || pd.Kernel != "" {
				return
			}
			key := pdKey{d.Index, pd.Number}
			owner, known := w.owners[key]
			if !known && pd.TID != 0 {
				owner = w.ownerOf(pd.TID)
			}
			owners[key] = owner
			w.see(&d, owner, now)
		})
		listed[d.ID] = err == nil // A device that is being removed refuses.
	}
	if ctx.Err() != nil {
		return
	}
	w.owners = owners
	w.detachUnseen(now, listed)
	if len(w.events) > 0 {
		w.sink.Emit(w.events...)
		w.events = nil
		w.save()
	}
}

// see records that owner used d at a time.
func (w *watch) see(d *inventory.Device, owner event.Owner, at time.Time) {
	key := useKey{d.ID, owner.Job}
	u := w.uses[key]
	if u == nil {
		if owner.Job == "" || len(w.uses) >= maxUses {
			return
		}
		u = &use{}
		w.uses[key] = u
	}
	u.LastSeen = at
	if u.Attached {
		return
	}
	u.Subject, u.Owner = d.Subject(0), owner
	u.Attached = true
	u.Attachments++
	w.report(event.JobAttached, u, " began to use the device")
}

// detachUnseen ends the uses that the poll at now has not seen.
func (w *watch) detachUnseen(now time.Time, listed map[string]bool) {
	for key, u := range w.uses {
		away := now.Sub(u.LastSeen)
		lingers := u.Attachments >= maxAttachments && away < linger
		if u.Attached && away > 0 && !lingers {
			if !listed[key.deviceID] && away < idleInterval {
				u.LastSeen = now // The device has gone from under the job, and its fault is yet to come.
			}
			u.Attached = false
			w.report(event.JobDetached, u, " stopped using the device")
		}
		if away >= linger {
			delete(w.uses, key)
		}
	}
}

func (w *watch) report(kind event.Kind, u *use, what string) {
	w.events = append(w.events, event.Event{
		Kind: kind, Time: u.LastSeen, Subject: u.Subject, Owner: u.Owner, Message: u.Owner.Who() + what,
	})
}

func (w *watch) save() {
	attached := slices.DeleteFunc(slices.Collect(maps.Values(w.uses)), func(u *use) bool { return !u.Attached })
	data, _ := json.Marshal(attached) // It holds only text and whole numbers.
	w.sink.Remember(usesKey, data)
}
