package lab

import (
	"encoding/json"
	"os"
	"slices"
	"strings"
	"syscall"

	"rdmad/event"
)

// Where the service keeps its things.
const (
	Unit       = "rdmad.service"
	ConfigFile = "/etc/rdmad/rdmad.toml"
	StateDir   = "/var/lib/rdmad"
	RuntimeDir = "/run/rdmad"

	dropInDir = "/etc/systemd/system/" + Unit + ".d"
)

// WithoutProbes is a piece of configuration that saves 2 s at every start, for tests
// that need no kernel probes.
const WithoutProbes = "\n[sources]\ndisabled = [\"probes\"]\n"

// A Daemon is the real binary, run by its shipped unit.
type Daemon struct {
	lab *Lab
	// cursor is where its part of the journal begins.
	cursor string
}

// Start starts rdmad with no state and the given TOML, and waits until its
// sources have started. A test that fails shows its journal.
func (l *Lab) Start(config string) *Daemon {
	l.t.Helper()
	d := l.Daemon()
	d.Configure(config)
	d.Start()
	return d
}

// Daemon returns the service without starting it, for a test that starts it in its own way.
func (l *Lab) Daemon() *Daemon {
	l.t.Helper()
	return l.adopt(l.journalCursor())
}

// adopt makes the service end with the test.
func (l *Lab) adopt(cursor string) *Daemon {
	d := &Daemon{lab: l, cursor: cursor}
	l.t.Cleanup(func() {
		if l.t.Failed() {
			l.t.Logf("events:\n%s", tail(l.Try("timeout", "10", "rdmad", "events").Stdout))
		}
		l.Try("systemctl", "stop", Unit) // A test may have removed the unit.
		if l.t.Failed() {
			l.t.Logf("journal of %s:\n%s", Unit, tail(d.JournalText("--output=short-precise")))
			l.t.Logf("kernel log:\n%s", tail(l.Run("dmesg")))
		}
		for _, path := range []string{ConfigFile, StateDir, RuntimeDir} {
			l.check(os.RemoveAll(path))
		}
	})
	return d
}

// DropIn adds settings to the unit for the length of the test. Call it before Start.
func (l *Lab) DropIn(name, text string) {
	l.t.Helper()
	l.t.Cleanup(func() {
		_ = os.Remove(dropInDir) // It stays while it holds another drop-in.
		l.Run("systemctl", "daemon-reload")
	})
	l.WriteFile(dropInDir+"/"+name+".conf", text+"\n")
	l.Run("systemctl", "daemon-reload")
}

// ShippedDropIn is DropIn for the files of packaging/drop-ins, named without their suffix.
func (l *Lab) ShippedDropIn(names ...string) {
	l.t.Helper()
	var texts []string
	for _, name := range names {
		texts = append(texts, l.ReadFile(Source+"/packaging/drop-ins/"+name+".conf"))
	}
	l.DropIn(strings.Join(names, "-"), strings.Join(texts, "\n"))
}

// Configure writes the configuration file, for the next start or reload.
func (d *Daemon) Configure(config string) {
	d.lab.t.Helper()
	d.lab.WriteFile(ConfigFile, config)
}

// Start starts the service with the state that it has, and waits for its sources.
func (d *Daemon) Start() {
	d.lab.t.Helper()
	d.lab.Run("systemctl", "start", Unit)
	d.WaitReady()
}

// Stop stops the service in good order.
func (d *Daemon) Stop() {
	d.lab.t.Helper()
	d.lab.Run("systemctl", "stop", Unit)
}

// Restart is Stop and Start.
func (d *Daemon) Restart() {
	d.lab.t.Helper()
	d.lab.Run("systemctl", "restart", Unit)
	d.WaitReady()
}

// Kill ends rdmad as `kill -9` does. It stays down until Start.
func (d *Daemon) Kill() {
	d.lab.t.Helper()
	d.lab.Signal(d.PID(), syscall.SIGKILL)
	d.Stop()
}

// Reload writes a new configuration and asks rdmad to read it, without waiting until it has.
func (d *Daemon) Reload(config string) {
	d.lab.t.Helper()
	d.Configure(config)
	d.lab.Run("systemctl", "reload", Unit)
}

// PID returns the daemon's process id.
func (d *Daemon) PID() int {
	d.lab.t.Helper()
	pid := d.lab.MainPID(Unit)
	if pid == 0 {
		d.lab.t.Fatal("rdmad is not running")
	}
	return pid
}

// WaitReady waits until rdmad answers, and no source is still starting.
func (d *Daemon) WaitReady() {
	d.lab.t.Helper()
	d.lab.WaitReady()
}

// WaitReady is [Daemon.WaitReady] for an rdmad that the test runs itself, with these flags.
func (l *Lab) WaitReady(flags ...string) (status Status) {
	l.t.Helper()
	l.Eventually("rdmad's sources to start", func() bool {
		status = Status{}
		output := l.Try("rdmad", append([]string{"status", "--json"}, flags...)...).Stdout
		return json.Unmarshal([]byte(output), &status) == nil && status.Ready()
	})
	return status
}

// WaitProbes waits until all kernel probes are in place.
func (d *Daemon) WaitProbes() {
	d.lab.t.Helper()
	d.lab.Eventually("all probes to be in place", func() bool {
		return slices.Contains(d.Status().Sources, event.SourceStatus{Name: "probes", State: event.Watching})
	})
}

// StatusLine returns the line that `systemctl status` shows after "Status:".
func (d *Daemon) StatusLine() string {
	d.lab.t.Helper()
	return d.lab.Property(Unit, "StatusText")
}

// Status is what `rdmad status --json` prints.
type Status struct {
	Health event.Health
	// Devices is left for the test to decode into the fields that it needs.
	Devices   json.RawMessage
	Sources   []event.SourceStatus
	Incidents []event.Incident
}

// Ready reports whether rdmad has answered, and no source is still starting.
func (s Status) Ready() bool {
	isStarting := func(source event.SourceStatus) bool { return source.State == event.Starting }
	return len(s.Sources) > 0 && !slices.ContainsFunc(s.Sources, isStarting)
}

// Status asks rdmad for its status.
func (d *Daemon) Status() (status Status) {
	d.lab.t.Helper()
	d.JSON(&status, "status")
	return status
}

// JSON runs `rdmad ARGS --json` and decodes what it prints into v.
func (d *Daemon) JSON(v any, args ...string) {
	d.lab.t.Helper()
	d.lab.check(json.Unmarshal([]byte(d.lab.Run("rdmad", append(args, "--json")...)), v))
}

// Events returns what `rdmad events ARGS` prints.
func (d *Daemon) Events(args ...string) []event.Event {
	d.lab.t.Helper()
	return decodeLines[event.Event](d.lab, d.lab.Run("rdmad", append([]string{"events", "--json"}, args...)...))
}

func decodeLines[T any](l *Lab, text string) []T {
	l.t.Helper()
	var values []T
	for line := range strings.Lines(text) {
		var value T
		l.check(json.Unmarshal([]byte(line), &value))
		values = append(values, value)
	}
	return values
}
