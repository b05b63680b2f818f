// Package route asks the kernel about IPv4 routes. It sends no packet, and needs no privilege.
package route

import (
	"fmt"
	"net/netip"

	"github.com/mdlayher/netlink"
	"golang.org/x/sys/unix"
)

// A Route is what rdmad needs to know of one.
type Route struct {
	// Interfaces are the indexes of those through which it leads. A multipath route has several.
	Interfaces []int
	// Gateway means that it leads through a router.
	Gateway bool
	// Default means that it is a default route of the main table.
	Default bool
	// Metric orders routes to one destination. The lowest wins.
	Metric uint32
}

// Lookup returns the route that the rules choose for a packet, as `ip route get TO from FROM` does.
func Lookup(from, to netip.Addr) (Route, error) {
	request := netlink.NewAttributeEncoder()
	request.Bytes(unix.RTA_SRC, from.AsSlice())
	request.Bytes(unix.RTA_DST, to.AsSlice())
	attrs, err := request.Encode()
	if err != nil {
		return Route{}, err
	}
	header := [unix.SizeofRtMsg]byte{unix.AF_INET, 32, 32}
	routes, err := get(netlink.Request, append(header[:], attrs...))
	if err != nil || len(routes) == 0 {
		return Route{}, fmt.Errorf("find the route from %v to %v: %w", from, to, err)
	}
	return routes[0], nil
}

// List returns the routes of every table.
func List() ([]Route, error) {
	header := [unix.SizeofRtMsg]byte{unix.AF_INET}
	return get(netlink.Request|netlink.Dump, header[:])
}

func get(flags netlink.HeaderFlags, request []byte) ([]Route, error) {
	conn, err := netlink.Dial(unix.NETLINK_ROUTE, nil)
	if err != nil {
		return nil, err
	}
	defer conn.Close()
	header := netlink.Header{Type: unix.RTM_GETROUTE, Flags: flags}
	replies, err := conn.Execute(netlink.Message{Header: header, Data: request})
	if err != nil {
		return nil, err
	}
	routes := make([]Route, len(replies))
	for i, reply := range replies {
		routes[i], err = parse(reply.Data)
		if err != nil {
			return nil, err
		}
	}
	return routes, nil
}

func parse(b []byte) (Route, error) {
	if len(b) < unix.SizeofRtMsg {
		return Route{}, fmt.Errorf("a route of %d bytes is too short", len(b))
	}
	attrs, err := netlink.NewAttributeDecoder(b[unix.SizeofRtMsg:])
	if err != nil {
		return Route{}, err
	}
	prefixLen, table := b[1], b[4]
	r := Route{Default: prefixLen == 0 && table == unix.RT_TABLE_MAIN}
	for attrs.Next() {
		switch attrs.Type() {
		case unix.RTA_OIF:
			r.Interfaces = append(r.Interfaces, int(attrs.Uint32()))
		case unix.RTA_GATEWAY, unix.RTA_VIA:
			r.Gateway = true
		case unix.RTA_PRIORITY:
			r.Metric = attrs.Uint32()
		case unix.RTA_MULTIPATH:
			for _, hop := range Hops(attrs.Bytes()) {
				r.Interfaces = append(r.Interfaces, int(hop.Interface()))
				r.Gateway = r.Gateway || hop.hasGateway()
			}
		}
	}
	return r, attrs.Err()
}
