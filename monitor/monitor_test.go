package monitor_test

import (
	"context"
	"encoding/json"
	"errors"
	"fmt"
	"maps"
	"os"
	"path/filepath"
	"slices"
	"sync/atomic"
	"testing"
	"testing/synctest"
	"time"

	"github.com/google/go-cmp/cmp"

	"rdmad/event"
	"rdmad/eventsrc"
	"rdmad/policy"
)

func TestIncidentOutlastsARestartAndEndsWithItsCondition(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		dir, excluded := t.TempDir(), event.Event{Kind: event.DeviceFatal, Subject: event.Subject{PCI: "0000:af:00.0"}}
		r := start(t, dir, nil, reporting("links", portDown, excluded))
		r.after(0, "fired port.down mlx5_0 port 1")
		r.after(time.Second)
		before := r.status().Incidents[0]
		r.stop()
		if len(r.remote) != 1 || before.Evidence.Firmware != "28.1" {
			t.Errorf("the receivers got %q, and the evidence is %+v", r.remote, before.Evidence)
		}

		// A source that is slow to vouch for a condition does not lose it to a quick one.
		slow := &source{name: "uverbs", run: func(_ context.Context, sink eventsrc.Sink) error {
			time.Sleep(20 * time.Second)
			sink.Emit(portDown)
			return nil
		}}
		r = start(t, dir, nil, reporting("links"), slow)
		r.after(time.Minute)
		if id := r.status().Incidents[0].ID; id != before.ID {
			t.Errorf("the id changed from %s to %s", before.ID, id)
		}
		r.stop()

		start(t, dir, nil, reporting("links")).after(6*time.Second, "resolved port.down mlx5_0 port 1")
	})
}

func TestFailingSourceIsBlindUntilARestartWorks(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		var mended atomic.Bool
		broken := &source{name: "kmsg", run: func(context.Context, eventsrc.Sink) error {
			if mended.Load() {
				return nil
			}
			return errors.New("no permission")
		}}
		optional := &source{name: "probes", run: func(context.Context, eventsrc.Sink) error {
			return fmt.Errorf("%w: no eBPF", eventsrc.ErrUnavailable)
		}}
		r := start(t, t.TempDir(), nil, broken, optional, reporting("links", portDown))
		r.after(time.Minute, "fired port.down mlx5_0 port 1", "fired source.blind ")
		want := []event.SourceStatus{
			{Name: "kmsg", State: event.Blind, Detail: "no permission"},
			{Name: "probes", State: event.Unavailable, Detail: "no eBPF"},
			{Name: "links", State: event.Watching},
		}
		if diff := cmp.Diff(want, r.status().Sources); diff != "" {
			t.Errorf("sources (-want +got):\n%s", diff)
		}
		mended.Store(true)
		r.after(55*time.Second, "resolved source.blind ")
	})
}

func TestOldLinesAreCheckedAgainstThePresentState(t *testing.T) {
	for validity, want := range map[eventsrc.Validity][]string{eventsrc.Over: nil, eventsrc.Holds: {"fired firmware.error mlx5_0"}} {
		synctest.Test(t, func(t *testing.T) {
			kmsg := reporting("kmsg", event.Event{
				Kind: event.FirmwareError, Subject: event.Subject{PCI: "0000:3b:00.0"}, Backlog: true, Time: time.Now().Add(-5 * time.Minute),
			})
			kmsg.validity.Store(uint32(validity))
			r := start(t, t.TempDir(), nil, kmsg)
			r.after(time.Hour, want...)
			kmsg.validity.Store(uint32(eventsrc.Over))
			if want != nil {
				r.after(6*time.Minute, "resolved firmware.error mlx5_0")
			}
		})
	}
}

func TestSourceRecallsWhatItRemembered(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		dir := t.TempDir()
		var recalled []string
		for range 3 {
			r := start(t, dir, nil, &source{name: "kmsg", run: func(_ context.Context, sink eventsrc.Sink) error {
				recalled = append(recalled, string(sink.Recall("position")))
				sink.Remember("position", append(sink.Recall("position"), 'x'))
				return nil
			}})
			r.after(0)
			r.stop()
		}
		if diff := cmp.Diff([]string{"", "x", "xx"}, recalled); diff != "" {
			t.Error(diff)
		}
	})
}

func TestWithNoStoreAlertsAndRequestsToOwnersGoOnAndOtherActionsDoNot(t *testing.T) {
	rules := []policy.Rule{{Name: "port.down", Plan: policy.Plan{Actions: []event.ActionName{event.NotifyOwner, event.BounceLink}, Mode: policy.Enforce}}}
	for _, writable := range []bool{true, false} {
		synctest.Test(t, func(t *testing.T) {
			dir := filepath.Join(t.TempDir(), "state")
			if !writable {
				if err := os.WriteFile(dir, nil, 0o600); err != nil {
					t.Fatal(err)
				}
			}
			r := start(t, dir, rules, reporting("links", portDown))
			time.Sleep(time.Second)
			r.stop()
			if !slices.Contains(r.remote, "fired port.down mlx5_0 port 1") || slices.Contains(r.remote, "fired store.failed ") == writable ||
				!slices.Contains(r.actions, "notify-owner") || slices.Contains(r.actions, "bounce-link") != writable {
				t.Errorf("writable is %t: the receivers got %q, and the actions were %q", writable, r.remote, r.actions)
			}
		})
	}
}

func TestMaintenanceStopsSourcesOverARestartAndThenLooksAfresh(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		dir, links := t.TempDir(), reporting("links")
		r := start(t, dir, nil, links)
		r.after(0)
		if _, err := r.Suppress(t.Context(), policy.Suppression{Type: policy.Maintenance, Until: time.Now().Add(30 * time.Minute)}); err != nil || links.running.Load() {
			t.Fatalf("Suppress gave %v, and the source still runs: %t", err, links.running.Load())
		}
		r.stop()
		r = start(t, dir, nil, reporting("links", portDown))
		r.after(29 * time.Minute)
		r.after(time.Minute, "fired port.down mlx5_0 port 1")
	})
}

func TestMaintenanceSaysIfASourceHasNotLetGo(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		driver := make(chan struct{})
		r := start(t, t.TempDir(), nil, &source{name: "uverbs", run: func(context.Context, eventsrc.Sink) error {
			<-driver
			return nil
		}})
		r.after(0)
		maintenance := policy.Suppression{Type: policy.Maintenance, Until: time.Now().Add(time.Hour)}
		if _, err := r.Suppress(t.Context(), maintenance); err == nil {
			t.Error("no error while the source is stuck")
		}
		close(driver)
		if _, err := r.Suppress(t.Context(), maintenance); err != nil {
			t.Error(err)
		}
	})
}

func TestFollowerGetsHistoryAndThenEachNewEventOnce(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		r := start(t, t.TempDir(), nil, &source{name: "kmsg", run: func(_ context.Context, sink eventsrc.Sink) error {
			for i := range 10 {
				sink.Emit(event.Event{Kind: event.DriverMessage, Value: float64(i)})
				time.Sleep(700 * time.Millisecond)
			}
			return nil
		}})
		time.Sleep(3 * time.Second)
		var got []float64
		for text, err := range r.Events(t.Context(), time.Now().Add(-1500*time.Millisecond), true, func() {}) {
			var e event.Event
			err = errors.Join(err, json.Unmarshal(text, &e))
			got = append(got, e.Value)
			if err != nil || e.Value == 9 {
				break
			}
		}
		if diff := cmp.Diff([]float64{2, 3, 4, 5, 6, 7, 8, 9}, got); diff != "" {
			t.Error(diff)
		}
		time.Sleep(time.Second)
	})
}

func TestEmitReturnsOnceTheLoopHasSeenItsEvents(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		seen := &counting{}
		seen.source = &source{name: "links", run: func(_ context.Context, sink eventsrc.Sink) error {
			sink.Emit(slices.Repeat([]event.Event{portDown}, 200)...)
			if got := seen.portsDown.Load(); got != 200 {
				t.Errorf("Emit returned when the loop had seen %d of its 200 events", got)
			}
			return nil
		}}
		start(t, t.TempDir(), nil, seen).after(0, "fired port.down mlx5_0 port 1")
	})
}

// A counting source counts the port.down events that the loop shows it.
type counting struct {
	*source
	portsDown atomic.Int32
}

func (c *counting) OnEvent(e *event.Event) {
	if e.Kind == event.PortDown {
		c.portsDown.Add(1)
	}
}

func TestSummariesArePacedAndEndWithThePresentState(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		const processes = 100
		r := start(t, t.TempDir(), nil, &source{name: "qps", run: func(_ context.Context, sink eventsrc.Sink) error {
			sink.Ready()
			for i := range processes {
				time.Sleep(30 * time.Millisecond)
				sink.Emit(event.Event{
					Kind: event.QPError, Subject: event.Subject{Device: "mlx5_0"}, Lasting: true, Proof: event.ProofFailed,
					QP: event.QP{QPN: uint32(20 + i)}, Owner: event.Owner{PID: 100 + i, Comm: "train"},
				})
			}
			sink.Emit(event.Event{Kind: event.DeviceFatal, Subject: event.Subject{PCI: "0000:5e:00.0"}})
			return nil
		}})
		time.Sleep(4 * time.Second)
		node, err := r.NodeStatus(t.Context())
		r.stop()
		last := r.summaries[len(r.summaries)-1]
		if diff := cmp.Diff(node, last.Status); diff != "" || err != nil || len(node.Incidents) != 1 {
			t.Errorf("NodeStatus gave %+v and %v, and the last summary differs by:\n%s", node, err, diff)
		}
		if counts := slices.Sorted(maps.Values(last.Open)); !slices.Equal(counts, []int{1, processes}) || len(r.summaries) > 10 {
			t.Errorf("the last of %d summaries counts %v", len(r.summaries), last.Open)
		}
	})
}

func TestApplicationsShareCommitsAndHoldUpNoOtherAlert(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		const pause = 50 * time.Millisecond
		events := make(chan event.Event)
		r := start(t, t.TempDir(), nil, &source{name: "qps", run: func(_ context.Context, sink eventsrc.Sink) error {
			for e := range events {
				sink.Emit(e)
			}
			return nil
		}})
		defer close(events)
		overflow := func(pid int) event.Event {
			return event.Event{Kind: event.CQError, Subject: event.Subject{Device: "mlx5_0"}, Owner: event.Owner{PID: pid, Comm: "app"}}
		}
		sentAfter := func(e event.Event, wait time.Duration, want int) {
			t.Helper()
			events <- e
			time.Sleep(wait)
			synctest.Wait()
			r.mu.Lock()
			defer r.mu.Unlock()
			if len(r.remote) != want {
				t.Fatalf("the receivers got %q, want %d changes", r.remote, want)
			}
		}
		sentAfter(overflow(1), pause, 1)
		sentAfter(overflow(2), pause, 1)
		sentAfter(event.Event{Kind: event.DeviceFatal, Subject: event.Subject{PCI: "0000:5e:00.0"}}, pause, 3)
		sentAfter(overflow(3), 5*pause, 4)
	})
}
