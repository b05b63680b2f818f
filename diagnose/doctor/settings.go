package doctor

import (
	"cmp"
	"fmt"
	"path"
	"slices"
	"strconv"
	"strings"

	"rdmad/eventsrc/links"
)

// A setting is something of a port that should be the same on its fellows, and across a fleet.
type setting struct {
	// name is its label in the metrics.
	name string
	// title is its name in a sentence.
	title string
	// of returns a port's value, or "" if that is not known.
	of func(*port) string
	// expected returns what the configuration asks for, or "". It may be nil.
	expected func(*links.Expectation) string
	// meets reports whether a value is what is asked for. If nil, the two must be equal.
	meets func(value, expected string) bool
	// arbitrary reports whether a port's value means too little to compare with its fellows'. It may be nil.
	arbitrary func(*port) bool
	advice    string
}

// settings are those that the daemon exports.
var settings = []*setting{&rate, &firmware, &mtu, &gidIndex, &pfc, &trust, &dscpMap, &pause, &ecnEnabled, &pcieBandwidth}

var rate = setting{
	name: "rate_gbps", title: "rate in Gb/s",
	of:        func(p *port) string { return decimal(p.Rate) },
	expected:  func(x *links.Expectation) string { return decimal(x.Rate) },
	meets:     atLeast,
	arbitrary: func(p *port) bool { return p.device.Software() && p.device.PCI == "" },
	advice:    "Reseat or replace the cable, and compare the speed that is set on the switch's port.",
}

var firmware = setting{
	name: "firmware", title: "firmware",
	of:       func(p *port) string { return p.device.Firmware },
	expected: func(x *links.Expectation) string { return x.Firmware },
	meets: func(value, expected string) bool {
		ok, _ := path.Match(expected, value) // The configuration has been checked.
		return ok
	},
	advice: "Install the same firmware on each adapter, and reset it or reboot.",
}

// check compares the active ports with the configuration or, where that is silent, with their fellows.
func (s *setting) check(n *node) []Finding {
	var faults []Finding
	var values []string
	for _, group := range n.fellows() {
		var unstated []*port
		for _, p := range group {
			unmet, stated := s.compareWithExpected(n, p)
			faults = append(faults, unmet...)
			if !stated && (s.arbitrary == nil || !s.arbitrary(p)) {
				unstated = append(unstated, p)
			}
			if value := s.of(p); value != "" {
				values = append(values, value)
			}
		}
		faults = append(faults, s.compare(unstated)...)
	}
	if len(values) == 0 {
		return either(faults, skip("no active port tells its "+s.title))
	}
	return either(faults, pass("the %s is %s", s.title, distinct(values)))
}

// compareWithExpected also reports whether the configuration states the setting for p.
func (s *setting) compareWithExpected(n *node, p *port) (faults []Finding, stated bool) {
	if s.expected == nil {
		return nil, false
	}
	for _, x := range n.expectations(p) {
		value, expected := s.of(p), s.expected(&x)
		if expected == "" {
			continue
		}
		stated = true
		switch {
		case value == expected, value != "" && s.meets != nil && s.meets(value, expected):
		case value == "":
			const advice = "Leave this port out of that [[devices.expect]] table if it has no such setting."
			const format = "the %s cannot be read, and the configuration expects %s"
			faults = append(faults, p.finding(Warn, advice, format, s.title, expected))
		default:
			const format = "the %s is %s, and the configuration expects %s"
			faults = append(faults, p.finding(Fail, s.advice, format, s.title, value, expected))
		}
	}
	return faults, stated
}

// compare warns of the ports that differ from most of the others. In a tie the higher value is
// taken to be right.
func (s *setting) compare(ports []*port) []Finding {
	groups := groupBy(ports, s.of)
	if len(groups) < 2 {
		return nil
	}
	usual := slices.MaxFunc(groups, func(a, b []*port) int {
		x, y := s.of(a[0]), s.of(b[0])
		return cmp.Or(cmp.Compare(len(a), len(b)), cmp.Compare(parseDecimal(x), parseDecimal(y)), cmp.Compare(x, y))
	})
	advice := s.advice
	if s.expected != nil {
		advice += " If the difference is meant, state it in [[devices.expect]]."
	}
	var faults []Finding
	for _, p := range slices.Concat(groups...) {
		if !slices.Contains(usual, p) {
			const format = "the %s is %s, but %s on %s"
			faults = append(faults, p.finding(Warn, advice, format, s.title, s.of(p), s.of(usual[0]), namesOf(usual)))
		}
	}
	return faults
}

// decimal returns "" for 0, which is unknown or unasked.
func decimal[T int | float64](n T) string {
	if n == 0 {
		return ""
	}
	return strconv.FormatFloat(float64(n), 'f', -1, 64)
}

// parseDecimal returns 0 for what is no number.
func parseDecimal(value string) float64 {
	n, _ := strconv.ParseFloat(value, 64)
	return n
}

func atLeast(value, expected string) bool { return parseDecimal(value) >= parseDecimal(expected) }

// list spells a set of numbers as "3,4", or as "none".
func list(numbers []int) string {
	sorted := slices.Compact(slices.Sorted(slices.Values(numbers)))
	return cmp.Or(strings.ReplaceAll(strings.Trim(fmt.Sprint(sorted), "[]"), " ", ","), "none")
}
