package doctor

import (
	"cmp"
	"fmt"
	"net/netip"
	"slices"
	"strconv"

	"rdmad/inventory"
)

// maxGIDGap is how many empty entries in a row end the search of a table, once it has given
// every address of its interface. A table has up to 1,024 entries, and is filled from the start.
const maxGIDGap = 32

// gidVariables tell libraries which entry to use.
var gidVariables = []string{"NCCL_IB_GID_INDEX", "NVSHMEM_IB_GID_INDEX", "UCX_IB_GID_INDEX", "MC_GID_INDEX"}

// A gid is an entry in a RoCE port's table of global identifiers.
type gid struct {
	index   int
	address netip.Addr
	// v2 means RoCE v2, which routers pass.
	v2 bool
	// netdev is the port's interface, or one on top of it such as a VLAN.
	netdev string
}

func (g gid) routable() bool { return g.v2 && !g.address.IsLinkLocalUnicast() }

func (g gid) String() string {
	if g.v2 {
		return g.address.String() + " with RoCE v2"
	}
	return g.address.String() + " with RoCE v1"
}

func (h *Host) readGIDs(p *port) []gid {
	dir := h.sys().Port(p.device.Name, p.Number)
	var gids []gid
	for index, last := 0, 0; ; index++ {
		name := strconv.Itoa(index)
		address, err := netip.ParseAddr(dir.Value("gids/" + name))
		if err != nil {
			return gids
		}
		// Some drivers give an empty entry a prefix, but none gives it a type.
		if version := dir.Value("gid_attrs/types/" + name); version != "" && !address.IsUnspecified() {
			gids = append(gids, gid{index, address.Unmap(), version == "RoCE v2", dir.Value("gid_attrs/ndevs/" + name)})
			last = index
		}
		// With no interface all is read, since a container's entries follow those of the host.
		if index-last >= maxGIDGap && p.Netdev != "" && len(gids) > 0 && len(lacking(gids, p.addresses)) == 0 {
			return gids
		}
	}
}

// lacking returns the addresses that have no entry.
func lacking(gids []gid, addresses []netip.Prefix) []netip.Prefix {
	return filter(addresses, func(a netip.Prefix) bool {
		return !slices.ContainsFunc(gids, func(g gid) bool { return g.address == a.Addr() })
	})
}

// bestGID returns the entry that a job should use: a routable one, and IPv4 before IPv6.
func (p *port) bestGID() (gid, bool) {
	routable := filter(p.gids, gid.routable)
	if len(routable) == 0 {
		return gid{}, false
	}
	return routable[max(0, slices.IndexFunc(routable, func(g gid) bool { return g.address.Is4() }))], true
}

var gidIndex = setting{
	name: "gid_index", title: "index of the routable GID",
	of: func(p *port) string {
		if g, ok := p.bestGID(); ok {
			return strconv.Itoa(g.index)
		}
		if len(p.gids) > 0 {
			return "none"
		}
		return ""
	},
	// Containers get whichever entries are free when they start.
	arbitrary: func(p *port) bool { return p.Netdev == "" },
	advice: "Give every rail the same kinds of address, in the same order. An address that changed while it " +
		"was in use leaves a gap: end the jobs, and set the interface down and up.",
}

func checkGIDs(n *node) []Finding {
	ports := filter(n.active, func(p *port) bool { return (p.isRoCE() && p.role != standby) || len(p.gids) > 0 })
	if len(ports) == 0 {
		return n.checkHiddenInterfaces()
	}
	var faults []Finding
	rails := n.rails()
	for _, p := range ports {
		faults = append(faults, p.checkGIDTable()...)
		for _, x := range n.expectations(p) {
			if x.GIDIndex != nil {
				faults = append(faults, p.checkGIDChoice(*x.GIDIndex, "the configuration", Fail)...)
			}
		}
		if !slices.Contains(rails, p) {
			continue
		}
		for _, name := range gidVariables {
			if index, err := strconv.Atoi(n.jobVariable(name)); err == nil && index >= 0 {
				faults = append(faults, p.checkGIDVariable(name, index)...)
			}
		}
	}
	return either(faults, gidIndex.check(n))
}

// checkHiddenInterfaces warns a container whose only ports are RoCE ports that it cannot address.
func (n *node) checkHiddenInterfaces() []Finding {
	hidden := filter(n.active, func(p *port) bool {
		return p.Transport == inventory.RoCE && p.Netdev == "" && !p.device.Switchdev
	})
	if len(hidden) == 0 || len(hidden) < len(n.active) {
		return skip("no active port uses RoCE through an interface of this network namespace")
	}
	return []Finding{{
		Status:  Warn,
		Message: "this network namespace has no interface, and so no GID, on " + namesOf(hidden),
		Advice:  "Give the container the host's network, a virtual function, or a macvlan on the adapter.",
	}}
}

func (p *port) checkGIDTable() []Finding {
	advice := "Remove the address and add it again. If the table is full, remove other addresses."
	// The kernel adds an IPv6 address only once it has proved to be unique.
	missing := filter(lacking(p.gids, p.addresses), func(a netip.Prefix) bool { return a.Addr().Is4() })
	switch {
	case len(missing) > 0:
		return []Finding{p.finding(Fail, advice, "the GID table lacks %s's address %v", p.Netdev, missing[0].Addr())}
	case len(p.gids) == 0:
		return []Finding{p.finding(Fail, "Enable RoCE on the adapter, and give it an address.", "the GID table is empty")}
	case p.device.Driver == "mlx4", p.device.Driver == "ocrdma": // Some of these adapters have only v1.
	case !slices.ContainsFunc(p.gids, func(g gid) bool { return g.v2 }):
		const advice = "Enable RoCE v2 in the adapter's firmware."
		return []Finding{p.finding(Warn, advice, "the port has only RoCE v1, which no router passes")}
	}
	return nil
}

// checkGIDVariable accepts any entry of a port that has no routable one, as on a single switch.
func (p *port) checkGIDVariable(name string, index int) []Finding {
	_, hasRoutable := p.bestGID()
	if !hasRoutable && slices.ContainsFunc(p.gids, func(g gid) bool { return g.index == index }) {
		return nil
	}
	return p.checkGIDChoice(index, name, Warn)
}

// checkGIDChoice checks the entry that somebody asks for. One that is not routable gets the given status.
func (p *port) checkGIDChoice(index int, who string, unroutable Status) []Finding {
	advice := fmt.Sprintf("Give %s an IP address.", cmp.Or(p.Netdev, "the port"))
	if best, ok := p.bestGID(); ok {
		advice = fmt.Sprintf("Use index %d, which is %v, or put the rail's addresses in order.", best.index, best)
	}
	switch i := slices.IndexFunc(p.gids, func(g gid) bool { return g.index == index }); {
	case i < 0:
		return []Finding{p.finding(Fail, advice, "%s asks for GID index %d, which is empty", who, index)}
	case !p.gids[i].routable():
		const format = "%s asks for GID index %d, which is %v and passes no router"
		return []Finding{p.finding(unroutable, advice, format, who, index, p.gids[i])}
	}
	return nil
}
