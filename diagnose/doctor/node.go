package doctor

import (
	"cmp"
	"context"
	"fmt"
	"net/netip"
	"slices"
	"strings"
	"sync"
	"time"

	"rdmad/eventsrc/links"
	"rdmad/internal/kernel/dcb"
	"rdmad/internal/kernel/route"
	"rdmad/internal/kernel/sysfs"
	"rdmad/inventory"
)

// A node is what the checks work on. All that an adapter's firmware answers has been read into it.
type node struct {
	*Host
	cfg Config
	// kernelLog is [Host.KernelLog], read once.
	kernelLog func() (string, error)
	// listed are all the devices that are not excluded.
	listed []inventory.Device
	// devices are those that a job which starts here would use.
	devices []inventory.Device
	// ports are those of devices, in any state.
	ports []*port
	// active are the ports that are up and offer RDMA, and whose drivers answered.
	active []*port
	routes []route.Route
	gpus   []gpu
}

// A port is one port of a device, with its settings.
type port struct {
	inventory.Port
	device *inventory.Device
	// err is why the settings could not be read.
	err error
	// model is the same for adapters of one kind.
	model string
	// socket is as [Host.socketOf].
	socket string
	role   role
	// plain marks an Ethernet port whose RoCE is disabled. Its device serves only raw packets, as for DPDK.
	plain bool

	// ifindex, mtu and addresses are those of Netdev. Link-local addresses are left out.
	ifindex   int
	mtu       int
	addresses []netip.Prefix
	// stack is as [Host.stackOn].
	stack []int
	// wires are the physical interfaces: Netdev, or a bond's members.
	wires []string

	// downReason is the driver's, or empty.
	downReason string

	gids []gid
	// dcb is nil if the driver does not tell.
	dcb *dcb.Settings
	// oddWires are the members of a bond whose DCB settings differ from dcb.
	oddWires []string
	// pause is "on" or "off" for flow control of the whole link, or empty if unknown.
	pause string
	// ecn is nil if the driver does not tell.
	ecn *ecn
	// links are those of the PCIe path, the adapter's own first.
	links   []link
	modules []module
	// before and after are two samples of the counters.
	before, after map[string]uint64
	// elapsed is the time between them.
	elapsed time.Duration
}

func readNode(ctx context.Context, h *Host, cfg Config) (*node, error) {
	listed, err := h.Scanner.List(ctx, nil)
	if err != nil {
		return nil, err
	}
	n := &node{Host: h, cfg: cfg, kernelLog: sync.OnceValues(h.KernelLog)}
	n.listed = slices.DeleteFunc(listed, func(d inventory.Device) bool { return cfg.Excludes(&d) })
	n.devices = n.forJobs()
	n.gpus = h.readGPUs()
	n.routes, _ = h.Routes() // Without them, no port is taken for the frontend.

	ports := make([][]*port, len(n.devices))
	var reads sync.WaitGroup
	for i := range n.devices {
		reads.Go(func() { ports[i] = n.readDevice(ctx, &n.devices[i]) })
	}
	reads.Wait()
	n.ports = slices.Concat(ports...)
	n.active = filter(n.ports, func(p *port) bool { return p.err == nil && p.State == inventory.PortActive && !p.plain })
	n.assignRoles()
	return n, ctx.Err()
}

// forJobs picks the devices to examine. A container sees all of its host's, but is given some.
// A host's virtual functions are there for its guests.
func (n *node) forJobs() []inventory.Device {
	unused := func(d inventory.Device) bool { return d.Transient }
	if n.inContainer() {
		files := n.verbsFiles()
		unused = func(d inventory.Device) bool { return files[d.Name] == "" || !n.Root.Join(files[d.Name]).Exists() }
	}
	if used := slices.DeleteFunc(slices.Clone(n.listed), unused); len(used) > 0 {
		return used
	}
	return slices.Clone(n.listed)
}

// readDevice brings d up to date, and returns its ports.
func (n *node) readDevice(ctx context.Context, d *inventory.Device) []*port {
	read, err := n.Scanner.Read(ctx, *d)
	*d = read
	if d.Managed || n.mayBeManaged(d) {
		return nil
	}
	var guard sysfs.Guard
	var ports []*port
	for _, state := range d.Ports {
		p := &port{Port: state, device: d, err: err}
		if err == nil {
			complete, err := sysfs.Read(ctx, &guard, d.ID, func() (*port, error) {
				p := n.readPort(d, state)
				n.measure(p)
				return p, nil
			})
			p.err = err
			p = cmp.Or(complete, p)
		}
		ports = append(ports, p)
	}
	return ports
}

// mayBeManaged recognises, for a user who cannot read its product data, the adapter that
// manages a GPU board's NVLink switches. It has four InfiniBand functions.
func (n *node) mayBeManaged(d *inventory.Device) bool {
	if d.Driver != "mlx5" || d.Transient || len(d.Ports) == 0 || d.Ports[0].Transport != inventory.InfiniBand {
		return false
	}
	functions := filter(n.listed, func(other inventory.Device) bool { return other.Card == d.Card && !other.Transient })
	return d.Card != "" && len(functions) >= 4 && !n.capable(capSysAdmin)
}

// readPort can hang in the driver.
func (h *Host) readPort(d *inventory.Device, state inventory.Port) *port {
	p := &port{Port: state, device: d, model: h.modelOf(d), socket: h.socketOf(d, state.Number)}
	p.plain = p.Transport == inventory.RoCE && !d.Switchdev && !h.sys().Port(d.Name, p.Number).Join("gids/0").Exists()
	if p.Netdev != "" {
		netdev := h.sys().Netdev(p.Netdev)
		p.ifindex = number(netdev, "ifindex")
		p.mtu = number(netdev, "mtu")
		p.addresses = h.Addresses(p.Netdev)
		p.stack = h.stackOn(p.Netdev)
		p.wires = inventory.PhysicalNetdevs(h.sys(), state)
	}
	if p.State != inventory.PortActive {
		if p.Netdev != "" {
			p.downReason, _ = h.DownReason(p.Netdev) // Few drivers tell.
		}
		return p
	}
	p.links = h.readLinks(d)
	if p.Transport == inventory.RoCE {
		p.gids = h.readGIDs(p)
		h.readFlowControl(p)
	}
	return p
}

// modelOf returns the board's id, which tells a card with one port from one with two, or
// else the PCI ids.
func (h *Host) modelOf(d *inventory.Device) string {
	if board := h.sys().Device(d.Name).Value("board_id"); board != "" {
		return board
	}
	if d.PCI == "" {
		return d.Driver
	}
	function := h.sys().Function(d.PCI)
	return strings.ReplaceAll(function.Value("vendor")+":"+function.Value("device"), "0x", "")
}

// roce returns the active RoCE ports whose interfaces this network namespace has.
func (n *node) roce() []*port { return filter(n.active, (*port).isRoCE) }

func (p *port) isRoCE() bool {
	return p.Transport == inventory.RoCE && p.Netdev != "" && !p.device.Switchdev
}

// expectations returns those that are about p.
func (n *node) expectations(p *port) []links.Expectation {
	return filter(n.cfg.Expect, func(x links.Expectation) bool { return x.Covers(p.device, p.Number) })
}

// finding returns a fault of p.
func (p *port) finding(status Status, advice, format string, args ...any) Finding {
	message := fmt.Sprintf(format, args...)
	if len(p.device.Ports) > 1 {
		message = fmt.Sprintf("port %d: %s", p.Number, message)
	}
	return Finding{Status: status, Device: p.device.Name, Message: message, Advice: advice}
}

func namesOf(ports []*port) string {
	var names []string
	for _, p := range ports {
		names = append(names, p.device.Name)
	}
	return distinct(names)
}

func filter[T any](all []T, keep func(T) bool) []T {
	return slices.DeleteFunc(slices.Clone(all), func(item T) bool { return !keep(item) })
}

// groupBy keeps the order of the ports. It leaves out those whose key is empty.
func groupBy(ports []*port, key func(*port) string) [][]*port {
	var groups [][]*port
	index := map[string]int{}
	for _, p := range ports {
		k := key(p)
		if i, seen := index[k]; seen {
			groups[i] = append(groups[i], p)
		} else if k != "" {
			index[k] = len(groups)
			groups = append(groups, []*port{p})
		}
	}
	return groups
}
