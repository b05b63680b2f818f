package counters

import (
	"context"
	"fmt"
	"sync"
	"testing"
	"testing/synctest"
	"time"

	"rdmad/event"
	"rdmad/eventsrc/sourcetest"
	"rdmad/internal/kernel/nldev"
	"rdmad/internal/qp"
)

// A node is a fake machine with busy adapters, whose counters start at 0.
type node struct {
	*sourcetest.Rig
	source *Source

	mu       sync.Mutex
	hw       map[uint32]map[string]uint64
	counts   nldev.Counts
	requests map[uint32]int
	// representors has the counters of the ports after the first, by port.
	representors map[int]map[string]uint64
	observed     []qp.Observation
	// before runs at the start of each request, and can fail or delay it.
	before func(device uint32) error
}

func describe(e *event.Event) string {
	line := fmt.Sprintf("%s %s %s %v", e.Device, e.Kind, e.Code, e.Value)
	if e.Proof == event.ProofCounters {
		line += " failure"
	}
	return line
}

// onNode runs test on a fake clock.
func onNode(t *testing.T, devices int, test func(*node)) {
	t.Helper()
	synctest.Test(t, func(t *testing.T) {
		f := &node{
			Rig: sourcetest.NewRig(t, devices, describe), counts: nldev.Counts{QPs: 100, Contexts: 9},
			hw: map[uint32]map[string]uint64{}, requests: map[uint32]int{},
		}
		f.source = New(DefaultConfig(), &f.Inventory)
		f.source.root, f.source.dial = f.Root, func() (kernel, error) { return f, nil }
		f.source.Subscribe(func(o ...qp.Observation) {
			f.mu.Lock()
			defer f.mu.Unlock()
			f.observed = append(f.observed, o...)
		})
		for _, d := range f.Devices {
			f.hw[d.Index] = map[string]uint64{}
			for _, s := range drivers["mlx5"].port {
				f.hw[d.Index][s.name] = 0
			}
			for _, s := range pma {
				f.write(d.Name+"/ports/1/counters/"+s.name, 0)
			}
		}
		test(f)
	})
}

func (f *node) PortCounters(device uint32, port int, each func([]byte, uint64)) error {
	f.mu.Lock()
	f.requests[device]++
	f.mu.Unlock()
	if f.before != nil {
		if err := f.before(device); err != nil {
			return err
		}
	}
	f.mu.Lock()
	defer f.mu.Unlock()
	counters := f.hw[device]
	if port > 1 {
		counters = f.representors[port]
	}
	for name, value := range counters {
		each([]byte(name), value)
	}
	return nil
}

func (f *node) Counts(context.Context, uint32) (nldev.Counts, error) {
	f.mu.Lock()
	defer f.mu.Unlock()
	return f.counts, nil
}

// change alters the node while the source runs.
func (f *node) change(alter func()) {
	f.mu.Lock()
	defer f.mu.Unlock()
	alter()
}

func (f *node) takeObserved() (observed []qp.Observation) {
	f.change(func() { observed, f.observed = f.observed, nil })
	return observed
}

func (*node) Close() error { return nil }

func (f *node) start() { f.Start(f.source) }

// path and write take names below /sys/class/infiniband.
func (f *node) path(name string) string      { return string(f.Root.Device(name)) }
func (f *node) write(name string, value any) { f.Write(f.Root.Device(name), value) }

func (f *node) setPMA(name string, value any) { f.write("mlx5_0/ports/1/counters/"+name, value) }

func (f *node) setHW(device uint32, name string, value uint64) {
	f.mu.Lock()
	defer f.mu.Unlock()
	f.hw[device][name] = value
}

func (f *node) takeRequests(device uint32) int {
	f.mu.Lock()
	defer f.mu.Unlock()
	defer delete(f.requests, device)
	return f.requests[device]
}

func (f *node) expectRequests(after time.Duration, want int) {
	f.T.Helper()
	f.takeRequests(0)
	f.Sleep(after)
	if got := f.takeRequests(0); got != want {
		f.T.Errorf("%d requests in %v, want %d", got, after, want)
	}
}
