package remedy

import (
	"fmt"
	"slices"

	"rdmad/event"
	"rdmad/inventory"
	"rdmad/remedy/internal/netif"
	"rdmad/remedy/internal/step"
)

// reports tells whether an incident has an open fault of that kind.
func reports(inc *event.Incident, kind event.Kind) bool {
	open := func(i event.Impact) bool { return i.Kind == kind && !i.Over }
	return inc.Kind == kind || slices.ContainsFunc(inc.Impact, open)
}

// checkNodeAtFault refuses an action unless its fault by itself counts against the
// node. Otherwise any user could have a shared device reset, or the node drained, by
// failing a QP of their own while some incident is open.
func checkNodeAtFault(a *event.Action) error {
	if a.NodeFault {
		return nil
	}
	err := step.Refuse("this %s fault does not count against the node, and %s would hit others", a.Fault.Kind, a.Name)
	if a.Incident.Kind != a.Fault.Kind && a.Incident.AffectsNode() {
		return fmt.Errorf("%w; put the step in a rule for %s", err, a.Incident.Kind)
	}
	return err
}

// checkCool refuses to restart a card that is overheating. No rule can force that.
func checkCool(j *job) error {
	if j.Overheating || reports(&j.Incident, event.TemperatureHigh) {
		return step.Refuse("the adapter is overheating, and a reload would put it back under load")
	}
	return nil
}

// checkNoRoute refuses if one of the netdevs carries a default route, or if that
// cannot be told.
func checkNoRoute(netdevs ...string) error {
	links, err := netif.List()
	if err != nil {
		return step.Refuse("cannot tell what the device carries: %w", err)
	}
	switch name, err := links.Above(netdevs...).DefaultRoute(); {
	case err != nil:
		return step.Refuse("cannot tell what the device carries: %w", err)
	case name != "":
		return step.Refuse("the device carries a default route, through %s; %s", name, allowByForce)
	}
	return nil
}

// sharing returns the devices that go down with a PCI function: its own, and the
// virtual functions on its card.
func (r *Runner) sharing(s *event.Subject) []inventory.Device {
	own, _ := r.inventory.Find(*s)
	return slices.DeleteFunc(slices.Clone(r.inventory.View().Devices), func(d inventory.Device) bool {
		same := d.ID == own.ID || (s.PCI != "" && d.PCI == s.PCI)
		child := d.Transient && !own.Transient && s.Card != "" && d.Card == s.Card
		return !same && !child
	})
}

// netdevs returns the interfaces of the devices and of a PCI function, which has
// them even without an RDMA device.
func (r *Runner) netdevs(pci string, devices []inventory.Device) []string {
	var names []string
	functions := []string{pci}
	for _, d := range devices {
		functions = append(functions, d.PCI)
		for _, p := range d.Ports {
			names = append(names, p.Netdev)
		}
	}
	for _, function := range functions {
		names = append(names, r.sys.Function(function).Join("net").Names()...)
	}
	return names
}
