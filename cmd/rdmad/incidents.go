package main

import (
	"fmt"
	"strings"

	"github.com/spf13/cobra"

	"rdmad/event"
)

func (a *app) incidentsCommand() *cobra.Command {
	var since timeFlag
	cmd := &cobra.Command{
		Use:   "incidents [ID]",
		Short: "List open and resolved incidents, or show one in full",
		Args:  cobra.MaximumNArgs(1),
		RunE: func(cmd *cobra.Command, args []string) error {
			id := strings.ToLower(strings.Join(args, ""))
			var found []event.Incident
			for inc, err := range a.pastIncidents(cmd.Context(), since.Time) {
				switch {
				case err != nil:
					return err
				case !strings.HasPrefix(inc.ID, id):
					continue
				case a.json:
					if err := printJSON(a, &inc); err != nil {
						return err
					}
				case id != "":
					a.printIncident(&inc)
				}
				inc.Timeline = nil
				inc.Evidence = nil
				inc.Impact = nil
				inc.Processes = nil
				found = append(found, inc)
			}
			switch {
			case id != "" && len(found) == 0:
				return fmt.Errorf("no incident has the id %q; rdmad incidents lists them", id)
			case id == "" && !a.json:
				a.printIncidents(found)
			}
			return nil
		},
	}
	cmd.Flags().Var(&since, "since", sinceHelp)
	return cmd
}

func (a *app) printIncidents(incidents []event.Incident) {
	t := a.table("ID", "STARTED", "STATE", "SEVERITY", "SCOPE", "KIND", "WHAT")
	for i := range incidents {
		inc := &incidents[i]
		t.row(inc.ID, localTime(inc.Started), stateOf(inc), inc.Severity.String(), string(inc.Scope), string(inc.Kind), inc.Headline())
	}
	t.end()
}

func stateOf(inc *event.Incident) string {
	switch {
	case inc.State == event.Resolved:
	case inc.Acked:
		return "acked"
	case inc.Silenced:
		return "silenced"
	}
	return string(inc.State)
}
