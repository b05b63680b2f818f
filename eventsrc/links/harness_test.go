package links

import (
	"context"
	"strings"
	"sync/atomic"
	"testing"
	"testing/synctest"
	"time"

	"github.com/google/go-cmp/cmp"
	"golang.org/x/sync/errgroup"

	"rdmad/event"
	"rdmad/eventsrc/sourcetest"
	"rdmad/internal/kernel/devlink"
	"rdmad/internal/testkit/fakenode"
	"rdmad/inventory"
)

const (
	pf0 = "0000:3b:00.0"
	pf1 = "0000:3b:00.1"

	active = "4: ACTIVE"
	down   = "1: DOWN"
	ndr    = "400 Gb/sec (4X NDR)"
)

var (
	ib0   = fakenode.Device{Name: "ib0", PCI: pf0, GUID: 0xb83fd20300a1b2c0, Firmware: "28.41.1000"}
	ib1   = fakenode.Device{Name: "ib1", PCI: pf1, GUID: 0xb83fd20300a1b2c1}
	roce0 = fakenode.Device{Name: "roce0", PCI: pf0, Netdev: "eth0"}
	rxe0  = fakenode.Device{Name: "rxe0", GUID: 1, Netdev: "eth0"}
)

// A rig is a source on a fake node that booted an hour ago.
type rig struct {
	*fakenode.Node
	t      *testing.T
	cfg    Config
	inv    *inventory.Inventory
	sink   sourcetest.Sink
	source *Source
	boot   boot
	// transition is whether the node is starting up or shutting down.
	transition atomic.Bool
	stop       func()
	reporters  []devlink.Reporter
}

func newRig(t *testing.T, devices ...fakenode.Device) *rig {
	r := &rig{Node: fakenode.New(t), t: t, cfg: DefaultConfig(), stop: func() {}}
	r.boot = boot{id: "boot", began: time.Now().Add(-time.Hour), inTransition: r.transition.Load}
	for _, d := range devices {
		r.Add(d)
	}
	t.Cleanup(func() { r.stop() })
	return r
}

// scenario runs f in fake time.
func scenario(t *testing.T, f func(*rig), devices ...fakenode.Device) {
	synctest.Test(t, func(t *testing.T) { f(newRig(t, devices...)) })
}

// run starts a new source, as a restart of rdmad does. It is handed pending first.
func (r *rig) run(pending ...event.Event) {
	r.stop()
	r.inv = new(inventory.Inventory)
	r.source = New(r.cfg, r.inv)
	r.source.scanner = &inventory.Scanner{Sys: r.Sys, Registered: r.Registered, Query: r.Query}
	r.source.thisBoot = func() (*boot, error) { return &r.boot, nil }
	r.source.subscribe = func(context.Context, *errgroup.Group) error { return nil }
	r.source.reporters = func(context.Context) ([]devlink.Reporter, error) { return r.reporters, nil }
	for _, e := range pending {
		r.source.OnEvent(&e)
	}
	ctx, cancel := context.WithCancel(context.Background())
	done := make(chan struct{})
	go func() {
		defer close(done)
		if err := r.source.Run(ctx, &r.sink); ctx.Err() == nil {
			r.t.Errorf("the source failed: %v", err)
		}
	}()
	r.stop = func() { cancel(); <-done }
}

// start runs the source, and expects what it reports before it is ready.
func (r *rig) start(want ...string) []event.Event {
	r.t.Helper()
	r.run()
	return r.after(0, want...)
}

// reboot stops the source, and makes the node one that booted 10 s ago.
func (r *rig) reboot() {
	r.stop()
	r.boot.id, r.boot.began = r.boot.id+"+", time.Now().Add(-10*time.Second)
}

// skip returns what is reported in the time given.
func (r *rig) skip(wait time.Duration) []event.Event {
	time.Sleep(wait)
	synctest.Wait()
	return r.sink.Take()
}

// after expects what is reported in the time given.
func (r *rig) after(wait time.Duration, want ...string) []event.Event {
	r.t.Helper()
	events := r.skip(wait)
	if diff := cmp.Diff(want, describe(events)); diff != "" {
		r.t.Fatalf("reports (-want +got):\n%s", diff)
	}
	return events
}

// announce tells the source that anything may have changed, and expects what it
// reports before the next poll.
func (r *rig) announce(want ...string) []event.Event {
	r.t.Helper()
	r.source.inbox.add(hint{kind: anything})
	return r.after(1500*time.Millisecond, want...)
}

func (r *rig) forget(device string, want ...string) {
	r.t.Helper()
	r.source.OnEvent(new(forgetEvent(device)))
	for _, e := range r.after(0, want...) {
		r.wantMessage(e, "an operator had rdmad forget")
	}
}

func forgetEvent(device string) event.Event {
	return event.Event{Kind: event.OperatorForget, Subject: event.Subject{Device: device}}
}

func (r *rig) wantMessage(e event.Event, want string) {
	r.t.Helper()
	if !strings.Contains(e.Message, want) {
		r.t.Errorf("message = %q, want %q in it", e.Message, want)
	}
}

// describe puts + before a condition, ? before a planned one, and - before its end.
func describe(events []event.Event) []string {
	var lines []string
	for _, e := range events {
		sign := ""
		switch {
		case e.Cleared:
			sign = "-"
		case e.Planned:
			sign = "?"
		case e.Lasting:
			sign = "+"
		}
		lines = append(lines, strings.TrimSpace(sign+string(e.Kind)+" "+e.Device+" "+e.Code))
	}
	return lines
}
