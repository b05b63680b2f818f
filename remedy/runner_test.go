package remedy

import (
	"context"
	"strings"
	"testing"
	"testing/synctest"
	"time"

	"github.com/google/go-cmp/cmp"
	"go.uber.org/zap"

	"rdmad/event"
	"rdmad/internal/kernel/sysfs"
	"rdmad/inventory"
)

// These tests never get as far as an action. The guest tests run those.

func newRunner(devices ...inventory.Device) *Runner {
	inv := new(inventory.Inventory)
	inv.Replace(devices, nil)
	cfg := DefaultConfig()
	cfg.Slurm.BinDir = "/nonexistent" // A broken guard must not drain this machine.
	return New(cfg, inv, nil, zap.NewNop())
}

// wantError checks that err has the words, or is nil if there are none.
func wantError(t *testing.T, err error, words string) {
	t.Helper()
	if (err == nil) != (words == "") || (err != nil && !strings.Contains(err.Error(), words)) {
		t.Errorf("got %v, want %q", err, words)
	}
}

func TestWhatAUserCanCauseNeverHitsOthers(t *testing.T) {
	for _, name := range []event.ActionName{event.DevlinkRecover, event.BounceLink, event.ReloadDevice,
		event.SlurmDrain, event.KubernetesCordon} {
		for _, scope := range []event.Scope{event.ScopeApplication, event.ScopeFabric} {
			got := newRunner().Run(t.Context(), event.Action{Name: name, Force: true,
				Incident: event.Incident{Kind: event.QPError, Scope: scope}})
			if got.Outcome != event.Refused || !strings.Contains(got.Detail, "would hit others") {
				t.Errorf("%s for scope %s: %+v", name, scope, got)
			}
		}
	}
}

func TestAStepEndsAtItsTimeout(t *testing.T) {
	for timeout, want := range map[time.Duration]time.Duration{5 * time.Hour: 5 * time.Hour,
		0: event.NotifyOwner.Info().Timeout} {
		synctest.Test(t, func(t *testing.T) {
			began, silence := time.Now(), event.Result{Outcome: event.Failed, Detail: "no answer"}
			r := New(DefaultConfig(), nil, func(ctx context.Context, _ event.Action) event.Result {
				<-ctx.Done()
				return silence
			}, zap.NewNop())
			got := r.Run(t.Context(), event.Action{Name: event.NotifyOwner, Timeout: timeout})
			if !cmp.Equal(got, silence) || time.Since(began) != want {
				t.Errorf("got %+v after %s, want it after %s", got, time.Since(began), want)
			}
		})
	}
}

func TestExecGetsTheFaultAsPrintableVariables(t *testing.T) {
	a := event.Action{
		Incident: event.Incident{ID: "1a2b", Severity: event.Warning, Scope: event.ScopeApplication},
		Fault: event.Event{Kind: event.QPError, Subject: event.Subject{Device: "mlx5_0", Port: 1},
			QP: event.QP{QPN: 19}},
	}
	want := []string{
		"RDMAD_INCIDENT=1a2b", "RDMAD_SEVERITY=warning", "RDMAD_SCOPE=application", "RDMAD_KIND=qp.error",
		"RDMAD_DEVICE=mlx5_0", "RDMAD_PORT=1", "RDMAD_QPN=19", "RDMAD_PID=812", `RDMAD_COMM=$(x)\nA=\x00`,
	}
	if diff := cmp.Diff(want, environment(&a, &event.Owner{PID: 812, Comm: "$(x)\nA=\x00"})); diff != "" {
		t.Errorf("(-want +got):\n%s", diff)
	}
}

func TestAPortIsActiveOnlyIfTheKernelSaysSo(t *testing.T) {
	r := newRunner(inventory.Device{ID: "a", Name: "mlx4_0",
		Ports: []inventory.Port{{Number: 1, State: inventory.PortActive}, {Number: 2}}})
	r.sys = sysfs.Dir(t.TempDir())
	makeTree(t, string(r.sys.Device("mlx4_0")), map[string]string{"ports/1/state": "1: DOWN\n", "ports/2/state": "4: ACTIVE\n"})
	wantError(t, r.portActive(t.Context(), &event.Subject{DeviceID: "a", Port: 1}), "mlx4_0 port 1 is DOWN")
	wantError(t, r.portActive(t.Context(), &event.Subject{DeviceID: "a"}), "")
	wantError(t, r.portActive(t.Context(), &event.Subject{DeviceID: "b"}), "is not back")
}
