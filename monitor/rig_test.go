package monitor_test

import (
	"context"
	"fmt"
	"sync"
	"sync/atomic"
	"testing"
	"testing/synctest"
	"time"

	"github.com/google/go-cmp/cmp"
	"github.com/google/go-cmp/cmp/cmpopts"
	"go.uber.org/zap"

	"rdmad/event"
	"rdmad/eventsrc"
	"rdmad/internal/store"
	"rdmad/inventory"
	"rdmad/monitor"
	"rdmad/policy"
)

var portDown = event.Event{Kind: event.PortDown, Subject: event.Subject{Netdev: "ib0"}, Lasting: true}

// A source does what its test says, and then waits.
type source struct {
	name     string
	run      func(context.Context, eventsrc.Sink) error
	validity atomic.Uint32
	running  atomic.Bool
}

func reporting(name string, events ...event.Event) *source {
	return &source{name: name, run: func(_ context.Context, sink eventsrc.Sink) error {
		sink.Emit(events...)
		return nil
	}}
}

func (s *source) Name() string { return s.name }

func (s *source) Run(ctx context.Context, sink eventsrc.Sink) error {
	s.running.Store(true)
	defer s.running.Store(false)
	if err := s.run(ctx, sink); err != nil {
		return err
	}
	sink.Ready()
	<-ctx.Done()
	sink.Emit(portDown.End()) // As a deferred clean-up would.
	return ctx.Err()
}

func (s *source) Verify(context.Context, event.Event) eventsrc.Validity {
	return eventsrc.Validity(s.validity.Load())
}

func (s *source) Collect(_ context.Context, _ *event.Incident, into *event.Evidence) {
	into.Firmware = "28.1"
}

// A rig is a running monitor and all that it has told and done.
type rig struct {
	*monitor.Monitor
	t    *testing.T
	stop func()

	mu                     sync.Mutex
	local, remote, actions []string
	// summaries may be read once the monitor has stopped.
	summaries []monitor.Summary
}

func start(t *testing.T, dir string, rules []policy.Rule, sources ...eventsrc.Source) *rig {
	t.Helper()
	st, err := store.Open(dir, 1<<20)
	if err != nil {
		t.Fatal(err)
	}
	compiled, err := policy.NewRules(rules, nil)
	if err != nil {
		t.Fatal(err)
	}
	inv := &inventory.Inventory{}
	inv.Replace([]inventory.Device{{
		ID: "0000:3b:00.0", Name: "mlx5_0", PCI: "0000:3b:00.0", GUID: "b859:9f03:00d4:1a2e",
		Ports: []inventory.Port{{Number: 1, Netdev: "ib0"}},
	}}, []inventory.Device{{ID: "0000:af:00.0", Name: "mlx5_9", PCI: "0000:af:00.0"}})
	r := &rig{t: t}
	r.Monitor = monitor.New(monitor.Config{
		Policy: policy.Config{Rules: compiled, Limits: policy.DefaultLimits()}, Sources: sources,
		Act: func(_ context.Context, a event.Action) event.Result {
			r.note(&r.actions, string(a.Name))
			return event.Result{Outcome: event.Failed}
		},
	}, monitor.Wiring{
		Inventory: inv, Store: st, Notifiers: []monitor.Notifier{r}, Outbox: r, Ready: func() {}, Log: zap.NewNop(),
		Summaries: []func(monitor.Summary){func(s monitor.Summary) { r.summaries = append(r.summaries, s) }},
	})

	ctx, cancel := context.WithCancel(context.Background())
	storeCtx, closeStore := context.WithCancel(context.Background())
	var running sync.WaitGroup
	running.Go(func() { _ = st.Run(storeCtx, r.StoreState) })
	running.Go(func() {
		defer closeStore()
		_ = r.Run(ctx)
	})
	r.stop = func() {
		cancel()
		running.Wait()
	}
	t.Cleanup(r.stop)
	return r
}

func (r *rig) note(list *[]string, item string) {
	r.mu.Lock()
	defer r.mu.Unlock()
	*list = append(*list, item)
}

func describe(inc *event.Incident) string {
	return fmt.Sprintf("%s %s %s", inc.Change, inc.Kind, inc.Where())
}

func (r *rig) Notify(inc *event.Incident) { r.note(&r.local, describe(inc)) }

func (r *rig) Enqueue(_ *store.Batch, changes []event.Incident) func() {
	return func() {
		for i := range changes {
			r.note(&r.remote, describe(&changes[i]))
		}
	}
}

// after lets time pass, and checks what the local outputs were told meanwhile.
func (r *rig) after(d time.Duration, want ...string) {
	r.t.Helper()
	time.Sleep(d)
	synctest.Wait()
	r.mu.Lock()
	defer r.mu.Unlock()
	if diff := cmp.Diff(want, r.local, cmpopts.EquateEmpty()); diff != "" {
		r.t.Fatalf("changes (-want +got):\n%s", diff)
	}
	r.local = nil
}

func (r *rig) status() *monitor.Status {
	r.t.Helper()
	status, err := r.Status(r.t.Context())
	if err != nil {
		r.t.Fatal(err)
	}
	return status
}
