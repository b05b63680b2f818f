package inventory

import (
	"context"
	"fmt"
	"maps"
	"regexp"
	"slices"

	"rdmad/event"
	"rdmad/internal/kernel/sysfs"
)

// In switchdev mode, an mlx5 device has a port for each port of the card's embedded
// switch: one for every function that could ever be created, and then the uplink. Only
// netlink tells which is which.

// A switchLayout is the answer of [Scanner.Netdevs] for one device.
type switchLayout struct {
	// netdevs has the interface of each port that has one.
	netdevs map[int]string
	// cardNetdevs names the interfaces that the card had then. The answer holds while
	// they stay the same.
	cardNetdevs []string
}

// inSwitchdevMode reports whether d's ports are those of an embedded switch. They have
// no table of GIDs.
func (s *Scanner) inSwitchdevMode(d *Device, ports int) bool {
	first := s.Sys.Port(d.Name, 1)
	if d.Driver != "mlx5" || ports < 2 || first.Join("gids/0").Exists() {
		return false
	}
	layer := first.Value("link_layer")
	return layer == "Ethernet"
}

// listSwitchPorts makes the uplinks d's ports, and the others its representors.
func (s *Scanner) listSwitchPorts(ctx context.Context, d *Device) error {
	netdevs, err := s.switchNetdevs(ctx, d)
	if err != nil {
		return fmt.Errorf("list the ports of the embedded switch: %w", err)
	}
	d.Switchdev = true
	d.Ports = []Port{}
	d.Representors = nil
	for _, number := range slices.Sorted(maps.Keys(netdevs)) {
		name := netdevs[number]
		netdev := s.Sys.Netdev(name)
		switch {
		case !netdev.Exists():
		case isRepresentor(netdev):
			d.Representors = append(d.Representors, Representor{Port: number, Netdev: name, Function: represented(netdev)})
		default:
			d.Ports = append(d.Ports, Port{Number: number, Transport: RoCE, State: PortUnknown, Netdev: name})
		}
	}
	if len(d.Ports) == 1 {
		d.Ports[0].Netdev = s.offloadedBond(d, d.Ports[0].Netdev)
	}
	return nil
}

// switchNetdevs returns the interfaces under d's ports. A switch can have hundreds of
// ports, so the kernel is asked only when an interface of the card has come, gone or been
// renamed.
func (s *Scanner) switchNetdevs(ctx context.Context, d *Device) (map[int]string, error) {
	var cardNetdevs []string
	for _, function := range functionsOf(d.Card) {
		cardNetdevs = append(cardNetdevs, s.Sys.Function(function).Join("net").Names()...)
	}
	index := d.Index
	s.mu.Lock()
	known, ok := s.layouts[index]
	s.mu.Unlock()
	if ok && slices.Equal(known.cardNetdevs, cardNetdevs) {
		return known.netdevs, nil
	}

	netdevs, err := sysfs.Read(ctx, &s.guard, guardKey(d), func() (map[int]string, error) { return s.Netdevs(ctx, index) })
	if err != nil {
		return nil, err
	}
	// A new representor's interface appears before its port has it.
	assigned := slices.Collect(maps.Values(netdevs))
	unassigned := func(name string) bool { return !slices.Contains(assigned, name) }
	if slices.ContainsFunc(cardNetdevs, unassigned) && (!ok || known.cardNetdevs != nil) {
		cardNetdevs = nil // The next read asks once more.
	}
	s.mu.Lock()
	defer s.mu.Unlock()
	if s.layouts == nil {
		s.layouts = map[uint32]switchLayout{}
	}
	s.layouts[index] = switchLayout{netdevs: netdevs, cardNetdevs: cardNetdevs}
	return netdevs, nil
}

// offloadedBond returns the bond that d's uplink stands for, or else the uplink. A card
// offloads a bond by removing the RDMA devices of all members but one.
func (s *Scanner) offloadedBond(d *Device, uplink string) string {
	bond := s.Sys.Netdev(uplink).Link("master")
	if bond == "" {
		return uplink
	}
	for _, member := range s.Sys.Netdev(bond).Fields("bonding/slaves") {
		function := s.Sys.Netdev(member).Link("device")
		if function != d.PCI && event.Slot(function) == d.Card && !hasRDMADevice(s.Sys, function) {
			return bond
		}
	}
	return uplink
}

// representorName matches the phys_port_name of a representor: of a physical function
// (pf0), a virtual function (pf0vf3) or a subfunction (pf0sf88), which may belong to
// another host (c1pf0vf3). An uplink's is p0.
var representorName = regexp.MustCompile(`^(c\d+)?pf\d+(?:([vs]f)(\d+))?$`)

func isRepresentor(netdev sysfs.Dir) bool {
	name := netdev.Value("phys_port_name") // Other interfaces refuse the read.
	return representorName.MatchString(name)
}

// represented returns the name on its bus of the function that a representor stands for,
// or "" if it is not on this host.
func represented(netdev sysfs.Dir) string {
	name := netdev.Value("phys_port_name")
	match := representorName.FindStringSubmatch(name)
	if match == nil || match[1] != "" {
		return ""
	}
	parent := netdev.Join("device")
	kind, number := match[2], match[3]
	switch kind {
	case "vf":
		return parent.Link("virtfn" + number)
	case "sf":
		for _, child := range parent.Names() {
			if !isSubfunction(child) {
				continue
			}
			if parent.Join(child).Value("sfnum") == number {
				return child
			}
		}
	}
	return ""
}
