package inventory_test

import (
	"testing"

	"rdmad/internal/kernel/nldev"
	"rdmad/inventory"
)

func TestOnlyOthersPutADeviceInUse(t *testing.T) {
	for name, test := range map[string]struct {
		transient bool
		counts    nldev.Counts
		want      bool
	}{
		"rdmad's own context":          {false, nldev.Counts{Contexts: 1, QPs: 2}, false},
		"a second context":             {false, nldev.Counts{Contexts: 2, QPs: 2}, true},
		"an unused virtual function":   {true, nldev.Counts{QPs: 2}, false},
		"DEVX on a virtual function":   {true, nldev.Counts{Contexts: 1, QPs: 2}, true},
		"NVMe over a virtual function": {true, nldev.Counts{QPs: 34}, true},
	} {
		d := inventory.Device{Transient: test.transient, Ports: make([]inventory.Port, 1)}
		if got := d.InUse(test.counts); got != test.want {
			t.Errorf("%s: in use = %v", name, got)
		}
	}
}
