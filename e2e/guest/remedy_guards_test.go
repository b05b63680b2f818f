//go:build guest

package guest

import (
	"fmt"
	"os"
	"slices"
	"strconv"
	"strings"
	"testing"
	"time"

	"github.com/google/go-cmp/cmp"
	"go.uber.org/zap"

	"rdmad/e2e/lab"
	"rdmad/event"
	"rdmad/inventory"
	"rdmad/remedy"
)

// These tests hand actions to the runner directly, since the daemon cannot be made
// to meet a reused pid or a unit that is just stopping.

// A remedyBench runs actions on one of the guest's devices.
type remedyBench struct {
	t      *testing.T
	runner *remedy.Runner
	on     event.Subject
}

func newRemedyBench(t *testing.T, l *lab.Lab, name, netdev, pci, driver string) remedyBench {
	device := inventory.Device{
		ID: name, Name: name, Index: l.DeviceIndex(name), PCI: pci, Driver: driver,
		Ports: []inventory.Port{{Number: 1, Transport: inventory.RoCE, State: inventory.PortActive, Netdev: netdev}},
	}
	inv := new(inventory.Inventory)
	inv.Replace([]inventory.Device{device}, nil)
	return remedyBench{t, remedy.New(remedy.DefaultConfig(), inv, nil, zap.NewNop()), device.Subject(1)}
}

func (b remedyBench) expect(a event.Action, outcome event.Outcome, words string) {
	b.t.Helper()
	a.Fault.Subject = b.on
	a.NodeFault = true
	a.Incident = event.Incident{Kind: event.DriverError, Severity: event.Warning, Scope: event.ScopeNode}
	if got := b.runner.Run(b.t.Context(), a); got.Outcome != outcome || !strings.Contains(got.Detail, words) {
		b.t.Errorf("%s %s: %s\nwant %s: %s", a.Name, got.Outcome, got.Detail, outcome, words)
	}
}

func TestRemedyGuardsOfProcesses(t *testing.T) {
	l := lab.New(t)
	b := newRemedyBench(t, l, "rxe0", "veth0", "", "rxe")
	faultOf := func(pid int) event.Event { return event.Event{Time: time.Now(), Owner: inventory.OwnerOf(pid)} }
	app := l.Service("stubborn.service", "--property=KillSignal=SIGKILL", "sh", "-c",
		`trap "" TERM; exec qpfault rxe0 idle 600`)
	app.Expect("ready")
	fault := faultOf(app.PID)
	reused, early := fault, fault
	reused.Birth--
	early.Time = early.Time.Add(-time.Hour)
	for _, name := range []event.ActionName{event.SignalOwner, event.RestartUnit} {
		// SIGCONT does no harm, should a guard fail.
		for words, fault := range map[string]event.Event{
			"no longer the process": reused,
			"PID 1":                 faultOf(1),
			"rdmad itself":          faultOf(os.Getpid()),
			"only candidates":       {Candidates: []event.Owner{fault.Owner}},
			"not a process":         {Owner: event.Owner{Kernel: "nvme_rdma"}},
		} {
			b.expect(event.Action{Name: name, Signal: "SIGCONT", Fault: fault}, event.Refused, words)
		}
		b.expect(event.Action{Name: name, Fault: fault, QPNs: []uint32{1 << 20}}, event.Refused, "no longer in error")
	}
	b.expect(event.Action{Name: event.RestartUnit, Fault: early}, event.Refused, "already been restarted")
	b.expect(event.Action{Name: event.SignalOwner, Fault: fault, Timeout: 200 * time.Millisecond}, event.Failed,
		"it still runs")
	b.expect(event.Action{Name: event.BindCounters, Fault: fault}, event.Refused,
		"cannot give a live QP its own counters")
	// The first exec is slow to start under emulation, so the short timeout comes second.
	b.expect(event.Action{Name: event.Exec, Command: []string{"/bin/true"}}, event.Succeeded, "succeeded")
	b.expect(event.Action{Name: event.Exec, Command: []string{"/bin/sleep", "600"}, Timeout: 200 * time.Millisecond},
		event.Failed, "killed")
	if pid := l.MainPID("stubborn.service"); pid != app.PID {
		t.Errorf("the service has pid %d, not %d", pid, app.PID)
	}

	portal := l.Service("portal.service", "sh", "-c", `setpriv --reuid=1234 sh -c 'echo dropped; exec sleep 600' & wait`)
	portal.Expect("dropped")
	guest, _ := strconv.Atoi(l.Run("pgrep", "--parent", strconv.Itoa(portal.PID)))
	b.expect(event.Action{Name: event.RestartUnit, Fault: faultOf(guest)}, event.Refused, "may host others' work")
	b.expect(event.Action{Name: event.RestartUnit, Fault: faultOf(guest), Force: true}, event.Succeeded,
		"restarted portal.service")

	// The stop waits for this file.
	const release = "/run/remedy-release"
	slow := l.Service("slow.service",
		fmt.Sprintf(`--property=ExecStop=sh -c "until test -e %s; do sleep 0.1; done"`, release), "sleep", "600")
	fault = faultOf(slow.PID)
	l.Run("systemctl", "stop", "--no-block", "slow.service")
	b.expect(event.Action{Name: event.RestartUnit, Fault: fault}, event.Refused, "slow.service")
	l.WriteFile(release, "")
	slow.Wait()
	b.expect(event.Action{Name: event.RestartUnit, Fault: fault}, event.Refused, "already exited")
}

func TestRemedyGuardsOfLinks(t *testing.T) {
	l := lab.New(t)
	l.Sh(`ip link add remedy0 type veth peer name remedy1; ip link set remedy1 up; ip link set remedy0 up
		rdma link add rxe9 type rxe netdev remedy0`)
	t.Cleanup(func() { l.Sh(`for name in remedy-br remedy-bond remedy0; do ip link delete $name || true; done`) })
	t.Cleanup(func() { l.Run("rdma", "link", "delete", "rxe9") })
	b := newRemedyBench(t, l, "rxe9", "remedy0", "", "rxe")
	bounce, forced := event.Action{Name: event.BounceLink}, event.Action{Name: event.BounceLink, Force: true}

	l.Run("ip", "link", "set", "remedy0", "down")
	b.expect(forced, event.Refused, "someone has set remedy0 down")
	l.Sh(`ip -batch - <<END
link add remedy-bond up type bond
link set remedy0 master remedy-bond
link add remedy-br up type bridge
link add remedy-vlan link remedy-bond master remedy-br up type vlan id 7
route add default table 7 nexthop dev lo nexthop dev remedy-br
END`)
	b.expect(bounce, event.Refused, "default route, through remedy-br")
	l.Sh(`ip route flush table 7; ip -6 route add default dev remedy-bond table 7`)
	b.expect(bounce, event.Refused, "default route, through remedy-bond")
	before := l.ReadFile("/sys/class/net/remedy0/carrier_down_count")
	b.expect(forced, event.Succeeded, "the port is active")
	if l.ReadFile("/sys/class/net/remedy0/carrier_down_count") == before {
		t.Error("the link never went down")
	}
}

// remedyNetwork has a setting of each sort that a bounce drops, on a link and on its VLAN.
const remedyNetwork = `ip -batch - <<END
link add veth9 type veth peer name remedy-peer
link set remedy-peer up
link set veth9 up
link add remedy-vlan link veth9 up type vlan id 7
address add 198.51.100.1/24 dev veth9
address add 203.0.113.1/24 dev remedy-vlan
address add 2001:db8:1::1/64 dev veth9 nodad
address add 2001:db8:1::2/64 dev veth9 nodad
address add 2001:db8:7::1/64 dev remedy-vlan
route add 198.51.100.0/24 dev veth9 proto kernel scope link src 198.51.100.1 table 1000
route add 10.1.0.0/16 via 198.51.100.9 mtu 1400 table 1000
route add 10.2.0.0/16 via 203.0.113.9 metric 5 proto static
route add 10.3.0.0/16 nexthop via 198.51.100.9 weight 2 nexthop via 203.0.113.9
route add 10.4.0.0/16 via 10.9.9.9 dev veth9 onlink
route add 2001:db8:a::/48 via 2001:db8:1::9 table 7
route add 2001:db8:b::/48 nexthop via 2001:db8:1::9 nexthop via 2001:db8:7::9
route add 2001:db8:c::/48 via 2001:db8:7::9 expires 9000
neighbour add 198.51.100.9 lladdr 02:00:00:00:00:09 dev veth9
END
rdma link add rxe9 type rxe netdev veth9`

// remedyLateNetwork has the settings that need a carrier or a verified address.
const remedyLateNetwork = `ip -batch - <<END
nexthop add id 71 via 198.51.100.9 dev veth9
nexthop add id 72 via 203.0.113.9 dev remedy-vlan
nexthop add id 73 group 71/72
route add 10.5.0.0/16 nhid 73
route add 2001:db8:d::/48 via 2001:db8:7::9 src 2001:db8:7::1
END`

// remedySettings lists the settings of remedyNetwork, without what changes by itself.
func remedySettings(l *lab.Lab) string {
	return l.Sh(`{ ip -o address show scope global; ip -o route show table all; ip nexthop; ip neighbour show nud permanent; } |
		grep -E 'veth9|remedy-vlan|group' | grep -vE 'table local|^fe80' |
		sed -E 's/ (linkdown|tentative)//g; s/expires [0-9]+sec/expires/'`)
}

func TestRemedyBouncePutsBackRoutesAndAddresses(t *testing.T) {
	l := lab.New(t)
	l.Sh(remedyNetwork)
	t.Cleanup(func() { l.Sh("rdma link delete rxe9; ip link delete veth9") })
	l.Eventually("verified addresses", func() bool { return l.Sh("ip address show dev remedy-vlan tentative") == "" })
	early := remedySettings(l)
	l.Sh(remedyLateNetwork)
	before := remedySettings(l)

	b := newRemedyBench(t, l, "rxe9", "veth9", "", "rxe")
	b.expect(event.Action{Name: event.BounceLink}, event.Succeeded, "the port is active")
	if diff := cmp.Diff(before, remedySettings(l)); diff != "" {
		t.Errorf("the settings changed (-before +after):\n%s", diff)
	}

	// The kernel kills rdmad while it takes the link down.
	l.DropIn("restart", "[Service]\nRestart=no")
	d := l.Start(remedyEnforce + remedyRule("bounce", `kind == "device.fatal"`, `"bounce-link"`))
	killer := l.Background("bpftrace", "--unsafe", "-e", fmt.Sprintf(`
		kprobe:veth_close /pid == %d/ { signal(9); }
		interval:ms:200 { printf("watching\n"); }`, d.PID()))
	killer.Expect("watching")
	l.Fault("port rxe9 1 8")
	l.Eventually("rdmad to be killed", func() bool { return l.Property(lab.Unit, "SubState") == "failed" })
	killer.Kill()
	left := strings.Split(remedySettings(l), "\n")
	for setting := range strings.SplitSeq(early, "\n") {
		if !slices.Contains(left, setting) {
			t.Errorf("with rdmad dead, this is missing: %s", setting)
		}
	}
	d.Configure(lab.WithoutProbes)
	d.Start()
	d.WaitLog("put back the routes")
	if diff := cmp.Diff(before, remedySettings(l)); diff != "" {
		t.Errorf("after the next start, the settings differ (-before +after):\n%s", diff)
	}

	for _, setting := range []string{"2001:db8:7::1/64", "table 1000", "2001:db8:d::/48", "group 71/72", "PERMANENT"} {
		if !strings.Contains(before, setting) {
			t.Errorf("the comparison leaves out %s:\n%s", setting, before)
		}
	}
}

func TestRemedyGuardsOfReloads(t *testing.T) {
	l := lab.New(t)
	// The card's devlink, with the device that carries the guest's traffic.
	b := newRemedyBench(t, l, "rxe0", "veth0", lab.PCI, "rxe")
	reloads := func() string {
		return l.Sh(`devlink -j -s dev show | jq '.dev[].stats.reload.driver_reinit.unspecified'`)
	}
	app := l.Background("qpfault", "rxe0", "idle", "600")
	app.Expect("ready")
	b.expect(event.Action{Name: event.BounceLink}, event.Refused, "healthy queue pairs (QPs), 2 in all")
	b.expect(event.Action{Name: event.ReloadDevice}, event.Refused, "healthy queue pairs (QPs), 2 in all")
	b.expect(event.Action{Name: event.DevlinkRecover}, event.Refused, "no health reporter that is in error")
	b.expect(event.Action{Name: event.ReloadDevice, Force: true}, event.Succeeded, "reloaded pci/"+lab.PCI)
	// On mlx5 a context is enough, since it may hold QPs that the kernel does not list.
	devx := newRemedyBench(t, l, "rxe0", "veth0", lab.PCI, "mlx5")
	devx.expect(event.Action{Name: event.ReloadDevice}, event.Refused, "other processes' contexts")
	l.Fault("health")
	b.expect(event.Action{Name: event.DevlinkRecover}, event.Refused, "still works, and its recovery is a reload")
	app.Kill()
	b.expect(event.Action{Name: event.DevlinkRecover}, event.Succeeded, "no longer reports an error")
	devx.expect(event.Action{Name: event.ReloadDevice}, event.Succeeded, "reloaded pci/"+lab.PCI)
	if got := reloads(); got != "2" {
		t.Errorf("the kernel counts %s reloads, not 2", got)
	}
}
