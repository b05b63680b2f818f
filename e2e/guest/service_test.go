//go:build guest

package guest

import (
	"fmt"
	"slices"
	"strings"
	"syscall"
	"testing"
	"time"

	"github.com/google/go-cmp/cmp"

	"rdmad/e2e/lab"
	"rdmad/event"
)

const (
	fpgaQPErrorLine = "mlx5_core " + lab.PCI + ": mlx5_fpga_event:362:(pid 0): FPGA: mlx5_fpga_event:362: Unexpected error event 1: Retry Counter Expired"
	overheatingLine = "mlx5_core " + lab.PCI + ": temp_warn:173:(pid 0): High temperature on sensors with bit set 0 1"
)

// expectReported checks that a fault reaches the journal, systemd and the webhook as one incident.
func expectReported(
	t *testing.T, l *lab.Lab, d *lab.Daemon, hook *lab.Webhook, kind event.Kind, device string,
) event.Incident {
	t.Helper()
	inc := hook.Wait(kind, event.Firing)
	if inc.Device != device {
		t.Errorf("the webhook got %s on %q, want %q", kind, inc.Device, device)
	}
	d.WaitJournal("RDMAD_KIND="+string(kind), "RDMAD_DEVICE="+device, "RDMAD_ID="+inc.ID)
	l.Eventually("systemctl status to name the incident", func() bool {
		return strings.Contains(l.Run("systemctl", "status", "--lines=0", "--full", lab.Unit),
			fmt.Sprintf("%s on %s", kind, device))
	})
	return inc
}

// expectSeesEverything checks that the sandbox keeps nothing from any source.
func expectSeesEverything(t *testing.T, d *lab.Daemon) {
	t.Helper()
	status := d.Status()
	if status.Health != event.Healthy || len(status.Sources) == 0 {
		t.Errorf("health %q with %d sources, and incidents %+v", status.Health, len(status.Sources), status.Incidents)
	}
	for _, source := range status.Sources {
		if source.State != event.Watching || source.Detail != "" {
			t.Errorf("source %s is %s: %s", source.Name, source.State, source.Detail)
		}
	}
}

func TestServiceIsReadyWithEverySourceAndStopsCleanly(t *testing.T) {
	l := lab.New(t)
	d := l.Daemon()
	l.Run("systemctl", "start", lab.Unit)

	// No waiting: what starts after rdmad may use it at once, as any user.
	l.Run("setpriv", asNobody("rdmad", "status")...)

	d.WaitReady()
	expectSeesEverything(t, d)
	l.Eventually("the status line", func() bool { return d.StatusLine() == "healthy: watching 3 RDMA devices" })
	ports := l.Run("ss", "--no-header", "--listening", "--tcp", "--udp", "--processes")
	if strings.Contains(ports, "rdmad") {
		t.Errorf("rdmad listens on the network by default:\n%s", ports)
	}

	d.Stop()
	if result := l.Property(lab.Unit, "Result"); result != "success" {
		t.Errorf("the service ended with %q", result)
	}
	if warnings := d.JournalText("--priority=warning"); warnings != "" {
		t.Errorf("a healthy node's journal has warnings:\n%s", warnings)
	}
}

func TestServiceReportsAdapterFaultsEverywhere(t *testing.T) {
	for kind, fault := range map[event.Kind]string{
		event.FPGAQPError:     "raw " + fpgaQPErrorLine,
		event.TemperatureHigh: "raw " + overheatingLine,
		event.DeviceFatal:     "port rxe2 1 8",
	} {
		// Faults of one card fold into one incident, so each gets a daemon of its own.
		t.Run(string(kind), func(t *testing.T) {
			l := lab.New(t)
			hook := l.Webhook()
			d := l.Start(hook.Config())
			l.Fault("%s", fault)
			expectReported(t, l, d, hook, kind, "rxe2")
		})
	}
}

func TestServiceReportsAPortDownAndItsReturn(t *testing.T) {
	l := lab.New(t)
	hook := l.Webhook()
	d := l.Start(hook.Config())

	l.Run("ip", "link", "set", "nic0", "down")
	inc := expectReported(t, l, d, hook, event.PortDown, "rxe2")

	l.Run("ip", "link", "set", "nic0", "up")
	if resolved := hook.Wait(event.PortDown, event.Resolved); resolved.ID != inc.ID {
		t.Errorf("incident %s fired and %s resolved", inc.ID, resolved.ID)
	}
	d.WaitJournal("RDMAD_ID="+inc.ID, "RDMAD_STATE=resolved")
	l.Eventually("the status line to drop the incident", func() bool {
		return !strings.Contains(d.StatusLine(), string(event.PortDown))
	})
}

func TestServiceKeepsItsIncidentsOverKill(t *testing.T) {
	l := lab.New(t)
	hook := l.Webhook()
	d := l.Start(hook.Config())
	open := func() map[string]event.Kind {
		kinds := map[string]event.Kind{}
		for _, inc := range d.Status().Incidents {
			kinds[inc.ID] = inc.Kind
		}
		return kinds
	}

	// One that can be read again from the kernel log, one from present state, and
	// one that only the store remembers.
	l.Fault("raw %s", fpgaQPErrorLine)
	l.Background("qpfault", "rxe0", "retry", "600")
	l.Fault("port rxe1 1 8")
	want := map[string]event.Kind{}
	for _, kind := range []event.Kind{event.FPGAQPError, event.QPError, event.DeviceFatal} {
		want[hook.Wait(kind, event.Firing).ID] = kind
	}

	killed := d.PID()
	l.Signal(killed, syscall.SIGKILL)
	waitForSuccessor(l, d, killed)
	time.Sleep(time.Second) // for any that would wrongly resolve or fire again
	if diff := cmp.Diff(want, open()); diff != "" {
		t.Errorf("open incidents (-before +after):\n%s", diff)
	}
	for _, inc := range hook.Received() {
		if want[inc.ID] == "" || inc.State != event.Firing {
			t.Errorf("the webhook got %s %s %s: %s", inc.State, inc.Kind, inc.ID, inc.Message)
		}
	}
}

// waitForSuccessor waits until systemd has replaced the daemon that had this pid.
func waitForSuccessor(l *lab.Lab, d *lab.Daemon, pid int) {
	l.Eventually("systemd to restart rdmad", func() bool { return !slices.Contains([]int{0, pid}, l.MainPID(lab.Unit)) })
	d.WaitReady()
}

func TestServiceReloadsAndKeepsItsConfigurationAfterABadOne(t *testing.T) {
	l := lab.New(t)
	hook := l.Webhook()
	d := l.Start(lab.WithoutProbes)
	pid := d.PID()

	d.Reload(lab.WithoutProbes + hook.Config())
	d.WaitLog("configuration was reloaded")
	d.Reload("no_such_key = 1")
	d.WaitLog("no_such_key")

	l.Fault("raw %s", fpgaQPErrorLine)
	hook.Wait(event.FPGAQPError, event.Firing)
	l.Eventually("the reload to end", func() bool { return l.Property(lab.Unit, "ActiveState") == "active" })
	if now := d.PID(); now != pid {
		t.Errorf("the daemon's pid went from %d to %d", pid, now)
	}
}

func TestServiceWithABadConfigurationFailsOnce(t *testing.T) {
	l := lab.New(t)
	d := l.Daemon()
	d.Configure("no_such_key = 1")
	if l.Try("systemctl", "start", lab.Unit).Code == 0 {
		t.Error("the service started")
	}
	d.WaitLog("no_such_key")
	if state := l.Property(lab.Unit, "SubState"); state != "failed" {
		t.Errorf("the service is in state %q, want failed", state)
	}
}

func TestServiceFeedsTheWatchdogAndIsRestartedWhenItHangs(t *testing.T) {
	l := lab.New(t)
	l.DropIn("watchdog", "[Service]\nWatchdogSec=4\nRestartSec=0")
	d := l.Start(lab.WithoutProbes)
	pid, fed := d.PID(), l.Property(lab.Unit, "WatchdogTimestampMonotonic")
	l.Eventually("the watchdog to be fed", func() bool {
		return l.Property(lab.Unit, "WatchdogTimestampMonotonic") != fed
	})

	l.Signal(pid, syscall.SIGSTOP)
	d.WaitLog("Watchdog timeout")
	waitForSuccessor(l, d, pid)
}

// The DaemonSet's liveness probe is rdmad status.
func TestServiceStatusFailsOnlyIfTheDaemonDoes(t *testing.T) {
	l := lab.New(t)
	d := l.Start(lab.WithoutProbes)
	l.Fault("port rxe2 1 8")
	d.WaitIncident(event.DeviceFatal, "rxe2")
	l.Run("rdmad", "status")

	d.Stop()
	if r := l.Try("rdmad", "status"); r.Code == 0 {
		t.Errorf("with no daemon, status gave %+v", r)
	}
	r := l.Try("rdmad", "check", "--format", "npd")
	if r.Code == 0 || !strings.Contains(r.Stdout, "rdmad is not running") {
		t.Errorf("with no daemon, check gave %+v", r)
	}
}

func TestServiceRefusesASecondInstance(t *testing.T) {
	l := lab.New(t)
	d := l.Start(lab.WithoutProbes)

	second := l.Background("rdmad", "run")
	second.Expect("already running")
	if second.Wait() == 0 {
		t.Error("the second instance exited with status 0")
	}
	l.Fault("raw %s", fpgaQPErrorLine)
	d.WaitIncident(event.FPGAQPError, "rxe2")
}

func TestServiceWithoutRootSeesWhatItCanAndSaysWhatItCannot(t *testing.T) {
	l := lab.New(t)
	dir := l.Run("setpriv", asNobody("mktemp", "--directory")...)
	folders := []string{"--state-dir", dir, "--runtime-dir", dir}
	daemon := l.Background("setpriv", append(asNobody("rdmad", "run"), folders...)...)

	status := l.WaitReady(folders...)
	for _, name := range []string{"kmsg", "probes"} {
		if !slices.ContainsFunc(status.Sources, func(s event.SourceStatus) bool {
			return s.Name == name && s.State != event.Watching && s.Detail != ""
		}) {
			t.Errorf("status does not say why %s cannot see: %+v", name, status.Sources)
		}
	}

	app := l.Background("qpfault", "rxe0", "retry", "600")
	if line, pid := daemon.Expect(string(event.QPError)), fmt.Sprint("pid ", app.PID); !strings.Contains(line, pid) {
		t.Errorf("the incident does not name %s: %s", pid, line)
	}
}

// asNobody returns setpriv's arguments for running a command with no privileges.
func asNobody(command ...string) []string {
	return append([]string{"--reuid=nobody", "--regid=nogroup", "--clear-groups", "--reset-env"}, command...)
}
