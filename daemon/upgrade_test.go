package daemon

import (
	"bytes"
	"compress/gzip"
	"context"
	"encoding/json"
	"fmt"
	"io"
	"iter"
	"os"
	"path/filepath"
	"slices"
	"sync"
	"testing"
	"testing/synctest"
	"time"

	"github.com/google/go-cmp/cmp"
	"github.com/google/go-cmp/cmp/cmpopts"
	"go.uber.org/zap"

	"rdmad/daemon/config"
	"rdmad/diagnose/replay"
	"rdmad/event"
	"rdmad/eventsrc"
	"rdmad/internal/store"
	"rdmad/inventory"
	"rdmad/monitor"
	"rdmad/notify"
	"rdmad/policy"
)

// format1 holds what commit 2c76d26 made of a few faults and commands, under the
// rdmad.toml there: its store, and the output of events --json and incidents --json.
// It ran on the clock of package synctest, and stopped after format1Time.
const (
	format1     = "testdata/format1/"
	format1Time = 69 * time.Second
)

func must[T any](value T, err error) T {
	if err != nil {
		panic(err)
	}
	return value
}

func decodeAll[T any](lines iter.Seq2[[]byte, error]) []T {
	var values []T
	for line, err := range lines {
		var value T
		must(0, json.Unmarshal(must(line, err), &value))
		values = append(values, value)
	}
	return values
}

func fixtureLines(name string) iter.Seq2[[]byte, error] {
	return func(yield func([]byte, error) bool) {
		for line := range bytes.Lines(must(os.ReadFile(format1 + name))) {
			if !yield(line, nil) {
				return
			}
		}
	}
}

// A stillTrue source reports the fixture's conditions again, and then more events.
type stillTrue struct {
	more     []event.Event
	recalled string
}

func (s *stillTrue) Name() string { return "links" }

func (s *stillTrue) Run(ctx context.Context, sink eventsrc.Sink) error {
	s.recalled = string(sink.Recall("mark"))
	time.Sleep(time.Second)
	for _, e := range decodeAll[event.Event](fixtureLines("events.jsonl")) {
		if e.Lasting && e.Kind != event.PortDown {
			sink.Emit(e)
		}
	}
	sink.Ready()
	time.Sleep(time.Minute)
	sink.Emit(s.more...)
	<-ctx.Done()
	return nil
}

func TestStoreOfFormat1OpensWhole(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		time.Sleep(format1Time)
		dir, cfg := t.TempDir(), must(config.Load(format1+"rdmad.toml"))
		packed := bytes.NewReader(must(os.ReadFile(format1 + "rdmad.db.gz")))
		must(0, os.WriteFile(filepath.Join(dir, "rdmad.db"), must(io.ReadAll(must(gzip.NewReader(packed)))), 0o600))
		st := must(store.Open(dir, 1<<20))

		// The store has counted 100 of the 121 symbol errors that make a fault.
		port := event.Subject{Device: "mlx5_4", PCI: "0000:04:00.0", Port: 1}
		source := &stillTrue{more: []event.Event{{Kind: event.CounterRise, Subject: port, Code: "symbol_error", Value: 21}}}
		d := &daemon{}
		m := monitor.New(
			monitor.Config{
				Policy: cfg.Policy(), Sources: []eventsrc.Source{source},
				Act: func(context.Context, event.Action) event.Result { return event.Result{Outcome: event.Refused} },
			},
			monitor.Wiring{Inventory: &inventory.Inventory{}, Store: st, Outbox: d, Ready: func() {}, Log: zap.NewNop()},
		)
		// The dispatcher does not run, so it sends nothing.
		d.delivery = must(notify.New(cfg.Delivery(), st, m.Restored(), m.Report, zap.NewNop()))
		ctx, stop := context.WithCancel(t.Context())
		storeCtx, stopStore := context.WithCancel(t.Context())
		var running sync.WaitGroup
		defer running.Wait()
		defer stop()
		running.Go(func() { _ = st.Run(storeCtx, m.StoreState) })
		running.Go(func() {
			defer stopStore()
			_ = m.Run(ctx)
		})

		wantIncidents := decodeAll[event.Incident](fixtureLines("incidents.jsonl"))
		newFields := cmp.Options{
			cmpopts.IgnoreFields(event.Incident{}, "NodeHealth", "Advice"), cmpopts.IgnoreFields(event.Impact{}, "Severity"),
		}
		if diff := cmp.Diff(wantIncidents, decodeAll[event.Incident](m.Incidents(ctx, time.Time{})), newFields); diff != "" {
			t.Errorf("incidents (-want +got):\n%s", diff)
		}
		wantEvents := decodeAll[event.Event](fixtureLines("events.jsonl"))
		events := decodeAll[event.Event](m.Events(ctx, time.Time{}, false, nil))
		if diff := cmp.Diff(wantEvents, events[:min(len(events), len(wantEvents))]); diff != "" {
			t.Errorf("events (-want +got):\n%s", diff)
		}
		if pending := d.delivery.Stats()[0].Pending; pending != 3 {
			t.Errorf("%d alerts wait for the receiver, want all 3 that are not silenced", pending)
		}

		time.Sleep(2 * time.Minute)
		status := must(m.Status(ctx))
		var got []string
		for _, inc := range status.Incidents {
			got = append(got, fmt.Sprintf("%s: %d faults, %d QPs, acked %t, silenced %t", inc.Kind, len(inc.Faults), inc.QPs, inc.Acked, inc.Silenced))
		}
		want := []string{
			"temperature.high: 2 faults, 0 QPs, acked true, silenced false",
			"device.missing: 1 faults, 0 QPs, acked false, silenced true",
			"qp.error: 1 faults, 3 QPs, acked false, silenced false",
			"counter.high: 1 faults, 0 QPs, acked false, silenced false",
		}
		if diff := cmp.Diff(want, got); diff != "" {
			t.Errorf("incidents once the source has reported (-want +got):\n%s", diff)
		}
		drained := slices.Equal(status.Drains, []policy.Drain{{Action: event.SlurmDrain}})
		if len(status.Suppressions) != 2 || !drained || source.recalled != "kept" {
			t.Errorf("the suppressions are %v, the drains %v, and the source recalls %q", status.Suppressions, status.Drains, source.recalled)
		}
	})
}

func TestRecordingOfFormat1ReplaysToTheSameIncidents(t *testing.T) {
	cfg := must(config.Load(format1 + "rdmad.toml"))
	got := map[string]string{}
	describe := func(inc *event.Incident) string {
		return fmt.Sprintf("%s %s, acked %t: %s", inc.State, inc.Severity, inc.Acked, inc.Message)
	}
	player := replay.NewPlayer(cfg.Policy(), func(out policy.Output) {
		for _, inc := range out.Changes {
			got[inc.ID] = describe(&inc)
		}
	})
	for e, err := range replay.Read(bytes.NewReader(must(os.ReadFile(format1 + "events.jsonl")))) {
		player.Play(must(e, err))
	}
	player.End()

	want := map[string]string{}
	for _, inc := range decodeAll[event.Incident](fixtureLines("incidents.jsonl")) {
		want[inc.ID] = describe(&inc)
	}
	if diff := cmp.Diff(want, got); diff != "" {
		t.Errorf("incidents by id (-want +got):\n%s", diff)
	}
}
