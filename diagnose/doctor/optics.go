package doctor

import (
	"rdmad/internal/kernel/optics"
	"rdmad/internal/prose"
)

// A module is the optical module of one of a port's interfaces.
type module struct {
	netdev string
	optics.Power
}

// readModules leaves out copper cables, and all modules for an ordinary user.
func (h *Host) readModules(p *port) []module {
	var modules []module
	for _, wire := range p.wires {
		if power, err := h.Light(wire); err == nil {
			modules = append(modules, module{wire, power})
		}
	}
	return modules
}

func checkOptics(n *node) []Finding {
	var faults []Finding
	modules := 0
	for _, p := range n.active {
		for _, m := range p.modules {
			modules++
			faults = append(faults, p.checkLight(m.Received, m.netdev+"'s module receives",
				"Clean the connectors, and then replace the fibre or the module at the other end.")...)
			faults = append(faults, p.checkLight(m.Sent, m.netdev+"'s module sends", "Replace the module.")...)
		}
	}
	if modules == 0 {
		return skip("no optical module can be read; that takes root, and Ethernet")
	}
	return either(faults, pass("the light of %s is within the limits", prose.Count(modules, "module")))
}

func (p *port) checkLight(light optics.Light, subject, advice string) []Finding {
	b, found := light.Breach(1)
	if !found {
		return nil
	}
	side := "below"
	if b.High {
		side = "above"
	}
	const format = "%s %.1f dBm on lane %d, %s its own limit of %.1f dBm"
	return []Finding{p.finding(Warn, advice, format, subject, b.Power, b.Lane, side, b.Limit)}
}
