package remedy

import (
	"context"
	"fmt"

	"rdmad/event"
	"rdmad/internal/kernel/sysfs"
	"rdmad/internal/qp"
	"rdmad/inventory"
)

// qpsRecovered returns nil if each of the fault's QPs is gone or out of error.
func (r *Runner) qpsRecovered(ctx context.Context, j *job) error {
	d, present := r.inventory.Find(j.Fault.Subject)
	if !present {
		return fmt.Errorf("the device %s is gone", j.Fault.Where())
	}
	for _, qpn := range j.QPNs {
		reading, err := r.QPs.Find(ctx, &d, qpn)
		switch ending, err := qp.EndingOf(&j.Fault.Owner, &reading, err); {
		case err != nil:
			return fmt.Errorf("cannot read queue pair (QP) %d: %w", qpn, err)
		case ending == qp.NotEnded:
			return fmt.Errorf("queue pair (QP) %d is still in %s", qpn, reading.State)
		}
	}
	return nil
}

// portActive returns nil if the kernel has the device, with the port active. If
// s names no port, any will do.
func (r *Runner) portActive(ctx context.Context, s *event.Subject) error {
	d, present := r.inventory.Find(*s)
	err := fmt.Errorf("the device %s is not back", s.Where())
	if !present {
		return err
	}
	for _, p := range d.Ports {
		if s.Port != 0 && p.Number != s.Port {
			continue
		}
		dir := r.sys.Port(d.Name, p.Number)
		text, readErr := sysfs.Read(ctx, &r.reads, d.ID, func() (string, error) { return dir.Text("state") })
		switch state := inventory.ParsePortState(text); {
		case readErr != nil:
			err = readErr
		case state == inventory.PortActive:
			return nil
		default:
			err = fmt.Errorf("%s port %d is %s", d.Name, p.Number, state)
		}
	}
	return err
}
