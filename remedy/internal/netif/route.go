package netif

import (
	"encoding/binary"
	"fmt"
	"net/netip"
	"slices"

	"github.com/mdlayher/netlink"
	"golang.org/x/sys/unix"

	kernelroute "rdmad/internal/kernel/route"
)

// rtaNextHopID is RTA_NH_ID, by which a route names a next hop object.
const rtaNextHopID = 30

// A route is an entry of a routing table.
type route message[unix.RtMsg]

// eachRoute streams the IPv4 and IPv6 routes of all tables.
func eachRoute(each func(route)) error {
	for _, family := range []uint8{unix.AF_INET, unix.AF_INET6} {
		err := dump(unix.RTM_GETROUTE, unix.RtMsg{Family: family}, func(m message[unix.RtMsg]) {
			// A kernel that lacks IPv6 answers with the other families.
			if m.header.Family == family {
				each(route(m))
			}
		})
		if err != nil {
			return err
		}
	}
	return nil
}

// DefaultRoute returns the name of one of ls that has a default route, for IPv4 or
// IPv6 and in any table, or "" if none has.
func (ls Links) DefaultRoute() (string, error) {
	var name string
	err := eachRoute(func(r route) {
		if link, ok := ls.withIndex(r.links()...); ok && r.isDefault() {
			name = link.Name
		}
	})
	return name, err
}

func (r route) isDefault() bool { return r.header.Dst_len == 0 && r.header.Type == unix.RTN_UNICAST }

// isDirect reports whether r needs no gateway, and so no other route.
func (r route) isDirect() bool {
	return !slices.ContainsFunc([]uint16{unix.RTA_GATEWAY, unix.RTA_VIA, unix.RTA_MULTIPATH, rtaNextHopID}, r.attrs.has)
}

// links returns the indexes of the links that r leaves by.
func (r route) links() []uint32 {
	var links []uint32
	if r.attrs.has(unix.RTA_OIF) {
		links = append(links, r.attrs.uint32(unix.RTA_OIF))
	}
	for _, hop := range r.hops() {
		links = append(links, hop.Interface())
	}
	return links
}

// hops returns those of a multipath route. They share r's memory.
func (r route) hops() []kernelroute.Hop { return kernelroute.Hops(r.attrs.bytes(unix.RTA_MULTIPATH)) }

// secondsLeft returns how long r has to live, or 0 if it does not expire.
func (r route) secondsLeft() uint32 {
	// The third field of struct rta_cacheinfo counts hundredths of a second.
	const offset, perSecond = 8, 100
	info := r.attrs.bytes(unix.RTA_CACHEINFO)
	if len(info) < offset+4 {
		return 0
	}
	ticks := int32(binary.NativeEndian.Uint32(info[offset:]))
	if ticks == 0 {
		return 0
	}
	return uint32(max(1, ticks/perSecond))
}

// isConfigured reports whether someone added r, and may not add it again.
func (r route) isConfigured() bool {
	switch {
	case r.header.Flags&unix.RTM_F_CLONED != 0:
		return false
	case r.header.Protocol == unix.RTPROT_KERNEL:
		// Scripts copy a subnet's route to other tables with its protocol.
		return r.header.Type == unix.RTN_UNICAST && r.secondsLeft() == 0
	}
	return !slices.Contains(dynamicProtocols, r.header.Protocol)
}

// dynamicProtocols learn their routes again when a link comes back. A route that is
// put back for them might never be withdrawn.
var dynamicProtocols = []uint8{
	unix.RTPROT_REDIRECT, unix.RTPROT_RA, unix.RTPROT_GATED, unix.RTPROT_MRT, unix.RTPROT_ZEBRA,
	unix.RTPROT_BIRD, unix.RTPROT_XORP, unix.RTPROT_BABEL, unix.RTPROT_OPENR, unix.RTPROT_BGP,
	unix.RTPROT_ISIS, unix.RTPROT_OSPF, unix.RTPROT_RIP, unix.RTPROT_EIGRP,
}

// addRequest returns the request that adds r again. It changes r.
func (r route) addRequest() netlink.Message {
	// The other flags tell of the link's state, and the kernel rejects them.
	r.header.Flags &= unix.RTNH_F_ONLINK
	for _, hop := range r.hops() {
		hop.KeepFlags(unix.RTNH_F_ONLINK)
	}
	if seconds := r.secondsLeft(); seconds > 0 {
		expires := netlink.Attribute{Type: unix.RTA_EXPIRES, Data: binary.NativeEndian.AppendUint32(nil, seconds)}
		r.attrs = append(r.attrs, expires)
	}
	r.attrs = r.attrs.without(unix.RTA_CACHEINFO)
	if r.attrs.has(rtaNextHopID) {
		// A dump spells the object out, and a request must only name it.
		r.header.Flags = 0
		r.attrs = r.attrs.without(unix.RTA_OIF, unix.RTA_GATEWAY, unix.RTA_VIA, unix.RTA_MULTIPATH,
			unix.RTA_ENCAP, unix.RTA_ENCAP_TYPE)
	}
	return message[unix.RtMsg](r).request(unix.RTM_NEWROUTE, netlink.Create|netlink.Append)
}

func (r route) String() string {
	destination := "default"
	if addr, ok := netip.AddrFromSlice(r.attrs.bytes(unix.RTA_DST)); ok {
		destination = netip.PrefixFrom(addr, int(r.header.Dst_len)).String()
	}
	return fmt.Sprintf("route %s in table %d", destination, r.attrs.uint32(unix.RTA_TABLE))
}
