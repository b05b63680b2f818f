package doctor

import (
	"errors"
	"fmt"
	"path"
	"slices"
	"time"

	"rdmad/eventsrc/linkstats"
	"rdmad/inventory"
)

// sampleInterval lies between the two samples of the counters.
const sampleInterval = 200 * time.Millisecond

// A symptom is a set of counters that stand still on a sound port. A total since boot does not
// tell when it rose, and outlasts the repair, so only a rise between the samples is a fault.
type symptom struct {
	title string
	// files are below the port's folder in sysfs.
	files []string
	// statistics are those of ethtool, if it has any.
	statistics linkstats.Symptom
	// usual reports whether they rise on a port that is sound all the same. It may be nil.
	usual  func(*port) bool
	advice string
}

var symptoms = []*symptom{&flaps, &linkErrors, &discards, &pauseStorms, &pcieStalls, &ignoredCNPs}

var flaps = symptom{
	title:      "losses of the link",
	files:      []string{"counters/link_downed", "counters/link_error_recovery"},
	statistics: linkstats.LinkLosses,
	advice:     "Reseat or replace the cable and its modules.",
}

var linkErrors = symptom{
	title: "uncorrected bit errors",
	files: []string{
		"counters/symbol_error", "counters/port_rcv_errors", "counters/local_link_integrity_errors",
		"hw_counters/rx_icrc_encapsulated",
	},
	statistics: linkstats.BadBits,
	advice:     "Clean or replace the cable and its modules, and see that both ends use the same FEC mode.",
}

var discards = symptom{
	title:      "discarded packets",
	files:      []string{"counters/port_xmit_discards", "counters/excessive_buffer_overrun_errors"},
	statistics: linkstats.Drops,
	usual:      (*port).lossy,
	advice:     "Compare the flow control of the port with its switch's, and check the PCIe path.",
}

var pauseStorms = symptom{
	title:      "pause storms",
	statistics: linkstats.PauseStorms,
	advice:     "The adapter cannot pass on what it receives, and stalls the fabric. Check its PCIe path, or reset it.",
}

var pcieStalls = symptom{
	title:      "PCIe stalls",
	statistics: linkstats.PCIeStalls,
	advice:     "Check the PCIe path, ACS and the IOMMU, and that jobs use memory near the adapter.",
}

var ignoredCNPs = symptom{
	title:  "ignored congestion notices",
	files:  []string{"hw_counters/rp_cnp_ignored", "hw_counters/cnpIgnored"},
	advice: "The fabric signals congestion, and the adapter does not slow down. Enable ECN for RoCE's priority.",
}

// measure samples the counters twice, and reads the modules in between. It can hang in the driver.
func (h *Host) measure(p *port) {
	if p.State != inventory.PortActive || p.device.Software() {
		return
	}
	p.before = h.readCounters(p)
	sampled := time.Now()
	if p.Ethernet() {
		p.modules = h.readModules(p)
	}
	if len(p.before) > 0 {
		time.Sleep(sampleInterval - time.Since(sampled))
		p.after = h.readCounters(p)
		p.elapsed = time.Since(sampled)
	}
}

func (h *Host) readCounters(p *port) map[string]uint64 {
	counters := map[string]uint64{}
	for _, s := range symptoms {
		for _, file := range s.files {
			if value, err := h.sys().Port(p.device.Name, p.Number).Uint(file); err == nil {
				counters[file] = value
			}
		}
	}
	if !p.Ethernet() {
		return counters
	}
	for _, wire := range p.wires {
		statistics, err := h.Statistics(wire)
		if err != nil && !errors.Is(err, errors.ErrUnsupported) {
			return nil // A sum that lacks a bond's member would seem to rise later.
		}
		for name, value := range statistics {
			counters[name] += value
		}
	}
	return counters
}

// checkErrors also finds a link whose FEC is close to losing data.
func checkErrors(n *node) []Finding {
	uncorrected := linkErrors.check(n)
	faults := faultsIn(uncorrected)
	for _, p := range n.active {
		for name, before := range p.before {
			if p.after[name] <= before || p.Rate == 0 || n.cfg.RawBER == 0 {
				continue
			}
			ratio := linkstats.RawBitErrorRatio(name, p.after[name]-before, p.Rate*1e9, p.elapsed)
			if ratio >= n.cfg.RawBER {
				const format = "the bit error rate before forward error correction (FEC) is %.2g, and the limit is %.2g"
				faults = append(faults, p.finding(Warn, linkErrors.advice, format, ratio, n.cfg.RawBER))
			}
		}
	}
	return either(faults, uncorrected)
}

func (s *symptom) has(counter string) bool {
	return slices.Contains(s.files, counter) || s.statistics.Has(counter)
}

func (s *symptom) check(n *node) []Finding {
	var faults []Finding
	var earlier []string
	counted := false
	for _, p := range n.active {
		var rises []string
		var highest uint64
		for name, after := range p.after {
			before, sampled := p.before[name]
			if !sampled || !s.has(name) {
				continue
			}
			counted = true
			highest = max(highest, after)
			if after > before && (s.usual == nil || !s.usual(p)) {
				rises = append(rises, fmt.Sprintf("%s rose by %d", path.Base(name), after-before))
			}
		}
		if len(rises) > 0 {
			const format = "the port has %s now: %s"
			faults = append(faults, p.finding(Warn, s.advice, format, s.title, distinct(rises)))
		} else if highest > 0 {
			earlier = append(earlier, fmt.Sprintf("%d on %s", highest, p.device.Name))
		}
	}
	switch {
	case !counted:
		return skip("no active port counts " + s.title)
	case len(earlier) > 0:
		return either(faults, pass("no %s now; earlier, %s", s.title, distinct(earlier)))
	}
	return either(faults, pass("no %s", s.title))
}
