//go:build guest

package guest

import (
	"fmt"
	"os"
	"regexp"
	"slices"
	"strconv"
	"strings"
	"syscall"
	"testing"
	"time"

	"rdmad/e2e/lab"
	"rdmad/event"
)

const recoverySettle = `
[[rule]]
name   = "qp.error"
settle = "500ms"
`

// recoveryLadder restarts an owner whose recovery fails, so that a test would notice.
const recoveryLadder = recoverySettle + `
[remediation]
mode = "enforce"

[[rule]]
name    = "recover-numbers"
when    = 'kind == "qp.error" && pid != 0 && lasting'
actions = ["notify-owner", "restart-unit"]
`

// recoveryPair is the numbers example: two services, which run as nobody.
type recoveryPair struct {
	*lab.Lab
	receiver, sender *lab.Process
}

func recoveryStartPair(l *lab.Lab, options ...string) recoveryPair {
	start := func(role string) *lab.Process {
		return l.Service("numbers-"+role+".service", slices.Concat(options, []string{"--uid=nobody", "numbers", role, "rxe0", "1", "127.0.0.1", "7471"})...)
	}
	p := recoveryPair{l, start("receive"), start("send")}
	p.receiver.Expect("is ready")
	p.sender.Expect("is ready")
	return p
}

var recoveryOutage = regexp.MustCompile(`flowing again after ([0-9.]+) ms`)

// breakQP injects the nth kind of failure, waits until messages flow again, and
// returns how many milliseconds that took, by the clock of the end that failed.
func (p recoveryPair) breakQP(n int) float64 {
	end := []*lab.Process{p.sender, p.receiver}[n%2]
	wait := p.expectOutage(end)
	end.Signal([]syscall.Signal{syscall.SIGUSR1, syscall.SIGUSR2}[n/2%2])
	return wait()
}

// expectOutage returns a function that waits until both ends have had another.
func (p recoveryPair) expectOutage(timed *lab.Process) (wait func() float64) {
	count := func(end *lab.Process) int { return strings.Count(end.Output(), "flowing again") }
	sender, receiver := count(p.sender), count(p.receiver)
	return func() float64 {
		p.soon("messages to flow again", func() bool { return count(p.sender) > sender && count(p.receiver) > receiver })
		output := timed.Output()
		ms, _ := strconv.ParseFloat(recoveryOutage.FindStringSubmatch(output[strings.LastIndex(output, "flowing again"):])[1], 64)
		return ms
	}
}

// soon is Eventually with a quick start, so that one failure follows hard on another.
func (p recoveryPair) soon(what string, done func() bool) {
	for start := time.Now(); time.Since(start) < 2*time.Second; time.Sleep(10 * time.Millisecond) {
		if done() {
			return
		}
	}
	p.Eventually(what, done)
}

// finish stops the pair, and checks that the same two processes have moved every
// message once and in order.
func (p recoveryPair) finish(t testing.TB) {
	t.Helper()
	if p.MainPID("numbers-send.service") != p.sender.PID || p.MainPID("numbers-receive.service") != p.receiver.PID {
		t.Fatal("the example was restarted")
	}
	p.sender.Signal(syscall.SIGTERM)
	sent := p.sender.Expect("messages delivered")
	p.receiver.Expect("messages delivered")
	delivered := 0
	for line := range strings.SplitSeq(p.receiver.Output(), "\n") {
		if number, err := strconv.Atoi(line); err == nil {
			delivered++
			if number != delivered {
				t.Fatalf("message %d was delivered in the place of %d", number, delivered)
			}
		}
	}
	if delivered == 0 || sent != strconv.Itoa(delivered)+" messages delivered" {
		t.Errorf("the receiver printed %d messages, and the sender says %q", delivered, sent)
	}
}

func TestRecoveryOfAHundredFailures(t *testing.T) {
	l := lab.New(t)
	d := l.Start(recoveryLadder)
	pair := recoveryStartPair(l)
	failures := 100
	if lab.Long() {
		failures = 2000
	}
	for n := range failures {
		pair.breakQP(n)
	}
	l.Eventually("every incident to resolve", func() bool { return len(d.Status().Incidents) == 0 })
	pair.finish(t)

	results := slices.DeleteFunc(d.Events(), func(e event.Event) bool { return e.Kind != event.ActionResult })
	if len(results) == 0 {
		t.Error("no action ran")
	}
	for _, e := range results {
		if e.Code != "notify-owner/succeeded" {
			t.Errorf("want only successes of notify-owner, but %s", e.Message)
		}
	}
}

func TestRecoveryWaitsForRdmadToComeBack(t *testing.T) {
	l := lab.New(t)
	d := l.Start(recoveryLadder)
	pair := recoveryStartPair(l)
	pair.breakQP(0)

	d.Kill()
	readies := strings.Count(pair.sender.Output(), "is ready")
	wait := pair.expectOutage(pair.sender)
	pair.sender.Signal(syscall.SIGUSR1)
	time.Sleep(500 * time.Millisecond)
	if strings.Count(pair.sender.Output(), "is ready") != readies {
		t.Error("the example recovered without being asked")
	}
	d.Start()
	wait()
	pair.breakQP(1)
	pair.finish(t)
}

func TestRecoveryWaitsForThePort(t *testing.T) {
	l := lab.New(t)
	d := l.Start(recoveryLadder)
	pair := recoveryStartPair(l)
	app := l.Background("datagrams", "rxe0", "1")
	app.Expect("flowing")

	wait := pair.expectOutage(pair.sender)
	l.Sh("ip link set veth0 down")
	app.Expect("the port is down")
	pair.sender.Signal(syscall.SIGUSR2)
	d.WaitFor("a failed QP", func(inc event.Incident) bool { return inc.QPs > 0 })
	l.Sh("ip link set veth0 up")
	wait()
	recoveryFlows(l, app, 0, "the port is up")
	pair.finish(t)
}

func TestRecoveryEndsWithTheOwner(t *testing.T) {
	l := lab.New(t)
	d := l.Start(recoverySettle)
	pair := recoveryStartPair(l)
	pair.receiver.Signal(syscall.SIGSTOP)
	pair.sender.Signal(syscall.SIGUSR2)
	inc := d.WaitFor("the failed QP with its owner", func(inc event.Incident) bool {
		return inc.Kind == event.QPError && inc.Device == "rxe0" && inc.PID != 0
	})
	if inc.Unit != "numbers-send.service" {
		t.Errorf("the incident names %s", inc.Who())
	}
	pair.sender.Kill()
	pair.receiver.Kill()
	d.WaitResolved(inc.ID)
}

// recoveryFlows waits until the datagrams example, past an offset in its output, has
// printed the change and then received through a new address handle.
func recoveryFlows(l *lab.Lab, app *lab.Process, offset int, change string) {
	l.Eventually("datagrams to flow after "+change, func() bool {
		_, rest, _ := strings.Cut(app.Output()[offset:], change)
		return strings.Contains(rest, "flowing")
	})
}

func TestRecoveryOfDatagrams(t *testing.T) {
	l := lab.New(t)
	d := l.Start(recoverySettle)
	app := l.Background("datagrams", "rxe0", "1")
	app.Expect("flowing")
	for change, cause := range map[string]func(){
		"is ready":                   func() { app.Signal(syscall.SIGUSR2) },
		"the LID changed":            func() { l.Fault("port rxe0 1 11") },
		"a P_Key changed":            func() { l.Fault("port rxe0 1 12") },
		"the subnet manager changed": func() { l.Fault("port rxe0 1 17") },
	} {
		offset := len(app.Output())
		cause()
		recoveryFlows(l, app, offset, change)
	}
	l.Eventually("every incident to resolve", func() bool { return len(d.Status().Incidents) == 0 })
}

func TestRecoveryFollowsAnAddressToAnotherIndex(t *testing.T) {
	l := lab.New(t)
	l.Start("")
	t.Cleanup(func() { l.Try("sh", "-c", "for n in 50 51; do ip address delete 192.0.2.$n/24 dev veth0; done") })
	// add gives the port an address, and returns its index in the GID table.
	add := func(host int) (index string) {
		l.Sh(fmt.Sprintf("ip address add 192.0.2.%d/24 dev veth0", host))
		l.Eventually("the new GID", func() bool {
			index = l.Try("sh", "-c", fmt.Sprintf("cd /sys/class/infiniband/rxe0/ports/1/gids && grep -l c000:02%02x ?", host)).Stdout
			return index != ""
		})
		return index
	}
	first := add(50)
	app := l.Background("datagrams", "rxe0", first)
	app.Expect("flowing")

	app.Signal(syscall.SIGSTOP)
	offset := len(app.Output())
	l.Sh("ip address delete 192.0.2.50/24 dev veth0")
	add(51)
	if second := add(50); second == first {
		t.Fatalf("the address is back at index %s, which proves nothing", second)
	}
	app.Signal(syscall.SIGCONT)
	recoveryFlows(l, app, offset, "a GID changed")
}

func TestRecoveryIsUnharmedByOtherUsers(t *testing.T) {
	l := lab.New(t)
	l.Start(recoveryLadder)
	pair := recoveryStartPair(l)
	script, err := os.ReadFile("testdata/recovery_neighbour.py")
	if err != nil {
		t.Fatal(err)
	}
	l.WriteFile("/run/recovery_neighbour.py", string(script))
	qpn := strings.Fields(pair.sender.Expect("is ready"))[1]
	neighbour := l.Service("neighbour.service", "--uid=daemon", "python3", "-uIS", "/run/recovery_neighbour.py", qpn)

	neighbour.Expect("flooder: bye more than 200 lines a second")
	for n := range 4 {
		pair.breakQP(n)
	}
	l.Fault("port rxe0 1 11")
	neighbour.Expect("watcher: lid-change rxe0 1")
	if heard := regexp.MustCompile(`watcher: (failed|recover|confirmed|rejected) .*`).FindString(neighbour.Output()); heard != "" {
		t.Errorf("another user heard %q", heard)
	}
	pair.finish(t)
}

func TestRecoveryKnowsAnOwnerInAPIDNamespace(t *testing.T) {
	l := lab.New(t)
	l.Start("")
	app := l.Background("unshare", "--pid", "--fork", "datagrams", "rxe0", "1")
	app.Expect("flowing")
	l.Sh("kill -USR2 $(cat /proc/" + strconv.Itoa(app.PID) + "/task/*/children)")
	l.Eventually("the QP to be recovered", func() bool { return strings.Count(app.Output(), "is ready") == 2 })
}

// BenchmarkRecovery compares the time from a failure to messages flowing again with
// that of the cheapest restart: of the same two units, at once, by systemctl.
func BenchmarkRecovery(b *testing.B) {
	l := lab.New(b)
	l.Start("")
	pair := recoveryStartPair(l, "-pRestart=always", "-pRestartSec=0", "-pStartLimitIntervalSec=0")
	recoveries, restarts := make([]float64, 100), make([]float64, 11)
	for n := range recoveries {
		recoveries[n] = pair.breakQP(n)
	}
	for n := range restarts {
		before, start := strings.Count(pair.sender.Output(), "is ready"), time.Now()
		l.Run("systemctl", "restart", "numbers-send.service", "numbers-receive.service")
		pair.soon("the example to connect", func() bool { return strings.Count(pair.sender.Output(), "is ready") > before })
		restarts[n] = float64(time.Since(start).Milliseconds())
		time.Sleep(200 * time.Millisecond)
	}
	slices.Sort(recoveries)
	slices.Sort(restarts)
	b.ReportMetric(recoveries[len(recoveries)/2], "recovery-median-ms")
	b.ReportMetric(recoveries[len(recoveries)-1], "recovery-max-ms")
	b.ReportMetric(restarts[len(restarts)/2], "restart-median-ms")
}

// Any user's client can make a server's QP fail, which must not get the server restarted.
func TestAClientsWrongKeyRestartsNoStorageService(t *testing.T) {
	l := lab.New(t)
	d := l.Start(l.ReadFile("/usr/local/share/recipes/storage.toml"))
	d.WaitProbes()
	// Neither end can reach rdmad, like programs that know nothing of it.
	start := func(unit, role string) *lab.Process {
		return l.Service(unit, "--uid=nobody", "--setenv=RDMAD_SOCKET=/nonexistent",
			"numbers", role, "rxe0", "1", "127.0.0.1", "7471")
	}
	connect := func(clientUnit string) (server, client *lab.Process) {
		server, client = start("storage.service", "receive"), start(clientUnit, "send")
		server.Expect("is ready")
		client.Expect("is ready")
		return server, client
	}

	server, client := connect("client1.service")
	client.Signal(syscall.SIGUSR1)
	inc := d.WaitFor("the server's failed QP", func(inc event.Incident) bool { return inc.PID == server.PID })
	d.WaitEvent("the restart to be withheld", func(e event.Event) bool {
		return e.Incident == inc.ID && e.Code == "restart-unit/peer"
	})
	if !slices.ContainsFunc(d.Events(), func(e event.Event) bool { return e.PID == server.PID && e.ByPeer }) {
		t.Errorf("the failure was not put down to the peer: %+v", inc)
	}
	if l.MainPID("storage.service") != server.PID {
		t.Fatal("the client has had the server restarted")
	}
	l.Run("systemctl", "stop", "storage.service") // The client ends with it.

	// The server's own fault does get it restarted.
	server, _ = connect("client2.service")
	server.Signal(syscall.SIGUSR2)
	d.WaitEvent("a restart", func(e event.Event) bool { return e.Code == "restart-unit/succeeded" })
}
