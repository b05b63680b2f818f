package main

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"slices"
	"strings"
	"time"

	"github.com/spf13/cobra"

	"rdmad/daemon/control"
	"rdmad/internal/cond"
	"rdmad/policy"
)

// suppressionCommands returns the commands that stay in force for a while.
func (a *app) suppressionCommands() []*cobra.Command {
	return []*cobra.Command{
		a.suppressionCommand(policy.Silence, "1h", &cobra.Command{
			Use:   "silence [ID]",
			Short: "Keep incidents from receivers, and hold their actions back, for a while",
			Long: "Keep the faults of one incident, those that match a condition, or all of them from the receivers, " +
				"and hold their actions back. The journal and rdmad status still show them. Those that still fire when the silence ends are sent then. " +
				"With --end, ID is that of a silence or of its incident.",
			Example: `  rdmad silence 3fa9c1 --for 4h --reason "cable ordered"
  rdmad silence --when 'device == "mlx5_1"' --for 2d
  rdmad silence 3fa9c1 --end`,
			Args: cobra.MaximumNArgs(1),
		}),
		a.suppressionCommand(policy.Pause, "", &cobra.Command{
			Use:     "pause",
			Short:   "Pause all actions; alerts and undos go on",
			Example: "  rdmad pause\n  rdmad pause --end",
			Args:    cobra.NoArgs,
		}),
		a.suppressionCommand(policy.Maintenance, "30m", &cobra.Command{
			Use:   "maintenance",
			Short: "Let go of the adapters for a driver or firmware upgrade",
			Long: "Stop watching, alerting and acting, and release all contexts and probes, so that drivers can be unloaded. " +
				"Maintenance lasts over a reboot. At its end rdmad checks the node afresh.",
			Example: "  rdmad maintenance --for 30m\n  rdmad maintenance --end",
			Args:    cobra.NoArgs,
		}),
	}
}

func (a *app) suppressionCommand(suppressionType policy.SuppressionType, usualLength string, cmd *cobra.Command) *cobra.Command {
	var length, when, reason string
	var end bool
	cmd.Flags().StringVar(&length, "for", usualLength, "how long, such as 30m, 4h or 2d")
	cmd.Flags().StringVar(&reason, "reason", "", "why, for the history")
	cmd.Flags().BoolVar(&end, "end", false, "end it now")
	if suppressionType == policy.Silence {
		cmd.Flags().StringVar(&when, "when", "", "only faults that match this `condition`")
	}
	cmd.RunE = func(cmd *cobra.Command, args []string) error {
		id := strings.Join(args, "")
		switch {
		case end && suppressionType == policy.Silence:
			return a.done("Ended.", a.endSilences(cmd.Context(), id))
		case end:
			return a.done("Ended.", a.daemon().Command(cmd.Context(), control.Release, string(suppressionType), ""))
		}
		suppression := policy.Suppression{Type: suppressionType, Reason: reason, Incident: id}
		var err error
		if when != "" {
			suppression.When, err = cond.Compile(when)
			if err != nil {
				return err
			}
		}
		if length != "" {
			d, err := parseDuration(length)
			if err != nil {
				return err
			}
			suppression.Until = time.Now().Add(d)
		}
		suppression, err = a.daemon().Suppress(cmd.Context(), suppression)
		switch {
		case err != nil:
			return err
		case a.json:
			return printJSON(a, suppression)
		}
		a.printSuppressions([]policy.Suppression{suppression})
		return nil
	}
	return cmd
}

func (a *app) endSilences(ctx context.Context, id string) error {
	status, err := a.daemon().NodeStatus(ctx)
	if err != nil {
		return err
	}
	silences, err := silencesNamed(status.Suppressions, id)
	for _, s := range silences {
		err = errors.Join(err, a.daemon().Command(ctx, control.Release, s.ID, ""))
	}
	return err
}

// silencesNamed returns the silence with that id, or else those of the one incident whose id starts so.
func silencesNamed(all []policy.Suppression, id string) ([]policy.Suppression, error) {
	if id == "" {
		return nil, errors.New("name the silence to end, or its incident; rdmad status lists them")
	}
	var found []policy.Suppression
	for _, s := range all {
		switch {
		case s.Type == policy.Silence && s.ID == id:
			return []policy.Suppression{s}, nil
		case strings.HasPrefix(s.Incident, id):
			found = append(found, s)
		}
	}
	switch {
	case len(found) == 0:
		return nil, fmt.Errorf("no silence or silenced incident has the id %q; rdmad status lists them", id)
	case slices.ContainsFunc(found, func(s policy.Suppression) bool { return s.Incident != found[0].Incident }):
		return nil, fmt.Errorf("the ids of several silenced incidents start with %q; give more of it", id)
	}
	return found, nil
}

func (a *app) printSuppressions(suppressions []policy.Suppression) {
	t := a.table("ID", "TYPE", "UNTIL", "COVERS", "REASON")
	for _, h := range suppressions {
		until := "ended by hand"
		if !h.Until.IsZero() {
			until = localTime(h.Until)
		}
		t.row(h.ID, string(h.Type), until, cmp.Or(strings.TrimSpace(h.Incident+" "+h.When.String()), "all"), h.Reason)
	}
	t.end()
}
