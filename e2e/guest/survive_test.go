//go:build guest

package guest

import (
	"fmt"
	"maps"
	"math/rand/v2"
	"net/http"
	"os"
	"os/exec"
	"path/filepath"
	"slices"
	"strings"
	"syscall"
	"testing"
	"time"

	"rdmad/e2e/lab"
	"rdmad/event"
)

// brokenCard returns the address of a made-up card, and the line of its firmware's failure.
func brokenCard(n int) (pci, line string) {
	pci = fmt.Sprintf("%04x:3b:00.0", 0x100+n)
	return pci, "mlx5_core " + pci + ": poll_health:478:(pid 0): Fatal error 1 detected"
}

func breakCard(l *lab.Lab, n int) (pci string) {
	pci, line := brokenCard(n)
	l.Fault("raw %s", line)
	return pci
}

func onCard(pci string, state event.State) func(event.Incident) bool {
	return func(inc event.Incident) bool { return inc.PCI == pci && inc.State == state }
}

const noRateLimit = "rate_limit = \"100000/1s\"\n"

func TestKillsAtRandomLoseNothingAndKeepTheBudget(t *testing.T) {
	const budget, ran = 3, lab.StateDir + "/ran"
	kills := 6
	if lab.Long() {
		kills = 200
	}
	l, random := lab.New(t), rand.New(rand.NewPCG(1, 2))
	hook := l.Webhook()
	config := hook.Config() + noRateLimit + fmt.Sprintf(`[remediation]
node_budget = %d
[[rule]]
name = "count"
when = 'kind == "firmware.error"'
actions = ["exec"]
command = ["/bin/sh", "-c", "echo >>%s"]
mode = "enforce"
`, budget, ran)
	d := l.Daemon()
	d.Configure(config + "quiet = '24h'")

	var cards []string
	for range kills {
		// Outside its unit, so that a kill can also come while it starts.
		daemon := exec.CommandContext(t.Context(), "rdmad", "run")
		if err := daemon.Start(); err != nil {
			t.Fatal(err)
		}
		for range 1 + random.IntN(4) {
			hook.Answer([]int{http.StatusOK, http.StatusOK, http.StatusServiceUnavailable}[random.IntN(3)])
			time.Sleep(time.Duration(random.IntN(700)) * time.Millisecond)
			cards = append(cards, breakCard(l, len(cards)))
		}
		time.Sleep(time.Duration(random.IntN(60)) * time.Millisecond)
		if err := daemon.Process.Kill(); err != nil {
			t.Fatal(err)
		}
		if err := daemon.Wait(); daemon.ProcessState.Exited() {
			t.Fatalf("rdmad ended by itself: %v", err)
		}
	}
	hook.Answer(http.StatusOK)
	d.Start()
	cards = append(cards, breakCard(l, len(cards)))
	for _, pci := range cards {
		hook.WaitFor("the incident of card "+pci, onCard(pci, event.Firing))
	}
	d.Reload(config + "quiet = '1ms'\nsettle = '0s'\n[[rule]]\nname = 'action.exhausted'\ndisabled = true\nsettle = '0s'")

	var received []event.Incident
	l.Eventually("every incident that was sent to resolve", func() bool {
		received = hook.Received()
		states := map[string]event.State{}
		for _, inc := range received {
			states[inc.ID] = inc.State
		}
		return !slices.Contains(slices.Collect(maps.Values(states)), event.Firing)
	})
	for _, pci := range cards {
		ids := map[string]bool{}
		for _, inc := range received {
			if onCard(pci, event.Firing)(inc) {
				ids[inc.ID] = true
			}
		}
		if len(ids) != 1 {
			t.Errorf("the receiver heard of %d incidents of card %s", len(ids), pci)
		}
	}
	marks, _ := os.ReadFile(ran) // Kills can use up the budget before any action has run.
	started := slices.DeleteFunc(d.Events(), func(e event.Event) bool { return e.Code != "exec/started" })
	if len(marks) > budget || len(started) == 0 {
		t.Errorf("the action was started %d times and ran %d times, with a budget of %d", len(started), len(marks), budget)
	}
	t.Logf("%d kills, %d faults, %d deliveries, %d actions", kills, len(cards), len(received), len(marks))
}

func TestAlertsGoOnWithAFullReadOnlyOrDamagedStore(t *testing.T) {
	l := lab.New(t)
	hook := l.Webhook()
	d := l.Daemon()
	l.Sh("mkdir -p " + lab.StateDir + "; mount -t tmpfs -o size=2m,mode=700 state " + lab.StateDir)
	t.Cleanup(func() { l.Run("umount", "--lazy", lab.StateDir) })
	d.Configure(hook.Config() + noRateLimit + "[[rule]]\nname = 'store.failed'\nsettle = '0s'")
	d.Start()
	storeFailed := func(code string) event.Incident {
		return d.WaitFor("the store to be "+code, func(inc event.Incident) bool { return inc.Kind == event.StoreFailed && inc.Code == code })
	}

	l.Try("cp", "/dev/zero", lab.StateDir+"/filler")
	for n := range 5 {
		hook.WaitFor("an alert with a full disk", onCard(breakCard(l, n), event.Firing))
	}
	full := storeFailed("unwritable")
	l.Run("rm", lab.StateDir+"/filler")
	breakCard(l, 5)
	d.WaitResolved(full.ID)

	d.Stop()
	l.Run("mount", "-o", "remount,ro", lab.StateDir)
	d.Start()
	storeFailed("unwritable")
	first, _ := brokenCard(0)
	d.WaitFor("an incident from while the disk was full", onCard(first, event.Firing))
	hook.WaitFor("an alert with a read-only disk", onCard(breakCard(l, 6), event.Firing))

	d.Stop()
	l.Sh("mount -o remount,rw " + lab.StateDir + "; dd if=/dev/urandom of=" + lab.StateDir + "/rdmad.db bs=4k count=8 conv=notrunc")
	d.Start()
	kept, _ := filepath.Glob(lab.StateDir + "/rdmad.db.damaged-*")
	if loss := storeFailed("damaged"); len(kept) != 1 || !strings.Contains(loss.Message, kept[0]) {
		t.Errorf("the kept files are %q, and the report is %q", kept, loss.Message)
	}
	hook.WaitFor("an alert with a new store", onCard(breakCard(l, 7), event.Firing))
}

func TestClockStepsAndABusRestartChangeNothing(t *testing.T) {
	l := lab.New(t)
	hook := l.Webhook()
	d := l.Start(hook.Config())
	step := func(by time.Duration) {
		now := syscall.NsecToTimeval(time.Now().Add(by).UnixNano())
		if err := syscall.Settimeofday(&now); err != nil {
			t.Fatal(err)
		}
	}
	start := time.Now()
	t.Cleanup(func() {
		step(start.Add(time.Since(start)).Round(0).Sub(time.Now().Round(0)))
		// journalctl orders its files by time, and would show later tests old entries.
		l.Sh("journalctl --sync; journalctl --rotate; journalctl --vacuum-size=1")
	})

	l.Run("systemctl", "restart", "dbus")
	for n, by := range []time.Duration{0, 48 * time.Hour, -96 * time.Hour} {
		step(by)
		hook.WaitFor("an alert after the step", onCard(breakCard(l, n), event.Firing))
	}
	if open := d.Status().Incidents; len(open) != 3 {
		t.Errorf("the open incidents are %+v", open)
	}
	if faults := slices.DeleteFunc(d.Events(), func(e event.Event) bool { return e.Kind != event.FirmwareError }); len(faults) != 3 {
		t.Errorf("the history has %+v", faults)
	}
}

func TestReloadsDuringAStormLoseAndRepeatNothing(t *testing.T) {
	const faults = 120
	l := lab.New(t)
	hook := l.Webhook()
	config := hook.Config() + noRateLimit
	d := l.Start(config)
	pid := d.PID()
	for n := range faults {
		breakCard(l, n)
		if n%30 == 10 {
			// A new interval restarts every source.
			d.Configure(config + fmt.Sprintf("[counters]\ninterval = '%dms'", 200+n))
			l.Signal(pid, syscall.SIGHUP)
		}
		time.Sleep(10 * time.Millisecond)
	}
	for n := range faults {
		pci, _ := brokenCard(n)
		hook.WaitFor("the alert of card "+pci, onCard(pci, event.Firing))
	}
	d.WaitReady()
	logged := slices.DeleteFunc(d.Events(), func(e event.Event) bool { return e.Kind != event.FirmwareError })
	if open := d.Status().Incidents; len(open) != faults || len(logged) != faults {
		t.Errorf("%d faults made %d incidents and %d events", faults, len(open), len(logged))
	}
}

func TestHostileNamesStayTextInEveryOutput(t *testing.T) {
	const name = "\x1b[2J\n<b>$(x)\xff"
	l := lab.New(t)
	hook := l.Webhook()
	d := l.Start(hook.Config())
	program := filepath.Join(t.TempDir(), name)
	l.Run("cp", l.Sh("command -v qpfault"), program)
	app := l.Background(program, "rxe0", "retry", "600")
	l.Fault("raw mlx5_core 0000:3b:00.0: print_health_info:421:(pid 0): synd 0x1: \x1b[2J<b>$(x)\xff")
	inc := hook.WaitFor("the failed QP with its owner", func(inc event.Incident) bool { return inc.Kind == event.QPError && inc.PID == app.PID })
	hook.Wait(event.FirmwareError, event.Firing)
	d.WaitJournal("RDMAD_KIND=qp.error")

	if !strings.Contains(inc.Comm, "<b>$(x)") {
		t.Errorf("the webhook got the name %q", inc.Comm)
	}
	for what, text := range map[string]string{
		"status": l.Run("rdmad", "status"), "events": l.Run("rdmad", "events"), "qp": l.Run("rdmad", "qp"),
		"incidents": l.Run("rdmad", "incidents", inc.ID), "journal": d.JournalText("--all", fmt.Sprint("_PID=", d.PID())),
		"replay": l.Sh("rdmad events --json | rdmad replay -"), "scan": l.Sh("dmesg | rdmad scan -"),
		"check": l.Try("rdmad", "check").Stdout, "systemd": d.StatusLine() + "<b>",
	} {
		for line := range strings.Lines(text) {
			line = strings.TrimSuffix(line, "\n")
			if event.Printable(line) != line || strings.HasPrefix(line, "<b>") {
				t.Errorf("%s printed %q", what, line)
			}
		}
		if !strings.Contains(text, "<b>") {
			t.Errorf("%s left the text out:\n%s", what, text)
		}
	}
}

func TestEndlessInputIsRefusedUnderAMemoryCap(t *testing.T) {
	l := lab.New(t)
	const endless = "yes abcdefgh | tr -d '\\n' | "
	for script, want := range map[string]string{
		endless + "rdmad config check /dev/stdin": "larger than the limit",
		endless + "rdmad replay -":                "longer than the limit",
		endless + "head -c 80M | rdmad scan -":    "longer than the limit",
	} {
		r := l.Try("systemd-run", "--scope", "--quiet", "-p", "MemoryMax=64M", "-p", "MemorySwapMax=0", "sh", "-c", script)
		if !strings.Contains(r.Stdout+r.Stderr, want) {
			t.Errorf("%s gave %+v", script, r)
		}
	}
}
