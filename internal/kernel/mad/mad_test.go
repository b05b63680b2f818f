package mad

import (
	"bytes"
	"net/netip"
	"testing"
	"unsafe"

	"rdmad/internal/kernel/sysfs"
	"rdmad/internal/testkit/filetree"
)

func addr(t *testing.T, text string) Addr {
	t.Helper()
	a, err := ParseAddr(text)
	if err != nil {
		t.Fatal(err)
	}
	return a
}

func TestParseAddrTakesOnlyOnePort(t *testing.T) {
	for text, want := range map[string]string{
		"::ffff:192.0.2.1": "192.0.2.1", "fe80::1%eth0": "fe80::1", "0x1f": "31", "7": "7",
		"0": "", "0xc000": "", "224.0.0.1": "", "255.255.255.255": "", "127.0.0.1": "", "::": "", "node7": "",
	} {
		if a, err := ParseAddr(text); (err != nil) != (want == "") || (err == nil && a.String() != want) {
			t.Errorf("ParseAddr(%q) = %v, %v; want %q", text, a, err, want)
		}
	}
}

func TestPacketsCarryTheirRoute(t *testing.T) {
	if size := unsafe.Sizeof(registration{}); size != 40 {
		t.Errorf("a registration has %d bytes, and the kernel's 40", size)
	}
	lane := Route{Remote: Addr{LID: 0x1234}, ServiceLevel: 3, PKeyIndex: 2}
	roce := Route{Remote: addr(t, "192.0.2.1"), GIDIndex: 3}
	for _, route := range []Route{lane, roce} {
		var p packet
		p.encode(0, Datagram{Route: route, Kind: Message, Payload: []byte("text")})
		got, ok := p.decode(route == roce)
		if !ok || got.Route != route || got.Kind != Message || !bytes.HasPrefix(got.Payload, []byte("text\x00")) {
			t.Errorf("sent %+v, got %+v", route, got)
		}
	}
}

// writeFiles ends each text with a newline, as sysfs does.
func writeFiles(t *testing.T, files map[string]string) sysfs.Dir {
	t.Helper()
	for name := range files {
		files[name] += "\n"
	}
	return sysfs.Dir(filetree.New(t, files))
}

func TestRoCETablePrefersVersion2OnTheNearestNetwork(t *testing.T) {
	const mapped = "0000:0000:0000:0000:0000:ffff:"
	table := ReadTable(writeFiles(t, map[string]string{
		"link_layer": "Ethernet", "lid": "0xffff",
		"gids/0": "fe80:0000:0000:0000:0000:0000:0000:0001", "gid_attrs/types/0": "IB/RoCE v1",
		"gids/1": "0000:0000:0000:0000:0000:0000:0000:0000",
		"gids/2": mapped + "0a00:0001", "gid_attrs/types/2": "IB/RoCE v1",
		"gids/3": mapped + "0a00:0001", "gid_attrs/types/3": "RoCE v2",
		"gids/9": mapped + "0a01:0001", "gid_attrs/types/9": "RoCE v2",
	}))
	for remote, want := range map[string]int{"10.0.0.9": 3, "10.1.0.9": 9, "fe80::9": 0, "2001:db8::1": -1, "7": -1} {
		if local, bits := table.Nearest(addr(t, remote)); (bits < 0) != (want < 0) || (bits >= 0 && int(local.GIDIndex) != want) {
			t.Errorf("%s is nearest to %+v by %d bits, want index %d", remote, local, bits, want)
		}
	}
	if local, ok := table.Find(addr(t, "10.0.0.1")); !ok || local.GIDIndex != 3 {
		t.Errorf("Find gave %+v", local)
	}
	if local, ok := table.Source(Route{Remote: addr(t, "10.0.0.9"), GIDIndex: 1}); ok {
		t.Errorf("an empty entry gave %+v", local)
	}
}

func TestInfiniBandTableHasTheLID(t *testing.T) {
	table := ReadTable(writeFiles(t, map[string]string{
		"link_layer": "InfiniBand", "lid": "0x1f",
		"gids/0": "fe80:0000:0000:0000:0002:c903:0000:0001", "gids/1": "fe80:0000:0000:0000:0000:0000:0000:0000",
	}))
	want := Local{Addr: Addr{GID: netip.MustParseAddr("fe80::2:c903:0:1"), LID: 31}}
	if local, bits := table.Nearest(addr(t, "7")); len(table) != 1 || local != want || bits < 0 {
		t.Errorf("the table is %+v", table)
	}
}
