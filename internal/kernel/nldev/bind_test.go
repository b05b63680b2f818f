package nldev

import (
	"testing"

	"github.com/google/go-cmp/cmp"
	"github.com/mdlayher/netlink"
)

// counterSetEntry is laid out as fill_res_counter_entry does it.
func counterSetEntry(t testing.TB) []byte {
	return encode(t, func(e *netlink.AttributeEncoder) {
		e.Uint32(attrPortIndex, 1)
		e.Uint32(attrSetID, 4)
		hwCounters(e, map[string]uint64{"out_of_sequence": 1 << 40, "duplicate_request": 0})
	})
}

func TestCounterSetIsReadByName(t *testing.T) {
	id, counters := parseCounterSet(counterSetEntry(t))
	want := map[string]uint64{"out_of_sequence": 1 << 40, "duplicate_request": 0}
	if diff := cmp.Diff(want, counters); diff != "" || id != 4 {
		t.Errorf("set %d (-want +got):\n%s", id, diff)
	}
}

func FuzzParseCounterSet(f *testing.F) {
	f.Add(counterSetEntry(f))
	f.Fuzz(func(t *testing.T, data []byte) {
		if _, counters := parseCounterSet(data); len(counters) > len(data) {
			t.Errorf("%d counters from %d bytes", len(counters), len(data))
		}
	})
}
