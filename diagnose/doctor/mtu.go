package doctor

import (
	"fmt"
	"slices"

	"rdmad/eventsrc/links"
	"rdmad/inventory"
)

var mtu = setting{
	name: "mtu", title: "MTU",
	of:       func(p *port) string { return decimal(p.mtu) },
	expected: func(x *links.Expectation) string { return decimal(x.MTU) },
	meets:    atLeast,
	// An IPoIB interface takes its partition's MTU only once it is in use.
	arbitrary: func(p *port) bool { return p.Transport == inventory.InfiniBand && len(p.addresses) == 0 },
	advice:    "Set one MTU on every rail and on the switches, as with ip link set INTERFACE mtu 9000.",
}

func checkMTU(n *node) []Finding {
	compared := mtu.check(n)
	faults := faultsIn(compared)
	add := func(f Finding) {
		repeats := func(earlier Finding) bool { return earlier.Device == f.Device && earlier.Status == f.Status }
		if !slices.ContainsFunc(faults, repeats) {
			faults = append(faults, f)
		}
	}
	// Ports of different models must agree too if they talk to each other.
	for _, subnet := range n.sharedSubnets() {
		for _, f := range mtu.compare(filter(subnet.ports, n.mtuUnstated)) {
			add(f)
		}
	}
	rails := n.rails()
	for _, p := range n.roce() {
		advice := fmt.Sprintf("Raise the MTU of %s and of the switches to %d or more.",
			p.Netdev, inventory.MaxRoCEMTU+inventory.RoCEHeaders)
		forGPUs := len(n.gpus) > 0 && slices.Contains(rails, p) && !p.device.Software()
		switch payload := inventory.RoCEMTU(p.mtu); {
		case p.mtu == 0:
		case payload == 0:
			add(p.finding(Fail, advice, "the MTU of %d leaves no room for a RoCE packet", p.mtu))
		case payload < inventory.MaxRoCEMTU && forGPUs && n.mtuUnstated(p):
			const format = "the MTU of %d allows RoCE packets of %d bytes; GPU libraries that ask for %d hang"
			advice += " If it is meant, state it in [[devices.expect]]."
			add(p.finding(Warn, advice, format, p.mtu, payload, inventory.MaxRoCEMTU))
		}
	}
	return either(faults, compared)
}

func (n *node) mtuUnstated(p *port) bool {
	_, stated := mtu.compareWithExpected(n, p)
	return !stated
}
