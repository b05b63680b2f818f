package dcb

import (
	"errors"
	"testing"

	"github.com/google/go-cmp/cmp"
	"github.com/mdlayher/netlink"
	"github.com/mdlayher/netlink/nltest"
)

// reply is laid out as by dcbnl_ieee_fill, which sets no flag on nested attributes.
func reply(ieee ...netlink.Attribute) []byte {
	return append([]byte{0, cmdIEEEGet, 0, 0}, nltest.MustMarshalAttributes([]netlink.Attribute{
		{Type: attrIfname, Data: []byte("eth0\x00")},
		{Type: attrIEEE, Data: nltest.MustMarshalAttributes(ieee)},
	})...)
}

func lossless() []byte {
	pfc := make([]byte, 136)
	copy(pfc, []byte{8, 1<<3 | 1<<4})
	return reply(
		netlink.Attribute{Type: 1, Data: make([]byte, 59)},
		netlink.Attribute{Type: attrPFC, Data: pfc},
		netlink.Attribute{Type: attrAppTable, Data: nltest.MustMarshalAttributes([]netlink.Attribute{
			{Type: attrApp, Data: []byte{selectorDSCP, 3, 26, 0}},
			{Type: attrApp, Data: []byte{3, 5, 0xb7, 0x12}}, // UDP port 4791
		})},
	)
}

func TestParse(t *testing.T) {
	got, err := parse(lossless())
	if diff := cmp.Diff(Settings{PFC: []int{3, 4}, DSCP: map[int]int{26: 3}}, got); err != nil || diff != "" {
		t.Errorf("%v\n%s", err, diff)
	}
	if _, err := parse(reply()); !errors.Is(err, errors.ErrUnsupported) {
		t.Errorf("a reply without PFC: %v", err)
	}
}

func TestLoopbackHasNoSettings(t *testing.T) {
	if s, err := Read("lo"); !errors.Is(err, errors.ErrUnsupported) {
		t.Errorf("got %+v, %v", s, err)
	}
}

func FuzzParse(f *testing.F) {
	f.Add(lossless())
	f.Fuzz(func(t *testing.T, b []byte) {
		if s, _ := parse(b); len(s.PFC) > Priorities {
			t.Errorf("got %+v", s)
		}
	})
}
