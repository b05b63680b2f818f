//go:build guest

package guest

import (
	"context"
	"fmt"
	"net/netip"
	"os"
	"slices"
	"strings"
	"sync"
	"syscall"
	"testing"
	"time"

	"github.com/cilium/ebpf/btf"
	"github.com/google/go-cmp/cmp"
	"github.com/google/go-cmp/cmp/cmpopts"

	"rdmad/e2e/lab"
	"rdmad/event"
	"rdmad/eventsrc/probes"
	"rdmad/eventsrc/qps"
	"rdmad/eventsrc/sourcetest"
	"rdmad/internal/kernel/nldev"
	"rdmad/internal/qp"
	"rdmad/inventory"
)

// The firmware's numbers for service types and events, as mlx5lab's commands take them.
const (
	mlx5RC, mlx5DCI                                  = 0, 5
	mlx5Fatal, mlx5Access, mlx5SRQError, mlx5LastWQE = 0x05, 0x11, 0x12, 0x13
)

const mlx5Commands = "/sys/module/mlx5lab/parameters/do"

// loadMLX5 makes rxe2 pass for a device of the real mlx5_core. See e2e/image/mlx5lab.c.
func loadMLX5(t *testing.T, l *lab.Lab) {
	t.Cleanup(func() { l.Sh("rmmod mlx5lab || true; modprobe -r mlx5_core") })
	l.Sh(`ip address add 203.0.113.1/32 dev nic0; modprobe mlx5_core; insmod /opt/$(uname -r)/mlx5lab.ko`)
}

// hideModuleBTF leaves only the kernel's own BTF, as on a node with a vendor's modules.
func hideModuleBTF(t *testing.T, l *lab.Lab) {
	l.Sh(fmt.Sprintf("cp /sys/kernel/btf/vmlinux %[1]s; mount --bind %[1]s /sys/kernel/btf", t.TempDir()))
	t.Cleanup(func() { l.Run("umount", "--lazy", "/sys/kernel/btf") })
}

// A probesRig runs the source in the test's own process, and watches rxe2.
type probesRig struct {
	*lab.Lab
	t      *testing.T
	source *probes.Source
	sink   sourcetest.Sink
	device uint32

	mu           sync.Mutex
	observations []qp.Observation
}

func startProbes(t *testing.T, l *lab.Lab) *probesRig {
	r := &probesRig{Lab: l, t: t, device: l.DeviceIndex("rxe2")}
	inv := new(inventory.Inventory)
	device := inventory.Device{Name: "rxe2", Driver: "mlx5", Index: r.device, Ports: []inventory.Port{{Number: 1}}}
	inv.Replace([]inventory.Device{device}, nil)
	r.source = probes.New(inv)
	r.source.Subscribe(func(o ...qp.Observation) {
		r.mu.Lock()
		defer r.mu.Unlock()
		r.observations = append(r.observations, o...)
	})

	var running sync.WaitGroup
	t.Cleanup(running.Wait)
	running.Go(func() {
		if err := r.source.Run(t.Context(), &r.sink); context.Cause(t.Context()) == nil {
			t.Errorf("the probes ended: %v", err)
		}
	})
	l.Eventually("the probes to be attached", func() bool {
		_, ready := r.sink.IsReady()
		return ready || t.Failed()
	})
	return r
}

// mlx5 sends commands to mlx5lab in the name of the test's process.
func (r *probesRig) mlx5(format string, args ...any) {
	r.t.Helper()
	for command := range strings.SplitSeq(fmt.Sprintf(format, args...), "; ") {
		if err := os.WriteFile(mlx5Commands, []byte(command), 0); err != nil {
			r.t.Fatalf("%s: %v", command, err)
		}
	}
}

// take returns the observations since the last call.
func (r *probesRig) take() []qp.Observation {
	r.source.Flush(r.device)
	r.mu.Lock()
	defer r.mu.Unlock()
	taken := r.observations
	r.observations = nil
	return taken
}

// expect compares observations, of which want need not give the time, the device and the port.
func (r *probesRig) expect(got []qp.Observation, want ...qp.Observation) {
	r.t.Helper()
	for i := range want {
		want[i].Device, want[i].Port = r.device, 1
	}
	ignoreTime := cmpopts.IgnoreFields(qp.Observation{}, "Time")
	if diff := cmp.Diff(want, got, ignoreTime, cmpopts.EquateComparable(netip.Addr{})); diff != "" {
		r.t.Errorf("observations (-want +got):\n%s", diff)
	}
}

// tearDownVerbsQP has a process connect and tear down a QP on rxe2. It returns the QP's
// observations up to its destruction, and what a probe should record of it.
func (r *probesRig) tearDownVerbsQP() (got []qp.Observation, qpn uint32, owner *event.Owner, path *qp.Path) {
	r.t.Helper()
	app := r.Background("qpfault", "rxe2", "teardown", "600")
	pair := app.Pairs()[0]
	owner = new(inventory.OwnerOf(app.PID))
	app.Kill()
	got = slices.DeleteFunc(r.take(), func(o qp.Observation) bool {
		return o.QPN != pair.Requester || o.Kind == qp.Errored // That is Soft-RoCE's own word.
	})
	gid := netip.MustParseAddr(r.ReadFile("/sys/class/infiniband/rxe2/ports/1/gids/1")).Unmap()
	return got, pair.Requester, owner, &qp.Path{PeerQPN: pair.Responder, PeerGID: gid, SourceGIDIndex: 1, MTU: 1024}
}

// expectDEVX checks what the firmware probes make of each command and event.
func (r *probesRig) expectDEVX() {
	r.t.Helper()
	me := new(inventory.OwnerOf(os.Getpid()))
	r.mlx5("refuse 70000; create 70001 %d 1; roce 70001 80001 192.0.2.9", mlx5RC)
	r.mlx5("event 70001 0 %d; error 70001; reset 70001; destroy 70001", mlx5LastWQE)
	r.expect(r.take(),
		qp.Observation{
			Kind: qp.Created, QPN: 70001, Type: nldev.QPTypeRC, Owner: me, Traits: qp.DEVX | qp.SharedReceiveQueue,
		},
		qp.Observation{Kind: qp.Initialized, QPN: 70001, Traits: qp.Uncounted, PKeyIndex: 2},
		qp.Observation{Kind: qp.Connected, QPN: 70001, Owner: me, Path: &qp.Path{
			PeerQPN: 80001, PeerGID: netip.MustParseAddr("192.0.2.9"), SourceGIDIndex: 3, TrafficClass: 104, MTU: 4096,
		}},
		qp.Observation{Kind: qp.Errored, QPN: 70001},
		qp.Observation{Kind: qp.TornDown, QPN: 70001},
		qp.Observation{Kind: qp.TornDown, QPN: 70001},
		qp.Observation{Kind: qp.Destroyed, QPN: 70001},
	)

	// The last event is of a send queue that has the QP's number.
	r.mlx5("create 70002 %d 0; ib 70002 80002 513; short 70002 80002 192.0.2.9; event 70002 0 %d; event 70002 2 %d",
		mlx5DCI, mlx5Access, mlx5Fatal)
	r.expect(r.take(),
		qp.Observation{Kind: qp.Created, QPN: 70002, Type: nldev.QPTypeDriver, Owner: me, Traits: qp.DEVX},
		qp.Observation{Kind: qp.Initialized, QPN: 70002, Traits: qp.Uncounted, PKeyIndex: 2},
		qp.Observation{Kind: qp.Connected, QPN: 70002, Owner: me, Path: &qp.Path{
			PeerQPN: 80002, PeerLID: 513, ServiceLevel: 5, MTU: 4096,
		}},
		qp.Observation{Kind: qp.Connected, QPN: 70002, Owner: me, Path: &qp.Path{PeerQPN: 80002, MTU: 4096}},
		qp.Observation{Kind: qp.Failed, QPN: 70002, Cause: event.CausePeerBadAccess, Code: "IBV_EVENT_QP_ACCESS_ERR"},
	)
}

func TestProbesOfMLX5BesideThoseOfTheVerbs(t *testing.T) {
	l := lab.New(t)
	loadMLX5(t, l)
	r := startProbes(t, l)
	if limits, _ := r.sink.IsReady(); len(limits) > 0 {
		t.Fatalf("not all probes are attached: %q", limits)
	}
	r.expectDEVX()

	// Each step passes both probes, and is reported once.
	got, qpn, owner, path := r.tearDownVerbsQP()
	r.expect(got,
		qp.Observation{Kind: qp.Connected, QPN: qpn, Type: nldev.QPTypeRC, Owner: owner, Path: path},
		qp.Observation{Kind: qp.TornDown, QPN: qpn, Type: nldev.QPTypeRC, Owner: owner},
		qp.Observation{Kind: qp.Destroyed, QPN: qpn, Type: nldev.QPTypeRC, Owner: owner},
	)

	// A verbs QP can be moved through DEVX, past the RDMA core.
	app := r.Background("qpfault", "-w", "rxe2", "idle", "600")
	qpn = app.Connected()
	r.take()
	r.mlx5("error %d", qpn)
	r.expect(r.take(), qp.Observation{Kind: qp.TornDown, QPN: qpn})

	responder := r.Background("qpfault", "rxe2", "access", "600").Pairs()[0].Responder
	r.Eventually("Soft-RoCE's word of a bad key", func() bool {
		return slices.ContainsFunc(r.take(), func(o qp.Observation) bool {
			return o.Kind == qp.Errored && o.QPN == responder && o.Cause == event.CausePeerBadAccess
		})
	})
}

func TestProbesOfMLX5NeedNoModuleBTF(t *testing.T) {
	l := lab.New(t)
	l.Run("modprobe", "-r", "mlx5_core")
	hideModuleBTF(t, l)
	r := startProbes(t, l)
	if coverage := r.source.Flush(r.device); coverage != (qp.Coverage{}) {
		t.Errorf("with no probe attached, the coverage is %+v", coverage)
	}
	loadMLX5(t, l)
	r.Eventually("probes in the new module", func() bool { return r.source.Flush(r.device).Firmware })
	r.expectDEVX()

	got, qpn, owner, path := r.tearDownVerbsQP()
	r.expect(got,
		qp.Observation{Kind: qp.Created, QPN: qpn, Type: nldev.QPTypeRC, Owner: owner},
		qp.Observation{Kind: qp.Connected, QPN: qpn, Type: nldev.QPTypeRC, Path: path},
		qp.Observation{Kind: qp.TornDown, QPN: qpn},
		qp.Observation{Kind: qp.TornDown, QPN: qpn},
		qp.Observation{Kind: qp.Destroyed, QPN: qpn},
	)

	r.mlx5("event 9 0 %d", mlx5SRQError)
	r.Fault("fpga 70000 1")
	r.take()
	events := r.sink.Take()
	if len(events) != 2 || events[0].Kind != event.SRQError ||
		events[1].Kind != event.FPGAQPError || events[1].QPN != 70000 {
		t.Errorf("want an SRQ's error and the FPGA's: %+v", events)
	}

	r.Sh("rmmod mlx5lab mlx5_core") // No probe pins the module.
	r.Eventually("the coverage to end", func() bool { return r.source.Flush(r.device) == qp.Coverage{} })
}

// devxService starts a unit that sends commands to mlx5lab, and then stays.
func devxService(r *qpsRig, unit string, commands ...string) *lab.Process {
	r.t.Helper()
	script := fmt.Sprintf(`for command; do echo $command >%s; done; echo sent; sleep 600`, mlx5Commands)
	path := "/etc/rdmad/" + unit + ".sh"
	r.WriteFile(path, script)
	app := r.Service(unit, append([]string{"sh", "-e", path}, commands...)...)
	app.Expect("sent")
	return app
}

func TestProbesFollowDEVXQPsThroughTheDaemon(t *testing.T) {
	l := lab.New(t)
	hideModuleBTF(t, l)
	loadMLX5(t, l)
	hook := l.Webhook()
	r := &qpsRig{Lab: l, t: t, hook: hook, d: l.Start(qpsQuick + hook.Config())}
	send := func(format string, args ...any) { l.Sh(fmt.Sprintf("echo "+format+" >"+mlx5Commands, args...)) }
	listed := func() map[uint32]qps.Entry {
		var entries []qps.Entry
		r.d.JSON(&entries, "qp", "rxe2")
		byNumber := map[uint32]qps.Entry{}
		for _, entry := range entries {
			byNumber[entry.QPN] = entry
		}
		return byNumber
	}

	var apps []*lab.Process
	for i, unit := range []string{"closer.service", "trainer.service", "victim.service"} {
		qpn := 70000 + i
		create, connect := fmt.Sprintf("create %d %d 1", qpn, mlx5RC), fmt.Sprintf("roce %d 80000 192.0.2.9", qpn)
		apps = append(apps, devxService(r, unit, create, connect))
	}
	entry := listed()[70001]
	if !entry.DEVX || entry.PID != apps[1].PID || entry.Unit != "trainer.service" ||
		entry.Peer != "192.0.2.9" || entry.PeerQPN != 80000 {
		t.Errorf("a DEVX QP is listed as %+v", entry)
	}

	// Teardowns, through DEVX and through the verbs, linger beside all that follows.
	send("error 70000")
	send("event 70000 0 %d", mlx5LastWQE)
	l.Background("qpfault", "rxe2", "teardown", "600").Pairs()

	// The same event with no teardown before it is the only sign of "retries exceeded".
	send("event 70001 0 %d", mlx5LastWQE)
	silent := r.fired(event.QPError, apps[1].PID)
	if silent.QPN != 70001 || silent.Unit != "trainer.service" || silent.Device != "rxe2" || silent.Peer != "192.0.2.9" {
		t.Errorf("a DEVX QP that entered ERR unasked was reported as %+v", silent)
	}

	send("event 70002 0 %d", mlx5Access)
	access := r.fired(event.QPError, apps[2].PID)
	if access.QPN != 70002 || access.Unit != "victim.service" || access.Code != "IBV_EVENT_QP_ACCESS_ERR" {
		t.Errorf("a DEVX QP's access error was reported as %+v", access)
	}

	for qpn := 70000; qpn <= 70002; qpn++ {
		send("destroy %d", qpn)
	}
	r.d.WaitResolved(silent.ID)
	r.d.WaitResolved(access.ID)
	if entry, ok := listed()[70000]; ok {
		t.Errorf("a destroyed QP is still listed: %+v", entry)
	}
	time.Sleep(2500 * time.Millisecond) // A QP in error with no evidence would fire within qpsQuick's hold.
	r.expectIncidents(silent, access)
}

// A verbs QP's async event passes the probe of mlx5's event queue, and then that of the verbs.
func TestProbesMakeOneFailureOfAnEventSeenTwice(t *testing.T) {
	l := lab.New(t)
	loadMLX5(t, l)
	hook := l.Webhook()
	r := &qpsRig{Lab: l, t: t, hook: hook, d: l.Start(hook.Config())}
	app := l.Background("qpfault", "-w", "rxe2", "idle", "600")
	qpn := app.Connected()
	l.Sh(fmt.Sprintf("echo event %[1]d 0 %[2]d >%[3]s; fault qp rxe2 %[1]d 3", qpn, mlx5Access, mlx5Commands))
	inc := r.fired(event.QPError, app.PID)
	time.Sleep(time.Second)
	r.expectIncidents(inc)
	for _, inc := range hook.Received() {
		if inc.QPN != qpn || inc.QPs > 1 {
			t.Errorf("one event of QP %d was reported as %+v", qpn, inc)
		}
	}
}

func TestProbesReportLostRecords(t *testing.T) {
	r := qpsStart(t, "[[rule]]\nname = 'qp.error'\nhold = '1h'\n") // Only a proven failure fires.
	// The teardown's records find the ring full, so only the loss explains the probes' silence.
	app := r.Background("qpfault", "-w", "rxe0", "teardown", "600")
	app.Expect("connected")
	pid := r.d.PID()
	r.Signal(pid, syscall.SIGSTOP)
	t.Cleanup(func() { _ = syscall.Kill(pid, syscall.SIGCONT) })
	r.Run("qpfault", "rxe0", "churn", "0", "1000")
	app.Signal(syscall.SIGUSR1)
	app.Pairs()
	r.Signal(pid, syscall.SIGCONT)
	r.d.WaitEvent("an overrun", func(e event.Event) bool { return e.Kind == event.SourceOverrun && e.Code == "probes" })

	failed := r.Background("qpfault", "rxe0", "retry", "600")
	inc := r.fired(event.QPError, failed.PID)
	time.Sleep(time.Second)
	r.expectIncidents(inc)
}

// The probes read mlx5's structures with no relocation, by their own declarations in bpf/mlx5.h.
func TestProbesKnowMLX5sLayouts(t *testing.T) {
	l := lab.New(t)
	l.Run("modprobe", "mlx5_core")
	t.Cleanup(func() { l.Try("modprobe", "-r", "mlx5_core") })
	ours, err := btf.LoadSpec(lab.Source + "/eventsrc/probes/bpf_x86_bpfel.o")
	if err != nil {
		t.Fatal(err)
	}
	driver, err := btf.LoadKernelModuleSpec("mlx5_core")
	if err != nil {
		t.Fatal(err)
	}
	var layouts *btf.Union
	if err := ours.TypeByName("mlx5_layouts", &layouts); err != nil {
		t.Fatal(err)
	}
	for _, layout := range layouts.Members {
		if constants, ok := layout.Type.(*btf.Enum); ok {
			expectConstants(t, constants, driver)
			continue
		}
		var theirs *btf.Struct
		if err := driver.TypeByName(layout.Type.TypeName(), &theirs); err != nil {
			t.Fatal(err)
		}
		expectMembers(t, theirs.Name, layout.Type, theirs)
	}
}

func expectConstants(t *testing.T, ours *btf.Enum, driver *btf.Spec) {
	t.Helper()
	theirs := map[string]uint64{}
	for typ, err := range driver.All() {
		if err != nil {
			t.Fatal(err)
		}
		if enum, ok := typ.(*btf.Enum); ok {
			for _, constant := range enum.Values {
				theirs[constant.Name] = constant.Value
			}
		}
	}
	for _, constant := range ours.Values {
		if value, ok := theirs[constant.Name]; !ok || value != constant.Value {
			t.Errorf("%s is %d; in the driver it is %d (found: %t)", constant.Name, constant.Value, value, ok)
		}
	}
}

// expectMembers checks the offset of each member that ours does not call reserved, and the size
// of those that have no members of their own.
func expectMembers(t *testing.T, path string, ours, theirs btf.Type) {
	t.Helper()
	if len(membersOf(ours)) == 0 {
		size, _ := btf.Sizeof(ours)
		if want, _ := btf.Sizeof(theirs); size != want {
			t.Errorf("%s has the size %d; in the driver it has %d", path, size, want)
		}
	}
	for _, member := range membersOf(ours) {
		if strings.HasPrefix(member.Name, "reserved") {
			continue
		}
		i := slices.IndexFunc(membersOf(theirs), func(m btf.Member) bool { return m.Name == member.Name })
		if i < 0 {
			t.Errorf("the driver has no %s.%s", path, member.Name)
			continue
		}
		want := membersOf(theirs)[i]
		if member.Offset != want.Offset {
			t.Errorf("%s.%s is at %d; in the driver it is at %d",
				path, member.Name, member.Offset.Bytes(), want.Offset.Bytes())
		}
		expectMembers(t, path+"."+member.Name, member.Type, want.Type)
	}
}

func membersOf(t btf.Type) []btf.Member {
	switch t := btf.UnderlyingType(t).(type) {
	case *btf.Struct:
		return t.Members
	case *btf.Union:
		return t.Members
	}
	return nil
}
