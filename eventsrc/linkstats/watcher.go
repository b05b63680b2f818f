package linkstats

import (
	"context"
	"errors"
	"fmt"
	"math"
	"slices"
	"sync"
	"sync/atomic"
	"time"

	"golang.org/x/time/rate"

	"rdmad/event"
	"rdmad/eventsrc"
	"rdmad/internal/kernel/optics"
	"rdmad/internal/tick"
	"rdmad/inventory"
)

// Each link can be read early earlyBurst times in a row, and then once in earlyEvery
// intervals. That bounds what failing applications can cost the firmware.
const (
	earlyBurst = 4
	earlyEvery = 4
)

const managedLimit = "links are not read, because firmware manages this slot"

// A watcher watches one registration of a device.
type watcher struct {
	source *Source
	sink   eventsrc.Sink
	held   *eventsrc.KeptConditions
	// card is the device's [event.Subject.CardKey].
	card string
	// trip asks for an early read.
	trip tick.Signal
	// upset means that the card's firmware has failed or was reset since the last poll.
	upset atomic.Bool

	// mu guards device and links, which only the watcher writes. It is never held during a read.
	mu     sync.Mutex
	device inventory.Device
	links  []*link
}

func newWatcher(s *Source, sink eventsrc.Sink, d inventory.Device) *watcher {
	about := d.Subject(0)
	return &watcher{
		source: s, sink: sink, device: d, card: about.CardKey(), trip: tick.NewSignal(),
		held: eventsrc.RecallConditions(sink, "sick/"+d.ID),
	}
}

func (w *watcher) run(ctx context.Context, limits *eventsrc.Limits, ready func()) error {
	ready = sync.OnceFunc(ready)
	for {
		changed := w.source.inv.View().Changed
		w.followLinks()
		// The first reads are only baselines, so nothing waits for them.
		w.report()
		ready()
		if err := w.poll(ctx); err != nil {
			return err
		}
		w.report()
		limits.Set(&w.device, w.limits()...)
		if err := w.wait(ctx, changed); err != nil {
			return err
		}
	}
}

// wait returns when something may be due.
func (w *watcher) wait(ctx context.Context, changed <-chan struct{}) error {
	cfg := &w.source.cfg
	wait, trip := tick.Until(cfg.Interval), w.trip
	for _, l := range w.links {
		if !l.confirmAt.IsZero() {
			wait = min(wait, time.Until(l.confirmAt))
			trip = nil // One early read is on its way.
		}
	}
	select {
	case <-ctx.Done():
		return ctx.Err()
	case <-changed:
	case <-time.After(wait):
	case <-trip:
		for _, l := range w.links {
			if l.up && !l.infiniband {
				l.confirmAt = slices.MaxFunc([]time.Time{time.Now(), l.statsRead.Add(cfg.confirmTime())}, time.Time.Compare)
			}
		}
	}
	return nil
}

// followLinks takes the device's present ports and their states.
func (w *watcher) followLinks() {
	s := w.source
	d := s.inv.Current(&w.device)
	upset := w.upset.Swap(false)
	w.mu.Lock()
	defer w.mu.Unlock()
	var links []*link
	for _, p := range d.Ports {
		for _, netdev := range inventory.PhysicalNetdevs(s.root, p) {
			l := w.follow(p, netdev)
			if upset {
				l.dropBaseline()
			}
			links = append(links, l)
		}
	}
	if d.Managed {
		links = nil
	}
	w.device, w.links = d, links
}

// follow returns the link of one of p's interfaces, in its present state.
func (w *watcher) follow(p inventory.Port, netdev string) *link {
	fresh := &link{port: p.Number, netdev: netdev, infiniband: p.Transport == inventory.InfiniBand}
	fresh.up = p.State == inventory.PortActive
	if netdev != p.Netdev {
		fresh.code = netdev
		fresh.up = fresh.up && w.source.root.Netdev(netdev).OperUp()
	}
	for _, l := range w.links {
		if l.port != fresh.port || l.netdev != netdev || l.code != fresh.code {
			continue
		}
		if p.State != inventory.PortUnknown {
			l.setUp(fresh.up, time.Now(), &w.source.cfg)
		}
		return l
	}
	// On InfiniBand the link counters watch for faults, and leave nothing for early reads.
	fresh.early = rate.NewLimiter(0, 0)
	if !fresh.infiniband {
		fresh.early = rate.NewLimiter(rate.Every(earlyEvery*w.source.cfg.Interval), earlyBurst)
	}
	fresh.up = fresh.up || p.State == inventory.PortUnknown
	if fresh.up {
		fresh.adopt(w.held.Held())
	}
	return fresh
}

// poll makes the reads that are due.
func (w *watcher) poll(ctx context.Context) error {
	for _, l := range w.links {
		err := w.pollLink(ctx, l)
		switch {
		case errors.Is(err, inventory.ErrResting):
			l.dropBaseline()
		case err != nil:
			return fmt.Errorf("read the link's statistics: %w", err)
		}
	}
	return nil
}

func (w *watcher) pollLink(ctx context.Context, l *link) error {
	cfg, now := &w.source.cfg, time.Now()
	if !l.up || now.Before(l.settled) {
		return nil
	}
	wantsEarly := !l.confirmAt.IsZero() && !now.Before(l.confirmAt)
	if wantsEarly {
		l.confirmAt = time.Time{}
	}
	interval := cfg.Interval
	if l.infiniband {
		interval = cfg.slowInterval()
	}
	regular := tick.Due(l.statsRead, now, interval)
	if l.asksStats() && (regular || (wantsEarly && l.early.Allow())) {
		if err := w.readStats(ctx, l, regular); err != nil {
			return err
		}
	}
	if l.infiniband && tick.Due(l.filesRead, now, cfg.Interval) {
		return w.readFiles(ctx, l)
	}
	if l.asksModule() && tick.Due(l.moduleRead, now, cfg.slowInterval()) {
		return w.readModule(ctx, l)
	}
	return nil
}

// An outcome is what a read gave. Its error is the link's own, and blinds no device.
type outcome[T any] struct {
	value T
	err   error
}

// query runs a read that reaches the firmware. It fails if the card rests or hangs.
func query[T any](ctx context.Context, w *watcher, read func() (T, error)) (outcome[T], error) {
	return inventory.Query(ctx, w.source.inv, &w.source.guard, &w.device, func() (outcome[T], error) {
		value, err := read()
		return outcome[T]{value, err}, nil
	})
}

func (w *watcher) readStats(ctx context.Context, l *link, regular bool) error {
	s, netdev := w.source, l.netdev
	inBond := l.code != ""
	port, _ := w.device.Port(l.port)
	read, err := query(ctx, w, func() (*sample, error) {
		next, err := s.sample(netdev)
		if err != nil {
			return nil, err
		}
		next.bitsPerSecond = port.Rate * 1e9
		if inBond {
			megabits, _ := s.root.Netdev(netdev).Uint("speed") // An unknown speed is 0.
			next.bitsPerSecond = float64(megabits) * 1e6
		}
		return next, nil
	})
	if err != nil {
		return err
	}
	var rises []event.Event
	w.mu.Lock()
	l.statsRead = time.Now()
	if read.err == nil {
		rises = l.take(read.value, regular, &s.cfg)
	} else {
		l.takeError(read.err)
	}
	w.mu.Unlock()
	for _, e := range rises {
		e.Subject = w.device.Subject(l.port)
		w.sink.Emit(e)
	}
	return nil
}

func (w *watcher) readModule(ctx context.Context, l *link) error {
	netdev := l.netdev
	read, err := query(ctx, w, func() (optics.Power, error) { return w.source.kernel.power(netdev) })
	if err != nil {
		return err
	}
	w.mu.Lock()
	defer w.mu.Unlock()
	l.moduleRead = time.Now()
	l.takePower(read.value, read.err)
	return nil
}

func (w *watcher) readFiles(ctx context.Context, l *link) error {
	dir, last := w.source.root.Port(w.device.Name, l.port).Join("counters"), l.files
	read, err := query(ctx, w, func() (map[*stat]uint64, error) {
		values := map[*stat]uint64{}
		for i := range infinibandFiles {
			s := &infinibandFiles[i]
			switch value, err := dir.Uint(s.name); {
			case err != nil, value == math.MaxUint32: // A counter of 32 bits stops there.
			case value == 0:
				values[s] = last[s] // Firmware that is too busy to answer gives 0.
			default:
				values[s] = value
			}
		}
		return values, nil
	})
	if err != nil {
		return err
	}
	w.mu.Lock()
	defer w.mu.Unlock()
	l.filesRead, l.files = time.Now(), read.value
	return nil
}

// report tells the sink what holds.
func (w *watcher) report() {
	w.held.Drop("the link is down or gone, and is no longer measured", func(e event.Event) bool {
		return !slices.ContainsFunc(w.links, func(l *link) bool { return l.up && l.port == e.Port && l.code == e.Code })
	})
	var now []event.Event
	for _, l := range w.links {
		now = append(now, l.conditions(&w.device)...)
	}
	w.held.Update(now)
}

func (w *watcher) limits() []string {
	if w.device.Managed {
		return []string{managedLimit}
	}
	var limits []string
	for _, l := range w.links {
		// A software device can sit on any interface, and most have nothing to read.
		software := w.device.Software()
		if !software || !hasNothingToRead(l.statsErr) {
			limits = append(limits, l.limits()...)
		}
	}
	slices.Sort(limits)
	return slices.Compact(limits)
}
