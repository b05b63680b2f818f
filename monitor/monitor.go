// Package monitor is rdmad's one loop. It takes the sources' events, steps the
// policy, and hands its decisions to the notifiers, the store and the actions.
// Nothing that it calls from the loop may block.
package monitor

import (
	"context"
	"errors"
	"sync"
	"sync/atomic"
	"time"

	"go.uber.org/zap"

	"rdmad/event"
	"rdmad/eventsrc"
	"rdmad/internal/store"
	"rdmad/internal/tick"
	"rdmad/internal/times"
	"rdmad/inventory"
	"rdmad/policy"
)

// A Notifier is a local output. It is told of each change at once, before the disk is.
type Notifier interface {
	Notify(*event.Incident)
}

// A Recorder is told of actions and operators' commands.
type Recorder interface {
	NotifyEvent(*event.Event)
}

// An Outbox delivers changes to remote receivers. It adds its writes to the batch,
// and sends nothing until release is called.
type Outbox interface {
	Enqueue(batch *store.Batch, changes []event.Incident) (release func())
}

// Config is what a reload can change.
type Config struct {
	Policy policy.Config
	// Sources, if nil in a reload, stay as they are and keep running.
	Sources []eventsrc.Source
	// Act runs an action, off the loop and within its timeout.
	Act func(context.Context, event.Action) event.Result
}

// Wiring is what a monitor talks to.
type Wiring struct {
	Inventory *inventory.Inventory
	Store     *store.Store
	Notifiers []Notifier
	Recorders []Recorder
	Outbox    Outbox
	// Screen, if set, may change each source's events before the policy sees them. It is
	// called from the source's goroutine.
	Screen func(*event.Event)
	// Summaries are told of the node's state whenever that may have changed.
	Summaries []func(Summary)
	// Ready is called once, when every source is ready or has failed.
	Ready func()
	// Alive is called from the loop at every Heartbeat, unless that is 0.
	Alive     func()
	Heartbeat time.Duration
	Log       *zap.Logger
}

// A Monitor runs the loop. Its methods are safe for concurrent use.
type Monitor struct {
	w Wiring
	// jobs carries all work into the loop. It is short, so that sources take turns
	// and a storm from one does not queue ahead of the others.
	jobs chan func()
	// stopped is closed when the loop has ended.
	stopped chan struct{}
	// restart asks for the sources to be started afresh.
	restart tick.Signal
	// statusChanged asks for a new summary.
	statusChanged tick.Signal
	// running counts the sources that have not stopped, of this start or an earlier one.
	running atomic.Int32
	// nodeIncidents and applicationIncidents wait for their evidence. They are apart so
	// that applications cannot crowd out the node.
	nodeIncidents, applicationIncidents chan event.Incident

	memory memory

	// The rest belongs to the loop.
	cfg     Config
	policy  *policy.Policy
	sources registry
	pending commit
	// changesCommitted is when a change or an action was last committed.
	changesCommitted time.Time
	// recorded is closed when the history has grown.
	recorded chan struct{}
	tasks    sync.WaitGroup
}

// New returns a monitor that has taken up where the store left off.
func New(cfg Config, w Wiring) *Monitor {
	m := &Monitor{
		w: w, cfg: cfg, memory: memory{values: w.Store.Load(store.Sources)},
		jobs: make(chan func(), 2), stopped: make(chan struct{}), restart: tick.NewSignal(),
		statusChanged:        tick.NewSignal(),
		recorded:             make(chan struct{}),
		nodeIncidents:        make(chan event.Incident, evidenceQueue),
		applicationIncidents: make(chan event.Incident, evidenceQueue),
	}
	var lost error
	m.policy, lost = policy.Restore(cfg.Policy, time.Now(), w.Store.Load(store.Policy))
	// This start has loaded the configuration and opened the store. If the store still
	// fails, it says so again.
	m.observe(own(event.Event{Kind: event.ConfigRejected, Cleared: true}))
	m.observe(own(storeState(nil)))
	if err := errors.Join(w.Store.Damage(), lost); err != nil {
		m.observe(own(event.Event{Kind: event.StoreFailed, Code: "damaged", Message: err.Error()}))
	}
	return m
}

// Restored returns the incidents that were open when rdmad last stopped. It must be
// called before [Monitor.Run].
func (m *Monitor) Restored() []event.Incident { return m.policy.Open() }

// Run works until ctx ends. It then stops the sources and the actions, and hands
// the store its last batch.
func (m *Monitor) Run(ctx context.Context) error {
	// The loop outlives the sources, so that what they saw last is kept.
	sourcesDone := make(chan struct{})
	go func() {
		defer close(sourcesDone)
		m.superviseSources(ctx)
	}()
	go m.confirmLogged(ctx)
	go m.collectEvidence(ctx)
	go m.keepSummarising(ctx)

	var heartbeat <-chan time.Time
	if m.w.Heartbeat > 0 {
		heartbeat = time.Tick(m.w.Heartbeat)
	}
	for wake := time.NewTimer(0); ; {
		job := func() {}
		select {
		case job = <-m.jobs:
		case <-wake.C:
		case <-heartbeat:
			job = m.w.Alive
		case <-sourcesDone:
			m.stop(ctx)
			return nil
		}
		m.step(ctx, job)
		if next := times.Earliest(m.policy.Next(), m.pending.due); next.IsZero() {
			wake.Stop()
		} else {
			wake.Reset(time.Until(next))
		}
	}
}

// step runs one job at the present time, and passes on what comes of it.
func (m *Monitor) step(ctx context.Context, job func()) {
	now := time.Now()
	m.policy.Advance(now)
	job()
	m.publish(m.policy.Flush(), now)
	if m.sources.paused != m.policy.InMaintenance() {
		m.restartSources()
	}
	if !m.pending.due.IsZero() && !m.pending.due.After(now) {
		m.commit(ctx)
	}
}

func (m *Monitor) stop(ctx context.Context) {
	for len(m.jobs) > 0 {
		m.step(ctx, <-m.jobs)
	}
	close(m.stopped)
	m.commit(ctx)
	m.tasks.Wait()
}

// ErrStopped means that the monitor has stopped.
var ErrStopped = errors.New("rdmad is stopping")

// post queues a job for the loop.
func (m *Monitor) post(ctx context.Context, job func()) error {
	select {
	case m.jobs <- job:
		return nil
	case <-m.stopped:
		return ErrStopped
	case <-ctx.Done():
		return ctx.Err()
	}
}

// ask has the loop run f, and returns its result.
func ask[T any](ctx context.Context, m *Monitor, f func() T) (T, error) {
	var zero T
	answer := make(chan T, 1)
	if err := m.post(ctx, func() { answer <- f() }); err != nil {
		return zero, err
	}
	select {
	case result := <-answer:
		return result, nil
	case <-m.stopped:
		return zero, ErrStopped
	case <-ctx.Done():
		return zero, ctx.Err()
	}
}

// Report takes an event about rdmad itself. It waits until the loop has room.
func (m *Monitor) Report(e event.Event) {
	_ = m.post(context.Background(), func() { m.observe(own(e)) }) // Too late to matter, once stopped.
}

func own(e event.Event) *event.Event {
	e.Source = policy.DaemonSource
	e.Fill(time.Now())
	return &e
}

// Reconfigure applies a reloaded configuration.
func (m *Monitor) Reconfigure(ctx context.Context, cfg Config) error {
	return m.post(ctx, func() {
		if cfg.Sources == nil {
			cfg.Sources = m.cfg.Sources
		} else {
			m.restartSources()
		}
		m.cfg = cfg
		m.policy.Reconfigure(cfg.Policy)
		m.statusChanged.Raise()
	})
}

// restTime is how long pollers leave firmware alone after a sign that it is in trouble.
const restTime = 10 * time.Second

// observe shows an event to the policy and to the subscribers.
func (m *Monitor) observe(e *event.Event) {
	if !e.Cleared && !e.Backlog {
		m.rest(e)
	}
	m.policy.Observe(*e)
	m.tellSubscribers(e)
}

func (m *Monitor) tellSubscribers(e *event.Event) {
	for _, s := range m.sources.subscribers {
		s.OnEvent(e)
	}
}

// rest keeps pollers away from the firmware that e reports as failing or resetting.
func (m *Monitor) rest(e *event.Event) {
	if e.Kind.Has(event.UpsetsFirmware) {
		m.w.Inventory.Rest(e.CardKey(), time.Now().Add(restTime))
	}
}
