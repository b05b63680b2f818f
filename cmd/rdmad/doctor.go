package main

import (
	"cmp"
	"context"
	"errors"
	"fmt"

	"github.com/spf13/cobra"

	"rdmad/daemon/config"
	"rdmad/diagnose/doctor"
	"rdmad/event"
	"rdmad/internal/prose"
)

func (a *app) doctorCommand() *cobra.Command {
	cmd := &cobra.Command{
		Use:   "doctor",
		Short: "Check that the node is set up for RDMA jobs",
		Long: "Check that the node is set up for RDMA jobs, and say how to mend what is not. " +
			"It changes nothing and needs no daemon. Root can run a few more checks than other users. " +
			"The exit codes are those of check: by default 0 fit, 1 warning, 2 failure, 3 unknown. " +
			"A node with no RDMA device gives 0, unless [[devices.expect]] says that it must have one.",
	}
	return asCheck(cmd, func(ctx context.Context, format checkFormat, strict bool) error {
		report, err := a.examine(ctx)
		if err != nil {
			return exitError{format.exitCode(checkUnknown, strict), err}
		}
		result := summariseReport(report).judged(strict)
		return exitError{format.exitCode(result.state, strict), a.printReport(result, report)}
	})
}

func (a *app) examine(ctx context.Context) (doctor.Report, error) {
	cfg, err := a.readableConfig()
	if err != nil {
		return doctor.Report{}, err
	}
	report, err := doctor.Run(ctx, doctor.ThisHost(), doctorConfig(cfg))
	if errors.Is(err, context.DeadlineExceeded) {
		err = errors.New("the adapters did not answer in time")
	}
	return report, err
}

func doctorConfig(cfg *config.Config) doctor.Config {
	return doctor.Config{Config: cfg.Devices, RawBER: cfg.LinkStats.RawBER}
}

// summariseReport sums up a report by its first finding of the worst status.
func summariseReport(report doctor.Report) checkResult {
	states := map[doctor.Status]checkState{doctor.Warn: checkWarning, doctor.Fail: checkCritical}
	var worst checkResult
	totals := map[doctor.Status]int{}
	for _, f := range report.Checks {
		totals[f.Status]++
		if state := states[f.Status]; state > worst.state {
			worst = checkResult{state, f.Check + ": " + describeFinding(f)}
		}
	}
	worst.message = prose.FirstOf(worst.message, totals[doctor.Warn]+totals[doctor.Fail])
	worst.message = cmp.Or(worst.message, fmt.Sprintf("%s passed, no fault", prose.Count(totals[doctor.Pass], "check")))
	return worst
}

func describeFinding(f doctor.Finding) string {
	if f.Device == "" {
		return f.Message
	}
	return f.Device + ": " + f.Message
}

// printReport begins with check's line, which Nagios and NHC take for the reason.
func (a *app) printReport(result checkResult, report doctor.Report) error {
	if a.json {
		return printJSON(a, report)
	}
	if report.NoDevice && result.state == checkOK {
		a.printf("This node has no RDMA device, so there is nothing to check.\n" +
			"If it should have one, see whether lspci lists the adapter, and what rdmad scan finds in the kernel log.\n" +
			"To make this a failure, state the devices in [[devices.expect]].\n")
		return nil
	}
	if err := a.printCheck(result); err != nil {
		return err
	}
	a.printf("\n")
	if report.NoDevice {
		a.printFindings(report.Faults())
		a.printf("\nThis node has no RDMA device, so there is nothing more to check.\n")
		return nil
	}
	a.printFindings(report.Checks)
	return nil
}

func (a *app) printFindings(findings []doctor.Finding) {
	for _, f := range findings {
		a.printf("%-4s  %-11s  %s\n", f.Status, f.Check, event.Printable(describeFinding(f)))
		if f.Advice != "" {
			a.printf("%19s%s\n", "", event.Printable(f.Advice))
		}
	}
}
