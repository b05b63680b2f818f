package inventory

import (
	"strings"

	"rdmad/event"
	"rdmad/internal/kernel/nldev"
)

// A Device is an RDMA device as it was last seen. Once in an [Inventory], a
// Device and its ports are never changed.
type Device struct {
	// ID outlasts renames and reboots, and no two devices share one: the address
	// of the device's own PCI function, or else its node GUID.
	ID   string `json:"id"`
	Name string `json:"name"`
	// Index is the kernel's number for this registration of the device.
	Index uint32 `json:"index"`
	// PCI is the device's function; for a software device, that of its netdev.
	PCI string `json:"pci,omitempty"`
	// Card is the slot of the physical adapter.
	Card string `json:"card,omitempty"`
	GUID string `json:"guid,omitempty"`
	// Driver is the RDMA driver's short name: mlx5, bnxt_re, efa, rxe.
	Driver   string `json:"driver,omitempty"`
	Firmware string `json:"firmware,omitempty"`
	// Protocol is the kernel's word for the first port's transport: ib, opa, roce, iw.
	Protocol string `json:"-"`
	// Transient marks a virtual function or subfunction whose parent is on this
	// host. It is never missing, rdmad opens no context on it, and it is polled
	// fast only while it is in use: see [Device.InUse].
	Transient bool `json:"transient,omitempty"`
	// Function is the name that a transient device's function has on its bus.
	Function string `json:"-"`
	// Managed marks a function of a firmware-managed slot. Reading its counters
	// floods the kernel log.
	Managed bool `json:"managed,omitempty"`
	// Switchdev marks a device that controls its card's embedded switch. Its ports are
	// the switch's uplinks, and other functions carry the RDMA traffic.
	Switchdev bool   `json:"-"`
	Ports     []Port `json:"ports"`
	// Representors are the other ports of a Switchdev device.
	Representors []Representor `json:"-"`
}

// A Representor is the port of an embedded switch that leads to one function.
type Representor struct {
	Port   int
	Netdev string
	// Function is as [Device.Function], and empty for a function of another host.
	Function string
}

// A Port is one of a device's ports.
type Port struct {
	Number    int       `json:"port"`
	Transport Transport `json:"transport"`
	State     PortState `json:"state"`
	Netdev    string    `json:"netdev,omitempty"`
	// Rate is in Gb/s, and 0 unless the port is active. On Ethernet it is Netdev's speed.
	Rate float64 `json:"rate_gbps,omitempty"`
	// Width is the number of lanes that make up Rate, or 0 if that is not known.
	Width int `json:"width,omitempty"`
}

// Ethernet reports whether the port's link is Ethernet.
func (p Port) Ethernet() bool { return p.Transport == RoCE || p.Transport == IWARP }

// HasEthtool reports whether ethtool reaches a cable through netdev, which is the port's interface
// or a member of its bond. IPoIB interfaces give no access.
func (p Port) HasEthtool(netdev string) bool { return netdev != "" && p.Transport != InfiniBand }

// A Transport decides which checks mean something on a port.
type Transport string

// The transports. Omni-Path counts as InfiniBand.
const (
	InfiniBand Transport = "infiniband"
	RoCE       Transport = "roce"
	IWARP      Transport = "iwarp"
	EFA        Transport = "efa"
)

// A PortState is a port's logical state.
type PortState string

// The port states.
const (
	// PortUnknown means that the state could not be read.
	PortUnknown PortState = "UNKNOWN"
	PortDown    PortState = "DOWN"
	PortInit    PortState = "INIT"
	PortArmed   PortState = "ARMED"
	PortActive  PortState = "ACTIVE"
)

// ParsePortState reads a port's file "state", as in "4: ACTIVE". Other text is [PortUnknown].
func ParsePortState(text string) PortState {
	_, name, _ := strings.Cut(text, ": ")
	switch state := PortState(name); state {
	case PortDown, PortInit, PortArmed, PortActive:
		return state
	case "NOP":
		return PortDown
	case "ACTIVE_DEFER":
		return PortActive
	default:
		return PortUnknown
	}
}

// Software reports whether the kernel does the device's work, and no adapter.
func (d *Device) Software() bool { return d.Driver == "rxe" || d.Driver == "siw" }

// Port returns the port with that number.
func (d *Device) Port(number int) (Port, bool) {
	for _, p := range d.Ports {
		if p.Number == number {
			return p, true
		}
	}
	return Port{}, false
}

// portOf returns the number of the port that has netdev, or 0.
func (d *Device) portOf(netdev string) int {
	for _, p := range d.Ports {
		if netdev != "" && p.Netdev == netdev {
			return p.Number
		}
	}
	return 0
}

// Subject names one of d's ports, or d itself if port is 0.
func (d *Device) Subject(port int) event.Subject {
	p, _ := d.Port(port)
	return event.Subject{
		Device:   d.Name,
		Port:     port,
		PCI:      d.PCI,
		Netdev:   p.Netdev,
		Driver:   d.Driver,
		DeviceID: d.ID,
		Card:     d.Card,
	}
}

// kernelQPs is the most QPs that the kernel keeps on an unused port: those of management
// and of IPoIB, or mlx5's for memory registration.
const kernelQPs = 4

// InUse reports whether an application or a kernel client uses d, given its resources.
// Contexts count because mlx5's DEVX QPs do not. One may be rdmad's own, but never on a
// transient device.
func (d *Device) InUse(counts nldev.Counts) bool {
	ownContexts := 1
	if d.Transient {
		ownContexts = 0
	}
	return counts.Contexts > ownContexts || counts.QPs > kernelQPs*len(d.Ports)
}
