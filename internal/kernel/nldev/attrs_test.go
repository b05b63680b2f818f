package nldev

import (
	"maps"
	"slices"
	"testing"

	"github.com/mdlayher/netlink"
)

// encode returns the attributes that fill adds.
func encode(t testing.TB, fill func(*netlink.AttributeEncoder)) attrs {
	t.Helper()
	e := netlink.NewAttributeEncoder()
	fill(e)
	b, err := e.Encode()
	if err != nil {
		t.Fatal(err)
	}
	return b
}

// hwCounters adds a table of counters, as both a port and a counter set have.
func hwCounters(e *netlink.AttributeEncoder, counters map[string]uint64) {
	const attrEntry = 81
	e.Nested(attrHWCounters, func(table *netlink.AttributeEncoder) error {
		for _, name := range slices.Sorted(maps.Keys(counters)) {
			table.Nested(attrEntry, func(entry *netlink.AttributeEncoder) error {
				entry.String(attrHWCounterName, name)
				entry.Uint64(attrHWCounterValue, counters[name])
				return nil
			})
		}
		return nil
	})
}
