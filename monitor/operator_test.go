package monitor_test

import (
	"context"
	"encoding/json"
	"errors"
	"fmt"
	"slices"
	"strings"
	"sync/atomic"
	"testing"
	"testing/synctest"
	"time"

	"rdmad/event"
	"rdmad/eventsrc"
	"rdmad/internal/cond"
	"rdmad/policy"
)

var cardMissing = event.Event{Kind: event.DeviceMissing, Subject: event.Subject{Device: "mlx5_4", PCI: "0000:5e:00.0"}, Lasting: true}

// A forgetful source reports a missing card until an operator forgets it.
type forgetful struct {
	source
	forgets atomic.Int32
	// last is the device of the latest forget.
	last atomic.Value
}

func newForgetful() *forgetful {
	f := &forgetful{}
	f.name = "links"
	f.run = func(_ context.Context, sink eventsrc.Sink) error {
		if f.forgets.Load() == 0 {
			sink.Emit(cardMissing)
		}
		return nil
	}
	return f
}

func (f *forgetful) OnEvent(e *event.Event) {
	if e.Kind != event.OperatorForget {
		return
	}
	f.last.Store(e.Device)
	if e.Device == cardMissing.Device {
		f.forgets.Add(1)
	}
}

func (r *rig) must(err error) {
	r.t.Helper()
	if err != nil {
		r.t.Fatal(err)
	}
}

func (r *rig) maintain(d time.Duration) {
	r.t.Helper()
	_, err := r.Suppress(r.t.Context(), policy.Suppression{Type: policy.Maintenance, Until: time.Now().Add(d)})
	r.must(err)
}

func TestForgetDuringMaintenanceOutlastsARestart(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		dir := t.TempDir()
		r := start(t, dir, nil, newForgetful())
		r.after(time.Second, "fired device.missing mlx5_4")
		r.maintain(30 * time.Minute)
		r.must(r.Forget(t.Context(), cardMissing.Device))
		r.stop()

		links := newForgetful()
		r = start(t, dir, nil, links)
		r.after(31*time.Minute, "resolved device.missing mlx5_4")
		r.maintain(time.Minute)
		r.after(2 * time.Minute)
		if n := links.forgets.Load(); n != 1 {
			t.Errorf("the source was told of the forget %d times, want once", n)
		}
	})
}

func TestForgetNamesTheDeviceAsEventsDo(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		links := newForgetful()
		r := start(t, t.TempDir(), nil, links)
		r.after(time.Second, "fired device.missing mlx5_4")
		for typed, want := range map[string]string{
			"mlx5_0":              "mlx5_0",
			"MLX5_4":              "mlx5_4",
			"0000:5E:00.0":        "0000:5e:00.0",
			"B859:9f03:00d4:1a2e": "0000:3b:00.0",
		} {
			r.must(r.Forget(t.Context(), typed))
			synctest.Wait()
			if got := links.last.Load(); got != want {
				t.Errorf("forget %s reached the source as %v, want %s", typed, got, want)
			}
		}
		for _, typed := range []string{"", "mlx5_*", "mlx5_7"} {
			if r.Forget(t.Context(), typed) == nil {
				t.Errorf("forget %q was accepted", typed)
			}
		}
	})
}

func TestResolveOfAMissingCardIsRefused(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		r := start(t, t.TempDir(), nil, newForgetful())
		r.after(time.Second, "fired device.missing mlx5_4")
		err := r.Resolve(t.Context(), r.status().Incidents[0].ID, "")
		if text := fmt.Sprint(err); !strings.Contains(text, "rdmad forget") || !strings.Contains(text, "rdmad silence") {
			t.Errorf("Resolve gave %v, want a refusal that names forget and silence", err)
		}
		r.after(time.Hour)
		if health := r.status().Health; health != event.Unhealthy {
			t.Errorf("the node is %s", health)
		}
	})
}

func TestOwnIncidentIsSentAgainAfterMaintenance(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		r := start(t, t.TempDir(), nil, reporting("links"))
		r.Report(event.Event{Kind: event.NotifierFailing, Code: "oncall", Lasting: true})
		r.maintain(time.Minute)
		r.after(2*time.Minute, "fired notifier.failing ", "updated notifier.failing ", "updated notifier.failing ")
		if r.status().Incidents[0].Silenced {
			t.Error("it is still silenced")
		}
	})
}

func TestSilenceByPrefixReturnsTheWholeID(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		r := start(t, t.TempDir(), nil, newForgetful())
		r.after(time.Second, "fired device.missing mlx5_4")
		id := r.status().Incidents[0].ID
		s, err := r.Suppress(t.Context(), policy.Suppression{Type: policy.Silence, Incident: id[:6], Until: time.Now().Add(time.Hour)})
		if err != nil || s.Incident != id {
			t.Errorf("Suppress gave the incident %q and %v, want %q", s.Incident, err, id)
		}
	})
}

func TestSilenceThatCouldNeverMatchIsRefused(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		r := start(t, t.TempDir(), nil)
		for text, want := range map[string]string{`source == "kmsg"`: "source", `kind == "port.dwon"`: "port.dwon"} {
			when, err := cond.Compile(text)
			r.must(err)
			_, err = r.Suppress(t.Context(), policy.Suppression{Type: policy.Silence, When: when, Until: time.Now().Add(time.Hour)})
			if !strings.Contains(fmt.Sprint(err), want) {
				t.Errorf("Suppress gave %v, want a refusal that names %s", err, want)
			}
		}
	})
}

func TestReturnedIncidentIsListedAsResolvedAndAsOpen(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		r := start(t, t.TempDir(), nil, &source{name: "links", run: func(_ context.Context, sink eventsrc.Sink) error {
			sink.Emit(portDown, portDown.End())
			time.Sleep(20 * time.Second)
			sink.Emit(portDown)
			return nil
		}})
		time.Sleep(time.Minute)
		var got []string
		for text, err := range r.Incidents(t.Context(), time.Time{}) {
			var inc event.Incident
			r.must(errors.Join(err, json.Unmarshal(text, &inc)))
			got = append(got, inc.ID+" "+string(inc.State))
		}
		id := r.status().Incidents[0].ID
		if !slices.Equal(got, []string{id + " resolved", id + " firing"}) {
			t.Errorf("the incidents are %q", got)
		}
	})
}

func TestStatusShowsWhatEnforcesAndWhatIsDrained(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		drain := policy.Plan{Actions: []event.ActionName{event.SlurmDrain}, Mode: policy.Enforce, KeepDrain: true}
		r := start(t, t.TempDir(), []policy.Rule{{Name: "port.down", Plan: drain}}, reporting("links", portDown))
		time.Sleep(time.Second)
		status := r.status()
		if got := fmt.Sprint(status.Enforcing); got != "[{port.down [slurm-drain]}]" {
			t.Errorf("enforcing: %s", got)
		}
		if !slices.Equal(status.Drains, []policy.Drain{{Action: event.SlurmDrain, Kept: true}}) {
			t.Errorf("drains: %v", status.Drains)
		}
	})
}

// An actionWatcher is a source that counts the actions that it is told of.
type actionWatcher struct {
	*source
	started atomic.Int32
}

func (w *actionWatcher) OnEvent(e *event.Event) {
	if e.Kind == event.ActionStarted && e.Device == "mlx5_0" {
		w.started.Add(1)
	}
}

func TestSourcesHearOfAnActionOnTheirDevice(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		reload := policy.Plan{Actions: []event.ActionName{event.ReloadDevice}, Mode: policy.Enforce}
		links := &actionWatcher{source: reporting("links", portDown)}
		start(t, t.TempDir(), []policy.Rule{{Name: "port.down", Plan: reload}}, links)
		time.Sleep(time.Second)
		if n := links.started.Load(); n != 1 {
			t.Errorf("the source heard of %d actions, want 1", n)
		}
	})
}
