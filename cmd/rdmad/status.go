package main

import (
	"cmp"
	"fmt"
	"slices"
	"strconv"
	"strings"

	"github.com/spf13/cobra"

	"rdmad/event"
	"rdmad/internal/prose"
	"rdmad/inventory"
	"rdmad/monitor"
	"rdmad/policy"
)

func (a *app) statusCommand() *cobra.Command {
	return &cobra.Command{
		Use:   "status",
		Short: "Show the node's health, devices, sources and open incidents",
		Args:  cobra.NoArgs,
		RunE: func(cmd *cobra.Command, _ []string) error {
			status, err := a.daemon().Status(cmd.Context())
			switch {
			case err != nil:
				return err
			case a.json:
				return printJSON(a, status)
			}
			a.printStatus(status)
			return nil
		},
	}
}

func (a *app) printStatus(s *monitor.Status) {
	a.printf("Health: %s, with %s\n", s.Health, prose.Count(len(s.Incidents), "open incident"))
	a.printf("Actions: %s\n", describeEnforcement(s.Enforcing))
	for _, d := range s.Drains {
		a.printf("Out of service: %s\n", describeDrain(d))
	}
	a.printf("\n")
	if len(s.Incidents) > 0 {
		a.printIncidents(worstFirst(s.Incidents))
		a.printf("\nrdmad incidents ID shows an incident's timeline and what to do.\n\n")
	}
	if len(s.Suppressions) > 0 {
		a.printSuppressions(s.Suppressions)
		a.printf("\n")
	}
	a.printDevices(s.Devices)
	a.printf("\n")
	t := a.table("SOURCE", "STATE", "NOTE")
	for _, source := range s.Sources {
		t.row(source.Name, string(source.State), source.Detail)
	}
	t.end()
}

// describeEnforcement says which rules change the node.
func describeEnforcement(rules []policy.Enforcement) string {
	if len(rules) == 0 {
		return "observe mode; no rule is enforced"
	}
	texts := make([]string, len(rules))
	for i, r := range rules {
		actions := make([]string, len(r.Actions))
		for j, name := range r.Actions {
			actions[j] = string(name)
		}
		texts[i] = fmt.Sprintf("%s (%s)", event.Printable(r.Rule), strings.Join(actions, ", "))
	}
	return "enforcing " + strings.Join(texts, ", ")
}

func describeDrain(d policy.Drain) string {
	switch {
	case d.Kept:
		return fmt.Sprintf("rdmad holds the node drained by %s until a person ends that", d.Action)
	case d.UndoAt.IsZero():
		return fmt.Sprintf("rdmad holds the node drained by %s until it has stayed healthy", d.Action)
	}
	return fmt.Sprintf("rdmad holds the node drained by %s until %s", d.Action, localTime(d.UndoAt))
}

func worstFirst(incidents []event.Incident) []event.Incident {
	return slices.SortedStableFunc(slices.Values(incidents), func(a, b event.Incident) int {
		return cmp.Compare(b.Severity, a.Severity)
	})
}

func (a *app) printDevices(devices []inventory.Device) {
	if len(devices) == 0 {
		a.printf("This node has no RDMA device. rdmad will watch the first one that appears.\n")
		return
	}
	t := a.table("DEVICE", "PORT", "STATE", "TRANSPORT", "RATE", "NETDEV", "PCI", "DRIVER", "FIRMWARE")
	for _, d := range devices {
		ports := d.Ports
		if len(ports) == 0 {
			ports = []inventory.Port{{State: inventory.PortUnknown}}
		}
		for _, p := range ports {
			rate := ""
			if p.Rate > 0 {
				rate = strconv.FormatFloat(p.Rate, 'f', -1, 64) + " Gb/s"
			}
			t.row(d.Name, number(p.Number), string(p.State), string(p.Transport), rate, p.Netdev, d.PCI, d.Driver, d.Firmware)
		}
	}
	t.end()
}
