package remedy

import (
	"context"
	"errors"
	"fmt"
	"slices"
	"strings"

	"golang.org/x/sys/unix"

	"rdmad/event"
	"rdmad/internal/kernel/devlink"
	"rdmad/internal/kernel/sysfs"
	"rdmad/remedy/internal/step"
)

// devlinkRecover has worked once the kernel shows the reporters as healthy.
func (r *Runner) devlinkRecover(ctx context.Context, j *job) (string, error) {
	// The recovery of a firmware reporter is a reload.
	if err := checkCool(j); err != nil {
		return "", err
	}
	reporters, err := recoverable(ctx, r.sys, &j.Fault)
	switch {
	case err != nil:
		return "", step.Refuse("cannot list the devlink health reporters: %w", err)
	case len(reporters) == 0:
		return "", step.Refuse("the device has no health reporter that is in error and has a recovery")
	}
	if err := r.checkRecovery(ctx, j, reporters); err != nil {
		return "", err
	}
	var names []string
	for _, reporter := range reporters {
		if err := unlessStarted(devlink.Recover(ctx, &reporter)); err != nil {
			return "", unlessForbidden(err)
		}
		names = append(names, reporter.Code())
	}
	err = step.Await(ctx, func() error {
		left, err := recoverable(ctx, r.sys, &j.Fault)
		if err == nil && len(left) > 0 {
			err = fmt.Errorf("%s is still in error", left[0].Code())
		}
		return err
	})
	if err != nil {
		return "", fmt.Errorf("ran the driver's recovery, but %w", err)
	}
	return "ran the driver's recovery, and it no longer reports an error on " + strings.Join(names, ", "), nil
}

// unlessStarted returns the error of a request to recover. bnxt answers EINPROGRESS
// when its recovery has started.
func unlessStarted(err error) error {
	if errors.Is(err, unix.EINPROGRESS) {
		return nil
	}
	return err
}

// checkRecovery refuses a recovery that would reload a function that works and is in
// use. mlx5's fw_fatal stays in error after the driver has recovered by other means.
func (r *Runner) checkRecovery(ctx context.Context, j *job, reporters []devlink.Reporter) error {
	if j.Force || !slices.ContainsFunc(reporters, reloads) || !r.functionWorks(ctx, j.Fault.Subject) {
		return nil
	}
	if err := r.checkFunctionUnused(ctx, j); err != nil {
		return fmt.Errorf("%s still works, and its recovery is a reload: %w", j.Fault.PCI, err)
	}
	return nil
}

// reloads reports whether a reporter's recovery may reload the whole function. That of
// an interface's queues reopens only those.
func reloads(r devlink.Reporter) bool { return !r.OnPort && r.Name != "tx" && r.Name != "rx" }

// functionWorks reports whether a PCI function has an active port or, if it has no
// RDMA device, an interface with a carrier.
func (r *Runner) functionWorks(ctx context.Context, s event.Subject) bool {
	s.Port = 0
	if _, present := r.inventory.Find(s); present {
		return r.portActive(ctx, &s) == nil
	}
	netdevs := r.sys.Function(s.PCI).Join("net")
	return slices.ContainsFunc(netdevs.Names(), func(name string) bool {
		carrier := netdevs.Join(name).Value("carrier") // An interface that is down has none.
		return carrier == "1"
	})
}

// recoverable returns the reporters in error that have a recovery: the fault's
// own or, if it has none, all of its PCI function's.
func recoverable(ctx context.Context, sys sysfs.Dir, fault *event.Event) ([]devlink.Reporter, error) {
	reporters, err := devlink.Reporters(ctx)
	return slices.DeleteFunc(reporters, func(r devlink.Reporter) bool {
		onFunction := fault.PCI != "" && r.Handle.Function(sys) == fault.PCI
		meant := fault.Kind != event.DevlinkError || r.Code() == fault.Code
		return !onFunction || !meant || !r.InError || !r.Recoverable
	}), err
}
