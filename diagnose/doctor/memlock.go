package doctor

import (
	"fmt"
	"math"
	"slices"
	"strconv"
	"strings"

	"rdmad/internal/kernel/sysfs"
)

// From linux/capability.h.
const (
	capIPCLock  = 14
	capSysAdmin = 21
)

// A limit is an amount of locked memory, in bytes.
type limit uint64

const (
	unlimited limit = math.MaxUint64
	// kernelDefault is the limit of a process that nobody has set one for, from Linux 5.16.
	kernelDefault limit = 8 << 20
	// tooLow is the highest of the distributions' defaults, within which no real job runs.
	tooLow limit = 64 << 20
)

func (l limit) String() string {
	switch {
	case l == unlimited:
		return "unlimited"
	case l < 1<<20:
		return fmt.Sprintf("%d KiB", l>>10)
	}
	return fmt.Sprintf("%d MiB", l>>20)
}

// A launcher is a service whose limit its jobs inherit.
type launcher struct {
	// program is its name in /proc.
	program string
	// unit is its usual unit, without ".service".
	unit string
	// containers means that it starts containers, which can be given limits or CAP_IPC_LOCK of their own.
	containers bool
}

var launchers = []launcher{
	{"slurmd", "slurmd", false},
	{"pbs_mom", "pbs", false},
	{"sbatchd", "lsfd", false},
	{"sge_execd", "sgeexecd", false},
	{"containerd", "containerd", true},
	{"crio", "crio", true},
	{"dockerd", "docker", true},
}

// limitsOf returns a process's soft and hard limits. They are unlimited if it has gone.
func limitsOf(process sysfs.Dir) (soft, hard limit) {
	limits := [2]limit{unlimited, unlimited}
	for i, field := range strings.Fields(valueAfter(process.Value("limits"), "Max locked memory")) {
		if n, err := strconv.ParseUint(field, 10, 64); err == nil && i < len(limits) {
			limits[i] = limit(n)
		}
	}
	return limits[0], limits[1]
}

// capable reports whether the caller has a capability where the kernel asks for it, which is
// outside any user namespace.
func (h *Host) capable(capability int) bool {
	self := h.proc().Join("self")
	effective, _ := strconv.ParseUint(valueAfter(self.Value("status"), "CapEff:"), 16, 64)
	users := self.Fields("uid_map")
	return effective&(1<<capability) != 0 && (len(users) == 0 || slices.Equal(users, []string{"0", "0", "4294967295"}))
}

// judgeLimit accepts a tenth of the memory, since Debian and Ubuntu give users an eighth.
func (n *node) judgeLimit(l limit) Status {
	kib, _ := strconv.ParseUint(strings.TrimSuffix(valueAfter(n.proc().Value("meminfo"), "MemTotal:"), " kB"), 10, 64)
	switch {
	case l <= tooLow:
		return Fail
	case l < limit(kib<<10)/10:
		return Warn
	}
	return Pass
}

func checkMemlock(n *node) []Finding {
	findings := append(n.checkOwnLimit(), n.checkLaunchers()...)
	var well []string
	for _, f := range findings {
		well = append(well, f.Message)
	}
	return either(faultsIn(findings), pass("%s", strings.Join(well, "; ")))
}

func (n *node) checkOwnLimit() []Finding {
	soft, _ := limitsOf(n.proc().Join("self"))
	f := Finding{
		Status:  n.judgeLimit(soft),
		Message: fmt.Sprintf("this process's locked-memory limit is %v", soft),
		Advice: `Put "* - memlock unlimited" in /etc/security/limits.conf, and log in again. ` +
			"A service needs LimitMEMLOCK=infinity.",
	}
	if n.inContainer() {
		f.Advice = "Start the container with --ulimit memlock=-1, or with the capability IPC_LOCK."
	}
	switch {
	case f.Status == Pass:
	case !n.capable(capIPCLock):
		f.Message += ", beyond which registering memory fails"
	case soft < kernelDefault && !n.inContainer():
		f.Status = Warn
		f.Message += ", which does not bind root, but does the jobs that it starts as other users"
	default:
		f.Status = Pass
		f.Message += ", which CAP_IPC_LOCK lifts"
	}
	return []Finding{f}
}

func (n *node) checkLaunchers() []Finding {
	running := n.rootPrograms()
	var findings []Finding
	for _, l := range launchers {
		pid, found := running[l.program]
		if !found {
			pid = n.mainProcessOf(l.unit)
		}
		if pid == 0 {
			continue
		}
		// Batch systems raise their jobs' soft limit to the hard one.
		_, hard := limitsOf(n.proc().Join(strconv.Itoa(pid)))
		f := Finding{
			Status:  n.judgeLimit(hard),
			Message: fmt.Sprintf("%s's locked-memory limit, which its jobs inherit, is %v", l.program, hard),
			Advice:  fmt.Sprintf("Run systemctl edit %s, put LimitMEMLOCK=infinity under [Service], and restart it.", l.unit),
		}
		if l.containers && f.Status != Pass {
			// Docker's users set a limit for each container. A pod cannot.
			f.Status = Pass
			if _, kubernetes := running["kubelet"]; kubernetes && l.program != "dockerd" {
				f.Status = Warn
			}
			f.Message += ", unless they have their own or CAP_IPC_LOCK"
		}
		findings = append(findings, f)
	}
	return findings
}

// rootPrograms returns the processes of launchers and of the kubelet, by name. Only root's count,
// or any user could fail the node with a program called slurmd.
func (h *Host) rootPrograms() map[string]int {
	wanted := map[string]bool{"kubelet": true}
	for _, l := range launchers {
		wanted[l.program] = true
	}
	found := map[string]int{}
	for _, name := range h.proc().Names() {
		pid, err := strconv.Atoi(name)
		if err != nil {
			continue
		}
		process := h.proc().Join(name)
		program := process.Value("comm")
		if !wanted[program] {
			continue
		}
		// A launcher's children keep its name for a while, and may have a job's limit.
		status := process.Value("status")
		if strings.HasPrefix(valueAfter(status, "Uid:"), "0\t") && valueAfter(status, "PPid:") == "1" {
			found[program] = pid
		}
	}
	return found
}

// mainProcessOf returns the process that systemd started for a service, or 0 if it does not run.
func (h *Host) mainProcessOf(unit string) int {
	for _, hierarchy := range []string{"fs/cgroup", "fs/cgroup/systemd"} {
		for _, field := range h.sys().Join(hierarchy, "system.slice", unit+".service").Fields("cgroup.procs") {
			if valueAfter(h.proc().Join(field).Value("status"), "PPid:") == "1" {
				pid, _ := strconv.Atoi(field) // The kernel wrote it.
				return pid
			}
		}
	}
	return 0
}
