package protect

import (
	"context"
	"encoding/binary"
	"fmt"
	"net"
	"net/netip"
	"strings"
	"sync"
	"testing"
	"testing/synctest"
	"time"

	"golang.org/x/sys/unix"

	"rdmad/event"
	"rdmad/eventsrc/sourcetest"
	"rdmad/internal/kernel/mad"
	"rdmad/internal/kernel/nldev"
	"rdmad/internal/qp"
	"rdmad/inventory"
	"rdmad/peer"
)

const (
	ownerPID = 100
	otherPID = 200
	// unseenPID is a process whose time of birth cannot be read.
	unseenPID = 300
	// Each QP is connected to the one with this much added to its number, or taken from it.
	peerOffset = 5000
)

var testPort = peer.PortID{Device: 1, Port: 1}

// A testNode is a server with its kernel, in a [synctest] bubble.
type testNode struct {
	t      *testing.T
	addr   netip.Addr
	other  *testNode
	server *Server
	sink   sourcetest.Sink
	conns  chan net.Conn
	stop   func()

	mu sync.Mutex
	// owners has the QPs that are not ownerPID's. For 0 the kernel names no owner, and for -1 there is no QP.
	owners       map[uint32]int
	cut          bool
	sent         int
	observations []qp.Observation
}

type credentialedConn struct {
	net.Conn
	pid int
}

type listener struct {
	net.Listener
	conns  <-chan net.Conn
	closed chan struct{}
}

func (l listener) Accept() (net.Conn, error) {
	select {
	case conn := <-l.conns:
		return conn, nil
	case <-l.closed:
		return nil, net.ErrClosed
	}
}

func (l listener) Close() error {
	close(l.closed)
	return nil
}

func ownerOf(pid int) event.Owner {
	if pid == unseenPID {
		return event.Owner{PID: pid, UID: new(uint32(1000))}
	}
	return event.Owner{PID: pid, Birth: 1, UID: new(uint32(1000)), Job: "42"}
}

// withNodes runs a test on two nodes whose grace has passed.
func withNodes(t *testing.T, test func(t *testing.T, a, b *testNode)) {
	synctest.Test(t, func(t *testing.T) {
		a, b := newTestNode(t, "192.0.2.1"), newTestNode(t, "192.0.2.2")
		a.other, b.other = b, a
		pass(reconnectGrace)
		test(t, a, b)
	})
}

func pass(d time.Duration) {
	time.Sleep(d)
	synctest.Wait()
}

func newTestNode(t *testing.T, addr string) *testNode {
	n := &testNode{t: t, addr: netip.MustParseAddr(addr), conns: make(chan net.Conn), owners: map[uint32]int{}}
	inv := new(inventory.Inventory)
	inv.Replace([]inventory.Device{{ID: "id", Name: "rxe0", Index: 1, Ports: []inventory.Port{{Number: 1}}}}, nil)
	n.server = New("", inv, Options{ReadQP: n.readQP, Observe: n.observe, Relay: n.relay})
	n.server.ownerOf = ownerOf
	n.server.credentials = func(conn net.Conn) (*unix.Ucred, error) {
		return &unix.Ucred{Pid: int32(conn.(credentialedConn).pid), Uid: 1000}, nil
	}
	n.start()
	return n
}

func (n *testNode) start() {
	ctx, cancel := context.WithCancel(n.t.Context())
	var run sync.WaitGroup
	run.Go(func() {
		if err := n.server.run(ctx, listener{conns: n.conns, closed: make(chan struct{})}, &n.sink); err != nil {
			n.t.Error(err)
		}
	})
	n.stop = func() {
		cancel()
		run.Wait()
	}
	n.t.Cleanup(n.stop)
}

func (n *testNode) edit(change func()) {
	n.mu.Lock()
	defer n.mu.Unlock()
	change()
}

func (n *testNode) readQP(_ context.Context, _ *inventory.Device, qpn uint32) (qp.Reading, error) {
	n.mu.Lock()
	defer n.mu.Unlock()
	switch pid, listed := n.owners[qpn]; {
	case !listed:
		return qp.Reading{Owner: new(ownerOf(ownerPID))}, nil
	case pid < 0:
		return qp.Reading{}, nldev.ErrNoQP
	case pid > 0:
		return qp.Reading{Owner: new(ownerOf(pid))}, nil
	}
	return qp.Reading{}, nil
}

func (n *testNode) observe(o ...qp.Observation) {
	n.edit(func() { n.observations = append(n.observations, o...) })
}

func (n *testNode) relay(_ context.Context, r *peer.Relay, done func(peer.Receipt)) {
	var lost bool
	n.edit(func() {
		n.sent++
		lost = n.cut || r.Route.Remote.GID != n.other.addr
	})
	if !lost {
		time.Sleep(100 * time.Microsecond)
		done(n.other.server.Deliver(testPort, mad.Addr{GID: r.Source}, r.Parcel))
	}
}

// A library is one process's connection.
type library struct {
	node *testNode
	conn net.Conn
	// offset is peerOffset, or 0 if each QP is connected to its own number.
	offset uint32

	mu      sync.Mutex
	notices []string
}

func (n *testNode) connect(pid int) *library {
	l := n.connectBusy(pid)
	go l.read()
	return l
}

// connectBusy returns a library that does not read its notices yet.
func (n *testNode) connectBusy(pid int) *library {
	own, served := net.Pipe()
	n.conns <- credentialedConn{served, pid}
	return &library{node: n, conn: own, offset: peerOffset}
}

func (l *library) read() {
	for got := (notice{}); binary.Read(l.conn, binary.NativeEndian, &got) == nil; {
		kind := [...]string{"", "statement", "absent", "refused", "failed"}[got.Kind]
		l.mu.Lock()
		l.notices = append(l.notices, fmt.Sprintf("%s %d %d", kind, got.ID, got.Statement[0]))
		l.mu.Unlock()
	}
}

// send sends an update whose statement begins with word. The QP's id is its number.
func (l *library) send(qpn uint32, s status, f flags, word byte) {
	u := update{
		Version: wireVersion, Status: s, Flags: f | flagGlobal, Port: 1, ID: uint64(qpn), StallMillis: 2500,
		QPN: qpn, PeerQPN: (qpn + l.offset) % (2 * peerOffset),
		GID: l.node.addr.As16(), PeerGID: l.node.other.addr.As16(), Statement: statement{word},
	}
	copy(u.Device[:], "rxe0")
	if !s.holdsErrors() {
		copy(u.Reason[:], "a reason\x1b")
	}
	if err := binary.Write(l.conn, binary.NativeEndian, &u); err != nil {
		l.node.t.Error(err)
	}
}

func (l *library) take() []string {
	l.mu.Lock()
	defer l.mu.Unlock()
	notices := l.notices
	l.notices = nil
	return notices
}

func (l *library) expect(want string) {
	l.node.t.Helper()
	pass(10 * time.Millisecond)
	if got := strings.Join(l.take(), ", "); got != want {
		l.node.t.Errorf("the library got %q, want %q", got, want)
	}
}

// connectPair returns the libraries of QP 7 on a and QP 5007 on b.
func connectPair(a, b *testNode) (*library, *library) {
	la, lb := a.connect(ownerPID), b.connect(ownerPID)
	la.send(7, statusProtected, 0, 0)
	lb.send(5007, statusProtected, 0, 0)
	synctest.Wait()
	return la, lb
}
