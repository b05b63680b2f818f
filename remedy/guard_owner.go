package remedy

import (
	"context"
	"errors"
	"os"
	"path"
	"slices"

	"golang.org/x/sys/unix"

	"rdmad/event"
	"rdmad/inventory"
	"rdmad/remedy/internal/step"
)

// loginUnits hold people's sessions.
var loginUnits = []string{"session-*.scope", "user@*.service", "*getty*.service", "debug-shell.service"}

// hostUnits run the work of others, or the node itself.
var hostUnits = []string{
	// Batch systems.
	"slurmd*.service", "*slurmstepd.*", "pbs*.service", "lsfd.service", "sgeexecd*.service",
	"condor.service", "flux.service", "nomad.service",
	// Kubernetes.
	"kubelet.service", "k3s*.service", "k0s*.service", "rke2-*.service", "snap.microk8s.*",
	// Containers and virtual machines.
	"containerd.service", "docker.service", "dockerd.service", "snap.docker.*", "crio.service", "podman.service",
	"libvirtd.service", "virtqemud.service", "lxd.service", "incus.service",
	// The system, its logins and its timers.
	"systemd-*.service", "dbus*.service", "init.scope",
	"ssh.service", "sshd.service", "ssh@*.service", "sshd@*.service", "jupyterhub.service",
	"cron.service", "crond.service", "anacron.service", "atd.service",
}

// A process is a fault's owner, pinned so that its id cannot come to mean another.
type process struct {
	// Owner is what the process is now.
	event.Owner
	pidfd int
}

// pin returns the fault's owner if rdmad may act on it. The caller closes it.
func (r *Runner) pin(fault *event.Event) (*process, error) {
	if err := checkNamed(fault); err != nil {
		return nil, err
	}
	pidfd, err := unix.PidfdOpen(fault.PID, 0)
	switch {
	case errors.Is(err, unix.ESRCH):
		return nil, step.Refuse("%s has already exited", fault.Who())
	case err != nil:
		return nil, step.Refuse("cannot get a pidfd for %s: %w", fault.Who(), err)
	}
	// What procfs says is about the pinned process only if that still lives afterwards.
	p := &process{Owner: inventory.OwnerOf(fault.PID), pidfd: pidfd}
	err = checkOwner(&fault.Owner, &p.Owner, r.protected)
	if p.exited() {
		err = step.Refuse("%s has already exited", fault.Who())
	}
	if err != nil {
		p.close()
		return nil, err
	}
	return p, nil
}

// pinFailing is like pin, but also refuses an owner that has recovered meanwhile.
func (r *Runner) pinFailing(ctx context.Context, j *job) (*process, error) {
	p, err := r.pin(&j.Fault)
	if err == nil && len(j.QPNs) > 0 && r.qpsRecovered(ctx, j) == nil {
		p.close()
		return nil, step.Refuse("the queue pairs (QPs) of %s are no longer in error", p.Who())
	}
	return p, err
}

func (p *process) close() { _ = unix.Close(p.pidfd) }

func (p *process) exited() bool {
	n, err := unix.Poll([]unix.PollFd{{Fd: int32(p.pidfd), Events: unix.POLLIN}}, 0)
	return err == nil && n > 0
}

// checkNamed refuses a fault that does not name one process for certain.
func checkNamed(fault *event.Event) error {
	switch {
	case fault.Kernel != "":
		return step.Refuse("the owner is %s, not a process", fault.Who())
	case fault.PID <= 0 && len(fault.Candidates) > 0:
		return step.Refuse("the evidence names no owner, only candidates")
	case fault.PID <= 0:
		return step.Refuse("the fault has no known owner")
	case fault.Kind == event.QPError && fault.Proof == event.ProofCounters && !fault.Lasting:
		return step.Refuse("only a port's counters tell of the failure, so %s is no more than the likely owner",
			fault.Who())
	case fault.Birth == 0:
		return step.Refuse("%s was gone before rdmad could identify it", fault.Who())
	}
	return nil
}

// checkOwner refuses a process that is not the one of the fault, or that others
// depend on. atFault is the fault's owner, and now is the process that has its id.
func checkOwner(atFault, now *event.Owner, protected []string) error {
	switch {
	case now.PID != atFault.PID || now.Birth != atFault.Birth:
		return step.Refuse("pid %d is no longer the process that had the fault", atFault.PID)
	case now.PID == 1:
		return step.Refuse("the owner is PID 1")
	case now.PID == os.Getpid():
		return step.Refuse("the owner is rdmad itself")
	case matches(loginUnits, now.Unit):
		return step.Refuse("%s is part of a login session", now.Who())
	// slurmstepd runs inside a job's cgroup, so the process's name counts too. A user
	// who gives a process such a name only keeps rdmad away from that process.
	case matches(protected, now.Unit) || matches(hostUnits, now.Comm+".service"):
		return step.Refuse("%s is protected, because others' work depends on it", now.Who())
	case now.Unit+now.Job+now.Pod+now.Container == "":
		return step.Refuse("%s is in no unit, job or container, so it may be part of a login session", now.Who())
	}
	return nil
}

// matches reports whether one of the patterns covers a unit. As with systemctl,
// a pattern may leave out ".service".
func matches(patterns []string, unit string) bool {
	return unit != "" && slices.ContainsFunc(patterns, func(pattern string) bool {
		whole, _ := path.Match(pattern, unit) // Validate has checked the patterns
		short, _ := path.Match(pattern+".service", unit)
		return whole || short || pattern == unit
	})
}
