package qps

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"slices"
	"sync"
	"time"

	"rdmad/eventsrc"
	"rdmad/internal/qp"
	"rdmad/internal/tick"
	"rdmad/internal/times"
	"rdmad/inventory"
)

const (
	// restPoll is how often a watcher asks whether the firmware still rests.
	restPoll = 500 * time.Millisecond
	// pollTimeout is how long a poll may take before the device counts as blind.
	pollTimeout = 2 * time.Minute
)

var errHung = errors.New("the driver takes minutes to tell the state of its queue pairs")

// A watcher watches the QPs of one registration of a device. Other goroutines may use
// only inbox and [call].
type watcher struct {
	source *Source
	// present ends when the device is removed.
	present context.Context
	sink    eventsrc.Sink
	limits  *eventsrc.Limits
	inbox   *inbox
	// calls are run between polls.
	calls chan func()
	// busy is held by run, and by a call that comes while run is backing off.
	busy chan struct{}

	device     inventory.Device
	reader     *reader
	tracker    *qp.Tracker
	management management
	teardowns  teardowns
	// keptDEVX holds the failed DEVX QPs that are in the store.
	keptDEVX map[uint32]keptFailure
	// owners serves the present poll.
	owners   *ownerCache
	coverage qp.Coverage
	vacancy  vacancy
	// turn is that of the present poll.
	turn tick.Turn

	sweeper sweeper
	// reads is the budget of single reads, which the tracker asks for.
	reads budget
	// postponed means that observations were taken in while nothing could be read.
	postponed bool
	// doubted means that the device was blind, so that the policy needs every report again.
	doubted bool
	// reported is when a QP was last reported.
	reported time.Time
	// rechecked is when reported QPs were last read again.
	rechecked time.Time
}

func newWatcher(
	present context.Context, s *Source, d inventory.Device, sink eventsrc.Sink, limits *eventsrc.Limits,
) *watcher {
	w := &watcher{
		source: s, present: present, sink: sink, limits: limits, device: d,
		inbox: newInbox(), calls: make(chan func()), busy: make(chan struct{}, 1),
		teardowns: recallTeardowns(sink, &d), owners: newOwnerCache(s.host), keptDEVX: map[uint32]keptFailure{},
	}
	w.reader = newReader(s.host, &w.device)
	w.reader.disturbed = w.disturbed
	w.tracker = qp.NewTracker(w.adapter())
	w.recallDEVX()
	return w
}

func (w *watcher) adapter() qp.Adapter {
	driver := driverOf(&w.device)
	return qp.Adapter{
		HasDEVX:     driver.hasDEVX,
		VagueEvents: driver.vagueEvents,
		CodeName:    driver.codeName,
		ErrorsOnClose: slices.ContainsFunc(w.device.Ports, func(p inventory.Port) bool {
			return p.Transport == inventory.IWARP
		}),
		// The counters of a vacant device speed up within a second of its first connection.
		CounterDelay: time.Second + w.source.opts.CounterInterval,
		SlowCounters: w.device.Transient && !w.sweeper.longInUse(),
	}
}

// run watches until ctx ends or a poll fails. It can be called again.
func (w *watcher) run(ctx context.Context, ready func()) error {
	w.busy <- struct{}{}
	defer func() { <-w.busy }()
	defer w.reader.close()
	defer w.setVacancy(occupied)
	if w.resting() {
		return fmt.Errorf("its firmware is being left alone: %w", eventsrc.ErrGone)
	}
	w.doubted = w.tracker.NumReported() > 0
	w.management.reported = eventsrc.Conditions{}
	w.sweeper.pace.trip(time.Now())
	ready = sync.OnceFunc(ready)
	for sweeps := w.sweeper.count; ; {
		if err := w.wait(ctx); err != nil {
			return err
		}
		if err := w.pollInTime(ctx); err != nil {
			return err
		}
		if w.sweeper.count != sweeps {
			ready()
		}
	}
}

// call runs f between polls, and returns its result.
func call[T any](ctx context.Context, w *watcher, f func() T) (T, error) {
	var zero T
	result := make(chan T, 1)
	select {
	case w.calls <- func() { result <- f() }:
	case w.busy <- struct{}{}:
		defer func() { <-w.busy }()
		defer w.reader.close()
		return f(), nil
	case <-ctx.Done():
		return zero, ctx.Err()
	}
	select {
	case value := <-result:
		return value, nil
	case <-ctx.Done():
		return zero, ctx.Err()
	}
}

func (w *watcher) resting() bool { return w.source.inv.Resting(&w.device) }

// disturbed returns the time of the last sign that the device may soon be unregistered.
func (w *watcher) disturbed() time.Time {
	if w.resting() {
		return time.Now()
	}
	return w.source.disturbances.last(&w.device)
}

// wait returns when there is a reason to poll.
func (w *watcher) wait(ctx context.Context) error {
	timer := time.NewTimer(time.Until(w.due()))
	defer timer.Stop()
	for wake := w.inbox.wake; ; {
		select {
		case <-ctx.Done():
			return ctx.Err()
		case f := <-w.calls:
			f()
			timer.Reset(time.Until(w.due()))
		case <-wake:
			wake = nil
			w.postponed = true
			timer.Reset(time.Until(w.due()))
		case <-w.inbox.wakeNow:
			return nil
		case <-timer.C:
			return nil
		}
	}
}

// due returns when to poll if nothing comes.
func (w *watcher) due() time.Time {
	due := w.sweepDue()
	switch {
	case w.postponed, w.tracker.HasUnread():
		due = times.Earliest(due, w.reads.after(time.Now()))
	case w.tracker.NumReported() > 0, len(w.management.inError) > 0:
		due = times.Earliest(due, w.reads.after(w.recheckDue()))
	}
	if w.resting() {
		due = times.Latest(due, time.Now().Add(restPoll))
	}
	return times.Earliest(due, w.tracker.Deadline())
}

// pollInTime polls, and reports the device blind for as long as a driver hangs.
func (w *watcher) pollInTime(ctx context.Context) error {
	w.device = w.source.inv.Current(&w.device)
	blind := eventsrc.Blind(Name, errHung)
	blind.Subject = w.device.Subject(0)
	said := make(chan struct{})
	alarm := time.AfterFunc(pollTimeout, func() {
		w.sink.Emit(blind)
		close(said)
	})
	err := w.poll(ctx)
	if !alarm.Stop() {
		<-said
		return errHung
	}
	return err
}

// poll does what is due, the single reads first: they may spare the sweep.
func (w *watcher) poll(ctx context.Context) error {
	began := time.Now()
	w.owners = newOwnerCache(w.source.host)
	w.turn = tick.Turn{}
	w.absorb()
	resting := w.resting()
	w.postponed = resting || began.Before(w.reads.next)
	if !w.postponed {
		err := w.readNamed(ctx)
		w.reads.charge(time.Since(began))
		if err != nil {
			return err
		}
	}
	w.report()
	if resting {
		w.source.disturbances.add(cardOf(&w.device), began)
		return nil
	}
	if !w.postponed && w.tracker.WantsSweep() {
		w.sweeper.pace.trip(began)
	}
	if time.Now().Before(w.sweepDue()) {
		return nil
	}
	return w.sweep(ctx)
}

// absorb gives the tracker all that has been observed so far.
func (w *watcher) absorb() {
	var coverage qp.Coverage
	if probes := w.source.opts.Probes; probes != nil {
		coverage = probes.Flush(w.device.Index)
	}
	observations, hints, overflowed := w.inbox.take()
	defer qp.Recycle(observations)
	if !coverage.Since.IsZero() {
		coverage.Since = times.Latest(coverage.Since, overflowed)
	}
	if coverage != w.coverage {
		w.coverage = coverage
		w.tracker.Cover(coverage)
		hints |= hintTrouble // A sweep shows the probes which QPs work.
		w.setVacancy(occupied)
	}
	if len(observations) > 0 {
		w.setVacancy(occupied)
	}
	for i := range observations {
		o := &observations[i]
		switch {
		case o.Kind == qp.CounterRose && w.reportRepresented(o):
		case isManagement(o):
			w.management.unread = w.management.unread || o.Kind == qp.Errored || o.Kind == qp.Failed
		default:
			w.tracker.Observe(o)
		}
	}
	w.takeHints(hints)
}

func (w *watcher) takeHints(h hints) {
	if h&hintFailure != 0 {
		w.sweeper.pace.trip(time.Now())
	}
	if h&hintTrouble != 0 && !w.announced() && !w.dormant() {
		w.sweeper.pace.nudged = true
	}
	if h&hintPortUp != 0 {
		w.management.unread = true
	}
}

// snapshot returns what is known of the given QPs, or of all.
func (w *watcher) snapshot(qpns []uint32) Snapshot {
	w.absorb()
	w.postponed = true
	s := Snapshot{Complete: w.complete(), Disturbed: w.disturbed()}
	if len(qpns) == 0 {
		s.QPs = slices.SortedFunc(w.tracker.All(), byNumber)
	}
	for _, qpn := range qpns {
		if info, ok := w.tracker.Lookup(qpn); ok {
			s.QPs = append(s.QPs, info)
		}
	}
	return s
}

func byNumber(a, b qp.Info) int { return cmp.Compare(a.QPN, b.QPN) }

// endAll ends the conditions of a device that has been removed. The policy does so
// too, but one may have been on its way there.
func (w *watcher) endAll() {
	w.busy <- struct{}{}
	defer func() { <-w.busy }()
	w.tracker.RemoveAll(time.Now())
	w.emit(w.tracker.Flush(time.Now()))
	w.management.reported.Update(w.sink, nil)
	w.limits.Set(&w.device)
}
