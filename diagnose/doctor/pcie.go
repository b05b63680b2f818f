package doctor

import (
	"cmp"
	"fmt"
	"math"
	"slices"

	"rdmad/eventsrc/links"
	"rdmad/internal/kernel/pci"
	"rdmad/internal/kernel/sysfs"
	"rdmad/inventory"
)

// A link is one PCIe link on the way from an adapter to the processor.
type link struct {
	// device is at its lower end.
	device sysfs.Dir
	// bridge is at its upper end. It is empty in a virtual machine, which cannot see the real one.
	bridge sysfs.Dir

	current pci.Mode
	// best is what both ends support, or unknown.
	best pci.Mode
	// capable is what the lower end supports.
	capable pci.Mode
}

// readLinks can hang in the kernel.
func (h *Host) readLinks(d *inventory.Device) []link {
	if d.PCI == "" {
		return nil
	}
	function := h.sys().Function(d.PCI)
	path := pci.Path(h.sys().Function(cmp.Or(function.Link("physfn"), d.PCI)))
	virtual := h.virtual()
	var all []link
	for i := 0; i < len(path); i += 2 {
		l := link{device: path[i], current: pci.Current(path[i]), capable: pci.Max(path[i])}
		if !virtual && i+1 < len(path) && !pci.Emulated(path[i+1]) {
			l.bridge = path[i+1]
			l.best = pci.Best(l.device, l.bridge)
		}
		if l.current.Known() {
			all = append(all, l)
		}
		if l.bridge == "" {
			break
		}
	}
	return all
}

func (l link) String() string {
	if l.bridge == "" {
		return "the PCIe link of " + pci.Address(l.device)
	}
	return fmt.Sprintf("the PCIe link between %s and %s", pci.Address(l.device), pci.Address(l.bridge))
}

func (l link) degraded() bool {
	return l.best.Known() && (l.current.Speed < l.best.Speed || l.current.Width < l.best.Width)
}

func slowest(path []link) link {
	return slices.MinFunc(path, func(a, b link) int { return cmp.Compare(a.current.Gbps(), b.current.Gbps()) })
}

var pcieBandwidth = setting{
	name: "pcie_gbps", title: "PCIe bandwidth in Gb/s",
	of: func(p *port) string {
		if len(p.links) == 0 {
			return ""
		}
		return decimal(math.Round(slowest(p.links).current.Gbps()))
	},
	expected: func(x *links.Expectation) string { return decimal(x.PCIe) },
	meets:    atLeast,
	advice:   "Move the adapter to a faster slot, or correct the slot's speed and bifurcation in the BIOS.",
}

// checkPCIe does not compare fellows, since a board's slots may differ and all be fast enough.
func checkPCIe(n *node) []Finding {
	var faults []Finding
	var modes []string
	for _, p := range n.active {
		unmet, stated := pcieBandwidth.compareWithExpected(n, p)
		faults = append(faults, unmet...)
		if len(p.links) == 0 {
			continue
		}
		modes = append(modes, slowest(p.links).current.String())
		degraded := filter(p.links, link.degraded)
		for _, l := range degraded {
			const advice = "Reseat the card and its riser, and power the node off and on."
			const format = "%v runs at %v, though both ends support %v"
			faults = append(faults, p.finding(Warn, advice, format, l, l.current, l.best))
		}
		if len(degraded) == 0 && !stated {
			faults = append(faults, n.checkBandwidth(p)...)
		}
	}
	if len(modes) == 0 {
		return either(faults, skip("no active adapter shows its PCIe link"))
	}
	return either(faults, pass("the slowest link of each path runs at %s", distinct(modes)))
}

// checkBandwidth warns of a path that is slower than the port, unless the adapter could do no better.
func (n *node) checkBandwidth(p *port) []Finding {
	// Traffic to a GPU turns round at their common switch.
	near := filter(p.links[1:], func(l link) bool {
		return !slices.ContainsFunc(n.gpus, func(g gpu) bool { return slices.Contains(g.path, l.device) })
	})
	l := slowest(append(near, p.links[0]))
	need := p.Rate / float64(max(len(p.wires), 1)*n.slotsOf(p))
	if l.current.Gbps() >= min(need, p.links[0].capable.Gbps()) {
		return nil
	}
	const format = "%v runs at %v, which carries %.0f of the port's %g Gb/s; the adapter supports %v"
	advice := pcieBandwidth.advice + " If it is meant, state pcie_gbps in [[devices.expect]]."
	return []Finding{p.finding(Warn, advice, format, l, l.current, l.current.Gbps(), p.Rate, p.links[0].capable)}
}

// slotsOf returns over how many slots an adapter spreads its traffic: two for Socket Direct.
func (n *node) slotsOf(p *port) int {
	imageOf := func(d *inventory.Device) string { return n.sys().Device(d.Name).Value("sys_image_guid") }
	slots := map[string]bool{p.device.Card: true}
	if image := imageOf(p.device); image != "" && image != "0000:0000:0000:0000" {
		for _, d := range n.devices {
			if imageOf(&d) == image {
				slots[d.Card] = true
			}
		}
	}
	return len(slots)
}
