// Package counters reports rises in ports' error counters. Those that betray a failed
// QP are read more than once a second, as the tripwire for reading QPs; the rest, which
// can cost a firmware command each, are read slowly.
package counters

import (
	"cmp"
	"context"
	"errors"
	"maps"
	"slices"
	"sync"
	"time"

	"rdmad/event"
	"rdmad/eventsrc"
	"rdmad/internal/kernel/nldev"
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

// A Class says what a counter counts.
type Class uint8

// The classes.
const (
	Errors Class = iota
	// Congestion is packets with a congestion mark, and the notifications that answer them.
	Congestion
	BytesReceived
	BytesSent
)

// A Reading is the last known total of a counter.
type Reading struct {
	// Subject's port is 0 for a counter of the whole device.
	event.Subject
	Name  string
	Class Class
	Value uint64
	// Limit is the value at which the counter stops, or 0 if it never does.
	Limit uint64
}

// Readings returns the counters that could be read last time. It asks no device.
func (s *Source) Readings() []Reading {
	var readings []Reading
	s.each(func(about event.Subject, c *counter) {
		if c.known {
			readings = append(readings, Reading{
				Subject: about, Name: c.name, Class: c.class, Value: c.total, Limit: c.limit(),
			})
		}
	})
	return readings
}

// Collect implements [eventsrc.Collector]: it adds the counters of the incident's
// adapter that rose in the last five to ten minutes, the most telling first.
func (s *Source) Collect(_ context.Context, inc *event.Incident, into *event.Evidence) {
	type change struct {
		event.CounterChange
		role role
	}
	var changes []change
	now := time.Now()
	s.each(func(about event.Subject, c *counter) {
		recent := c.recentAt(now)
		if rise := recent[0] + recent[1]; rise > 0 && c.role != traffic && about.CardKey() == inc.CardKey() {
			counted := event.CounterChange{Device: about.Device, Port: about.Port, Name: c.name, Rise: rise, Total: c.total}
			changes = append(changes, change{counted, c.role})
		}
	})
	slices.SortStableFunc(changes, func(a, b change) int { return cmp.Compare(b.role, a.role) })
	for _, c := range changes {
		if len(into.Counters) < event.MaxEvidence {
			into.Counters = append(into.Counters, c.CounterChange)
		}
	}
}

// each visits every counter that has readings, in the order of the devices' registration.
func (s *Source) each(visit func(event.Subject, *counter)) {
	s.mu.Lock()
	defer s.mu.Unlock()
	for _, index := range slices.Sorted(maps.Keys(s.pollers)) {
		p := s.pollers[index]
		p.mu.Lock()
		for _, set := range p.sets {
			about := set.subject(&p.device)
			for i := range set.counters {
				if c := &set.counters[i]; c.role != traffic || c.class != Errors {
					visit(about, c)
				}
			}
		}
		p.mu.Unlock()
	}
}

// A kernel answers one device's RDMA netlink requests. Only PortCounters reaches the
// driver, so only it can hang.
type kernel interface {
	PortCounters(device uint32, port int, each func(name []byte, value uint64)) error
	Counts(ctx context.Context, device uint32) (nldev.Counts, error)
	Close() error
}

type netlinkKernel struct {
	*nldev.StatConn
	nldev.Conn
}

func dialKernel() (kernel, error) {
	stats, err := nldev.DialStat()
	return &netlinkKernel{StatConn: stats}, err
}

func (k *netlinkKernel) Close() error { return errors.Join(k.StatConn.Close(), k.Conn.Close()) }
