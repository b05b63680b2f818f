package mad

import (
	"net/netip"
	"strconv"
	"strings"

	"rdmad/internal/kernel/sysfs"
)

// A Local is one of a port's own addresses.
type Local struct {
	Addr
	GIDIndex uint8
	// Routed marks a RoCE v2 GID, which is an IP address of Netdev.
	Routed bool
	Netdev string
}

// A Table holds a port's own addresses.
type Table []Local

// ReadTable returns the addresses of the port that has the given sysfs folder. On
// InfiniBand that costs a firmware command, and on RoCE none.
func ReadTable(port sysfs.Dir) Table {
	// A table has up to 1,024 entries, and the kernel fills it from the start.
	const maxGap = 16
	var lid uint64
	if !isEthernet(port) {
		lid, _ = port.Uint("lid") // A port has none until the subnet manager has seen it.
	}
	var table Table
	for index, last := 0, 0; index <= min(last+maxGap, 255); index++ {
		gid := ReadGID(port, uint8(index))
		if !gid.IsValid() {
			continue
		}
		name := strconv.Itoa(index)
		kind := port.Value("gid_attrs/types/" + name)
		netdev := port.Value("gid_attrs/ndevs/" + name)
		table = append(table, Local{
			Addr:     Addr{GID: gid, LID: uint16(lid)},
			GIDIndex: uint8(index),
			Routed:   kind == "RoCE v2",
			Netdev:   netdev,
		})
		last = index
	}
	return table
}

// ReadGID returns one entry of a port's table, or the zero address if it is unused.
func ReadGID(port sysfs.Dir, index uint8) netip.Addr {
	text := port.Value("gids/" + strconv.Itoa(int(index))) // An unused entry is unreadable, or its second half is zero.
	gid, err := netip.ParseAddr(text)
	if err != nil || strings.HasSuffix(text, "0000:0000:0000:0000") {
		return netip.Addr{}
	}
	return gid.Unmap()
}

func isEthernet(port sysfs.Dir) bool { return port.Value("link_layer") == "Ethernet" }

// Source returns the address that datagrams on a route are sent from.
func (t Table) Source(r Route) (Local, bool) {
	for _, local := range t {
		if !r.Remote.GID.IsValid() || local.GIDIndex == r.GIDIndex {
			return local, true
		}
	}
	return Local{}, false
}

// Find returns the entry that others reach at a.
func (t Table) Find(a Addr) (Local, bool) {
	var found Local
	for _, local := range t {
		matches := local.GID == a.GID || (!a.GID.IsValid() && a.LID != 0 && local.LID == a.LID)
		if matches && !found.Routed {
			found = local
		}
	}
	return found, found.GID.IsValid()
}

// Nearest returns the entry that is best placed to reach remote, and the length of the
// prefix that the two share. That is -1 if no entry can reach it.
func (t Table) Nearest(remote Addr) (best Local, bits int) {
	bits = -1
	for _, local := range t {
		shared := local.sharedBits(remote)
		if shared > bits || (shared == bits && shared >= 0 && local.Routed && !best.Routed) {
			best, bits = local, shared
		}
	}
	return best, bits
}

func (l Local) sharedBits(remote Addr) int {
	switch {
	case (l.LID != 0) != (remote.LID != 0):
		return -1
	case !remote.GID.IsValid():
		return 0
	case l.GID.Is4() != remote.GID.Is4():
		return -1
	case l.LID == 0 && l.GID.IsLinkLocalUnicast() != remote.GID.IsLinkLocalUnicast():
		return -1
	}
	// The second half of a GID or an IPv6 address says nothing about the network.
	bits := min(l.GID.BitLen(), 64)
	for !netip.PrefixFrom(l.GID, bits).Contains(remote.GID) {
		bits--
	}
	return bits
}
