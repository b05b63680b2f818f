//go:build guest

package guest

import (
	"slices"
	"strings"
	"testing"
	"time"

	"rdmad/e2e/lab"
	"rdmad/event"
)

const (
	// faultsConfig ends a logged fault as soon as the device's state allows.
	faultsConfig = lab.WithoutProbes + `
[[rule]]
name = "adapter-faults"
settle = "0s"
`
	faultsFirmware = "log poll_health:841:(pid 0): Fatal error 1 detected"
	// faultsVerified is long enough for the daemon to compare a fault with the state.
	faultsVerified = 6 * time.Second
)

func TestFirmwareFaultLastsWhileItsDeviceIsBroken(t *testing.T) {
	l := lab.New(t)
	t.Cleanup(func() { l.Fault("reset") })
	d := l.Start(faultsConfig)
	hasEnded := func() bool {
		return !slices.ContainsFunc(d.Status().Incidents, func(inc event.Incident) bool {
			cause, _, _ := strings.Cut(inc.Message, ";")
			return inc.Kind == event.FirmwareError && !strings.Contains(cause, "now over")
		})
	}

	l.Sh("ip link set nic0 down")
	d.WaitIncident(event.PortDown, "rxe2")
	l.Fault(faultsFirmware)
	d.WaitIncident(event.FirmwareError, "rxe2")
	time.Sleep(faultsVerified)
	if hasEnded() {
		t.Fatal("the fault ended with the port down")
	}

	l.Fault("health")
	l.Sh("ip link set nic0 up")
	l.WaitActive("rxe2")
	time.Sleep(faultsVerified)
	if hasEnded() {
		t.Fatal("the fault ended with fw_fatal in error")
	}

	l.Run("rdmad", "forget", "rxe2")
	l.Eventually("the fault to end", hasEnded)
}

func TestJobIsHitByItsCardAndOnlyRootReadsTheKernelsWords(t *testing.T) {
	const cgroup = "/sys/fs/cgroup/system.slice/slurmstepd.scope/job_4712/step_0"
	l := lab.New(t)
	l.AddressCard()
	d := l.Start(lab.WithoutProbes)
	l.Sh("mkdir -p " + cgroup)
	t.Cleanup(func() { l.Try("rmdir", "-p", cgroup) })
	job := l.Background("sh", "-c", "echo $$ >"+cgroup+"/cgroup.procs; exec qpfault rxe2 idle 600")
	job.Expect("ready")

	l.Fault("log Fatal error 1 detected: MARKER")
	inc := d.WaitIncident(event.FirmwareError, "rxe2")
	d.WaitKind(event.JobAttached, "rxe2")
	job.Kill()
	d.WaitKind(event.JobDetached, "rxe2")
	if out := l.Run("rdmad", "events", "--job", "4712"); !strings.Contains(out, "Incident "+inc.ID) {
		t.Errorf("the job's events lack its card's fault:\n%s", out)
	}

	for _, command := range []string{"events", "incidents " + inc.ID, "incidents --json", "status --json"} {
		if out := l.Sh("rdmad " + command); !strings.Contains(out, "MARKER") {
			t.Errorf("root's %s lacks the line:\n%s", command, out)
		}
		out := l.Sh("setpriv --reuid=nobody --regid=nogroup --clear-groups rdmad " + command)
		if strings.Contains(out, "MARKER") || !strings.Contains(out, "firmware") {
			t.Errorf("an ordinary user's %s gave:\n%s", command, out)
		}
	}
}

// Soft-RoCE puts a port's management QP in ERR when the port goes down or is removed.
func TestManagementQPOfAPortThatIsDownOrGoneIsNoFault(t *testing.T) {
	l := lab.New(t)
	l.Sh(`for i in $(seq 10 21); do
			ip link add many$i up group 7 type dummy
			rdma link add rxe$i type rxe netdev many$i
		done`)
	l.AddressCard()
	d := l.Start(lab.WithoutProbes + "[[rule]]\nname = 'link-settles'\nhold = '0s'")
	l.Background("qpfault", "rxe2", "idle", "3").Expect("ready")

	linksUnblocked(l, "ip link set group 7 down; echo 1 >/sys/bus/pci/devices/"+lab.PCI+"/remove")
	missing := d.WaitIncident(event.DeviceMissing, "rxe2")
	d.WaitIncident(event.PortDown, "rxe21")
	l.Run("rdmad", "forget", lab.PCI)
	d.WaitResolved(missing.ID)
	for _, inc := range d.Status().Incidents {
		if inc.Kind == event.PortManagementQP {
			t.Errorf("open: %+v", inc)
		}
	}
	for _, e := range d.Events() {
		if e.Kind == event.PortManagementQP && e.Device != "rxe2" {
			t.Errorf("reported on a port that went down: %+v", e)
		}
	}
}
