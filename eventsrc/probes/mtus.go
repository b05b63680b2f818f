//go:build amd64 || arm64

package probes

import (
	"time"

	"rdmad/event"
	"rdmad/internal/kernel/sysfs"
	"rdmad/inventory"
)

// mtuLifetime is how long a port's MTU serves before it is read again.
const mtuLifetime = time.Second

// portMTUs finds the MTUs of RoCE ports.
type portMTUs struct {
	inv *inventory.Inventory
	sys sysfs.Dir

	// ports holds those that connections have used since the time in began, on the kernel's clock.
	ports []portMTU
	began uint64
}

type portMTU struct {
	device, number uint32
	subject        event.Subject
	// mtu is 0 if it is not known.
	mtu int
}

// of returns a port's MTU as of about now, which is on the kernel's clock. The result
// is valid until the next call.
func (m *portMTUs) of(device, number uint32, now uint64) *portMTU {
	if time.Duration(now-m.began) >= mtuLifetime {
		m.ports = m.ports[:0]
		m.began = now
	}
	for i := range m.ports {
		if port := &m.ports[i]; port.device == device && port.number == number {
			return port
		}
	}
	m.ports = append(m.ports, m.read(device, number))
	return &m.ports[len(m.ports)-1]
}

func (m *portMTUs) read(device, number uint32) portMTU {
	port := portMTU{device: device, number: number}
	d, _ := m.inv.ByIndex(device)
	p, present := d.Port(int(number))
	if !present || p.Transport != inventory.RoCE || p.Netdev == "" {
		return port
	}
	if mtu, err := m.sys.Netdev(p.Netdev).Uint("mtu"); err == nil {
		port.mtu = inventory.RoCEMTU(int(mtu))
		port.subject = d.Subject(int(number))
	}
	return port
}
