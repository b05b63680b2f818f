package counters

import (
	"slices"
	"testing"
)

func TestTheTablesAreConsistent(t *testing.T) {
	for name, d := range drivers {
		var names []string
		for _, s := range slices.Concat(d.port, d.device, pma) {
			if slices.Contains(names, s.name) || (s.role > background && s.meaning == "") {
				t.Errorf("%s: %s is listed twice, or has no meaning", name, s.name)
			}
			names = append(names, s.name)
		}
		for _, s := range d.port {
			for _, part := range s.includes {
				if !slices.Contains(names, part) {
					t.Errorf("%s: %s includes %s, which is not read", name, s.name, part)
				}
			}
		}
	}
}

func TestEveryRetryCounterIsADrivers(t *testing.T) {
	known := map[string]bool{}
	for _, d := range drivers {
		for _, s := range d.port {
			known[s.name] = true
		}
	}
	for name := range retryCounters {
		if !known[name] {
			t.Errorf("no driver has the counter %s", name)
		}
	}
}
