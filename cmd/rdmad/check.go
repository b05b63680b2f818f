package main

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"slices"

	"github.com/spf13/cobra"

	"rdmad/daemon"
	"rdmad/daemon/control"
	"rdmad/event"
	"rdmad/internal/prose"
	"rdmad/monitor"
	"rdmad/policy"
)

// withoutDaemon marks the result of a reading that check took by itself.
func (f checkFormat) withoutDaemon(r checkResult) checkResult {
	if f.inContainer && r.state != checkCritical {
		const reason = "rdmad is not running, or its socket is not mounted"
		return checkResult{checkUnknown, reason + "; one reading shows: " + r.message}
	}
	return checkResult{r.state, r.message + " (rdmad is not running)"}
}

func (a *app) checkCommand() *cobra.Command {
	cmd := &cobra.Command{
		Use:   "check",
		Short: "Give the node's health as an exit code",
		Long: "Give the node's health as an exit code and one line. " +
			"For Nagios: 0 healthy, 1 warning, 2 critical, 3 unknown. " +
			"For node-problem-detector: 0 fit for work, 1 critical, 2 unknown. " +
			"For NHC and Slurm: 1 critical, and otherwise 0. " +
			"With no daemon it reads the node once itself. An application's own error never fails the node.",
	}
	return asCheck(cmd, func(ctx context.Context, format checkFormat, strict bool) error {
		result := a.check(ctx, format, strict)
		return exitError{format.exitCode(result.state, strict), a.printCheck(result)}
	})
}

// check asks the daemon or, if there is none, reads the node.
func (a *app) check(ctx context.Context, format checkFormat, strict bool) checkResult {
	status, err := a.daemon().NodeStatus(ctx)
	noDaemon := errors.Is(err, control.ErrNotRunning)
	if noDaemon {
		status, err = a.readOnce(ctx)
	}
	result := checkResult{checkUnknown, fmt.Sprint(err)}
	if err == nil {
		result = summarise(status).judged(strict)
	}
	if noDaemon {
		return format.withoutDaemon(result)
	}
	return result
}

// readOnce reads the node's state with no daemon.
func (a *app) readOnce(ctx context.Context) (*monitor.Status, error) {
	cfg, err := a.readableConfig()
	if err != nil {
		return nil, err
	}
	return daemon.Once(ctx, cfg)
}

// summarise sums up a node by its worst incident. A node with no fault is unknown
// rather than well while rdmad cannot see all of it.
func summarise(s *monitor.Status) checkResult {
	var faults, blind []checkResult
	for i := range s.Incidents {
		switch r := judgeIncident(&s.Incidents[i]); r.state {
		case checkWarning, checkCritical:
			faults = append(faults, r)
		case checkUnknown:
			blind = append(blind, r)
		}
	}
	switch {
	case len(faults) > 0:
		worst := slices.MaxFunc(faults, func(a, b checkResult) int { return cmp.Compare(a.state, b.state) })
		worst.message = prose.FirstOf(worst.message, len(faults))
		return worst
	case policy.Maintenance.In(s.Suppressions):
		return checkResult{checkUnknown, "the node is in maintenance"}
	case len(blind) > 0:
		return blind[0]
	}
	return checkResult{checkOK, prose.Count(len(s.Devices), "device") + ", no fault"}
}

// judgeIncident returns what one incident makes of the node. A blind source is no
// fault of the node, so the incident's other faults come first.
func judgeIncident(inc *event.Incident) checkResult {
	result := checkResult{checkWarning, inc.Headline()}
	switch inc.Health() {
	case event.Healthy:
		return checkResult{state: checkOK}
	case event.Unhealthy:
		result.state = checkCritical
	}
	faults := []event.Event{{Kind: inc.Kind, Scope: inc.Scope, Subject: inc.Subject, Message: inc.Message}}
	for _, i := range inc.Impact {
		if !i.Over {
			fault := event.Event{Kind: i.Kind, Scope: i.Kind.Info().Scope, Subject: i.Subject, Message: i.Message}
			faults = append(faults, fault)
		}
	}
	for _, f := range faults {
		if f.Kind != event.SourceBlind && event.FaultHealth(f.Kind, f.Scope, event.Warning) != event.Healthy {
			return checkResult{result.state, f.Headline()}
		}
	}
	if i := slices.IndexFunc(faults, func(f event.Event) bool { return f.Kind == event.SourceBlind }); i >= 0 {
		return checkResult{checkUnknown, faults[i].Headline()}
	}
	return result
}
