package peers

import (
	"context"
	"fmt"
	"net"
	"net/netip"
	"sync"
	"testing"
	"testing/synctest"
	"time"

	"rdmad/event"
	"rdmad/eventsrc/sourcetest"
	"rdmad/internal/kernel/mad"
	"rdmad/internal/kernel/nldev"
	"rdmad/internal/qp"
	"rdmad/inventory"
	"rdmad/peer"
)

var (
	trainer = &event.Owner{PID: 100, Comm: "train"}
	sleeper = &event.Owner{PID: 200, Comm: "sleep"}
)

// A rail joins nodes that have one port each. Node i has the address 10.0.0.i.
type rail struct {
	mu    sync.Mutex
	nodes map[netip.Addr]*node
}

// A node is a source with its kernel.
type node struct {
	*sourcetest.Rig
	*Source
	rail    *rail
	addr    netip.Addr
	observe qp.Observer

	// rail.mu guards the rest.
	conn      *fakeConn
	dead      bool
	listenErr error
	boot      string
	// covered is when the probes last lost a record.
	covered time.Time
	// qps are the kernel's, and tracked holds the numbers of those that were recalled.
	qps     map[uint32]nldev.QP
	tracked []uint32
}

type fakeConn struct {
	node   *node
	in     chan mad.Datagram
	closed chan struct{}
}

func (n *node) Subscribe(observe qp.Observer) { n.observe = observe }

func (n *node) Flush(uint32) (coverage qp.Coverage) {
	n.set(func() { coverage.Since = n.covered })
	return coverage
}

func (n *node) bootID() (boot string, _ error) {
	n.set(func() { boot = n.boot })
	return boot, nil
}

func (n *node) readQP(_ context.Context, _ *inventory.Device, qpn uint32) (qp.Reading, error) {
	n.rail.mu.Lock()
	defer n.rail.mu.Unlock()
	if q, ok := n.qps[qpn]; ok {
		return qp.Reading{QP: q, Owner: trainer}, nil
	}
	return qp.Reading{}, nldev.ErrNoQP
}

func (n *node) listQPs(context.Context, uint32) (list []qp.Info, complete bool) {
	n.rail.mu.Lock()
	defer n.rail.mu.Unlock()
	for qpn := range n.qps {
		list = append(list, qp.Info{QPN: qpn, State: qp.StateHealthy})
	}
	return list, true
}

func (n *node) track(observations ...qp.Observation) {
	for _, o := range observations {
		n.set(func() { n.tracked = append(n.tracked, o.QPN) })
	}
}

func (n *node) listen(string, int) (conn, error) {
	n.rail.mu.Lock()
	defer n.rail.mu.Unlock()
	if n.listenErr != nil {
		return nil, n.listenErr
	}
	n.conn = &fakeConn{node: n, in: make(chan mad.Datagram, 1000), closed: make(chan struct{})}
	return n.conn, nil
}

// readGID gives the addresses that follow the node's own to the indexes after 0.
func (n *node) readGID(_ string, _ int, index uint8) netip.Addr {
	gid := n.addr
	for range index {
		gid = gid.Next()
	}
	return gid
}

func (n *node) readPort(d *inventory.Device, p inventory.Port) peer.Port {
	return peer.Port{
		ID: peer.PortID{Device: d.Index, Port: p.Number}, Up: p.State == inventory.PortActive,
		Addrs: mad.Table{{Addr: mad.Addr{GID: n.addr}}},
	}
}

func (c *fakeConn) Send(from mad.Local, d mad.Datagram) {
	c.node.rail.mu.Lock()
	defer c.node.rail.mu.Unlock()
	switch to := c.node.rail.nodes[d.Remote.GID]; {
	case to == nil || to.dead || c.node.dead:
	case d.Kind == mad.Ping || to.conn == nil:
		d.Kind = mad.Echo
		c.in <- d
	default:
		d.Remote = from.Addr
		to.conn.in <- d
	}
}

func (c *fakeConn) Receive() (mad.Datagram, error) {
	select {
	case d := <-c.in:
		return d, nil
	case <-c.closed:
		return mad.Datagram{}, net.ErrClosed
	}
}

func (c *fakeConn) Close() error {
	c.node.set(func() { c.node.conn = nil })
	close(c.closed)
	return nil
}

func (n *node) set(change func()) {
	n.rail.mu.Lock()
	defer n.rail.mu.Unlock()
	change()
}

func describe(e *event.Event) string {
	if e.Cleared {
		return string(e.Kind)
	}
	return fmt.Sprintf("%s %s %s, pid %d, %d candidates", e.Kind, e.Verdict, e.Peer, e.PID, len(e.Candidates))
}

// onRail runs a test on three nodes, of which the first knows the third.
func onRail(t *testing.T, cfg Config, test func(a, b *node)) {
	synctest.Test(t, func(t *testing.T) {
		r := &rail{nodes: map[netip.Addr]*node{}}
		var nodes []*node
		for i := range byte(3) {
			n := &node{Rig: sourcetest.NewRig(t, 1, describe), rail: r, addr: netip.AddrFrom4([4]byte{10, 0, 0, i + 1})}
			n.Devices[0].Ports[0].Transport = inventory.RoCE
			n.Source = New(cfg, &n.Inventory, Options{
				Node: fmt.Sprint("node", i+1), Probes: n, ReadQP: n.readQP, ListQPs: n.listQPs, Track: n.track,
			})
			n.system = n
			n.covered, n.qps = time.Now(), map[uint32]nldev.QP{}
			r.nodes[n.addr], nodes = n, append(nodes, n)
		}
		for _, n := range nodes {
			n.Start(n.Source)
		}
		connect(nodes[0], nodes[2], 9, sleeper)
		test(nodes[0], nodes[1])
	})
}

// connect gives both ends the same number.
func connect(a, b *node, qpn uint32, owner *event.Owner) {
	for _, ends := range [][2]*node{{a, b}, {b, a}} {
		from, to := ends[0], ends[1]
		path := &qp.Path{PeerQPN: qpn, PeerGID: to.addr, MTU: 4096}
		from.set(func() { from.qps[qpn] = nldev.QP{State: nldev.QPRTS, Peer: qpn} })
		from.observe(qp.Observation{Time: time.Now(), Kind: qp.Connected, Port: 1, QPN: qpn, Owner: owner, Path: path})
	}
	a.Sleep(2 * time.Second)
}

func (n *node) destroy(qpn uint32) {
	n.set(func() { delete(n.qps, qpn) })
	n.observe(qp.Observation{Time: time.Now(), Kind: qp.Destroyed, QPN: qpn})
}

func (n *node) retry(d time.Duration) {
	for range d / (250 * time.Millisecond) {
		n.Retried(0, 1, qp.Retransmitted)
		n.Sleep(250 * time.Millisecond)
	}
}

// fail reports a failure as the tracker and the loop do. A qpn of 0 names no QP.
func (n *node) fail(qpn uint32) {
	e := event.Event{
		Time: time.Now(), Kind: event.QPError, Subject: n.Devices[0].Subject(1), QP: event.QP{QPN: qpn}, Owner: *trainer,
		Proof: event.ProofCounters, Cause: event.CauseRetriesExceeded,
	}
	e.AwaitsVerdict = n.WillJudge(0, 1, e.Cause, nil)
	n.OnEvent(&e)
}
