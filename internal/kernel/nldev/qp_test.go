package nldev

import (
	"encoding/binary"
	"net/netip"
	"testing"

	"github.com/google/go-cmp/cmp"
	"github.com/mdlayher/netlink"
	"golang.org/x/sys/unix"

	"rdmad/event"
)

func userQP(e *netlink.AttributeEncoder) {
	e.Uint32(attrPortIndex, 2)
	e.Uint32(attrResQPN, 19)
	e.Uint32(attrResPDN, 4)
	e.Uint32(attrResPID, 813)
	e.Uint32(attrResPeerQPN, 20)
	e.Uint8(attrResType, 2)
	e.Uint8(attrResState, 6)
}

func kernelQP(number uint32, typ QPType) func(*netlink.AttributeEncoder) {
	return func(e *netlink.AttributeEncoder) {
		e.Uint32(attrPortIndex, 2)
		e.Uint32(attrResQPN, number)
		e.String(attrResKernelName, "mlx5_ib")
		e.Uint8(attrResType, uint8(typ))
	}
}

func driverData(e *netlink.AttributeEncoder) {
	e.Nested(attrDriver, func(e *netlink.AttributeEncoder) error {
		e.String(attrDriverString, "cqe")
		e.Uint32(attrDriverU32, 64)
		e.String(attrDriverString, "flags")
		e.Uint8(attrDriverPrintType, 1)
		e.Flag(0, true) // padding
		e.Uint64(attrDriverU64, 255)
		e.String(attrDriverString, "state")
		e.String(attrDriverString, "armed")
		e.String(attrDriverString, "credit")
		e.Int32(attrDriverS32, -3)
		return nil
	})
}

func TestQPsAreParsed(t *testing.T) {
	kernel := Creator{Kernel: "mlx5_ib"}
	for _, test := range []struct {
		fill func(*netlink.AttributeEncoder)
		want QP
		id   uint32
	}{
		{userQP, QP{Number: 19, Port: 2, Type: QPTypeRC, State: QPErr, Peer: 20, PD: 4, Creator: Creator{TID: 813}}, 19},
		{kernelQP(1, QPTypeGSI), QP{Number: 1, Port: 2, Type: QPTypeGSI, Creator: kernel}, 2<<24 | 1},
		// mlx5's QP for memory registration has type 0x1000.
		{kernelQP(135, 0), QP{Number: 135, Port: 2, Type: QPTypeDriver, Creator: kernel}, 135},
	} {
		got := parseQP(encode(t, test.fill))
		if diff := cmp.Diff(test.want, got); diff != "" || got.ID() != test.id {
			t.Errorf("id %#x, want %#x\n%s", got.ID(), test.id, diff)
		}
	}
}

func TestADriversAttributesStandApartFromTheCores(t *testing.T) {
	cq := parseCQ(encode(t, func(e *netlink.AttributeEncoder) {
		e.Uint32(attrResEntries, 63)
		driverData(e)
	}))
	want := []event.Attribute{{Name: "cqe", Value: "64"}, {Name: "flags", Value: "0xff"}, {Name: "state", Value: "armed"}, {Name: "credit", Value: "-3"}}
	if diff := cmp.Diff(want, cq.Driver.Attributes()); diff != "" || cq.Entries != 63 {
		t.Errorf("%d entries\n%s", cq.Entries, diff)
	}
}

func TestPeersAreParsed(t *testing.T) {
	sockaddr := func(family uint16, at int, address string) []byte {
		b := make([]byte, 128)
		binary.NativeEndian.PutUint16(b, family)
		binary.BigEndian.PutUint16(b[2:], 4420)
		copy(b[at:], netip.MustParseAddr(address).AsSlice())
		return b
	}
	for _, test := range []struct {
		sockaddr []byte
		want     string
	}{
		{sockaddr(unix.AF_INET, 4, "192.0.2.1"), "192.0.2.1:4420"},
		{sockaddr(unix.AF_INET6, 8, "2001:db8::1"), "[2001:db8::1]:4420"},
		{sockaddr(unix.AF_INET, 4, "0.0.0.0"), ""},
		{sockaddr(unix.AF_IB, 8, "fe80::1"), ""},
		{nil, ""},
	} {
		got := parseCMID(encode(t, func(e *netlink.AttributeEncoder) {
			e.Uint8(attrResState, cmDisconnect)
			e.Bytes(attrResDestination, test.sockaddr)
		}))
		if want, _ := netip.ParseAddrPort(test.want); got.Peer != want || !got.Disconnected {
			t.Errorf("got %+v, want %q", got, test.want)
		}
	}
}

func qpReply(t testing.TB, count int) attrs {
	return encode(t, func(e *netlink.AttributeEncoder) {
		e.Nested(attrResQP, func(e *netlink.AttributeEncoder) error {
			for range count {
				e.Bytes(attrResQP+1, encode(t, userQP))
			}
			return nil
		})
	})
}

func TestReadingADumpAllocatesNothing(t *testing.T) {
	reply, broken := qpReply(t, 100), 0
	read := entries(attrResQP, func(entry attrs) {
		if parseQP(entry).State.Broken() {
			broken++
		}
	})
	// Over many runs, what the runtime itself allocates meanwhile rounds down to none.
	if n := testing.AllocsPerRun(100, func() { broken = 0; _ = read(reply) }); n != 0 || broken != 100 {
		t.Errorf("%v allocations for %d QPs", n, broken)
	}
}

func BenchmarkParseQP(b *testing.B) {
	entry := encode(b, userQP)
	b.ReportAllocs()
	for b.Loop() {
		parseQP(entry)
	}
}

func FuzzResources(f *testing.F) {
	f.Add([]byte(encode(f, userQP)))
	f.Add([]byte(encode(f, kernelQP(1, QPTypeGSI))))
	f.Add([]byte(encode(f, driverData)))
	f.Fuzz(func(t *testing.T, entry []byte) {
		qp := parseQP(entry)
		if e := qp.Event(); e.QPType == "" || e.QPState == "" || (qp.Type.Management() && qp.Number > 1) {
			t.Errorf("got %+v", qp)
		}
		if n := len(parseCQ(entry).Driver.Attributes()); n*unix.NLA_HDRLEN > len(entry) {
			t.Errorf("%d attributes in %d bytes", n, len(entry))
		}
		if peer := parseCMID(entry).Peer; peer.Addr().IsUnspecified() {
			t.Errorf("the peer is %v", peer)
		}
	})
}
