package e2e

import (
	"encoding/json"
	"flag"
	"fmt"
	"math/rand/v2"
	"slices"
	"strings"
	"testing"
	"time"

	"rdmad/e2e/fabric"
	"rdmad/event"
	"rdmad/remedy/protect"
)

var outageCount = flag.Int("outages", 1000, "the number of outages in the long form of TestFabric/./Protect")

// The tests of rdmad protect run between nodes 1 and 2, on this rail.
const protectRail = 1

// protected is the prefix of a command that runs with the library.
const protected = "rdmad protect"

const recoveredSeries = `rdmad_protected_outages_total{result="recovered"}`

// An roundsRun is cmd/exact.c or cmd/pulse.c on nodes 1 and 2.
type roundsRun struct {
	c    *cluster
	port int
	qps  int
	pids [3]int
}

// startRounds returns once both ends have connected. Each runs after its prefix, such as "rdmad protect".
func (c *cluster) startRounds(t *testing.T, program string, qps int, prefix1, prefix2 string) *roundsRun {
	t.Helper()
	c.tcpPort++
	x := &roundsRun{c: c, port: c.tcpPort, qps: qps}
	x.setLimit(t, 0)
	args := fmt.Sprintf(" %s rail%d %d %d ", program, protectRail, x.port, qps)
	x.pids[1] = c.nodes[1].start(t, strings.Fields(prefix1+args)...)
	x.pids[2] = c.nodes[2].start(t, strings.Fields(prefix2+args+c.nodes[1].port(fabric.Rails).IP())...)
	eventually(t, "both ends to connect", func() bool {
		return x.progress(t, 1) != "" && x.progress(t, 2) != ""
	})
	return x
}

func (x *roundsRun) setLimit(t *testing.T, rounds int) {
	t.Helper()
	x.c.each(t, fmt.Sprintf("echo %d >/run/rounds.limit", rounds))
}

func (x *roundsRun) progress(t *testing.T, number int) string {
	t.Helper()
	return call[string](t, x.c.nodes[number], "Read", fmt.Sprint("/run/rounds.", x.port))
}

// state returns the rounds that an end has finished, and its error.
func (x *roundsRun) state(t *testing.T, number int) (rounds int, failure string) {
	t.Helper()
	first, failure, _ := strings.Cut(x.progress(t, number), " ")
	_, _ = fmt.Sscan(first, &rounds)
	return rounds, strings.TrimSpace(failure)
}

// advance waits for so many more rounds, with no error.
func (x *roundsRun) advance(t *testing.T, more int) {
	t.Helper()
	start, _ := x.state(t, 1)
	x.reach(t, 1, start+more)
}

// reach waits until an end has finished so many rounds, with no error.
func (x *roundsRun) reach(t *testing.T, number, goal int) {
	t.Helper()
	var rounds int
	var failure string
	soonWithin(2*time.Minute, func() bool {
		rounds, failure = x.state(t, number)
		return rounds >= goal || failure != ""
	})
	if rounds < goal {
		_, other := x.state(t, 3-number)
		t.Fatalf("stopped at round %d with %q and %q\n%s", rounds, failure, other, x.c.describeQPs(t))
	}
}

// soonWithin is [within], but asks often enough to time the wait.
func soonWithin(limit time.Duration, done func() bool) bool {
	for began := time.Now(); !done(); time.Sleep(10 * time.Millisecond) {
		if time.Since(began) > limit {
			return false
		}
	}
	return true
}

func (c *cluster) describeQPs(t *testing.T) string {
	t.Helper()
	var text string
	for _, n := range c.nodes[1:3] {
		events := n.newEvents(t)
		text += n.try(t, "rdmad qp | head -20; rdma resource show qp | head -20; rdma statistic show link rail1/1; dmesg | grep WARNING").Output
		text += "\n" + describeEvents(events[max(0, len(events)-30):])
	}
	return text
}

func (x *roundsRun) waitFailure(t *testing.T, number int) {
	t.Helper()
	eventually(t, "the program to get its error", func() bool {
		_, failure := x.state(t, number)
		return failure != ""
	})
}

func (x *roundsRun) stop(t *testing.T) {
	t.Helper()
	x.c.nodes[1].kill(t, x.pids[1])
	x.c.nodes[2].kill(t, x.pids[2])
}

// protections returns what the daemon says of the QPs on the rail.
func (n *node) protections(t *testing.T) map[uint32]protect.Protection {
	t.Helper()
	var all map[uint32]protect.Protection
	check(t, json.Unmarshal(call[[]byte](t, n, "Protections", fmt.Sprint("rail", protectRail)), &all))
	return all
}

func (n *node) countQPs(t *testing.T, match func(protect.Protection) bool) (count int) {
	t.Helper()
	for _, p := range n.protections(t) {
		if match(p) {
			count++
		}
	}
	return count
}

func isWorking(p protect.Protection) bool    { return p.Protected && !p.Recovering }
func isRecovering(p protect.Protection) bool { return p.Recovering }

func (c *cluster) waitProtected(t *testing.T, qps int) {
	t.Helper()
	for _, n := range c.nodes[1:3] {
		if !within(time.Minute, func() bool { return n.countQPs(t, isWorking) >= qps }) {
			t.Fatalf("node%d has fewer than %d protected QPs\n%s", n.number, qps, c.describeQPs(t))
		}
	}
}

// waitHeld waits until a QP's retries have run out.
func (c *cluster) waitHeld(t *testing.T) {
	t.Helper()
	if !within(time.Minute, func() bool { return c.nodes[1].countQPs(t, isRecovering)+c.nodes[2].countQPs(t, isRecovering) > 0 }) {
		t.Fatalf("no QP has failed\n%s", c.describeQPs(t))
	}
}

// timeouts returns the counts of QPs that have run out of retries. It is far cheaper than asking the daemons.
func (c *cluster) timeouts(t *testing.T) [2]string {
	t.Helper()
	path := fmt.Sprintf("/sys/class/infiniband/rail%d/ports/1/hw_counters/retry_exceeded_err", protectRail)
	return [2]string{call[string](t, c.nodes[1], "Read", path), call[string](t, c.nodes[2], "Read", path)}
}

// An outage breaks the switch at a node.
type outage struct {
	name string
	// linger is how long it lasts after begin has returned, on average.
	linger time.Duration
	begin  func(t *testing.T, c *cluster, n *node)
}

// switchOutage begins by waiting until a QP has failed.
func switchOutage(name string, linger time.Duration, faults func(fabric.Port) []fabric.Fault) outage {
	return outage{name, linger, func(t *testing.T, c *cluster, n *node) {
		before := c.timeouts(t)
		c.Break(faults(n.port(protectRail))...)
		if !soonWithin(5*time.Second, func() bool { return c.timeouts(t) != before }) {
			c.waitHeld(t) // A stall of the host may have failed them all just before.
		}
	}}
}

var switchOutages = []outage{
	switchOutage("cut", 30*time.Millisecond, fabric.Cut),
	switchOutage("deaf", 30*time.Millisecond, fabric.Deaf),
	switchOutage("mute", 30*time.Millisecond, fabric.Mute),
	switchOutage("blocked", 30*time.Millisecond, func(p fabric.Port) []fabric.Fault { return fabric.Block(p, 3-p.Node) }),
	// These two let recoveries begin, and break them at any step.
	switchOutage("lossy", 250*time.Millisecond, func(p fabric.Port) []fabric.Fault { return fabric.Lossy(p, 0, 0.6) }),
	// The workload's longest packets are 330 bytes, and a management datagram is 322.
	switchOutage("small MTU", 250*time.Millisecond, func(p fabric.Port) []fabric.Fault { return fabric.SmallMTU(p, 325) }),
}

var daemonRestart = outage{"daemon restarts", 0, func(t *testing.T, c *cluster, n *node) {
	c.Break(fabric.Cut(n.port(protectRail))...)
	c.waitHeld(t)
	n.sh(t, "systemctl restart rdmad")
	n.waitReady(t)
}}

// testProtect carries a self-checking program through outages of every kind.
func testProtect(t *testing.T, c *cluster) {
	c.startDaemons(t)
	x := c.startRounds(t, "exact", 3, protected, protected+" --")
	c.waitProtected(t, x.qps)
	x.setLimit(t, 1e9)
	x.advance(t, 2)

	plan := append(slices.Clone(switchOutages), daemonRestart)
	random := rand.New(rand.NewPCG(*seed, 2))
	for *long && len(plan) < *outageCount {
		plan = append(plan, switchOutages[random.IntN(len(switchOutages))])
		if random.IntN(50) == 0 {
			plan = append(plan, daemonRestart)
		}
	}
	delays := map[string][]float64{}
	for i, o := range plan {
		o.begin(t, c, c.nodes[1+random.IntN(2)])
		time.Sleep(time.Duration(random.ExpFloat64() * float64(o.linger)))
		c.Heal()
		healed := time.Now()
		x.advance(t, 1)
		delays[o.name] = append(delays[o.name], time.Since(healed).Seconds()*1000)
		x.advance(t, 2) // That takes every QP.
		if i%50 == 49 {
			t.Logf("%d outages are over", i+1)
		}
	}
	for name, all := range delays {
		t.Logf("%s, %d times: from the path's return to the next round of all QPs, a %s", name, len(all), spread(all, "ms"))
	}
	rounds, _ := x.state(t, 1)
	t.Logf("%d outages, %d rounds", len(plan), rounds)
	x.stop(t)
}

// testProtectSteadyLoss loses so many packets that QPs fail again as soon as they are recovered.
func testProtectSteadyLoss(t *testing.T, c *cluster) {
	if !*long {
		t.Skip("only in the long form")
	}
	c.startDaemons(t)
	n := c.nodes[1]
	x := c.startRounds(t, "exact", 12, protected, protected)
	c.waitProtected(t, x.qps)
	x.setLimit(t, 1e9)
	before := n.metric(t, recoveredSeries)
	for range 12 {
		c.Break(fabric.Lossy(n.port(protectRail), 0, 0.3)...)
		time.Sleep(5 * time.Second)
		c.Heal()
		x.advance(t, 2)
	}
	recoveries := n.metric(t, recoveredSeries) - before
	if recoveries == 0 {
		t.Error("no QP has failed, so this has tested nothing")
	}
	t.Logf("%v recoveries", recoveries)
}

// testProtectTells checks what people see of a recovery, and of one that fails.
func testProtectTells(t *testing.T, c *cluster) {
	c.startDaemons(t)
	n := c.nodes[1]
	x := c.startRounds(t, "exact", 1, "rdmad protect --hold 15s", "rdmad protect --hold 15s")
	c.waitProtected(t, 1)
	if table := n.sh(t, "rdmad qp"); !strings.Contains(table, "PROTECTED") || !strings.Contains(table, "  yes") {
		t.Errorf("rdmad qp printed\n%s", table)
	}
	before := n.metric(t, recoveredSeries)
	n.forgetEvents(t)
	c.Break(fabric.Cut(c.nodes[2].port(protectRail))...)
	x.setLimit(t, 1)
	verdict := n.waitEvent(t, "the verdict", func(e *event.Event) bool { return e.Kind == event.QPVerdict })
	c.Heal()
	x.advance(t, 1)
	e := n.waitEvent(t, "the recovery", func(e *event.Event) bool { return e.Kind == event.QPRecovered })
	peer := c.nodes[2].port(protectRail).IP()
	if e.PID != x.pids[1] || !strings.HasPrefix(e.Peer, peer) || e.Verdict != verdict.Verdict || e.Value <= 0 {
		t.Errorf("got %+v", e)
	}
	if n.metric(t, recoveredSeries) <= before {
		t.Errorf("%s has not risen", recoveredSeries)
	}
	isOwn := func(inc event.Incident) bool { return inc.PID == x.pids[1] && inc.Kind == event.QPError }
	if i := slices.IndexFunc(n.status().Incidents, isOwn); i >= 0 {
		t.Errorf("a recovery opened an incident\n%s", describeEvents(n.events))
	}

	c.Break(fabric.Cut(c.nodes[2].port(protectRail))...)
	x.setLimit(t, 1e9)
	x.waitFailure(t, 1)
	if !within(time.Minute, func() bool { return slices.ContainsFunc(n.status().Incidents, isOwn) }) {
		t.Errorf("the end of --hold opened no incident\n%s", describeEvents(n.newEvents(t)))
	}
}

// testProtectFailsPromptly has a hold that no test would outlast.
func testProtectFailsPromptly(t *testing.T, c *cluster) {
	const longHold = "rdmad protect --hold 1h"
	c.startDaemons(t)
	for name, prefix := range map[string]string{"Control": "", "UnprotectedPeer": longHold} {
		t.Run(name, func(t *testing.T) {
			t.Cleanup(c.Heal)
			x := c.startRounds(t, "exact", 1, prefix, "")
			eventually(t, "the reason", func() bool {
				return prefix == "" || strings.Contains(c.nodes[1].sh(t, "rdmad qp"), "no: the peer")
			})
			c.Break(fabric.Cut(c.nodes[2].port(protectRail))...)
			x.setLimit(t, 1e9)
			x.waitFailure(t, 1)
		})
	}
	t.Run("DeadPeer", func(t *testing.T) {
		x := c.startRounds(t, "exact", 1, longHold, longHold)
		c.waitProtected(t, 1)
		c.nodes[2].kill(t, x.pids[2])
		x.setLimit(t, 1e9)
		x.waitFailure(t, 1)
	})
}

// dropAddress takes the rail's address away until done.
func (n *node) dropAddress(t *testing.T, what string, done func() bool) {
	t.Helper()
	address := fmt.Sprintf("%s/24 dev fab%d", n.port(protectRail).IP(), protectRail)
	n.sh(t, "ip addr del "+address)
	defer n.sh(t, "ip addr add "+address)
	eventually(t, what, done)
}

// restoreGIDIndex gives the rail's address its usual index again when the test ends. An
// address that returns while a QP holds on to its old entry gets another.
func (n *node) restoreGIDIndex(t *testing.T) {
	t.Cleanup(func() {
		n.sh(t, fmt.Sprintf(`for try in $(seq 20); do
				ip -4 addr flush dev fab%[1]d; sleep 0.5; ip addr add %[2]s/24 dev fab%[1]d; sleep 0.5
				! grep -qs ffff /sys/class/infiniband/rail%[1]d/ports/1/gids/1 || exit 0
			done; exit 1`, protectRail, n.port(protectRail).IP()))
	})
}

// needOwnPortFaults skips a test that takes a port's address or carrier away, unless it can tell something.
func (c *cluster) needOwnPortFaults(t *testing.T) {
	t.Helper()
	if !*long {
		t.Skip("only in the long form, since it can break the rail for good")
	}
	c.each(t, "modprobe ib_umad") // An earlier test unloads it.
	c.startDaemons(t)
	c.needManagementQPs(t)
}

// needManagementQPs skips the test if Soft-RoCE has left a QP 1 in error, as Linux 6.12 does
// when a datagram is being sent as the port goes away.
func (c *cluster) needManagementQPs(t *testing.T) {
	t.Helper()
	for _, n := range c.nodes[1:3] {
		if n.try(t, fmt.Sprintf("rdma resource show qp link rail%d/1 | grep -q 'GSI state ERR'", protectRail)).Code == 0 {
			t.Skipf("Soft-RoCE has broken the management QP of node%d", n.number)
		}
	}
}

func (c *cluster) waitRecovery(t *testing.T, n *node, before float64) {
	t.Helper()
	eventually(t, "the recovery", func() bool {
		c.needManagementQPs(t)
		return n.metric(t, recoveredSeries) > before
	})
}

func testProtectOwnPort(t *testing.T, c *cluster) {
	n := c.nodes[1]
	through := func(t *testing.T, outage func()) {
		x := c.startRounds(t, "exact", 3, protected, protected)
		c.waitProtected(t, x.qps)
		x.setLimit(t, 1e9)
		x.advance(t, 1)
		before := n.metric(t, recoveredSeries)
		outage()
		c.waitRecovery(t, n, before)
		x.advance(t, 3)
	}
	t.Run("MovedGID", func(t *testing.T) {
		c.needOwnPortFaults(t)
		n.restoreGIDIndex(t)
		through(t, func() { n.dropAddress(t, "the QP to fail", func() bool { return n.countQPs(t, isRecovering) > 0 }) })
		gid := call[string](t, n, "Read", fmt.Sprintf("/sys/class/infiniband/rail%d/ports/1/gids/1", protectRail))
		if strings.Contains(gid, "ffff") {
			t.Errorf("the GID %s has kept its index, so this has tested nothing", gid)
		}
	})
	t.Run("NoCarrier", func(t *testing.T) {
		c.needOwnPortFaults(t)
		through(t, func() {
			n.setCarrier(t, protectRail, "off")
			defer n.setCarrier(t, protectRail, "on")
			c.waitHeld(t)
		})
	})
}
