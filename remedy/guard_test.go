package remedy

import (
	"os"
	"slices"
	"testing"
	"time"

	"github.com/google/go-cmp/cmp"

	"rdmad/event"
	"rdmad/internal/kernel/nldev"
	"rdmad/inventory"
	"rdmad/remedy/internal/systemd"
)

func TestOnlyANamedProcessIsAnOwner(t *testing.T) {
	for words, fault := range map[string]event.Event{
		"":                {Owner: event.Owner{PID: 812, Birth: 5}},
		"not a process":   {Owner: event.Owner{Kernel: "nvme_rdma"}},
		"only candidates": {Candidates: []event.Owner{{PID: 812, Birth: 5, Unit: "storage.service"}}},
		"no known owner":  {Owner: event.Owner{Unit: "storage.service"}},
		"was gone before": {Owner: event.Owner{PID: 812}},
	} {
		wantError(t, checkNamed(&fault), words)
	}
}

func TestAnOwnerThatCountersOnlySuggestIsACandidate(t *testing.T) {
	fault := event.Event{Kind: event.QPError, Proof: event.ProofCounters, Owner: event.Owner{PID: 812, Birth: 5}}
	wantError(t, checkNamed(&fault), "the likely owner")
	fault.Lasting = true // The kernel shows the QP in error, with its owner.
	wantError(t, checkNamed(&fault), "")
}

func TestAFaultIsJudgedByItselfAndNotByItsIncident(t *testing.T) {
	a := event.Action{
		Name:     event.ReloadDevice,
		Fault:    event.Event{Kind: event.QPError},
		Incident: event.Incident{Kind: event.PortDown, Scope: event.ScopeNode},
	}
	wantError(t, checkNodeAtFault(&a), "would hit others; put the step in a rule for port.down")

	a = event.Action{
		Name:      event.ReloadDevice,
		Fault:     event.Event{Kind: event.DeviceFatal},
		NodeFault: true,
		Incident:  event.Incident{Kind: event.QPError, Scope: event.ScopeApplication},
	}
	wantError(t, checkNodeAtFault(&a), "")
}

func TestOwnersThatAreNeverTouched(t *testing.T) {
	const pid = 1 << 23 // above any real one
	protected := slices.Concat(hostUnits, []string{"notebook-*", "db.service"})
	for _, tc := range []struct {
		owner event.Owner
		words string
	}{
		{event.Owner{PID: pid, Unit: "storage.service"}, ""},
		{event.Owner{PID: pid, Job: "7"}, ""},
		{event.Owner{PID: pid, Pod: "abc", Unit: "cri-containerd-abc.scope"}, ""},
		{event.Owner{PID: 1, Unit: "storage.service"}, "PID 1"},
		{event.Owner{PID: os.Getpid(), Unit: "rdmad.service"}, "rdmad itself"},
		{event.Owner{PID: pid, Unit: "session-4.scope"}, "is part of a login session"},
		{event.Owner{PID: pid, Unit: "user@1000.service", Container: "abc"}, "is part of a login session"},
		{event.Owner{PID: pid, Unit: "serial-getty@ttyS0.service"}, "is part of a login session"},
		{event.Owner{PID: pid}, "may be part of a login session"},
		{event.Owner{PID: pid, Unit: "slurmd.service"}, "protected"},
		{event.Owner{PID: pid, Unit: "n1_slurmstepd.scope"}, "protected"},
		{event.Owner{PID: pid, Job: "7", Comm: "slurmstepd"}, "protected"},
		{event.Owner{PID: pid, Unit: "kubelet.service"}, "protected"},
		{event.Owner{PID: pid, Unit: "containerd.service"}, "protected"},
		{event.Owner{PID: pid, Unit: "sshd@3-192.0.2.1:22.service"}, "protected"},
		{event.Owner{PID: pid, Unit: "notebook-ann.service"}, "protected"},
		{event.Owner{PID: pid, Unit: "db.service"}, "protected"},
	} {
		wantError(t, checkOwner(&tc.owner, &tc.owner, protected), tc.words)
	}
}

func TestAReusedPIDIsNotTheOwner(t *testing.T) {
	then := event.Owner{PID: 812, Birth: 5, Unit: "storage.service"}
	for _, now := range []event.Owner{{PID: 812, Birth: 6}, {PID: 812}, {PID: 700, Birth: 5}} {
		wantError(t, checkOwner(&then, &now, nil), "no longer the process")
	}
}

func TestOnlyTheOwnersServiceIsRestarted(t *testing.T) {
	for _, tc := range []struct{ then, now, words string }{
		{"storage.service", "storage.service", ""},
		{"docker-abc.scope", "docker-abc.scope", "not part of a systemd service"},
		{"storage.service", "other.service", "has moved"},
		{"rdmad.service", "rdmad.service", "rdmad's own unit"},
	} {
		wantError(t, checkService(&event.Owner{Unit: tc.then}, &event.Owner{Unit: tc.now}, "rdmad.service"), tc.words)
	}
}

func TestAPersonsProcessInAnothersServiceIsAGuest(t *testing.T) {
	for _, tc := range []struct {
		owner, main uint32
		want        bool
	}{
		{0, 0, false}, {33, 0, false}, {65534, 0, false}, {1000, 1000, false}, {1000, 0, true}, {1001, 1000, true},
		{200000, 0, true},
	} {
		if got := isGuest(&event.Owner{UID: &tc.owner}, &event.Owner{UID: &tc.main}); got != tc.want {
			t.Errorf("user %d in a service of user %d: got %t", tc.owner, tc.main, got)
		}
	}
}

func TestAUnitThatSomeoneStoppedOrRestartedIsLeftAlone(t *testing.T) {
	for words, unit := range map[string]systemd.Unit{
		"":                       {State: "active", Started: time.Minute},
		"is inactive":            {State: "inactive"},
		"is deactivating":        {State: "deactivating"},
		"already has a job":      {State: "active", Busy: true},
		"already been restarted": {State: "active", Started: 2 * time.Hour},
	} {
		wantError(t, checkRunning(&unit, time.Hour), words)
	}
}

func TestNoForceReloadsAHotCard(t *testing.T) {
	for _, tc := range []struct {
		incident event.Incident
		words    string
	}{
		{event.Incident{Kind: event.TemperatureHigh}, "overheating"},
		{event.Incident{Kind: event.DeviceFatal, Impact: []event.Impact{{Kind: event.TemperatureHigh}}}, "overheating"},
		{event.Incident{Kind: event.DeviceFatal, Impact: []event.Impact{{Kind: event.TemperatureHigh, Over: true}}}, ""},
	} {
		wantError(t, checkCool(&job{Action: event.Action{Force: true, Incident: tc.incident}}), tc.words)
	}
}

func TestWhichQPsSomeoneWouldMiss(t *testing.T) {
	kernel := func(name string) nldev.Creator { return nldev.Creator{Kernel: name} }
	for _, tc := range []struct {
		qp   nldev.QP
		want bool
	}{
		{nldev.QP{Type: nldev.QPTypeRC, State: nldev.QPRTS}, true},
		{nldev.QP{Type: nldev.QPTypeUD, State: nldev.QPRTR}, true},
		{nldev.QP{Type: nldev.QPTypeRC, State: nldev.QPRTS, Creator: kernel("nvme_rdma")}, true},
		{nldev.QP{Type: nldev.QPTypeRC, State: nldev.QPErr}, false},
		{nldev.QP{Type: nldev.QPTypeGSI, State: nldev.QPRTS, Creator: kernel("ib_core")}, false},
		{nldev.QP{Type: nldev.QPTypeUD, State: nldev.QPRTS, Creator: kernel("ib_ipoib")}, false},
	} {
		if got := carriesWork(&tc.qp); got != tc.want {
			t.Errorf("%+v: got %t", tc.qp, got)
		}
	}
}

func TestAReloadTakesVirtualFunctionsWithIt(t *testing.T) {
	function := func(pci string, transient bool) inventory.Device {
		return inventory.Device{ID: pci, PCI: pci, Card: event.Slot(pci), Transient: transient}
	}
	devices := []inventory.Device{
		function("3b:00.0", false), function("3b:00.1", false), function("3b:00.2", true),
		function("5e:00.2", true),
	}
	var got []string
	for _, d := range newRunner(devices...).sharing(new(devices[0].Subject(0))) {
		got = append(got, d.ID)
	}
	if diff := cmp.Diff([]string{"3b:00.0", "3b:00.2"}, got); diff != "" {
		t.Errorf("(-want +got):\n%s", diff)
	}
}

func TestWhichPortsCanBeBounced(t *testing.T) {
	roce := inventory.Port{Number: 1, Transport: inventory.RoCE, Netdev: "eth0"}
	for words, ports := range map[string][]inventory.Port{
		"":                     {roce},
		"names no port":        {roce, {Number: 2}},
		"InfiniBand":           {{Number: 1, Transport: inventory.InfiniBand, Netdev: "ib0"}},
		"no network interface": {{Number: 1, Transport: inventory.EFA}},
	} {
		_, err := portToBounce(&inventory.Device{Ports: ports}, 0)
		wantError(t, err, words)
	}
}
