//go:build guest

package guest

import (
	"os"
	"slices"
	"strings"
	"syscall"
	"testing"

	"rdmad/e2e/lab"
	"rdmad/event"
)

const (
	logsPrefix  = "mlx5_core " + lab.PCI + ": "
	logsHeat    = "temp_warn:170:(pid 0): High temperature on sensors with bit set 0 1"
	logsFPGA    = "mlx5_fpga_event:330:(pid 0): FPGA: mlx5_fpga_event:330:(pid 0): Error 1: Retry Counter Expired"
	logsNoProbe = "mlx5_core 0000:7f:00.0: probe with driver mlx5_core failed with error -110"
)

// logsSoFar logs a marker, and returns the kernel log's events from before it.
func logsSoFar(l *lab.Lab, d *lab.Daemon, marker string) (events []event.Event) {
	isMarker := func(e event.Event) bool { return strings.HasSuffix(e.Log, "marker "+marker) }
	l.Fault("error %smarker %s", logsPrefix, marker)
	l.Eventually("the marker's event", func() bool {
		events = d.Events()
		return slices.ContainsFunc(events, isMarker)
	})
	return slices.DeleteFunc(events, func(e event.Event) bool { return e.Log == "" || strings.Contains(e.Log, "marker") })
}

func TestLogLinesFromProcessesAreIgnored(t *testing.T) {
	l := lab.New(t)
	d := l.Start(lab.WithoutProbes)

	for _, text := range []string{logsPrefix + logsHeat, "<0>" + logsPrefix + logsFPGA, "<3>" + logsNoProbe} {
		if err := os.WriteFile("/dev/kmsg", []byte(text+"\n"), 0); err != nil {
			t.Fatal(err)
		}
	}
	// A crash report quotes the start of the program's name, and then all of it.
	for _, name := range []string{logsPrefix + logsHeat, "x\n" + logsPrefix + logsFPGA + "\n"} {
		program := t.TempDir() + "/" + name
		l.Run("cp", "/usr/bin/python3", program)
		l.Try(program, "-S", "-c", "import ctypes; ctypes.pythonapi.PyObject_Str(8)")
	}
	saved := l.Run("dmesg")
	if strings.Count(saved, "segfault") != 2 || strings.Count(saved, logsHeat) != 2 || strings.Count(saved, logsFPGA) != 2 {
		t.Fatalf("the kernel did not quote the lines:\n%s", saved)
	}

	if events := logsSoFar(l, d, "1"); len(events) > 0 {
		t.Errorf("got %+v", events)
	}
	d.ExpectQuiet(0)
	for _, command := range []string{"dmesg -x", "dmesg -S -r"} {
		if out := l.Sh(command + " | rdmad scan --json -"); strings.Contains(out, "temperature") || strings.Contains(out, "fpga") {
			t.Errorf("scan of %s: %s", command, out)
		}
	}
}

func TestLogLinesFromBeforeTheStartAreReportedOnce(t *testing.T) {
	l := lab.New(t)
	l.Fault("raw %s", logsNoProbe)
	d := l.Start(lab.WithoutProbes)
	if inc := d.WaitIncident(event.DeviceProbeFailed, ""); inc.PCI != "0000:7f:00.0" {
		t.Errorf("wrong function: %+v", inc)
	}
	l.Fault("log %s", logsFPGA)
	d.WaitIncident(event.FPGAQPError, "rxe2")

	d.Stop()
	l.Fault("log Port module event: module 0, Cable unplugged")
	d.Start()

	type seen struct {
		kind    event.Kind
		backlog bool
	}
	var got []seen
	for _, e := range logsSoFar(l, d, "1") {
		got = append(got, seen{e.Kind, e.Backlog})
	}
	if want := []seen{{event.DeviceProbeFailed, true}, {event.FPGAQPError, false}, {event.ModuleChange, true}}; !slices.Equal(got, want) {
		t.Errorf("got %v, want %v", got, want)
	}
}

func TestLogOverrunIsSurvived(t *testing.T) {
	l := lab.New(t)
	d := l.Start(lab.WithoutProbes)
	l.Fault("log Port module event: module 0, Cable plugged")
	logsSoFar(l, d, "1")

	// The ring holds 128 KiB. Long lines overwrite it at the least cost to journald.
	pid := d.PID()
	l.Signal(pid, syscall.SIGSTOP)
	l.Fault("flood 600 %s", strings.Repeat("x", 800))
	l.Fault("log %s", logsFPGA)
	l.Signal(pid, syscall.SIGCONT)

	d.WaitIncident(event.FPGAQPError, "rxe2")
	if events := logsSoFar(l, d, "2"); len(events) != 2 {
		t.Errorf("want each of two lines once, got %+v", events)
	}
	if !slices.ContainsFunc(d.Events(), func(e event.Event) bool { return e.Kind == event.SourceOverrun }) {
		t.Error("the overrun was not reported")
	}
}

func TestLogPatternOfTheUsers(t *testing.T) {
	l := lab.New(t)
	d := l.Start(lab.WithoutProbes + `
[[pattern]]
name = "fan"
format = "Fan %{fan}d has stopped"
kind = "fan.stopped"
message = "fan ${fan} has stopped"
`)
	l.Fault("log Fan 2 has stopped")
	if inc := d.WaitIncident("fan.stopped", "rxe2"); inc.Message != "fan 2 has stopped" {
		t.Errorf("got %+v", inc)
	}
}
