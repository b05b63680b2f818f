//go:build guest

package guest

import (
	"fmt"
	"os"
	"runtime"
	"slices"
	"strings"
	"sync"
	"syscall"
	"testing"
	"time"

	"rdmad/e2e/lab"
	"rdmad/event"
	"rdmad/eventsrc"
	"rdmad/eventsrc/links"
	"rdmad/eventsrc/sourcetest"
	"rdmad/eventsrc/uverbs"
	"rdmad/inventory"
)

// linksConfig keeps the poll from covering for a lost event, and shortens a hold-down
// and the start. More keys of [devices] may follow it.
func linksConfig(without ...string) string {
	return `
[sources]
disabled = ["` + strings.Join(append(without, "probes"), `", "`) + `"]

[[rule]]
name = "link-settles"
hold = "0s"

[devices]
interval = "1h"
`
}

// These make a fourth device, whose port is active or has never been.
const (
	linksSpare    = "ip link add veth3 up type dummy; rdma link add rxe3 type rxe netdev veth3"
	linksUncabled = "ip link add veth3 type veth peer name peer3; rdma link add rxe3 type rxe netdev veth3"
)

// linksSeen counts the events of a kind on a device, without the ends of conditions.
func linksSeen(events []event.Event, kind event.Kind, device string) int {
	return len(slices.DeleteFunc(slices.Clone(events), func(e event.Event) bool {
		return e.Kind != kind || e.Device != device || e.Cleared
	}))
}

// linksFiles lists what a process has open.
func linksFiles(pid int) []string {
	dir := fmt.Sprintf("/proc/%d/fd/", pid)
	entries, _ := os.ReadDir(dir)
	var files []string
	for _, entry := range entries {
		if target, err := os.Readlink(dir + entry.Name()); err == nil {
			files = append(files, target)
		}
	}
	return files
}

// linksWaitContexts waits until a process holds that many verbs contexts.
func linksWaitContexts(l *lab.Lab, pid, want int) {
	l.Eventually(fmt.Sprint(want, " contexts"), func() bool {
		return strings.Count(strings.Join(linksFiles(pid), " "), "[infinibandevent]") == want
	})
}

// linksUnblocked runs a command that waits for as long as a context stays open.
func linksUnblocked(l *lab.Lab, script string) {
	l.Background("sh", "-ec", script+"; echo finished").Expect("finished")
}

func TestPortDownCountsOnceAndResolves(t *testing.T) {
	l := lab.New(t)
	l.Sh(linksUncabled)
	d := l.Start(linksConfig())

	l.Fault("port rxe3 1 10") // PORT_ERR on a port that was never up.
	l.Fault("port rxe2 1 11")
	d.WaitKind(event.PortLIDChange, "rxe2")

	l.Fault("port rxe2 1 10") // PORT_ERR on a port that stays active.
	d.WaitKind(event.PortActive, "rxe2")

	l.Sh("ip link set veth0 down")
	inc := d.WaitIncident(event.PortDown, "rxe1")
	if inc.Port != 1 || inc.Netdev != "veth1" || inc.Severity != event.Warning {
		t.Errorf("wrong incident: %+v", inc)
	}
	l.Sh("rdma dev set rxe1 name renamed")
	d.WaitKind(event.DeviceRenamed, "renamed")
	l.Sh("ip link set veth0 up")
	d.WaitResolved(inc.ID)

	events := d.Events()
	for device, want := range map[string]int{"rxe0": 1, "rxe1": 1, "rxe2": 1, "rxe3": 0, "renamed": 0} {
		if got := linksSeen(events, event.PortDown, device); got != want {
			t.Errorf("%s went down %d times, want %d", device, got, want)
		}
	}
	if linksSeen(events, event.DeviceMissing, "rxe1") != 0 {
		t.Error("the renamed device was reported missing")
	}
}

func TestRemovedDeviceIsMissingUntilItReturns(t *testing.T) {
	l := lab.New(t)
	d := l.Start(linksConfig())
	pid := d.PID()
	linksWaitContexts(l, pid, 3)

	linksUnblocked(l, "rdma link delete rxe1; echo 1 >/sys/bus/pci/devices/"+lab.PCI+"/remove")
	deleted, unplugged := d.WaitIncident(event.DeviceMissing, "rxe1"), d.WaitIncident(event.DeviceMissing, "rxe2")
	if unplugged.PCI != lab.PCI || unplugged.Severity != event.Critical {
		t.Errorf("wrong incident: %+v", unplugged)
	}

	l.Sh("rdma link add rxe1 type rxe netdev veth1; rdmad forget " + lab.PCI)
	d.WaitResolved(deleted.ID)
	d.WaitResolved(unplugged.ID)
	linksWaitContexts(l, pid, 2)
	l.Fault("port rxe1 1 8")
	d.WaitIncident(event.DeviceFatal, "rxe1")
}

func TestDeviceInAnotherNamespaceIsNotMissing(t *testing.T) {
	l := lab.New(t)
	// The mode can change only while there is one namespace.
	l.Eventually("exclusive mode", func() bool { return l.Try("rdma", "system", "set", "netns", "exclusive").Code == 0 })
	t.Cleanup(func() {
		l.Try("ip", "netns", "delete", "pod")
		l.Eventually("shared mode", func() bool { return l.Try("rdma", "system", "set", "netns", "shared").Code == 0 })
	})
	// Only a driver that can cut its users off, as mlx5 does, lets a device move.
	l.Sh(linksSpare)
	l.Fault("disassociate rxe3")
	// Soft-RoCE cannot make its management QP again after a move, and logs that.
	d := l.Start(linksConfig("kmsg"))
	linksWaitContexts(l, d.PID(), 4)

	linksUnblocked(l, "ip netns add pod; rdma dev set rxe3 netns pod")
	d.WaitKind(event.DeviceRemoved, "rxe3")
	linksWaitContexts(l, d.PID(), 3)
	time.Sleep(1500 * time.Millisecond) // A missing device is reported after a second.
	l.Sh("ip netns delete pod")
	d.WaitKind(event.DeviceAdded, "rxe3")
	linksWaitContexts(l, d.PID(), 4)
	d.ExpectQuiet(0)
}

func TestLostGIDAndBondMemberWithoutContexts(t *testing.T) {
	l := lab.New(t)
	l.Sh(`
		modprobe bonding max_bonds=0
		ip -batch - <<-END
			link add bond0 type bond mode active-backup miimon 100
			link add member0 master bond0 type veth peer name switch0
			link add member1 master bond0 type veth peer name switch1
			link set switch0 up
			link set switch1 up
			link set bond0 up
		END
		until [ "$(grep -c 'MII Status: up' /proc/net/bonding/bond0)" = 3 ]; do sleep 0.1; done
		rdma link add bonded type rxe netdev bond0`)
	l.WaitActive("bonded")
	d := l.Start(linksConfig("uverbs"))
	linksWaitContexts(l, d.PID(), 0)

	l.Sh("ip addr delete 192.0.2.2/24 dev veth1; ip link set switch1 down")
	gid, bond := d.WaitIncident(event.PortGIDLost, "rxe1"), d.WaitIncident(event.BondDegraded, "bonded")
	if !strings.Contains(gid.Message, "veth1") || !strings.Contains(bond.Message, "member1") {
		t.Errorf("the messages do not name the interfaces: %q, %q", gid.Message, bond.Message)
	}
	l.Sh("ip addr add 192.0.2.2/24 dev veth1; ip link set switch1 up")
	d.WaitResolved(gid.ID)
	d.WaitResolved(bond.ID)

	l.Sh("ip link set switch0 down; ip link set switch1 down")
	d.WaitIncident(event.PortDown, "bonded")
}

func TestExpectedAndExcludedDevices(t *testing.T) {
	l := lab.New(t)
	l.Sh(linksUncabled)
	d := l.Start(linksConfig() + `
boot_grace = "0s"
exclude = ["` + lab.PCI + `"]
expect = [{ device = "mlx5_*", count = 8 }, { device = "rxe3", ports = [1] }, { device = "rxe0", rate_gbps = 400 }]`)
	d.WaitIncident(event.DeviceMissing, "mlx5_*")
	d.WaitIncident(event.PortDown, "rxe3")
	d.WaitIncident(event.PortDegraded, "rxe0")
	linksWaitContexts(l, d.PID(), 3)
	if devices := string(d.Status().Devices); strings.Contains(devices, "rxe2") {
		t.Errorf("the excluded device is listed: %s", devices)
	}
}

func TestNetlinkOverrunLosesNoChange(t *testing.T) {
	l := lab.New(t)
	l.Sh(linksSpare)
	d := l.Start(linksConfig())
	pid := d.PID()
	linksWaitContexts(l, pid, 4)

	l.Signal(pid, syscall.SIGSTOP)
	t.Cleanup(func() { l.Sh("systemctl kill --signal=CONT systemd-udevd; udevadm settle") })
	// udev would handle each event, which takes long under emulation.
	l.Sh(`systemctl kill --signal=STOP systemd-udevd
		for i in $(seq 400); do echo change >/sys/devices/virtual/mem/null/uevent; done
		seq 1100 1400 | sed 's/^/link set veth3 txqueuelen /' | ip -batch -
		ip link set veth1 down`)
	removal := l.Background("sh", "-c", "rdma link delete rxe3 && echo finished")
	l.Eventually("the removal to begin", func() bool { return !strings.Contains(l.Run("rdma", "dev"), "rxe3") })
	l.Signal(pid, syscall.SIGCONT)

	removal.Expect("finished")
	d.WaitIncident(event.PortDown, "rxe1")
	d.WaitIncident(event.DeviceMissing, "rxe3")
	d.WaitKind(event.SourceOverrun, "")
	linksWaitContexts(l, pid, 3)
}

// linksStalled is a sink whose loop has stopped.
type linksStalled struct {
	sourcetest.Sink
	until <-chan struct{}
}

func (s *linksStalled) Emit(events ...event.Event) {
	if len(events) > 0 {
		<-s.until
	}
}

// linksInProcess runs both sources in the test's own process.
func linksInProcess(t *testing.T, sink eventsrc.Sink) {
	var inv inventory.Inventory
	var running sync.WaitGroup
	devices := links.New(links.DefaultConfig(), &inv)
	for _, source := range []eventsrc.Source{devices, uverbs.New(&inv, devices)} {
		running.Go(func() {
			if err := source.Run(t.Context(), sink); t.Context().Err() == nil {
				t.Errorf("%s: %v", source.Name(), err)
			}
		})
	}
	t.Cleanup(running.Wait)
}

func TestStalledLoopBlocksNoRemoval(t *testing.T) {
	l := lab.New(t)
	l.Sh(linksSpare)
	linksInProcess(t, &linksStalled{until: t.Context().Done()})
	linksWaitContexts(l, os.Getpid(), 4)
	l.Fault("port rxe3 1 10")
	l.Fault("port rxe3 1 11")
	linksUnblocked(l, "rdma link delete rxe3")
}

func TestDevicesThatComeAndGoLeakNothing(t *testing.T) {
	cycles := 5
	if lab.Long() {
		cycles = 100
	}
	l := lab.New(t)
	l.Sh("ip link add veth3 up type dummy")
	pid := l.Start(linksConfig()).PID()
	// Goroutines can be counted only from inside.
	linksInProcess(t, new(sourcetest.Sink))
	settle := func(contexts int) {
		linksWaitContexts(l, pid, contexts)
		linksWaitContexts(l, os.Getpid(), contexts)
	}
	held := func() [3]int {
		return [3]int{len(linksFiles(pid)), len(linksFiles(os.Getpid())), runtime.NumGoroutine()}
	}
	var before [3]int
	for i := range cycles + 1 {
		l.Run("rdma", "link", "add", "rxe3", "type", "rxe", "netdev", "veth3")
		if i%2 == 0 { // The other removals race with the opening.
			settle(4)
		}
		l.Run("rdma", "link", "delete", "rxe3")
		if i == 0 {
			settle(3)
			before = held()
		}
	}
	l.Eventually(fmt.Sprint("the daemon's descriptors, and this process's descriptors and goroutines, to fall to ", before), func() bool {
		now := held()
		return now[0] <= before[0] && now[1] <= before[1] && now[2] <= before[2]
	})
}

func TestRebootRaisesOnlyTheDeviceThatStaysAway(t *testing.T) {
	d := lab.Rebooted(t)
	if d == nil {
		l := lab.New(t)
		l.Sh(linksSpare)
		l.Start(linksConfig()).Reboot()
	}
	d.Start()
	if !slices.ContainsFunc(d.Status().Sources, func(s event.SourceStatus) bool {
		return s.Name == "links" && s.State == event.Watching && strings.Contains(s.Detail, "no RDMA device")
	}) {
		t.Errorf("the status does not say that there is no device: %+v", d.Status().Sources)
	}
	l := lab.New(t)
	linksWaitContexts(l, d.PID(), 3)
	d.ExpectQuiet(time.Second)

	d.Reload(linksConfig() + `boot_grace = "0s"`)
	d.WaitIncident(event.DeviceMissing, "rxe3")
	if incidents := d.Status().Incidents; len(incidents) != 1 {
		t.Errorf("want one incident: %+v", incidents)
	}
}
