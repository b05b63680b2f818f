package links

import (
	"cmp"
	"context"
	"errors"
	"io/fs"
	"maps"
	"net/netip"
	"os"
	"slices"
	"strconv"
	"strings"
	"time"

	"golang.org/x/sys/unix"

	"rdmad/event"
	"rdmad/internal/kernel/sysfs"
	"rdmad/inventory"
)

// A reading is the state of a device at one time.
type reading struct {
	began  time.Time
	device inventory.Device
	// networks is by port. It lacks those that could not be read.
	networks map[int]network
	err      error
}

// A network is what lies under an Ethernet port.
type network struct {
	// ifindexes are those of the netdevs whose changes concern the port.
	ifindexes []int
	// inContainer is set if the port's netdev is in another network namespace.
	inContainer bool
	// members holds the members of the port's bond, by name. It is nil with no bond.
	members map[string]member
	// standby is set if another adapter carries the traffic of the port's bond.
	standby bool
	// addresses says, under codes such as "eth0/IPv4", whether the port has a GID for
	// such an address. It lacks interfaces that no longer exist, and is empty in standby.
	addresses map[string]bool
}

// A member is one link of a bond.
type member struct {
	up bool
	// rate is in Gb/s, or 0 if it is not known.
	rate float64
}

// read reads d. addresses lists, by port, the addresses that it once had.
func (s *Source) read(ctx context.Context, d inventory.Device, addresses map[int][]string) reading {
	began := time.Now()
	d, err := s.scanner.Read(ctx, d)
	if errors.Is(err, sysfs.ErrHung) {
		return reading{began: began, device: d, err: err}
	}
	networks, networkErr := sysfs.Read(ctx, &s.guard, d.ID, func() (map[int]network, error) {
		networks := map[int]network{}
		var errs []error
		for _, p := range d.Ports {
			n, err := readNetwork(s.scanner.Sys, &d, p, addresses[p.Number])
			if err != nil {
				errs = append(errs, err)
				continue
			}
			networks[p.Number] = n
		}
		return networks, errors.Join(errs...)
	})
	return reading{began: began, device: d, networks: networks, err: cmp.Or(err, networkErr)}
}

// readNetwork reads what lies under p. had lists the addresses that p once had.
func readNetwork(sys sysfs.Dir, d *inventory.Device, p inventory.Port, had []string) (network, error) {
	var n network
	if p.Netdev == "" {
		// The folder stays, and looks empty, while its netdev is in another namespace.
		n.inContainer = canMove(d, p) && sys.Function(d.PCI).Join("net").Exists()
		return n, nil
	}
	netdevs := sys.Join("class/net")
	here := n.follow(netdevs, p.Netdev)
	if !here || d.Transient || p.Transport == inventory.InfiniBand {
		return n, nil
	}
	members, err := readBond(netdevs, p.Netdev)
	if err != nil {
		return n, err
	}
	n.members = members
	for name := range members {
		n.follow(netdevs, name)
	}
	if p.Transport != inventory.RoCE || p.State != inventory.PortActive {
		return n, nil
	}
	n.addresses = map[string]bool{}
	n.standby = standsBy(sys, d, p.Netdev)
	if n.standby {
		return n, nil
	}
	for _, code := range had {
		netdev, _, _ := strings.Cut(code, "/")
		if here := n.follow(netdevs, netdev); here {
			n.addresses[code] = false
		}
	}
	err = readGIDs(sys.Port(d.Name, p.Number), n.addresses, func(netdev string) bool {
		if netdev == p.Netdev {
			return true
		}
		// A container's interface has a name that means nothing here.
		isUpper := netdevs.Join(p.Netdev).Link("upper_"+netdev) != ""
		return isUpper && n.follow(netdevs, netdev)
	})
	return n, err
}

// follow adds a netdev to n.ifindexes, and reports whether this namespace has it.
func (n *network) follow(netdevs sysfs.Dir, netdev string) bool {
	index, err := netdevs.Join(netdev).Uint("ifindex")
	if err != nil {
		return false
	}
	n.ifindexes = append(n.ifindexes, int(index))
	return true
}

// canMove reports whether p goes down, and stays registered, when its netdev changes
// network namespace. An InfiniBand port stays up, and a software device is deleted.
func canMove(d *inventory.Device, p inventory.Port) bool { return onBus(d) && p.Ethernet() }

// mayBeMoving reports whether p may be down only because its netdev is on its way into
// or out of a container. A netdev that has lost its link is still here, and enabled.
// The file is read without the driver or the rtnetlink lock, so this cannot hang.
func mayBeMoving(sys sysfs.Dir, d *inventory.Device, p inventory.Port) bool {
	if !canMove(d, p) {
		return false
	}
	netdev := sys.Join("class/net", p.Netdev)
	if p.Netdev == "" || !netdev.Exists() {
		return true
	}
	flags, err := netdev.Uint("flags")
	return err == nil && flags&unix.IFF_UP == 0
}

// standsBy reports whether netdev is a bond whose one active member is not under d.
// The kernel moves the bond's GIDs to that member's device.
func standsBy(sys sysfs.Dir, d *inventory.Device, netdev string) bool {
	netdevs := sys.Join("class/net")
	active := netdevs.Join(netdev).Value("bonding/active_slave") // No bond has no member.
	if active == "" || !onBus(d) {
		return false
	}
	// A device also serves the functions of its card that gave up their own for the bond.
	function := netdevs.Join(active).Link("device")
	return function != d.PCI && (event.Slot(function) != d.Card || sys.Function(function).Join("infiniband").Exists())
}

// readBond returns nil if netdev is no bond.
func readBond(netdevs sysfs.Dir, netdev string) (map[string]member, error) {
	names, err := netdevs.Join(netdev).Text("bonding/slaves")
	if errors.Is(err, fs.ErrNotExist) {
		return nil, nil
	}
	members := map[string]member{}
	for name := range strings.FieldsSeq(names) {
		status, err := netdevs.Join(name).Text("bonding_slave/mii_status")
		if err != nil && !errors.Is(err, fs.ErrNotExist) {
			return nil, err
		}
		m := member{up: status == "up" || status == "going down"}
		if m.up {
			megabits, _ := netdevs.Join(name).Uint("speed") // An unknown speed is -1, or an error.
			m.rate = float64(megabits) / 1000
		}
		members[name] = m
	}
	return members, err
}

// readGIDs marks the addresses that a port has GIDs for, on the netdevs that are
// ours. The kernel fills a table of up to 1,024 slots from the front, so a run of
// empty ones ends the search unless an address is still unaccounted for.
func readGIDs(port sysfs.Dir, addresses map[string]bool, ours func(netdev string) bool) error {
	const run = 8
	allFound := func() bool { return !slices.Contains(slices.Collect(maps.Values(addresses)), false) }
	empty := 0
	for slot := 0; empty < run || !allFound(); slot++ {
		text, err := port.Text("gids/" + strconv.Itoa(slot))
		if errors.Is(err, fs.ErrNotExist) {
			_, err = os.Stat(string(port)) // The table has ended, unless the device has.
			return err
		}
		if err != nil {
			return err
		}
		gid, err := netip.ParseAddr(text)
		if err != nil || gid.IsUnspecified() {
			empty++
			continue
		}
		empty = 0
		if gid.IsLinkLocalUnicast() && !gid.Is4In6() {
			continue
		}
		family := "IPv6"
		if gid.Is4In6() {
			family = "IPv4"
		}
		// This fails if the slot has just been emptied.
		if netdev, err := port.Text("gid_attrs/ndevs/" + strconv.Itoa(slot)); err == nil && ours(netdev) {
			addresses[netdev+"/"+family] = true
		}
	}
	return nil
}
