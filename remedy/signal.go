package remedy

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"strings"

	"golang.org/x/sys/unix"

	"rdmad/remedy/internal/step"
)

// signalOwner has worked once the process has exited or recovered its QPs.
func (r *Runner) signalOwner(ctx context.Context, j *job) (string, error) {
	signal, err := parseSignal(j.Signal)
	if err != nil {
		return "", err
	}
	p, err := r.pinFailing(ctx, j)
	if err != nil {
		return "", err
	}
	defer p.close()
	name := unix.SignalName(signal)
	if err := unix.PidfdSendSignal(p.pidfd, signal, nil, 0); err != nil {
		return "", step.Refuse("cannot send %s to %s: %w", name, p.Who(), err)
	}
	err = step.Await(ctx, func() error {
		switch {
		case p.exited():
			return nil
		case len(j.QPNs) == 0:
			return errors.New("it still runs")
		}
		return r.qpsRecovered(ctx, j)
	})
	switch {
	case err != nil:
		return "", fmt.Errorf("sent %s to %s, but %w", name, p.Who(), err)
	case p.exited():
		return fmt.Sprintf("sent %s to %s, and it exited", name, p.Who()), nil
	}
	return fmt.Sprintf("sent %s to %s, and its queue pairs (QPs) are no longer in error", name, p.Who()), nil
}

// parseSignal reads a name such as SIGUSR1 or usr1. The default is SIGTERM.
func parseSignal(name string) (unix.Signal, error) {
	signal := unix.SignalNum("SIG" + strings.TrimPrefix(strings.ToUpper(cmp.Or(name, "TERM")), "SIG"))
	if signal == 0 {
		return 0, fmt.Errorf("signal: %q is not a signal; use a name such as SIGTERM or SIGUSR1", name)
	}
	return signal, nil
}
