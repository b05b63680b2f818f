package doctor

import (
	"cmp"
	"fmt"
	"regexp"
	"slices"
	"strings"

	"rdmad/eventsrc/links"
	"rdmad/inventory"
)

func checkDevices(n *node) []Finding {
	faults := slices.Concat(n.missingDevices(), n.bareAdapters())
	if len(n.devices) == 0 {
		return either(faults, skip("the node has no RDMA device"))
	}
	var names []string
	for _, d := range n.devices {
		names = append(names, d.Name)
	}
	return either(faults, pass("the node has %s", distinct(names)))
}

func (n *node) missingDevices() []Finding {
	var faults []Finding
	for _, x := range n.cfg.Expect {
		have := filter(n.listed, func(d inventory.Device) bool { return x.Selects(&d) })
		if need := cmp.Or(x.Count, 1); len(have) < need {
			faults = append(faults, Finding{
				Status: Fail, Device: string(x.Device),
				Message: fmt.Sprintf("the node has %d of the %d that the configuration expects", len(have), need),
				Advice:  "See whether lspci lists the adapter, and what rdmad scan finds in the kernel log.",
			})
		}
	}
	return faults
}

// bareAdapters finds the adapters that are good for nothing but RDMA, and have no device.
func (n *node) bareAdapters() []Finding {
	if n.inContainer() {
		return nil // Another network namespace may have their devices.
	}
	var faults []Finding
	for _, address := range n.sys().Join("bus/pci/devices").Names() {
		function := n.sys().Function(address)
		class := function.Value("class")
		infiniband := strings.HasPrefix(class, "0x0207") || strings.HasPrefix(class, "0x0c06")
		efa := strings.HasPrefix(class, "0x0200") && strings.HasPrefix(function.Value("device"), "0xefa")
		if !infiniband && !efa {
			continue
		}
		driver := function.Link("driver")
		forGuests := function.Link("physfn") != "" || strings.Contains(driver, "vfio") || driver == "pci-stub"
		// The folder stays while the device is in another network namespace.
		if forGuests || function.Join("infiniband").Exists() || n.cfg.Excludes(&inventory.Device{PCI: address}) {
			continue
		}
		faults = append(faults, Finding{
			Status: Warn, Device: address,
			Message: "the adapter has no RDMA device; its driver is " + cmp.Or(driver, "not bound"),
			Advice:  "Load its RDMA driver, such as mlx5_ib or efa, and see what rdmad scan finds in the kernel log.",
		})
	}
	return faults
}

// unresolvedSymbol matches what the module loader logs of a module that was built for another
// RDMA core.
var unresolvedSymbol = regexp.MustCompile(
	`(\w+): (?:disagrees about version of|Unknown) symbol (_*(?:ib|ibdev|rdma|uverbs|iw_cm|mlx5)_\w+)`)

func checkModules(n *node) []Finding {
	log, err := n.kernelLog()
	if err != nil {
		return skip("only root can read the kernel log, which tells of modules that failed to load")
	}
	core := "the kernel's own"
	if strings.Contains(n.sys().Value("module/ib_core/taint"), "O") {
		core = "a vendor's"
	}
	var faults []Finding
	seen := map[string]bool{}
	for line := range strings.Lines(log) {
		if !strings.Contains(line, " symbol ") {
			continue
		}
		match := unresolvedSymbol.FindStringSubmatch(line)
		if match == nil || seen[match[1]] || n.sys().Join("module", match[1]).Exists() {
			continue
		}
		seen[match[1]] = true
		faults = append(faults, Finding{
			Status:  Warn,
			Message: fmt.Sprintf("%s does not load: it needs another %s than %s RDMA modules have", match[1], match[2], core),
			Advice: "Build or install " + match[1] + " for the RDMA modules in use, and load it. " +
				"If the node does not need it, blacklist it and reboot.",
		})
	}
	return either(faults, pass("the kernel log shows no module that fails to match ib_core"))
}

const checkCable = "Check the cable and the switch's port."

func checkPorts(n *node) []Finding {
	var faults []Finding
	for _, p := range n.ports {
		faults = append(faults, n.checkPort(p)...)
	}
	for _, x := range n.cfg.Expect {
		for _, d := range n.devices {
			for _, number := range x.Ports {
				if _, has := d.Port(number); !has && x.Selects(&d) {
					faults = append(faults, Finding{
						Status: Fail, Device: d.Name, Advice: "Correct ports in [[devices.expect]].",
						Message: fmt.Sprintf("the device has no port %d, which the configuration expects", number),
					})
				}
			}
		}
	}
	if len(n.active) == 0 {
		return either(faults, []Finding{{Status: Warn, Message: "no RDMA port is active", Advice: checkCable}})
	}
	return either(faults, pass("%d of %d ports are active", len(n.active), len(n.ports)))
}

func (n *node) checkPort(p *port) []Finding {
	switch {
	case p.err != nil:
		const advice = "See what rdmad scan finds in the kernel log. The adapter may need a reset."
		return []Finding{p.finding(Fail, advice, "the adapter does not answer: %v", p.err)}
	case p.plain:
		return n.checkPlainPort(p)
	case p.State == inventory.PortActive:
		return n.checkActivePort(p)
	case p.State != inventory.PortDown && p.Transport == inventory.InfiniBand:
		const advice = "Start a subnet manager, such as opensm, or see why it does not reach this port."
		return []Finding{p.finding(Fail, advice, "the port has a link, but stays in %s", p.State)}
	}

	// A port that is down may never have had a cable.
	down := "the port is down"
	if p.downReason != "" {
		down += " (" + p.downReason + ")"
	}
	expected := slices.ContainsFunc(n.expectations(p), func(x links.Expectation) bool { return len(x.Ports) > 0 })
	alike := filter(n.ports, func(other *port) bool {
		return other.model == p.model && other.Transport == p.Transport && other.socket == p.socket
	})
	up := filter(alike, func(other *port) bool { return other.State == inventory.PortActive })
	switch {
	case expected:
		return []Finding{p.finding(Fail, checkCable, "%s, and the configuration expects it to be up", down)}
	case len(p.addresses) > 0:
		advice := fmt.Sprintf("%s See that %s is set up, or remove its address if it is unused.", checkCable, p.Netdev)
		return []Finding{p.finding(Fail, advice, "%s, though %s has the address %v", down, p.Netdev, p.addresses[0])}
	case 4*len(up) >= 3*len(alike):
		const advice = checkCable + " If it is unused, add the device to exclude in [devices]."
		return []Finding{p.finding(Warn, advice, "%s, while %s of the same model are up", down, namesOf(up))}
	}
	return nil
}

// checkPlainPort leaves alone an adapter that is there for other traffic, beside those for RDMA.
func (n *node) checkPlainPort(p *port) []Finding {
	const advice = "Enable RoCE in the adapter's firmware, or with devlink dev param set DEVICE name enable_roce. " +
		"If it is not for RDMA, add the device to exclude in [devices]."
	likeRail := func(rail *port) bool {
		return rail.model == p.model && rail.Transport == p.Transport && rail.socket == p.socket
	}
	switch {
	case slices.ContainsFunc(n.expectations(p), func(x links.Expectation) bool { return x.GIDIndex != nil }):
		return []Finding{p.finding(Fail, advice, "RoCE is disabled, and the configuration expects a GID")}
	case p.State != inventory.PortActive:
		return nil
	case len(n.active) == 0, p.role != frontend && slices.ContainsFunc(n.rails(), likeRail):
		return []Finding{p.finding(Warn, advice, "RoCE is disabled on the adapter")}
	}
	return nil
}

func (n *node) checkActivePort(p *port) []Finding {
	var faults []Finding
	for _, x := range n.expectations(p) {
		if p.Width != 0 && p.Width < x.Width {
			const format = "the link has %d of the %d lanes that the configuration expects"
			faults = append(faults, p.finding(Fail, checkCable, format, p.Width, x.Width))
		}
	}
	// An interface that is set down has no such file to read.
	if p.Transport == inventory.InfiniBand && len(p.addresses) > 0 && n.sys().Netdev(p.Netdev).Value("carrier") == "0" {
		const advice = "See that the subnet manager has the port in the partition, " +
			"and that its multicast group's MTU and rate are within the port's."
		const format = "%s carries no IP traffic, since it has not joined its partition's broadcast group"
		faults = append(faults, p.finding(Warn, advice, format, p.Netdev))
	}
	for _, wire := range p.wires {
		if n.sys().Netdev(wire).Value("bonding_slave/mii_status") == "down" {
			faults = append(faults, p.finding(Warn, checkCable, "%s, a member of the bond %s, is down", wire, p.Netdev))
		}
	}
	return faults
}
