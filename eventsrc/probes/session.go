//go:build amd64 || arm64

package probes

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"io"
	"runtime/debug"
	"slices"
	"sync"
	"time"

	"golang.org/x/sync/errgroup"
	"golang.org/x/sys/unix"

	"rdmad/event"
	"rdmad/eventsrc"
	"rdmad/internal/kernel/uevent"
	"rdmad/internal/qp"
)

// A session is one run of the source.
type session struct {
	source *Source
	sink   eventsrc.Sink
	maps   *sharedMaps

	// draining guards ring's records, decoder and lost.
	draining sync.Mutex
	ring     *ring
	decoder  *decoder
	// lost is the kernel's count of dropped records, as last reported.
	lost uint64

	// links holds the probes of each attached group.
	links map[*group][]io.Closer
	// failures says why each of the other groups could not be attached, unless it is absent.
	failures map[*group]error

	// mu guards history.
	mu      sync.Mutex
	history history
}

// A history says since when the probes have been seeing QPs' steps.
type history struct {
	// verbs is when verbsGroup was attached, or zero.
	verbs time.Time
	// firmware is when firmwareGroup was attached, or zero.
	firmware time.Time
	// loss is when rdmad last found that records had been dropped.
	loss time.Time
}

// coverage returns what the probes see of a device with the given driver.
func (h history) coverage(driver string) qp.Coverage {
	c := qp.Coverage{Firmware: driver == mlx5Driver && !h.firmware.IsZero()}
	switch {
	case c.Firmware:
		c.Since = slices.MaxFunc([]time.Time{h.verbs, h.firmware, h.loss}, time.Time.Compare)
	case !h.verbs.IsZero():
		c.Since = slices.MaxFunc([]time.Time{h.verbs, h.loss}, time.Time.Compare)
	}
	return c
}

// Run implements [eventsrc.Source].
func (s *Source) Run(ctx context.Context, sink eventsrc.Sink) error {
	uevents, err := uevent.Listen()
	if err != nil {
		return err
	}
	defer uevents.Close()
	shared, err := newMaps()
	if errors.Is(err, unix.EPERM) {
		err = errors.New("eBPF takes root or CAP_SYS_ADMIN")
	}
	if err != nil {
		return unavailable(err)
	}
	defer shared.Close()
	decoder, err := newDecoder(s.inv, shared.cgroupPath)
	if err != nil {
		return err
	}
	decoder.emit = sink.Emit
	decoder.observe = s.observe
	ring, err := openRing(shared.Maps[bpfMapRing])
	if err != nil {
		return unavailable(err)
	}
	ss := &session{
		source:   s,
		sink:     sink,
		maps:     shared,
		ring:     ring,
		decoder:  decoder,
		links:    map[*group][]io.Closer{},
		failures: map[*group]error{},
	}
	s.setFlush(ss.flush)

	tasks, ctx := errgroup.WithContext(ctx)
	tasks.Go(func() error {
		err := ring.watch(ss.drain)
		return cmp.Or(ctx.Err(), err)
	})
	tasks.Go(func() error {
		<-ctx.Done()
		s.setFlush(nil)
		return ring.Close()
	})
	tasks.Go(func() error {
		err := ss.followModules(ctx, uevents)
		return errors.Join(err, ss.detach(groups))
	})
	return tasks.Wait()
}

func (s *Source) setFlush(flush func(device uint32) qp.Coverage) {
	s.mu.Lock()
	defer s.mu.Unlock()
	s.flush = flush
}

// flush is [Source.Flush].
func (ss *session) flush(device uint32) qp.Coverage {
	if ss.drain() != nil {
		return qp.Coverage{}
	}
	d, _ := ss.source.inv.ByIndex(device)
	ss.mu.Lock()
	defer ss.mu.Unlock()
	return ss.history.coverage(d.Driver)
}

// drain passes on all records so far.
func (ss *session) drain() error {
	ss.draining.Lock()
	defer ss.draining.Unlock()
	err := ss.ring.drain(ss.decoder.decode)
	ss.decoder.flush()
	if err != nil {
		return err
	}
	return ss.reportLosses()
}

// reportLosses raises an event, and ends the coverage so far, if records have been dropped.
func (ss *session) reportLosses() error {
	lost, err := ss.maps.lost()
	if err != nil || lost == ss.lost {
		return err
	}
	ss.mu.Lock()
	ss.history.loss = time.Now()
	ss.mu.Unlock()
	const format = "the kernel probes dropped %d records, so a queue pair's teardown or failure may have gone unseen"
	ss.sink.Emit(event.Event{Kind: event.SourceOverrun, Code: name, Message: fmt.Sprintf(format, lost-ss.lost)})
	ss.lost = lost
	return nil
}

// followModules keeps the probes in place as their modules come and go.
func (ss *session) followModules(ctx context.Context, uevents *uevent.Conn) error {
	changed := groups
	for {
		if len(changed) > 0 {
			if err := ss.reattach(changed); err != nil {
				return unavailable(err)
			}
			ss.sink.Ready(limits(ss.failures, ss.links[firmwareGroup] != nil)...)
		}
		e, err := uevents.Next(ctx)
		switch {
		case errors.Is(err, uevent.ErrOverrun):
			changed = groups
		case err != nil:
			return err
		case e.Subsystem == "module":
			changed = groupsOf(e.Name)
		default:
			changed = nil
		}
	}
}

// reattach puts the groups in place, as far as their modules are there. It fails if
// this kernel takes no probe at all.
func (ss *session) reattach(changed []*group) error {
	if err := ss.detach(changed); err != nil {
		return err
	}
	defer debug.FreeOSMemory() // Decoded, the kernel's BTF is as large as all the rest of rdmad.
	loader, err := newLoader(ss.maps)
	if err != nil {
		return err
	}
	for _, g := range changed {
		links, err := loader.attach(g)
		switch {
		case err == nil:
			ss.links[g] = links
			if err := ss.setAttached(g, time.Now()); err != nil {
				return err
			}
		case !errors.Is(err, errAbsent):
			ss.failures[g] = err
		}
	}
	// A vendor's ib_core has no BTF, and its mlx5_core may be loaded later.
	if err := ss.failures[verbsGroup]; len(ss.links) == 0 && !errors.Is(err, errNoBTF) {
		return err
	}
	return nil
}

func (ss *session) detach(changed []*group) error {
	var (
		links []io.Closer
		errs  []error
	)
	for _, g := range changed {
		errs = append(errs, ss.setAttached(g, time.Time{}))
		links = append(links, ss.links[g]...)
		delete(ss.links, g)
		delete(ss.failures, g)
	}
	closeAll(links)
	return errors.Join(errs...)
}

// setAttached records when g was attached, or with the zero time that it is not. It
// tells the programs too, which keep from reporting the same step twice.
func (ss *session) setAttached(g *group, since time.Time) error {
	ss.mu.Lock()
	defer ss.mu.Unlock()
	switch g {
	case verbsGroup:
		ss.history.verbs = since
	case firmwareGroup:
		ss.history.firmware = since
	}
	return ss.maps.setAttached(bpfAttached{Verbs: !ss.history.verbs.IsZero(), Firmware: !ss.history.firmware.IsZero()})
}
