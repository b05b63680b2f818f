// Package kmsg reports the faults in the running kernel's log.
package kmsg

import (
	"context"
	"errors"
	"fmt"
	"os"
	"slices"
	"strconv"
	"strings"
	"time"

	"golang.org/x/sys/unix"
	"golang.org/x/time/rate"

	"rdmad/event"
	"rdmad/eventsrc"
	"rdmad/internal/klog"
	"rdmad/inventory"
)

const (
	// positionKey remembers the Ref of the last record that was reported.
	positionKey = "position"
	// inventoryWait bounds the wait for the first list of devices. Without it only
	// RDMA drivers' own messages are recognised.
	inventoryWait = 15 * time.Second
	// Info events are history only, and users can make drivers log without pause.
	// Past this rate they are kept as evidence alone.
	infoRate, infoBurst = 5, 200
	// overrunInterval is the least time between two reports of lost records.
	overrunInterval = 10 * time.Second
)

// retryLimit outlasts the start of a subnet manager, and a server's failover.
var retryLimit = klog.RetryLimit{Attempts: 5, Outage: 2 * time.Minute}

// watchedProtocols are those whose outages the storage source reports, from their state.
var watchedProtocols = []string{"nvme_rdma", "ib_srp"}

// A Source reads /dev/kmsg.
type Source struct {
	matcher   *klog.Matcher
	inventory *inventory.Inventory
	open      func() (ring, error)
	recent    recent
}

// A ring is the kernel's log, opened at its oldest record.
type ring interface {
	// bootID tells this boot's sequence numbers from another's.
	bootID() string
	// readOld returns the next record from before the ring was opened. When there
	// are no more it returns errCaughtUp, and read takes over.
	readOld() (klog.Record, error)
	// read waits for the next record, which is valid until the next call. Both
	// return errOverrun once where records were lost.
	read() (klog.Record, error)
	// Close ends a read that is waiting.
	Close() error
}

var (
	errCaughtUp = errors.New("no more old records")
	errOverrun  = errors.New("records were overwritten")
)

// New returns a source that finds matcher's patterns. inv says which devices the
// messages of the PCI and network cores count for.
func New(matcher *klog.Matcher, inv *inventory.Inventory) *Source {
	return &Source{matcher: matcher, inventory: inv, open: openDevice}
}

// Name implements [eventsrc.Source].
func (*Source) Name() string { return "kmsg" }

// Run implements [eventsrc.Source].
func (s *Source) Run(ctx context.Context, sink eventsrc.Sink) error {
	ring, err := s.open()
	if errors.Is(err, os.ErrPermission) {
		return fmt.Errorf("%w; faults that only the kernel log shows go unseen: run as root or with CAP_SYSLOG", err)
	}
	if err != nil {
		return err
	}
	defer ring.Close()
	defer context.AfterFunc(ctx, func() { _ = ring.Close() })()

	waitCtx, cancel := context.WithTimeout(ctx, inventoryWait)
	_, _ = s.inventory.WaitLoaded(waitCtx) // The log is read even if the devices cannot be listed.
	cancel()
	s.recent.reset()
	f := newFollower(s, sink, ring.bootID())
	err = f.follow(ring.readOld, true)
	if errors.Is(err, errCaughtUp) {
		sink.Ready()
		err = f.follow(ring.read, false)
	}
	if ctx.Err() != nil {
		return nil
	}
	return err
}

// A follower is the state of one run.
type follower struct {
	*Source
	sink eventsrc.Sink
	log  *klog.Log
	// changed is closed when the inventory has devices that log may not know.
	changed <-chan struct{}
	// refPrefix and a sequence number make a Ref.
	refPrefix string
	// unreported is the first sequence number that no earlier run has dealt with.
	unreported uint64
	// info and overruns pace those two kinds of event.
	info, overruns *rate.Limiter
	retries        klog.Retries
}

func newFollower(s *Source, sink eventsrc.Sink, bootID string) *follower {
	f := &follower{
		Source: s, sink: sink, log: s.matcher.NewLog(), refPrefix: "kmsg:" + bootID + ":",
		info:     rate.NewLimiter(infoRate, infoBurst),
		overruns: rate.NewLimiter(rate.Every(overrunInterval), 1),
	}
	if digits, sameBoot := strings.CutPrefix(string(sink.Recall(positionKey)), f.refPrefix); sameBoot {
		if last, err := strconv.ParseUint(digits, 10, 64); err == nil {
			f.unreported = last + 1
		}
	}
	f.learnDevices()
	return f
}

func (f *follower) learnDevices() {
	view := f.inventory.View()
	f.changed = view.Changed
	for i := range view.Devices {
		d := &view.Devices[i]
		f.log.Learn(d.Subject(0))
		for _, port := range d.Ports {
			f.log.Learn(d.Subject(port.Number))
		}
	}
}

// follow handles records until read fails.
func (f *follower) follow(read func() (klog.Record, error), backlog bool) error {
	for {
		switch record, err := read(); {
		case err == nil:
			f.handle(record, backlog)
		case !errors.Is(err, errOverrun):
			return err
		case f.overruns.Allow():
			f.sink.Emit(event.Event{
				Kind: event.SourceOverrun,
				Code: f.Name(),
				Message: "the kernel log overwrote records before rdmad read them; " +
					"find what floods it, or raise log_buf_len",
			})
		}
	}
}

func (f *follower) handle(record klog.Record, backlog bool) {
	if !record.FromKernel {
		return
	}
	select {
	case <-f.changed:
		f.learnDevices()
	default:
	}
	line := f.log.Parse(record.Text)
	if line == nil {
		return
	}
	at := time.Now()
	if backlog {
		at = at.Add(-age(record.Stamp))
	}
	f.recent.add(at, record.Stamp, line)
	if record.Sequence < f.unreported {
		return
	}
	e, ok := f.log.Match(line, record.Level)
	if !ok {
		return
	}
	if e.Code == klog.CodeWillRetry && !slices.Contains(watchedProtocols, e.Kernel) {
		f.retries.Count(&e, at, retryLimit)
	}
	// A requested reset explains the faults that follow it, so it is never dropped.
	dispensable := e.Severity == event.Info && e.Kind != event.DeviceReset
	if dispensable && !f.info.Allow() {
		return
	}
	e.Ref = f.refPrefix + strconv.FormatUint(record.Sequence, 10)
	if backlog {
		e.Backlog, e.Time = true, at
	}
	f.sink.Emit(e)
	f.sink.Remember(positionKey, []byte(e.Ref))
}

// age returns how long ago a record was stamped. The raw clock is the nearest to
// printk's, since time daemons adjust neither.
func age(stamp time.Duration) time.Duration {
	var now unix.Timespec
	if err := unix.ClockGettime(unix.CLOCK_MONOTONIC_RAW, &now); err != nil {
		return 0
	}
	return max(time.Duration(now.Nano())-stamp, 0)
}
