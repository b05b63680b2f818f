package remedy

import (
	"context"
	"fmt"
	"os"
	"path/filepath"

	"rdmad/event"
	"rdmad/eventsrc/qps"
	"rdmad/internal/kernel/nldev"
	"rdmad/internal/qp"
	"rdmad/inventory"
	"rdmad/remedy/internal/step"
)

// allowByForce ends the refusals that a rule can override.
const allowByForce = "the rule can allow this with force = true"

// A resourceReader is the kernel's side of [Runner.checkIdle].
type resourceReader interface {
	Counts(ctx context.Context, device uint32) (nldev.Counts, error)
	Verbs(ctx context.Context, device uint32) (string, error)
	List(ctx context.Context, d *inventory.Device) ([]qp.Reading, error)
}

type resources struct {
	*nldev.Conn
	qps.Directory
}

// A portFilter reports whether an action disturbs a port.
type portFilter func(*inventory.Device, inventory.Port) bool

func everyPort(*inventory.Device, inventory.Port) bool { return true }

// checkIdle refuses if someone works on a disturbed port of one of the devices, or
// if that cannot be told.
func (r *Runner) checkIdle(ctx context.Context, j *job, devices []inventory.Device, disturbed portFilter) error {
	var conn nldev.Conn
	defer conn.Close()
	fatal := j.Fault.Kind == event.DeviceFatal || reports(&j.Incident, event.DeviceFatal)
	for i := range devices {
		d := &devices[i]
		// A dead device has lost its QPs, whoever still has it open.
		if fatal && r.portActive(ctx, new(d.Subject(0))) != nil {
			continue
		}
		switch work, err := r.findWork(ctx, resources{&conn, r.QPs}, d, disturbed); {
		case err != nil:
			return step.Refuse("cannot tell whether %s is in use: %w", d.Name, err)
		case work != "":
			return step.Refuse("%s has %s; %s", d.Name, work, allowByForce)
		}
	}
	return nil
}

// findWork describes what uses a device, or returns "" if nothing does. It lists the
// QPs only if the kernel's counts, which cost no firmware command, do not decide.
func (r *Runner) findWork(
	ctx context.Context, kernel resourceReader, d *inventory.Device, disturbed portFilter,
) (string, error) {
	counts, err := kernel.Counts(ctx, d.Index)
	if err != nil {
		return "", err
	}
	// The kernel neither counts nor lists the QPs that a process makes through mlx5's DEVX.
	if d.Driver == "mlx5" && counts.Contexts > 0 {
		file, err := kernel.Verbs(ctx, d.Index)
		if err != nil {
			return "", err
		}
		if others := counts.Contexts - countOpen(r.ownFiles, "/dev/infiniband/"+file); others > 0 {
			return fmt.Sprintf("other processes' contexts, %d in all, which may hold DEVX queue pairs (QPs)", others), nil
		}
	}
	if counts.QPs == 0 {
		return "", nil
	}
	healthy := 0
	all, err := kernel.List(ctx, d)
	for i := range all {
		port, _ := d.Port(all[i].Port)
		if carriesWork(&all[i].QP) && disturbed(d, port) {
			healthy++
		}
	}
	if healthy > 0 {
		return fmt.Sprintf("healthy queue pairs (QPs), %d in all", healthy), nil
	}
	return "", err
}

// countOpen returns how many of the descriptors in a folder of procfs refer to a file.
func countOpen(descriptors, file string) int {
	entries, _ := os.ReadDir(descriptors) // Without them, every context counts as another process's.
	n := 0
	for _, entry := range entries {
		if target, _ := os.Readlink(filepath.Join(descriptors, entry.Name())); target == file {
			n++
		}
	}
	return n
}

// carriesWork reports whether qp is healthy and someone would miss it. The kernel
// keeps unconnected QPs on every port, for management and IPoIB, and remakes them.
func carriesWork(qp *nldev.QP) bool {
	live := qp.State == nldev.QPRTR || qp.State == nldev.QPRTS || qp.State == nldev.QPSQD
	return live && !qp.Type.Management() && (qp.Kernel == "" || qp.Type == nldev.QPTypeRC)
}
