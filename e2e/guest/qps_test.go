//go:build guest

package guest

import (
	"errors"
	"fmt"
	"slices"
	"strconv"
	"strings"
	"syscall"
	"testing"
	"time"

	"rdmad/e2e/lab"
	"rdmad/event"
	"rdmad/eventsrc/qps"
	"rdmad/internal/kernel/nldev"
	"rdmad/inventory"
)

// qpsQuick shortens the sweep, and the hold-down of a QP with no evidence.
const qpsQuick = `
[qps]
sweep_interval = "500ms"
[[rule]]
name = "qp.error"
hold = "2s"
settle = "100ms"
`

// A qpsRig is a daemon and all that it has fired. One serves many cases, which tell
// their incidents apart by process.
type qpsRig struct {
	*lab.Lab
	t    testing.TB
	d    *lab.Daemon
	hook *lab.Webhook
}

func qpsStart(t testing.TB, config string, dropIns ...string) *qpsRig {
	l := lab.New(t)
	for i, text := range dropIns {
		l.DropIn(fmt.Sprint("qps", i), text)
	}
	hook := l.Webhook()
	return &qpsRig{Lab: l, t: t, hook: hook, d: l.Start(config + hook.Config())}
}

func (r *qpsRig) fired(kind event.Kind, pid int) event.Incident {
	r.t.Helper()
	return r.hook.WaitFor(fmt.Sprintf("%s of pid %d", kind, pid), func(inc event.Incident) bool { return inc.Kind == kind && inc.PID == pid })
}

// ends kills an application, and waits until its incident has resolved for that reason.
func (r *qpsRig) ends(app *lab.Process, inc event.Incident) {
	r.t.Helper()
	app.Kill()
	end := r.hook.WaitFor("the end of "+inc.ID, func(end event.Incident) bool {
		return end.ID == inc.ID && end.State == event.Resolved
	})
	if !strings.Contains(end.Resolution, "its process exited") {
		r.t.Errorf("the incident of a killed process ended with %q", end.Resolution)
	}
}

// expectIncidents fails the test unless exactly those given have ever fired.
func (r *qpsRig) expectIncidents(want ...event.Incident) {
	r.t.Helper()
	for _, inc := range r.hook.Received() {
		r.t.Logf("%s %s: %s", inc.Updated.Format("04:05.000"), inc.Change, inc.Headline())
		if !slices.ContainsFunc(want, func(w event.Incident) bool { return w.ID == inc.ID }) {
			r.t.Errorf("an incident too many: %s (%s)", inc.Headline(), inc.State)
		}
	}
}

// retryIsNamed is the commonest failure, which raises no async event.
func (r *qpsRig) retryIsNamed() event.Incident {
	r.t.Helper()
	app := r.Service("storage.service", "--uid=nobody", "qpfault", "rxe0", "retry", "600")
	pair, inc := app.Pairs()[0], r.fired(event.QPError, app.PID)
	wantQP := event.QP{QPN: pair.Requester, QPType: "RC", QPState: "ERR", PeerQPN: pair.Responder}
	wantQP.Verdict = event.VerdictUnknown
	wantScope := event.ScopeFabric
	if inc.Peer != "" { // Only the probes know it.
		wantQP.Peer, wantQP.SourceGID = "192.0.2.1", "192.0.2.1"
		wantQP.MTU, wantQP.Verdict = 1024, event.VerdictPeerProcess
		wantScope = event.ScopeApplication
	}
	if inc.QP != wantQP || inc.Where() != "rxe0 port 1" || inc.Unit != "storage.service" || inc.Comm != "qpfault" ||
		inc.UID == nil || *inc.UID != 65534 || inc.Birth == 0 || inc.Scope != wantScope || inc.Severity != event.Warning {
		r.t.Errorf("retries exceeded on %+v were reported as %+v", wantQP, inc)
	}
	if want := fmt.Sprintf("queue pair (QP) %d of storage.service (qpfault, pid %d) ", inc.QPN, app.PID); !strings.HasPrefix(inc.Message, want) || !strings.Contains(inc.Message, "retries") {
		r.t.Errorf("the message is %q, want %q and the cause", inc.Message, want)
	}
	r.d.WaitFor("the owner's queues as evidence", func(open event.Incident) bool {
		return open.ID == inc.ID && open.Evidence != nil && len(open.Evidence.QPs) == 1 && len(open.Evidence.CQs) == 1
	})
	r.ends(app, inc)
	return inc
}

// accessIsFound is a failure that raises no counter on Soft-RoCE.
func (r *qpsRig) accessIsFound() event.Incident {
	r.t.Helper()
	app := r.Background("qpfault", "rxe0", "access", "600")
	pair, inc := app.Pairs()[0], r.fired(event.QPError, app.PID)
	if (inc.QPN != pair.Requester && inc.QPN != pair.Responder) || inc.Scope != event.ScopeApplication {
		r.t.Errorf("an access error on %+v was reported as %+v", pair, inc)
	}
	r.ends(app, inc)
	return inc
}

func TestQPFailuresWithProbes(t *testing.T) {
	r := qpsStart(t, qpsQuick)
	r.d.WaitProbes()
	r.Background("qpfault", "rxe0", "teardown", "600", "3").Pairs() // It lingers beside all that follows.
	tornDown := time.Now()
	fired := []event.Incident{r.retryIsNamed(), r.accessIsFound()}
	if !slices.ContainsFunc(r.d.Events(), func(e event.Event) bool { return e.Cause == event.CausePeerBadAccess && e.ByPeer }) {
		t.Error("the responder's failure was not put down to its peer")
	}
	if fired[0].Peer == "" {
		t.Errorf("the probes gave no peer: %+v", fired[0])
	}

	app := r.Background("qpfault", "-d", "rxe0", "retry", "600")
	inc := r.fired(event.QPError, app.PID)
	if want := app.Pairs()[0].Requester; inc.QPN != want {
		t.Errorf("a failure followed by a disconnect names QP %d, want %d", inc.QPN, want)
	}
	r.ends(app, inc)
	fired = append(fired, inc)

	app = r.Background("qpfault", "rxe0", "retry", "600", "40")
	inc = r.d.WaitFor("all failed QPs in one incident", func(inc event.Incident) bool { return inc.PID == app.PID && inc.QPs == 40 })
	r.ends(app, inc)
	fired = append(fired, inc)

	time.Sleep(3*time.Second - time.Since(tornDown))
	r.d.Restart() // Now only the store knows of the teardown.
	time.Sleep(3 * time.Second)
	r.expectIncidents(fired...)
}

func TestQPFailuresWithoutProbes(t *testing.T) {
	r := qpsStart(t, qpsQuick, "[Service]\nCapabilityBoundingSet=~CAP_SYS_ADMIN CAP_BPF CAP_PERFMON\n")
	if sources := r.d.Status().Sources; !slices.ContainsFunc(sources, func(s event.SourceStatus) bool {
		return s.Name == "probes" && s.State == event.Unavailable && strings.Contains(s.Detail, "teardowns")
	}) {
		t.Fatalf("status does not say what is lost without probes: %+v", sources)
	}
	fired := []event.Incident{r.retryIsNamed(), r.accessIsFound()}

	// The job dies at once, and a sweep has seen it alive.
	app := r.Background("qpfault", "-w", "rxe0", "retry", "0")
	app.Expect("connected")
	time.Sleep(2 * time.Second)
	app.Signal(syscall.SIGUSR1)
	inc := r.hook.WaitFor("the job that died", func(inc event.Incident) bool {
		return inc.Scope == event.ScopeFabric && !slices.ContainsFunc(fired, func(old event.Incident) bool { return old.ID == inc.ID })
	})
	// Only a loaded machine keeps the sweep from seeing it, and then nobody is named.
	for _, owner := range append(inc.Candidates, inc.Owner) {
		if owner.PID != 0 && owner.PID != app.PID {
			t.Errorf("pid %d died, and the incident is %+v", app.PID, inc)
		}
	}
	r.expectIncidents(append(fired, inc)...)
}

func TestProbesNameOwnersThatAreGone(t *testing.T) {
	r := qpsStart(t, "")
	r.d.WaitProbes()
	r.Background("qpfault", "rxe0", "idle", "600").Expect("ready") // a bystander
	const pod, podInSlice = "0a1b2c3d-1111-2222-3333-444455556666", "0a1b2c3d_1111_2222_3333_444455556666"
	container := strings.Repeat("c0", 32)
	var fired []event.Incident
	for cgroup, want := range map[string]event.Owner{
		"system.slice/slurmstepd.scope/job_4711/step_0/user/task_0": {Job: "4711"},
		"kubepods.slice/kubepods-pod" + podInSlice + ".slice/cri-containerd-" + container + ".scope": {
			Pod: pod, Container: container, Unit: "cri-containerd-" + container + ".scope",
		},
	} {
		// rdmad is stopped until the process and its cgroup are both gone.
		pid, _ := strconv.Atoi(r.Sh(fmt.Sprintf(`
			cd /sys/fs/cgroup; mkdir -p %[1]s
			kill -STOP %[2]d; trap 'kill -CONT %[2]d' EXIT
			sh -c 'echo $$ | tee %[1]s/cgroup.procs; exec qpfault rxe0 retry 0 >/dev/null'
			rmdir -p --ignore-fail-on-non-empty %[1]s 2>/dev/null || true`, cgroup, r.d.PID())))
		inc := r.fired(event.QPError, pid)
		want.PID, want.Comm = pid, "qpfault"
		want.Birth, want.UID = inc.Birth, inc.UID
		if inc.Owner != want || inc.QPN == 0 || inc.Verdict != event.VerdictPeerProcess {
			t.Errorf("a job that died in %s was reported as %+v", cgroup, inc)
		}
		fired = append(fired, inc)
	}
	if events := r.d.Events("--job", "4711"); !slices.ContainsFunc(events, func(e event.Event) bool { return e.Kind == event.QPError }) {
		t.Errorf("the job's events do not say why it died: %+v", events)
	}

	app := r.Service("trainer.service", "qpfault", "-w", "rxe0", "idle", "0")
	qpn := app.Connected()
	r.Fault("qp rxe0 %d 3", qpn)
	inc := r.fired(event.QPError, app.PID)
	if inc.QPN != qpn || inc.Unit != "trainer.service" || inc.Code != "IBV_EVENT_QP_ACCESS_ERR" {
		t.Errorf("an async event on QP %d was reported as %+v", qpn, inc)
	}
	fired = append(fired, inc)

	app = r.Background("qpfault", "-sw", "rxe0", "idle", "0")
	qpn = app.Connected()
	r.Fault("srq rxe0 %d 14", qpn)
	fired = append(fired, r.fired(event.SRQError, app.PID))

	app = r.Background("qpfault", "rxe0", "overrun", "0")
	fired = append(fired, r.fired(event.CQError, app.PID))

	time.Sleep(2500 * time.Millisecond) // Counters and log lines must add no incident of their own.
	r.expectIncidents(fired...)
}

func TestProbesFollowModulesAndNumberFPGAErrors(t *testing.T) {
	r := qpsStart(t, "")
	probed := func() int { return strings.Count(r.Run("bpftool", "prog", "show"), "name rdmad") }
	before := probed()
	r.Run("modprobe", "mlx5_core")
	t.Cleanup(func() { r.Try("modprobe", "-r", "mlx5_core") })
	r.Eventually("a probe in the new module", func() bool {
		return probed() > before && strings.Contains(r.Run("bpftool", "perf", "show"), "fpga_qp_err_event")
	})
	r.Fault("fpga 70000 1")
	r.d.WaitFor("the FPGA's QP number", func(inc event.Incident) bool {
		return inc.Kind == event.FPGAQPError && inc.QPN == 70000 && inc.PCI == lab.PCI && inc.Code == "Retry Counter Expired"
	})
	if refs := r.ReadFile("/sys/module/mlx5_core/refcnt"); refs != "0" && r.Sh("ls /sys/module/mlx5_core/holders") == "" {
		t.Errorf("the probe pins its module: %s references", refs)
	}
	r.d.WaitProbes()
}

// qpsServeNVMe exports a null device over RDMA, and returns the command that connects to it.
func qpsServeNVMe(t testing.TB, l *lab.Lab) (connect string) {
	l.Sh(`
		modprobe -a null_blk nvmet-rdma nvme-rdma
		mountpoint -q /sys/kernel/config || mount -t configfs none /sys/kernel/config
		cd /sys/kernel/config/nvmet
		mkdir -p subsystems/qps/namespaces/1 ports/7
		echo 1 >subsystems/qps/attr_allow_any_host
		printf /dev/nullb0 >subsystems/qps/namespaces/1/device_path
		echo 1 >subsystems/qps/namespaces/1/enable
		cd ports/7
		echo rdma >addr_trtype; echo ipv4 >addr_adrfam; echo 192.0.2.1 >addr_traddr; echo 4420 >addr_trsvcid
		ln -s /sys/kernel/config/nvmet/subsystems/qps subsystems/qps`)
	t.Cleanup(func() {
		l.Sh(`
			nvme disconnect -n qps
			cd /sys/kernel/config/nvmet
			rm ports/7/subsystems/qps
			rmdir ports/7 subsystems/qps/namespaces/1 subsystems/qps`)
	})
	return "nvme connect -t rdma -a 192.0.2.1 -s 4420 -n qps -i 1 -Q 16"
}

func TestHealthyLoadRaisesNothing(t *testing.T) {
	configs, length := []string{qpsQuick}, time.Duration(0)
	if lab.Long() {
		configs, length = []string{"", lab.WithoutProbes}, 10*time.Minute
	}
	for _, config := range configs {
		t.Run(fmt.Sprint("probes=", config != lab.WithoutProbes), func(t *testing.T) {
			r := qpsStart(t, config)
			connect := qpsServeNVMe(t, r.Lab)
			for end, rounds := time.Now().Add(length), 0; rounds == 0 || time.Now().Before(end); rounds++ {
				qpsHealthyRound(r.Lab, connect)
			}
			r.d.ExpectQuiet(time.Second)
		})
	}
}

// qpsHealthyRound runs each kind of healthy load once, side by side.
func qpsHealthyRound(l *lab.Lab, connectNVMe string) {
	l.Sh(`
		listening() { until $1 | grep -q "$2"; do sleep 0.1; done; }
		(
			ib_write_bw -d rxe0 -x 1 -F -n 50 -s 1024 >/dev/null &
			listening 'ss -ltn' :18515
			ib_write_bw -d rxe0 -x 1 -F -n 50 -s 1024 127.0.0.1 >/dev/null
			wait
		) & perftest=$!
		(
			for port in 7001 7002; do
				rping -s -a 192.0.2.1 -p $port -C 5 >/dev/null 2>&1 &
				listening 'rdma res show cm_id' "LISTEN.*:$port"
				rping -c -a 192.0.2.1 -p $port -C 5 >/dev/null
				wait
			done
		) & rping=$!
		(` + connectNVMe + ` && nvme disconnect -n qps) >/dev/null & nvme=$!
		qpfault rxe0 teardown 0.6 >/dev/null
		timeout -s KILL 1 qpfault rxe0 idle 600 5 >/dev/null || true
		wait $perftest; wait $rping; wait $nvme`)
}

func TestQPsOfTheKernelAndOfAKilledPeer(t *testing.T) {
	r := qpsStart(t, qpsQuick)
	r.Sh(qpsServeNVMe(t, r.Lab))
	var listed []qps.Entry
	r.d.JSON(&listed, "qp", "rxe0")
	i := slices.IndexFunc(listed, func(qp qps.Entry) bool { return qp.Peer == "192.0.2.1:4420" })
	if i < 0 || listed[i].Kernel != "nvme_rdma" || listed[i].PID != 0 {
		t.Fatalf("no kernel QP has the NVMe target as its peer: %+v", listed)
	}
	r.Fault("raw rxe0: qp#%d make_send_cqe: non-flush error status = 12", listed[i].QPN)
	r.hook.WaitFor("the kernel owner's failure", func(inc event.Incident) bool { return inc.Kernel == listed[i].Kernel && inc.QPN == listed[i].QPN })

	server := r.Background("ib_write_bw", "-d", "rxe0", "-x", "1", "-F", "-s", "64", "-t", "4", "-u", "10", "--run_infinitely")
	r.Eventually("perftest to listen", func() bool { return strings.Contains(r.Run("ss", "-ltn"), ":18515") })
	client := r.Background("ib_write_bw", "-d", "rxe0", "-x", "1", "-F", "-s", "64", "-t", "4", "-u", "10", "--run_infinitely", "127.0.0.1")
	sent := func() string { return r.ReadFile("/sys/class/infiniband/rxe0/ports/1/hw_counters/sent_pkts") }
	r.Eventually("the client to connect", func() bool {
		return strings.Contains(r.Run("rdma", "res", "show", "qp", "pid", strconv.Itoa(client.PID)), "state RTS")
	})
	idle := sent()
	r.Eventually("traffic", func() bool { return sent() != idle })
	server.Kill()
	time.Sleep(1500 * time.Millisecond) // Soft-RoCE takes perftest's 7 retries for endless ones.
	for _, inc := range r.hook.Received() {
		if inc.Severity == event.Critical || inc.AffectsNode() {
			t.Errorf("an application's trouble counts against the node: %+v", inc)
		}
	}
}

func TestManagementQPStuckAfterABounce(t *testing.T) {
	r := qpsStart(t, `
[[rule]]
name = "stuck-at-once"
when = 'kind == "port.management_qp"'
hold = "0s"
`)
	r.Sh("ip link set veth0 down; sleep 0.3; ip link set veth0 up")
	r.WaitActive("rxe0")
	if !strings.Contains(r.Run("rdma", "res", "show", "qp", "link", "rxe0/1"), "GSI state ERR") {
		t.Skip("this kernel's QP 1 survives a bounce")
	}
	inc := r.d.WaitIncident(event.PortManagementQP, "rxe0")
	if inc.QPN != 1 || inc.Severity != event.Critical {
		t.Errorf("a stuck QP 1 was reported as %+v", inc)
	}
}

func TestQPGuardAsksTheRealKernel(t *testing.T) {
	r := qpsStart(t, "")
	want := r.Try("grep", "-w", "rdma_restrack_begin_del", "/proc/kallsyms").Stdout != ""
	if got := nldev.DestroyWaitsForReaders(); got != want {
		t.Errorf("the fix was found: %v, but kallsyms says %v", got, want)
	}

	index := r.DeviceIndex("rxe0")
	var conn nldev.Conn
	defer conn.Close()
	var pids []int
	err := conn.Contexts(t.Context(), index, func(c nldev.Creator) { pids = append(pids, inventory.OwnerOf(c.TID).PID) })
	if err != nil || !slices.Equal(pids, []int{r.d.PID()}) {
		t.Errorf("the contexts are those of %v (%v), want only rdmad's", pids, err)
	}

	// A dump of several pages can be stopped in the first.
	r.Background("qpfault", "rxe0", "teardown", "600", "300").Pairs()
	stop, seen := errors.New("stop"), 0
	err = conn.QPs(t.Context(), index, func(nldev.QP) error {
		seen++
		return stop
	})
	if !errors.Is(err, stop) || seen != 1 {
		t.Errorf("a stopped dump gave %d QPs and %v", seen, err)
	}
}
