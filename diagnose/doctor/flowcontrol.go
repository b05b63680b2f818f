package doctor

import (
	"fmt"
	"maps"
	"slices"
	"strconv"

	"rdmad/eventsrc/links"
	"rdmad/internal/kernel/dcb"
)

// classVariables tell libraries which traffic class to use. Its upper six bits are the DSCP.
var classVariables = []string{"NCCL_IB_TC", "NVSHMEM_IB_TRAFFIC_CLASS", "UCX_IB_TRAFFIC_CLASS", "MC_IB_TC"}

// An ecn lists the priorities on which an adapter takes each part in congestion control.
type ecn struct {
	// notifies are those on which it answers a marked packet with a congestion notice.
	notifies []int
	// reacts are those on which it slows down for such a notice.
	reacts []int
}

// readFlowControl reads a bond's first member, and notes those that differ from it.
func (h *Host) readFlowControl(p *port) {
	if p.device.Software() || len(p.wires) == 0 {
		return
	}
	if s, err := h.DCB(p.wires[0]); err == nil {
		p.dcb = &s
		p.oddWires = filter(p.wires[1:], func(wire string) bool {
			other, err := h.DCB(wire)
			return err == nil && (!slices.Equal(other.PFC, s.PFC) || !maps.Equal(other.DSCP, s.DSCP))
		})
	}
	if on, err := h.Pause(p.wires[0]); err == nil {
		p.pause = onOrOff(on)
	}
	// Only NVIDIA's own build of mlx5 has these files.
	if dir := h.sys().Netdev(p.wires[0]).Join("ecn"); dir.Exists() {
		p.ecn = new(ecn)
		for priority := range dcb.Priorities {
			if number(dir.Join("roce_np/enable"), strconv.Itoa(priority)) == 1 {
				p.ecn.notifies = append(p.ecn.notifies, priority)
			}
			if number(dir.Join("roce_rp/enable"), strconv.Itoa(priority)) == 1 {
				p.ecn.reacts = append(p.ecn.reacts, priority)
			}
		}
	}
}

// lossy reports whether the port is known to have no flow control, so that congestion drops packets.
func (p *port) lossy() bool { return p.dcb != nil && len(p.dcb.PFC) == 0 && p.pause == "off" }

func onOrOff(on bool) string {
	if on {
		return "on"
	}
	return "off"
}

// ofDCB makes a setting's value unknown on a port that tells no DCB settings.
func ofDCB(value func(*dcb.Settings) string) func(*port) string {
	return func(p *port) string {
		if p.dcb == nil {
			return ""
		}
		return value(p.dcb)
	}
}

var pfc = setting{
	name: "pfc", title: "set of priorities with flow control (PFC)",
	of: ofDCB(func(s *dcb.Settings) string { return list(s.PFC) }),
	expected: func(x *links.Expectation) string {
		if x.PFC == nil {
			return ""
		}
		return list(x.PFC)
	},
	advice: "Enable PFC for the same priorities as the switches, as with dcb pfc set dev INTERFACE prio-pfc 3:on.",
}

const trustDSCP = "Have the adapter trust DSCP, as with dcb app replace dev INTERFACE dscp-prio 26:3."

var trust = setting{
	name: "trust", title: "trusted field",
	of: ofDCB(func(s *dcb.Settings) string {
		if len(s.DSCP) > 0 {
			return "dscp"
		}
		return "pcp"
	}),
	expected: func(x *links.Expectation) string { return x.Trust },
	advice:   "Have every rail trust the same field. An entry in dcb app show dev INTERFACE dscp-prio means DSCP.",
}

var dscpMap = setting{
	name: "lossless_dscp", title: "set of DSCP values with flow control",
	of: func(p *port) string {
		if p.dcb == nil || len(p.dcb.DSCP) == 0 || len(p.dcb.PFC) == 0 {
			return ""
		}
		return list(p.losslessDSCP())
	},
	advice: "Give every rail the same map, as with dcb app replace dev INTERFACE dscp-prio 26:3.",
}

var pause = setting{
	name: "pause", title: "flow control of the whole link",
	of:     func(p *port) string { return p.pause },
	advice: "Set it alike on every rail, with ethtool -A.",
}

var ecnEnabled = setting{
	name: "ecn", title: "set of priorities with congestion control (ECN)",
	of: func(p *port) string {
		if p.ecn == nil {
			return ""
		}
		return list(p.ecn.both())
	},
	advice: "Write 1 to /sys/class/net/INTERFACE/ecn/roce_np/enable/PRIORITY and to the same file of roce_rp.",
}

func (e *ecn) both() []int {
	return filter(e.notifies, func(priority int) bool { return slices.Contains(e.reacts, priority) })
}

// priorityOf returns the priority that a port which trusts DSCP gives a code point. mlx5 lists
// only the entries that were changed since it began to, and the rest go by their upper three bits.
func (p *port) priorityOf(dscp int) int {
	if priority, listed := p.dcb.DSCP[dscp]; listed || p.device.Driver != "mlx5" {
		return priority
	}
	return dscp >> 3
}

func (p *port) losslessDSCP() []int {
	var lossless []int
	for dscp := range 64 {
		if slices.Contains(p.dcb.PFC, p.priorityOf(dscp)) {
			lossless = append(lossless, dscp)
		}
	}
	return lossless
}

func checkPFC(n *node) []Finding {
	compared := pfc.check(n)
	faults := faultsIn(compared, trust.check(n), dscpMap.check(n), pause.check(n))
	rails := n.rails()
	for _, p := range n.roce() {
		for _, wire := range p.oddWires {
			const format = "%s and %s, members of the bond %s, differ in PFC or in their DSCP maps"
			faults = append(faults, p.finding(Warn, pfc.advice, format, p.wires[0], wire, p.Netdev))
		}
		// Other drivers give RoCE a priority by means that DCB does not show.
		if p.dcb == nil || len(p.dcb.PFC) == 0 || p.device.Driver != "mlx5" {
			continue
		}
		faults = append(faults, n.checkLosslessPriority(p, slices.Contains(rails, p))...)
	}
	return either(faults, compared)
}

// checkLosslessPriority finds traffic that misses the priorities on which a port has PFC.
func (n *node) checkLosslessPriority(p *port, isRail bool) []Finding {
	if len(p.dcb.DSCP) == 0 {
		tagged := slices.ContainsFunc(p.gids, func(g gid) bool { return g.netdev != p.Netdev })
		if tagged || slices.Contains(p.dcb.PFC, 0) {
			return nil
		}
		const format = "PFC is on for priority %s, but the port trusts VLAN tags and has no VLAN, so RoCE runs without it"
		return []Finding{p.finding(Warn, trustDSCP, format, list(p.dcb.PFC))}
	}
	lossless := p.losslessDSCP()
	if len(lossless) == 0 {
		const format = "PFC is on for priority %s, but no DSCP maps to it"
		return []Finding{p.finding(Warn, dscpMap.advice, format, list(p.dcb.PFC))}
	}
	var faults []Finding
	for _, name := range classVariables {
		class, err := strconv.ParseUint(n.jobVariable(name), 0, 8)
		if dscp := int(class >> 2); isRail && err == nil && !slices.Contains(lossless, dscp) {
			advice := fmt.Sprintf("Set %s to four times a lossless DSCP: one of %s.", name, list(lossless))
			const format = "%s=%d puts traffic on priority %d, and PFC is on only for %s"
			faults = append(faults, p.finding(Warn, advice, format, name, class, p.priorityOf(dscp), list(p.dcb.PFC)))
		}
	}
	return faults
}

func checkECN(n *node) []Finding {
	compared, ignored := ecnEnabled.check(n), ignoredCNPs.check(n)
	faults := faultsIn(compared, ignored)
	for _, p := range n.roce() {
		if p.ecn == nil || p.dcb == nil {
			continue
		}
		halfOn := func(priority int) bool {
			return slices.Contains(p.ecn.notifies, priority) != slices.Contains(p.ecn.reacts, priority)
		}
		if half := filter(p.dcb.PFC, halfOn); len(half) > 0 {
			const format = "on priority %s, ECN is on for only one of sending and receiving"
			faults = append(faults, p.finding(Warn, ecnEnabled.advice, format, list(half)))
		}
		if len(p.ecn.both()) == 0 && p.lossy() {
			const message = "the port has neither flow control nor ECN, so congestion loses packets and breaks connections"
			faults = append(faults, p.finding(Warn, ecnEnabled.advice, message))
		}
	}
	if compared[0].Status == Skip && ignored[0].Status != Skip {
		return either(faults, ignored)
	}
	return either(faults, compared)
}
