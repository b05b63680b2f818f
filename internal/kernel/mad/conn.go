package mad

import (
	"errors"
	"os"
	"sync"
	"sync/atomic"
	"time"

	"github.com/mdlayher/netlink"
	"golang.org/x/sys/unix"

	"rdmad/internal/kernel/sysfs"
)

const (
	// queueLength bounds the datagrams that wait to be written, and those that wait for a neighbour.
	queueLength = 512
	// A datagram waits resolveTimeout for its neighbour, and is tried every resolveInterval.
	resolveTimeout  = time.Second
	resolveInterval = 100 * time.Millisecond
)

// A Conn is an agent on one port. Holding it does not keep the device from being removed.
type Conn struct {
	file     *os.File
	agent    uint32
	ethernet bool
	// neighbours is used only on RoCE.
	neighbours neighbours
	// buffer has room for Omni-Path's large MADs, since the kernel keeps one that does not fit.
	buffer [madOffset + 2048]byte

	queue     chan outgoing
	sendError atomic.Pointer[error]
	closed    chan struct{}
	writer    sync.WaitGroup
}

type outgoing struct {
	packet   *packet
	local    Local
	remote   Addr
	deadline time.Time
}

// Dial opens a port for sending, and for the echoes of what is sent. It needs root.
func Dial(device string, port int) (*Conn, error) { return open(device, port, 0) }

// Listen is [Dial] for the one agent of a port that receives messages too.
func Listen(device string, port int) (*Conn, error) { return open(device, port, 1<<methodGet) }

func open(device string, port int, methods uint64) (*Conn, error) {
	file, agent, err := openAgent(device, port, vendorRegistration(methods))
	if err != nil {
		return nil, err
	}
	c := &Conn{
		file:     file,
		agent:    agent,
		ethernet: isEthernet(sysfs.Root.Port(device, port)),
		queue:    make(chan outgoing, queueLength),
		closed:   make(chan struct{}),
	}
	if c.ethernet {
		c.neighbours.conn, err = netlink.Dial(unix.NETLINK_ROUTE, nil)
		if err != nil {
			return nil, errors.Join(err, file.Close())
		}
	}
	c.writer.Go(c.write)
	return c, nil
}

// vendorRegistration is that of an agent of rdmad's own class, which claims the given set of methods.
func vendorRegistration(methods uint64) registration {
	const userRMPP = 1
	r := registration{qpn: 1, class: vendorClass, classVersion: pingVersion, flags: userRMPP, oui: vendorOUI}
	if methods != 0 {
		r.classVersion = messageVersion
		r.methods[0] = methods
	}
	return r
}

// Send queues a datagram from one of the port's addresses, and never blocks. One that
// cannot be sent is lost, as it might be on the way.
func (c *Conn) Send(from Local, d Datagram) {
	out := outgoing{packet: new(packet), local: from, remote: d.Remote, deadline: time.Now().Add(resolveTimeout)}
	out.packet.encode(c.agent, d)
	select {
	case c.queue <- out:
	default:
	}
}

// A Distance says how a port would reach an address.
type Distance uint8

// The distances, nearest first.
const (
	OnLink Distance = iota
	BehindRouter
	Unreachable
)

// Distance tells how far remote is from one of the port's addresses.
func (c *Conn) Distance(from Local, remote Addr) Distance {
	if !from.Routed {
		return OnLink
	}
	return c.neighbours.distance(from, remote.GID)
}

// SendError returns the latest reason, other than a silent neighbour, for which a datagram was not sent.
func (c *Conn) SendError() error {
	if err := c.sendError.Load(); err != nil {
		return *err
	}
	return nil
}

func (c *Conn) write() {
	// unresolved holds the waiting datagrams of each neighbour, oldest first.
	unresolved := map[Addr][]outgoing{}
	var waiting int
	var retry <-chan time.Time
	for {
		select {
		case out := <-c.queue:
			held := len(unresolved[out.remote]) > 0 || !c.try(out)
			if held && waiting < queueLength {
				unresolved[out.remote] = append(unresolved[out.remote], out)
				waiting++
			}
		case now := <-retry:
			retry = nil
			for remote, list := range unresolved {
				for len(list) > 0 && (now.After(list[0].deadline) || c.try(list[0])) {
					list = list[1:]
					waiting--
				}
				unresolved[remote] = list
				if len(list) == 0 {
					delete(unresolved, remote)
				}
			}
		case <-c.closed:
			return
		}
		if waiting > 0 && retry == nil {
			retry = time.After(resolveInterval)
		}
	}
}

// try writes a datagram, and returns false if it must wait for its neighbour.
func (c *Conn) try(out outgoing) bool {
	var err error
	if out.local.Routed {
		err = c.neighbours.resolve(out.local, out.remote.GID)
	}
	if errors.Is(err, errUnresolved) {
		return false
	}
	if err == nil {
		_, err = c.file.Write(out.packet[:])
	}
	if err != nil {
		c.sendError.Store(&err)
	}
	return true
}

// Receive waits for a datagram. It fails once c is closed or the device is gone. Only
// one goroutine may call it.
func (c *Conn) Receive() (Datagram, error) {
	for {
		if _, err := c.file.Read(c.buffer[:]); err != nil {
			return Datagram{}, err
		}
		p := packet(c.buffer[:])
		if d, ok := p.decode(c.ethernet); ok {
			return d, nil
		}
	}
}

// Close releases the port. It must be called once.
func (c *Conn) Close() error {
	close(c.closed)
	c.writer.Wait()
	if c.ethernet {
		_ = c.neighbours.conn.Close() // It holds nothing that could be lost.
	}
	return c.file.Close()
}
