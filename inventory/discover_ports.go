package inventory

import (
	"context"
	"errors"
	"fmt"
	"os"
	"slices"
	"strconv"
	"strings"

	"rdmad/internal/kernel/sysfs"
)

// Read returns d with its ports as they are now. That costs a firmware command for each
// port, and a few more if it is active. With an error, the ports that could not be read
// are [PortUnknown].
func (s *Scanner) Read(ctx context.Context, d Device) (Device, error) {
	if d.Ports == nil && d.Driver == "mlx5" && !d.Transient {
		// A card that cannot give its product data may still have ports to watch.
		d.Managed, _ = sysfs.Read(ctx, &s.guard, d.Card, func() (bool, error) { return s.managed(d.Card), nil })
	}
	if err := s.listPorts(ctx, &d); err != nil {
		d.Ports = slices.Clone(d.Ports)
		for i, p := range d.Ports {
			d.Ports[i] = Port{Number: p.Number, Transport: p.Transport, State: PortUnknown, Netdev: p.Netdev}
		}
		return d, err
	}
	name, ports := d.Name, slices.Clone(d.Ports)
	queried, err := sysfs.Read(ctx, &s.guard, guardKey(&d), func() ([]Port, error) {
		var errs []error
		for i := range ports {
			errs = append(errs, s.queryPort(name, &ports[i]))
		}
		return ports, errors.Join(errs...)
	})
	if queried != nil {
		d.Ports = queried
	}
	return d, err
}

func guardKey(d *Device) string { return strconv.Itoa(int(d.Index)) }

// managed reports whether any function of a slot is marked as managed by firmware.
// Only root can tell.
func (s *Scanner) managed(slot string) bool {
	for _, function := range functionsOf(slot) {
		vpd, _ := s.Query(s.Sys.Function(function), "vpd")
		if strings.Contains(vpd, "SMDL=SW_MNG") {
			return true
		}
	}
	return false
}

// listPorts replaces d's ports and representors. The ports' states are left unknown.
func (s *Scanner) listPorts(ctx context.Context, d *Device) error {
	dir := s.Sys.Device(d.Name)
	entries, err := os.ReadDir(string(dir.Join("ports")))
	if err != nil {
		return err
	}
	if s.inSwitchdevMode(d, len(entries)) {
		return s.listSwitchPorts(ctx, d)
	}
	d.Ports = make([]Port, 0, len(entries))
	for _, entry := range entries {
		number, err := strconv.Atoi(entry.Name())
		if err != nil || number == 0 { // Port 0 is a switch's own.
			continue
		}
		layer := s.Sys.Port(d.Name, number).Value("link_layer")
		d.Ports = append(d.Ports, Port{
			Number:    number,
			Transport: transport(d.Protocol, layer),
			State:     PortUnknown,
			Netdev:    s.netdev(dir, number),
		})
	}
	slices.SortFunc(d.Ports, func(a, b Port) int { return a.Number - b.Number })
	return nil
}

// transport needs the link layer because the protocol is only the first port's.
func transport(protocol, linkLayer string) Transport {
	switch {
	case protocol == "iw":
		return IWARP
	case linkLayer == "InfiniBand":
		return InfiniBand
	case linkLayer == "Ethernet", protocol == "roce":
		return RoCE
	case protocol == "":
		return EFA
	}
	return InfiniBand
}

// netdev returns the interface under a port, if this network namespace has it.
// For a bonded device that is the bond.
func (s *Scanner) netdev(device sysfs.Dir, port int) string {
	isAdapter := device.Link("device") != ""
	for _, file := range []string{"parent", fmt.Sprintf("ports/%d/gid_attrs/ndevs/0", port)} {
		name := device.Value(file)
		// A container is shown the host's name, which its own veth can have too.
		isNamesake := isAdapter && isVirtualLink(s.Sys.Netdev(name))
		if name != "" && s.Sys.Netdev(name).Exists() && !isNamesake {
			return name
		}
	}
	return FunctionNetdev(device.Join("device"), port)
}

// isVirtualLink reports whether an interface hands its packets to another, as a veth or a macvlan does.
func isVirtualLink(netdev sysfs.Dir) bool {
	index, _ := netdev.Uint("ifindex")
	link, err := netdev.Uint("iflink")
	return err == nil && link != index
}

// FunctionNetdev returns the interface of a PCI function's own port, or "" if it has none
// in this network namespace. That is never a bond, nor a representor.
func FunctionNetdev(function sysfs.Dir, port int) string {
	// A parent's name sorts before those of its IPoIB children.
	for _, name := range function.Join("net").Names() {
		netdev := function.Join("net", name)
		index, err := netdev.Uint("dev_port")
		if err == nil && int(index) == port-1 && !isRepresentor(netdev) {
			return name
		}
	}
	return ""
}

// queryPort asks the driver for p's state and rate.
func (s *Scanner) queryPort(device string, p *Port) error {
	dir := s.Sys.Port(device, p.Number)
	text, err := s.Query(dir, "state")
	if err != nil {
		return err
	}
	p.State = ParsePortState(text)
	switch p.State {
	case PortUnknown:
		return fmt.Errorf("read %s: %q is no port state", dir.Join("state"), text)
	case PortActive:
		s.queryRate(dir, p)
	default:
	}
	return nil
}

// queryRate sets an active port's rate and width, as far as they are known.
func (s *Scanner) queryRate(port sysfs.Dir, p *Port) {
	// A driver that knows no width refuses to give a rate, which is no fault.
	text, _ := s.Query(port, "rate")
	_, _ = fmt.Sscanf(text, "%g Gb/sec (%dX", &p.Rate, &p.Width)
	if p.Transport == InfiniBand || p.Netdev == "" {
		return
	}
	// Drivers translate Ethernet's speeds into InfiniBand's, and make up a rate and a
	// width for those that they cannot translate.
	if rate, ok := s.NetdevRate(p.Netdev); ok && rate != p.Rate {
		p.Rate, p.Width = rate, 0
	}
}

// NetdevRate returns an Ethernet interface's speed in Gb/s, which is 0 if its driver does
// not know it. A bond's is the sum of the members that can send. It reports false if the
// driver does not answer. It can hang in the driver.
func (s *Scanner) NetdevRate(netdev string) (rate float64, ok bool) {
	text, _ := s.Query(s.Sys.Netdev(netdev), "speed") // No text is no number.
	megabits, err := strconv.Atoi(text)
	return float64(max(megabits, 0)) / 1000, err == nil
}

// PhysicalNetdevs returns the interfaces that p's cables are plugged into: the members of
// its bond, or else its own. The name is "" for a port that has none.
func PhysicalNetdevs(root sysfs.Dir, p Port) []string {
	if p.Netdev != "" && root.Netdev(p.Netdev).Join("bonding").Exists() {
		return root.Netdev(p.Netdev).Fields("bonding/slaves")
	}
	return []string{p.Netdev}
}
