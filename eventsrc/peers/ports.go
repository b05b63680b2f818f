package peers

import (
	"errors"
	"fmt"
	"net/netip"
	"time"

	"rdmad/internal/kernel/mad"
	"rdmad/internal/kernel/sysfs"
	"rdmad/inventory"
	"rdmad/peer"
)

const (
	// addressLifetime is how long the ports' addresses are used before they are read again.
	addressLifetime = time.Second
	// reopenInterval is how often a port that could not be opened is tried again.
	reopenInterval = 10 * time.Second

	lost = "so failures get no verdict, stalls and lossy paths go unseen, and rdmad ping cannot use it"
)

// A system is the kernel's side of the ports.
type system interface {
	readGID(device string, port int, index uint8) netip.Addr
	listen(device string, port int) (conn, error)
	readPort(d *inventory.Device, p inventory.Port) peer.Port
	bootID() (string, error)
}

// A conn is a [mad.Conn].
type conn interface {
	Send(from mad.Local, d mad.Datagram)
	Receive() (mad.Datagram, error)
	Close() error
}

type linux struct{}

func (linux) readGID(device string, port int, index uint8) netip.Addr {
	return mad.ReadGID(sysfs.Root.Port(device, port), index)
}

func (linux) listen(device string, port int) (conn, error) { return mad.Listen(device, port) }

func (linux) readPort(d *inventory.Device, p inventory.Port) peer.Port { return peer.ReadPort(d, p) }

func (linux) bootID() (string, error) { return inventory.Processes.BootID() }

// A port is one of the node's ports that has management datagrams.
type port struct {
	id     peer.PortID
	device inventory.Device
	// conn is nil while the port is not open, and err then says why.
	conn conn
	err  error
	// used means that a QP has been connected on it.
	used bool
	// view is the latest reading, and read its time.
	view peer.Port
	read time.Time
	// gidsRead holds when single GIDs were read, by their index.
	gidsRead map[uint8]time.Time
}

// An arrival is a datagram, or the end of its port's conn.
type arrival struct {
	port     *port
	conn     conn
	datagram mad.Datagram
	err      error
}

func (s *session) port(id peer.PortID) *port {
	for _, p := range s.ports {
		if p.id == id {
			return p
		}
	}
	return nil
}

// followInventory opens the ports that have come, and lets go of those that have gone.
func (s *session) followInventory(devices []inventory.Device) {
	var next []*port
	present := map[*port]bool{}
	for _, d := range devices {
		for _, dp := range d.Ports {
			if !peer.HasMADs(dp) || d.Managed {
				continue
			}
			id := peer.PortID{Device: d.Index, Port: dp.Number}
			p := s.port(id)
			if p == nil {
				p = &port{id: id}
			}
			p.device, p.read = d, time.Time{}
			p.gidsRead = map[uint8]time.Time{}
			next, present[p] = append(next, p), true
		}
	}
	for _, p := range s.ports {
		if !present[p] {
			s.node.Forget(p.id)
			s.close(p, nil)
			s.connections.removePort(p.id, time.Now())
			s.directory.remove(p.id)
		}
	}
	for i := range s.devices {
		s.limits.Set(&s.devices[i], s.limitsOf(&s.devices[i], devices)...)
	}
	s.ports, s.devices = next, devices
	s.openPorts()
}

// openPorts leaves a virtual function alone until a QP is connected on it: a host can have hundreds.
func (s *session) openPorts() {
	var opened []*port
	for _, p := range s.ports {
		if p.conn != nil || (p.device.Transient && !p.used) {
			continue
		}
		c, err := s.source.system.listen(p.device.Name, p.id.Port)
		p.err = err
		if err == nil {
			p.conn = c
			s.receivers.Go(func() { s.receive(p, c) })
			opened = append(opened, p)
		}
		s.directory.edit(p.id, func(entry *directoryPort) { entry.open = err == nil })
	}
	s.views = nil
	for _, p := range opened {
		s.greetPeers(p)
	}
	for i := range s.devices {
		s.limits.Set(&s.devices[i], s.limitsOf(&s.devices[i], s.devices)...)
	}
}

// greetPeers tells the node of the connections that were made while a port was closed.
func (s *session) greetPeers(p *port) {
	for key, live := range s.connections.byRemote {
		if key.port == p.id && len(live.list) > 0 {
			s.node.Connected(time.Now(), p.id, live.list[0].Route)
		}
	}
}

func (s *session) close(p *port, cause error) {
	if p.conn != nil {
		_ = p.conn.Close() // Nothing can be done about it.
	}
	p.conn, p.err = nil, cause
	s.views = nil
	s.directory.edit(p.id, func(entry *directoryPort) { entry.open = false })
}

func (s *session) receive(p *port, c conn) {
	for {
		d, err := c.Receive()
		select {
		case s.arrivals <- arrival{port: p, conn: c, datagram: d, err: err}:
		case <-s.ctx.Done():
			return
		}
		if err != nil {
			return
		}
	}
}

// limitsOf says what is lost on d, or nothing if it is not among the present devices.
func (s *session) limitsOf(d *inventory.Device, present []inventory.Device) []string {
	for i := range present {
		if present[i].Index != d.Index {
			continue
		}
		for _, dp := range d.Ports {
			p := s.port(peer.PortID{Device: d.Index, Port: dp.Number})
			switch {
			case !peer.HasMADs(dp):
				return []string{fmt.Sprintf("%s has no management datagrams, %s", dp.Transport, lost)}
			case p != nil && errors.Is(p.err, mad.ErrNoFile):
				return []string{"the module ib_umad is not loaded, " + lost}
			case p != nil && p.err != nil:
				return []string{fmt.Sprintf("%v, %s", p.err, lost)}
			}
		}
	}
	return nil
}

// Ports implements [peer.Host].
func (s *session) Ports() []peer.Port {
	if s.views != nil && time.Since(s.viewed) < peer.TickInterval {
		return s.views
	}
	s.views, s.viewed = []peer.Port{}, time.Now()
	for _, p := range s.ports {
		if p.conn != nil {
			s.views = append(s.views, s.readPort(p))
		}
	}
	return s.views
}

// readPort reads an InfiniBand port's addresses, which costs a firmware command, only
// after the inventory has changed and otherwise once a minute.
func (s *session) readPort(p *port) peer.Port {
	dp, _ := p.device.Port(p.id.Port)
	lifetime := addressLifetime
	if dp.Transport == inventory.InfiniBand {
		lifetime = time.Minute
	}
	if time.Since(p.read) < lifetime || (dp.Transport == inventory.InfiniBand && s.source.inv.Resting(&p.device)) {
		return p.view
	}
	p.view, p.read = s.source.system.readPort(&p.device, dp), time.Now()
	s.directory.edit(p.id, func(entry *directoryPort) {
		for _, local := range p.view.Addrs {
			entry.gids[local.GIDIndex] = local.GID
		}
	})
	return p.view
}

// readSourceGID gives the directory the GID that a connection is made from. The port's whole
// table would take some 25 reads.
func (s *session) readSourceGID(p *port, index uint8, now time.Time) {
	if now.Sub(p.gidsRead[index]) < addressLifetime {
		return
	}
	p.gidsRead[index] = now
	if gid := s.source.system.readGID(p.device.Name, p.id.Port, index); gid.IsValid() {
		s.directory.edit(p.id, func(entry *directoryPort) { entry.gids[index] = gid })
	}
}

// Send implements [peer.Host].
func (s *session) Send(id peer.PortID, from mad.Local, d mad.Datagram) {
	if p := s.port(id); p != nil && p.conn != nil {
		p.conn.Send(from, d)
	}
}
