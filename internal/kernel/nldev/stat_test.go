package nldev

import (
	"encoding/binary"
	"errors"
	"os"
	"testing"

	"github.com/google/go-cmp/cmp"
	"github.com/mdlayher/netlink"
	"golang.org/x/sys/unix"
)

func statReply(tb testing.TB, counters map[string]uint64) []byte {
	tb.Helper()
	data := encode(tb, func(e *netlink.AttributeEncoder) {
		about(4, 1)(e)
		hwCounters(e, counters)
	})
	return append(make([]byte, unix.NLMSG_HDRLEN), data...)
}

// statPair returns a StatConn, and the kernel's end of its socket.
func statPair(t *testing.T) (*StatConn, *os.File) {
	t.Helper()
	fds, err := unix.Socketpair(unix.AF_UNIX, unix.SOCK_DGRAM, 0)
	if err != nil {
		t.Fatal(err)
	}
	c, kernel := &StatConn{socket: os.NewFile(uintptr(fds[0]), "")}, os.NewFile(uintptr(fds[1]), "")
	t.Cleanup(func() { _ = errors.Join(c.Close(), kernel.Close()) })
	return c, kernel
}

func TestPortCountersAsksForOnePortAndAllocatesNothing(t *testing.T) {
	c, kernel := statPair(t)
	want := map[string]uint64{"send_err": 0, "retry_exceeded_err": 1 << 40}
	reply, request := statReply(t, want), make([]byte, len(c.request))
	exchange := func(each func([]byte, uint64)) {
		_, writeErr := kernel.Write(reply)
		err := c.PortCounters(4, 1, each)
		_, readErr := kernel.Read(request)
		if err := errors.Join(writeErr, err, readErr); err != nil {
			t.Fatal(err)
		}
	}
	got := map[string]uint64{}
	exchange(func(name []byte, value uint64) { got[string(name)] = value })
	if diff := cmp.Diff(want, got); diff != "" {
		t.Error(diff)
	}

	data := encode(t, about(4, 1))
	wantRequest, _ := netlink.Message{Header: netlink.Header{Length: 32, Type: client | cmdStatGet,
		Flags: netlink.Request}, Data: data}.MarshalBinary()
	if diff := cmp.Diff(wantRequest, request); diff != "" {
		t.Error(diff)
	}
	if n := testing.AllocsPerRun(100, func() { exchange(func([]byte, uint64) {}) }); n != 0 {
		t.Errorf("%v allocations a read", n)
	}
}

func TestPortCountersReturnsTheKernelsError(t *testing.T) {
	reply, code := make([]byte, unix.NLMSG_HDRLEN+4), -int32(unix.EMSGSIZE)
	binary.NativeEndian.PutUint16(reply[4:], unix.NLMSG_ERROR)
	binary.NativeEndian.PutUint32(reply[unix.NLMSG_HDRLEN:], uint32(code))
	if err := parsePortCounters(reply, nil); !errors.Is(err, unix.EMSGSIZE) {
		t.Errorf("got %v, want EMSGSIZE", err)
	}
}

func FuzzParsePortCounters(f *testing.F) {
	f.Add(statReply(f, map[string]uint64{"send_err": 7}))
	f.Fuzz(func(t *testing.T, message []byte) {
		size := 0
		_ = parsePortCounters(message, func(name []byte, _ uint64) { size += len(name) + 8 })
		if size > len(message) {
			t.Errorf("%d bytes of counters from a message of %d", size, len(message))
		}
	})
}
