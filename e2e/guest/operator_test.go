//go:build guest

package guest

import (
	"fmt"
	"slices"
	"strings"
	"testing"
	"time"

	"rdmad/e2e/lab"
	"rdmad/event"
)

func TestOnCallsCommands(t *testing.T) {
	l := lab.New(t)
	hook := l.Webhook()
	d := l.Start(hook.Config())
	expectCheck := func(status int, want string, args ...string) {
		t.Helper()
		if r := l.Try("rdmad", append([]string{"check"}, args...)...); r.Code != status || !strings.Contains(r.Stdout, want) {
			t.Errorf("check %q gave %+v, want status %d and %q", args, r, status, want)
		}
	}

	app := l.Background("qpfault", "rxe0", "retry", "600")
	d.WaitIncident(event.QPError, "rxe0")
	expectCheck(0, "RDMA OK: 3 devices")
	app.Kill()

	var silence struct{ ID string }
	d.JSON(&silence, "silence", "--when", `kind == "firmware.error"`, "--for", "1h")
	pci := breakCard(l, 0)
	inc := d.WaitFor("the card's incident", onCard(pci, event.Firing))
	expectCheck(2, "RDMA CRITICAL: "+pci)
	expectCheck(1, "RDMA CRITICAL", "--format", "npd")
	if answer := l.Run("rdmad", "notify", "test"); !strings.Contains(answer, "200") {
		t.Errorf("notify test printed %q", answer)
	}
	if !inc.Silenced || slices.ContainsFunc(hook.Received(), onCard(pci, event.Firing)) {
		t.Error("the silenced incident was sent")
	}
	l.Run("rdmad", "silence", "--end", silence.ID)
	hook.WaitFor("the incident after its silence", onCard(pci, event.Firing))

	if r := l.Try("setpriv", asNobody("rdmad", "resolve", inc.ID)...); r.Code == 0 || !strings.Contains(r.Stderr, "only root") {
		t.Errorf("an ordinary user's resolve gave %+v", r)
	}
	if text := l.Run("setpriv", asNobody("rdmad", "status")...); !strings.Contains(text, inc.ID) {
		t.Errorf("an ordinary user's status is:\n%s", text)
	}
	l.Run("rdmad", "ack", inc.ID[:6], "--reason", "mine")
	d.WaitJournal("RDMAD_KIND=operator.ack")
	l.Run("rdmad", "resolve", inc.ID)
	hook.WaitFor("the resolve", onCard(pci, event.Resolved))

	d.Stop()
	l.Run("dmesg", "--clear")
	expectCheck(0, "RDMA OK")
	l.Run("ip", "link", "set", "veth0", "down")
	expectCheck(1, "the port went down")
	if history := l.Run("rdmad", "events"); !strings.Contains(history, "acknowledged the incident: mine") {
		t.Errorf("with no daemon, the history is:\n%s", history)
	}
}

func TestMaintenanceLetsGoAndLooksAfreshAtItsEnd(t *testing.T) {
	d := lab.Rebooted(t)
	l := lab.New(t)
	if d == nil {
		d = l.Start("")
		held := func() string {
			return l.Sh(fmt.Sprintf("ls -l /proc/%d/fd | grep -cE 'infiniband|bpf|perf_event' || true", d.PID()))
		}
		before := held()
		l.Run("rdmad", "maintenance", "--for", "30m")
		if after := held(); before == "0" || after != "0" {
			t.Fatalf("rdmad held %s contexts and probes before, and %s in maintenance", before, after)
		}
		if lab.Long() {
			d.Reboot()
		}
		d.Stop()
	}
	d.Start()
	l.Run("ip", "link", "set", "veth0", "down")
	if r := l.Try("rdmad", "check"); r.Code != 3 || len(d.Status().Incidents) > 0 {
		t.Errorf("in maintenance, check gave %+v", r)
	}
	if lab.Long() {
		d.Reload("[daemon]\ngrace = '1s'") // The ports have not been seen up in this boot.
	}
	l.Run("rdmad", "maintenance", "--end")
	d.WaitIncident(event.PortDown, "rxe0")
}

func TestHandledHeatHidesNoLaterFault(t *testing.T) {
	l := lab.New(t)
	hook := l.Webhook()
	d := l.Start(hook.Config() + lab.WithoutProbes + `
[thermal]
interval = "1s"
[[rule]]
name = "ticket"
when = 'kind == "firmware.error"'
actions = ["exec"]
command = ["/bin/echo", "token-for-root"]
mode = "enforce"
`)
	l.Fault("temp 108000")
	heat := d.WaitFor("the critical reading", func(inc event.Incident) bool {
		return inc.Kind == event.TemperatureHigh && inc.Severity == event.Critical
	})
	if r := l.Try("rdmad", "resolve", heat.ID); r.Code == 0 || !strings.Contains(r.Stderr, "rdmad silence") {
		t.Errorf("resolve of a card that is still hot gave %+v", r)
	}
	l.Run("rdmad", "ack", heat.ID)
	hook.WaitFor("the ack", func(inc event.Incident) bool { return inc.Acked })

	l.Fault("raw mlx5_core %s: poll_health:1083:(pid 0): device's health compromised - reached miss count", lab.PCI)
	hook.WaitFor("the firmware's failure, as a page", func(inc event.Incident) bool {
		return inc.ID == heat.ID && inc.Change == event.ChangeEscalated && !inc.Acked && strings.Contains(inc.Message, "firmware")
	})
	l.Eventually("the program's output", func() bool {
		return strings.Contains(l.Run("rdmad", "incidents", heat.ID), "token-for-root")
	})
	for _, command := range []string{"status", "incidents", "events"} {
		text := l.Run("setpriv", asNobody("rdmad", command, "--json")...)
		if strings.Contains(text, "token-for-root") || !strings.Contains(text, "exec succeeded") {
			t.Errorf("an ordinary user's %s is:\n%s", command, text)
		}
	}

	l.Run("rdmad", "silence", heat.ID)
	l.Run("ip", "link", "set", "nic0", "down")
	if down := hook.Wait(event.PortDown, event.Firing); down.ID == heat.ID || down.Silenced {
		t.Errorf("the port's incident is %+v", down)
	}
	l.Run("rdmad", "silence", heat.ID[:6], "--end")
	d.WaitFor("the end of the silence", func(inc event.Incident) bool { return inc.ID == heat.ID && !inc.Silenced })
}

func TestForgetDuringMaintenanceTakesEffectAtItsEnd(t *testing.T) {
	l := lab.New(t)
	hook := l.Webhook()
	d := l.Start(hook.Config() + lab.WithoutProbes)
	l.Run("rdmad", "maintenance")
	l.Run("rdma", "link", "delete", "rxe1")
	l.Run("rdmad", "forget", "rxe1")
	d.Restart()
	l.Run("rdmad", "maintenance", "--end")
	l.Eventually("the sources to watch again", func() bool { return l.Try("rdmad", "check").Code == 0 })
	d.WaitReady()
	d.ExpectQuiet(3 * time.Second)
}
