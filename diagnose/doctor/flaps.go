package doctor

import (
	"regexp"
	"slices"
	"strings"
	"time"
)

// A link flaps if it was lost minFlaps times within the last flapWindow, as for the daemon's
// built-in rule.
const (
	minFlaps   = 3
	flapWindow = 10 * time.Minute
)

// linkLost matches what mlx5, bnxt_en, ice and i40e log of an Ethernet interface, with its stamp.
var linkLost = regexp.MustCompile(`^<\d>\[ *(\d+\.\d+)\].* (\S+): (?:Link down|NIC Link is Down)`)

// checkFlaps also goes by the kernel log, since a link is seldom lost just while doctor counts.
func checkFlaps(n *node) []Finding {
	counted := flaps.check(n)
	faults := faultsIn(counted)
	losses := n.recentLinkLosses()
	for _, p := range n.active {
		if slices.ContainsFunc(faults, func(f Finding) bool { return f.Device == p.device.Name }) {
			continue
		}
		for _, wire := range p.wires {
			if losses[wire] >= minFlaps && !p.device.Software() {
				const format = "%s lost its link %d times in the last %.0f minutes"
				faults = append(faults, p.finding(Warn, flaps.advice, format, wire, losses[wire], flapWindow.Minutes()))
			}
		}
	}
	return either(faults, counted)
}

// recentLinkLosses counts by interface. It leaves out the time after boot in which links come up.
func (n *node) recentLinkLosses() map[string]int {
	log, _ := n.kernelLog() // An ordinary user gets the counters alone.
	uptime, _, _ := strings.Cut(n.proc().Value("uptime"), " ")
	since := max(parseDecimal(uptime)-flapWindow.Seconds(), n.cfg.BootGrace.Seconds())
	losses := map[string]int{}
	for line := range strings.Lines(log) {
		if !strings.Contains(line, "Link ") {
			continue
		}
		if match := linkLost.FindStringSubmatch(line); match != nil && parseDecimal(match[1]) >= since {
			losses[match[2]]++
		}
	}
	return losses
}
