// Package qps finds the failed queue pairs (QPs) of every process. It runs a
// [qp.Tracker] for each device, and does its I/O through RDMA netlink.
//
// Reading a QP costs a firmware command, so other sources say which QPs to read and
// when, and slow sweeps catch the rest.
package qps

import (
	"context"
	"sync"
	"time"

	"rdmad/event"
	"rdmad/eventsrc"
	"rdmad/internal/qp"
	"rdmad/inventory"
)

// Name is the source's name.
const Name = "qps"

// A Mode says how much a source reads unasked.
type Mode uint8

// The modes.
const (
	// Watch sweeps for failures.
	Watch Mode = iota
	// NamedOnly reads only the QPs that other sources name.
	NamedOnly
	// Once is for a check that may be run all the time, and so dumps no fragile device.
	Once
)

// Options tie a source to the others. It can do without any of them.
type Options struct {
	Mode     Mode
	Probes   qp.Probes
	Counters qp.Counters
	Peers    qp.Peers
	// CounterInterval is the longest time between two reads of a busy device's failure counters.
	CounterInterval time.Duration
}

// A Source watches the QPs of every device.
type Source struct {
	cfg  Config
	inv  *inventory.Inventory
	opts Options
	host host

	disturbances disturbances

	mu       sync.Mutex
	watchers map[uint32]*watcher
}

// New returns the source. Its configuration must be valid.
func New(cfg Config, inv *inventory.Inventory, opts Options) *Source {
	s := &Source{cfg: cfg, inv: inv, opts: opts, host: linux{}, watchers: map[uint32]*watcher{}}
	if opts.Probes != nil {
		opts.Probes.Subscribe(s.Observe)
	}
	if opts.Counters != nil {
		opts.Counters.Subscribe(s.Observe)
	}
	return s
}

// Name implements [eventsrc.Source].
func (*Source) Name() string { return Name }

// Run implements [eventsrc.Source].
func (s *Source) Run(ctx context.Context, sink eventsrc.Sink) error {
	limits := &eventsrc.Limits{Sink: sink}
	watch := func(present context.Context, d inventory.Device, ready func()) error {
		w := s.watcherOf(ctx, present, d, sink, limits)
		err := w.run(present, ready)
		if present.Err() != nil && ctx.Err() == nil {
			w.endAll()
		}
		return err
	}
	return eventsrc.PerDevice(ctx, s.inv, Name, sink, limits.Ready, watch)
}

// watcherOf returns d's watcher, which keeps what it knows over errors, until present ends.
// That is the device's removal, unless run has ended too.
func (s *Source) watcherOf(
	run, present context.Context, d inventory.Device, sink eventsrc.Sink, limits *eventsrc.Limits,
) *watcher {
	if w := s.watcher(d.Index); w != nil && w.present == present {
		return w
	}
	w := newWatcher(present, s, d, sink, limits)
	s.mu.Lock()
	defer s.mu.Unlock()
	s.watchers[d.Index] = w
	context.AfterFunc(present, func() {
		if run.Err() == nil {
			s.disturbances.addRemoval()
		}
		s.mu.Lock()
		defer s.mu.Unlock()
		if s.watchers[d.Index] == w {
			delete(s.watchers, d.Index)
		}
	})
	return w
}

// watcher returns the watcher of the device with that index, or nil.
func (s *Source) watcher(index uint32) *watcher {
	s.mu.Lock()
	defer s.mu.Unlock()
	return s.watchers[index]
}

// Observe is a [qp.Observer].
func (s *Source) Observe(observations ...qp.Observation) {
	for len(observations) > 0 {
		device := observations[0].Device
		count := 1
		for count < len(observations) && observations[count].Device == device {
			count++
		}
		if w := s.watcher(device); w != nil {
			w.inbox.put(observations[:count]...)
		}
		observations = observations[count:]
	}
}

// OnEvent implements [eventsrc.Subscriber].
func (s *Source) OnEvent(e *event.Event) {
	if disturbs(e) {
		s.disturbances.add(e.CardKey(), e.Time)
	}
	// An old log line counts only if a verifier has found that it still holds.
	if e.Source == Name || (e.Backlog && !e.Lasting) {
		return
	}
	namesQP := e.Kind == event.QPError && e.QPN != 0 && e.Proof == event.ProofFailed && !e.Cleared
	h := hintsOf(e)
	if h == 0 {
		return
	}
	d, ok := s.inv.Find(e.Subject)
	w := s.watcher(d.Index)
	if !ok || w == nil {
		return
	}
	if namesQP {
		w.inbox.put(logged(e))
		h = hintTrouble // Its neighbours may have failed too.
	}
	w.inbox.hint(h)
}

// logged returns the observation of a log line that names a failed QP.
func logged(e *event.Event) qp.Observation {
	o := qp.Observation{
		Time: time.Now(), Kind: qp.Failed, Port: e.Port, QPN: e.QPN, Cause: e.Cause, Code: e.Code, Logged: true,
	}
	if e.Scope != event.ScopeNode { // Any user can make a QP fail.
		o.Scope = e.Scope
	}
	return o
}

// Snapshot returns what is known of the QPs of the device with that index: of those
// given, or else of all. It reads no QP, but waits for the reads that are under way.
// It is empty for a device that is not being watched.
func (s *Source) Snapshot(ctx context.Context, device uint32, qpns ...uint32) (Snapshot, error) {
	w := s.watcher(device)
	if w == nil {
		return Snapshot{}, nil
	}
	return call(ctx, w, func() Snapshot { return w.snapshot(qpns) })
}
