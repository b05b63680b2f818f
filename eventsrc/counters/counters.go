// Package counters reports rises in ports' error counters. Those that betray a failed
// QP are read more than once a second, as the tripwire for reading QPs; the rest, which
// can cost a firmware command each, are read slowly.
package counters

import (
	"context"
	"sync"
	"time"

	"rdmad/eventsrc"
	"rdmad/internal/kernel/sysfs"
	"rdmad/internal/qp"
	"rdmad/inventory"
)

// refreshTimeout is the longest that Refresh holds up its caller.
const refreshTimeout = time.Second

// A Source watches the error counters of every device.
type Source struct {
	cfg     Config
	inv     *inventory.Inventory
	root    sysfs.Dir
	dial    func() (kernel, error)
	observe qp.Observer
	// onRetries may be nil.
	onRetries func(device uint32, port int, retries qp.Retries)
	guard     sysfs.Guard

	mu sync.Mutex
	// pollers is by device index.
	pollers map[uint32]*poller
}

// New returns the source. Its configuration must be valid.
func New(cfg Config, inv *inventory.Inventory) *Source {
	return &Source{
		cfg:     cfg,
		inv:     inv,
		root:    sysfs.Root,
		dial:    dialKernel,
		observe: func(...qp.Observation) {},
		pollers: map[uint32]*poller{},
	}
}

// Name implements [eventsrc.Source].
func (*Source) Name() string { return "counters" }

// Run implements [eventsrc.Source].
func (s *Source) Run(ctx context.Context, sink eventsrc.Sink) error {
	limits := &eventsrc.Limits{Sink: sink}
	watch := func(ctx context.Context, d inventory.Device, ready func()) error {
		k, err := s.dial()
		if err != nil {
			return err
		}
		defer k.Close()
		defer limits.Set(&d)
		p := newPoller(s, k, sink, limits, d)
		s.add(d.Index, p)
		defer s.remove(d.Index)
		return p.run(ctx, ready)
	}
	return eventsrc.PerDevice(ctx, s.inv, s.Name(), sink, limits.Ready, watch)
}

func (s *Source) add(device uint32, p *poller) {
	s.mu.Lock()
	defer s.mu.Unlock()
	s.pollers[device] = p
}

func (s *Source) remove(device uint32) {
	s.mu.Lock()
	defer s.mu.Unlock()
	delete(s.pollers, device)
}

// Subscribe implements [qp.Counters].
func (s *Source) Subscribe(observe qp.Observer) { s.observe = observe }

// poller returns the poller of the device with that index, or nil.
func (s *Source) poller(device uint32) *poller {
	s.mu.Lock()
	defer s.mu.Unlock()
	return s.pollers[device]
}

// SetVacant implements [qp.Counters].
func (s *Source) SetVacant(device uint32, vacant bool) {
	p := s.poller(device)
	if p == nil {
		return
	}
	wasVacant := p.vacant.Swap(vacant)
	if wasVacant && !vacant {
		p.occupied.Raise()
	}
}

// Refresh implements [qp.Counters].
func (s *Source) Refresh(ctx context.Context, device uint32) {
	p := s.poller(device)
	if p == nil {
		return
	}
	ctx, cancel := context.WithTimeout(ctx, refreshTimeout)
	defer cancel()
	done := make(chan struct{})
	select {
	case p.refreshes <- done:
	case <-ctx.Done():
	}
	select {
	case <-done:
	case <-ctx.Done():
	}
}
