package main

import (
	"github.com/spf13/cobra"

	"rdmad/daemon/control"
)

// incidentCommands returns the commands about one incident or device.
func (a *app) incidentCommands() []*cobra.Command {
	var commands []*cobra.Command
	for _, c := range []struct {
		verb              control.Verb
		args, short, done string
	}{
		{control.Ack, "ID", "Take an incident: no more repeats or actions until something new happens", "Acknowledged."},
		{control.Resolve, "ID", "End an incident by hand, unless a fault of the node still holds", "Resolved."},
		{control.Forget, "DEVICE", "Accept that a device is gone, unplugged or slower on purpose", "Forgotten."},
	} {
		var reason string
		cmd := &cobra.Command{
			Use: string(c.verb) + " " + c.args, Short: c.short, Args: cobra.ExactArgs(1),
			RunE: func(cmd *cobra.Command, args []string) error {
				return a.done(c.done, a.daemon().Command(cmd.Context(), c.verb, args[0], reason))
			},
		}
		if c.verb != control.Forget {
			cmd.Flags().StringVar(&reason, "reason", "", "why, for the incident's history")
		}
		commands = append(commands, cmd)
	}
	return commands
}
