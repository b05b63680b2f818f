package route

import (
	"encoding/binary"

	"golang.org/x/sys/unix"
)

// A Hop is one way of a multipath route: a struct rtnexthop and its attributes.
type Hop []byte

// Hops splits the value of RTA_MULTIPATH, up to any malformed hop. They share its memory.
func Hops(b []byte) []Hop {
	var hops []Hop
	for len(b) >= unix.SizeofRtNexthop {
		length := int(binary.NativeEndian.Uint16(b))
		if length < unix.SizeofRtNexthop || length > len(b) {
			break
		}
		hops = append(hops, b[:length])
		b = b[length:]
	}
	return hops
}

// Offsets in a struct rtnexthop.
const (
	flagsOffset     = 2
	interfaceOffset = 4
)

// Interface returns the index of the interface through which h leads.
func (h Hop) Interface() uint32 { return binary.NativeEndian.Uint32(h[interfaceOffset:]) }

// KeepFlags clears the flags that are not in mask.
func (h Hop) KeepFlags(mask uint8) { h[flagsOffset] &= mask }

func (h Hop) hasGateway() bool { return len(h) > unix.SizeofRtNexthop }
