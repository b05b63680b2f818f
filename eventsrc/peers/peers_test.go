package peers

import (
	"context"
	"errors"
	"fmt"
	"net"
	"net/netip"
	"os"
	"path/filepath"
	"slices"
	"strings"
	"sync"
	"testing"
	"testing/synctest"
	"time"

	"pgregory.net/rapid"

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
	for from, to := range map[*node]*node{a: b, b: a} {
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

func TestAStallNamesItsOwnerAndEndsWithItsFailure(t *testing.T) {
	onRail(t, Config{}, func(a, b *node) {
		connect(a, b, 20, trainer)
		b.set(func() { b.dead = true })
		a.retry(3 * time.Second)
		a.Expect(0, "qp.stalled peer_node 10.0.0.2 (node2), pid 100, 0 candidates")
		a.fail(20)
		a.fail(20)
		a.Expect(time.Second, "qp.verdict peer_node 10.0.0.2 (node2), pid 100, 0 candidates", "qp.stalled cleared")
	})
}

func TestAConnectionOutlastsRestarts(t *testing.T) {
	onRail(t, Config{}, func(a, b *node) {
		connect(a, b, 20, trainer)
		a.destroy(9) // The third node is now only a control.
		a.Start(a.Source)
		a.Start(a.Source)
		a.Sleep(2 * time.Second)
		b.set(func() { b.dead = true })
		a.retry(3 * time.Second)
		a.Expect(0, "qp.stalled peer_node 10.0.0.2 (node2), pid 100, 0 candidates")
		if !slices.Equal(a.tracked, []uint32{20}) {
			a.T.Errorf("the tracker was told of %v", a.tracked)
		}
	})
}

func TestAConnectionThatEndedWhileNobodyLookedIsNotRestored(t *testing.T) {
	for name, change := range map[string]func(*node){
		"destroyed":   func(n *node) { delete(n.qps, 20) },
		"failed":      func(n *node) { n.qps[20] = nldev.QP{State: nldev.QPErr, Peer: 20} },
		"reconnected": func(n *node) { n.qps[20] = nldev.QP{State: nldev.QPRTS, Peer: 21} },
		"rebooted":    func(n *node) { n.boot = "another" },
	} {
		onRail(t, Config{}, func(a, b *node) {
			connect(a, b, 20, trainer)
			a.Stop()
			a.set(func() { change(a) })
			a.Start(a.Source)
			a.Sleep(2 * time.Second)
			if slices.Contains(a.tracked, 20) {
				a.T.Errorf("%s: %v were restored", name, a.tracked)
			}
		})
	}
}

func TestAConnectionWhoseEndTheProbesMissedIsNotStalled(t *testing.T) {
	onRail(t, Config{}, func(a, b *node) {
		connect(a, b, 20, trainer)
		a.set(func() {
			delete(a.qps, 20)
			a.covered = time.Now()
		})
		a.destroy(21) // Losses come amid other records.
		a.Sleep(2 * sweepTime)
		b.set(func() { b.dead = true })
		a.Retried(0, 1, qp.Retransmitted)
		a.Expect(3 * time.Second)
	})
}

func TestAPortThatOpensLateGreetsItsPeers(t *testing.T) {
	onRail(t, Config{}, func(a, b *node) {
		a.set(func() { a.listenErr = mad.ErrNoFile })
		a.Start(a.Source)
		connect(a, b, 20, trainer)
		a.set(func() { a.listenErr = nil })
		a.Sleep(2 * reopenInterval)
		if got := a.Complete(0, 1, &qp.Path{PeerGID: b.addr}).PeerName; got != "node2" {
			a.T.Errorf("the peer's name is %q", got)
		}
	})
}

func TestAStallAmongSeveralOwnersNamesNone(t *testing.T) {
	onRail(t, Config{}, func(a, b *node) {
		connect(a, b, 20, trainer)
		connect(a, b, 21, sleeper)
		b.set(func() { b.dead = true })
		a.retry(3 * time.Second)
		a.Expect(0, "qp.stalled peer_node 10.0.0.2 (node2), pid 0, 2 candidates")
	})
}

func TestAProcessThatExitsAtItsErrorStillGetsAVerdict(t *testing.T) {
	onRail(t, Config{}, func(a, b *node) {
		connect(a, b, 20, trainer)
		b.destroy(20)
		a.retry(500 * time.Millisecond)
		a.destroy(20)
		a.fail(0)
		a.Expect(time.Second, "qp.verdict peer_process 10.0.0.2 (node2), pid 100, 0 candidates")
		a.Sleep(time.Minute)
		a.fail(0)
		a.Expect(time.Second, "qp.verdict unknown , pid 100, 0 candidates")
	})
}

func TestAPeerThatTimedOutAndExitedHasNotCrashed(t *testing.T) {
	onRail(t, Config{}, func(a, b *node) {
		connect(a, b, 21, trainer)
		b.destroy(21)
		b.fail(21)
		a.Sleep(time.Second)
		a.fail(21)
		a.Expect(time.Second, "qp.verdict unknown 10.0.0.2 (node2), pid 100, 0 candidates")
	})
}

func TestOnlyAKeyLetsAPeersProcessBeNamed(t *testing.T) {
	keyFile := filepath.Join(t.TempDir(), "key")
	if err := os.WriteFile(keyFile, []byte("0123456789abcdef\n"), 0o600); err != nil {
		t.Fatal(err)
	}
	for _, cfg := range []Config{{}, {KeyFile: keyFile}} {
		onRail(t, cfg, func(a, b *node) {
			connect(a, b, 20, trainer)
			b.destroy(20)
			a.Sleep(time.Second)
			a.fail(20)
			a.Sleep(time.Second)
			got := a.Sink.Take()
			if len(got) != 1 || got[0].Verdict != event.VerdictPeerProcess || strings.Contains(got[0].Message, "train") != (cfg != Config{}) {
				a.T.Errorf("with %+v, got %+v", cfg, got)
			}
		})
	}
}

func TestAKeyThatCannotBeUsedIsAnErrorThatQuotesNothing(t *testing.T) {
	if err := (Config{KeyFile: "s3cret"}).Validate(); err == nil || strings.Contains(err.Error(), "s3cret") {
		t.Errorf("Validate gave %v", err)
	}
	for _, path := range []string{"/s3cret", os.DevNull} {
		if _, err := (Config{KeyFile: path}).key(); err == nil || strings.Contains(err.Error(), path) {
			t.Errorf("%s gave %v", path, err)
		}
	}
}

func TestStatusSaysWhatIsLostUntilAPortOpens(t *testing.T) {
	onRail(t, Config{}, func(a, _ *node) {
		a.Stop()
		a.set(func() { a.listenErr = mad.ErrNoFile })
		a.Devices = append(a.Devices, inventory.Device{Name: "efa_0", Index: 5, Ports: []inventory.Port{{Number: 1, Transport: inventory.EFA}}})
		a.Start(a.Source)
		a.ExpectLimits("efa_0: efa has no management datagrams, "+lost, "mlx5_0: the module ib_umad is not loaded, "+lost)
		if a.WillJudge(0, 1, event.CauseRetriesExceeded, nil) {
			a.T.Error("a failure would wait for a verdict that cannot come")
		}
		a.set(func() { a.listenErr = nil })
		a.Devices = a.Devices[:1]
		a.Sleep(2 * reopenInterval)
		a.Publish()
		a.ExpectLimits()
	})
}

func TestPortsAreLetGo(t *testing.T) {
	onRail(t, Config{}, func(a, b *node) {
		a.Devices = nil
		a.Publish()
		b.Stop()
		if _, err := b.Ping(a.T.Context(), peer.PingRequest{Count: 1}, true); !errors.Is(err, ErrNotRunning) {
			a.T.Errorf("Ping gave %v", err)
		}
		if a.conn != nil || b.conn != nil {
			a.T.Error("a port is still held")
		}
	})
}

func TestEachConnectionKnowsItsSourceGID(t *testing.T) {
	onRail(t, Config{}, func(a, b *node) {
		for _, index := range []uint8{5, 6} {
			path := &qp.Path{PeerQPN: 20, PeerGID: b.addr, SourceGIDIndex: index}
			a.observe(qp.Observation{Time: time.Now(), Kind: qp.Connected, Port: 1, QPN: uint32(index), Path: path})
			a.Sleep(time.Millisecond)
			if got, want := a.Complete(0, 1, path).SourceGID, a.readGID("", 1, index); got != want {
				t.Errorf("index %d is %v, want %v", index, got, want)
			}
		}
	})
}

func TestChurnKeepsTheTableBounded(t *testing.T) {
	cs := newConnections()
	id, now := peer.PortID{Port: 1}, time.Now()
	var all []*connection
	for qpn := range uint32(3 * maxEnded) {
		all = append(all, cs.add(id, &qp.Observation{QPN: qpn, Path: &qp.Path{PeerLID: uint16(1 + qpn%3)}}))
	}
	for _, c := range all[1:] {
		cs.end(c, peer.QPEnded, now)
	}
	cs.forgetOld(now)
	if len(cs.live)+len(cs.ended) != maxEnded+1 || cs.countLive(id) != 1 {
		t.Errorf("%d connections are kept, and %d live", len(cs.live)+len(cs.ended), cs.countLive(id))
	}
	cs.forgetOld(now.Add(2 * endedMemory))
	left := cs.liveTo(id, mad.Addr{LID: 1})
	if len(cs.live)+len(cs.ended) != 1 || len(cs.byRemote) != 1 || len(left) != 1 || left[0] != all[0].QP {
		t.Errorf("%d connections to %d peers are kept, and %+v live", len(cs.live)+len(cs.ended), len(cs.byRemote), left)
	}
}

func TestAProcessThatClosedItsOwnOtherEndIsNoVictim(t *testing.T) {
	for other, byPeer := range map[*event.Owner]bool{trainer: false, sleeper: true} {
		onRail(t, Config{}, func(a, _ *node) {
			for qpn, owner := range map[uint32]*event.Owner{20: trainer, 21: other} {
				path := &qp.Path{PeerQPN: 41 - qpn, PeerGID: a.addr}
				a.observe(qp.Observation{Time: time.Now(), Kind: qp.Connected, Port: 1, QPN: qpn, Owner: owner, Path: path})
			}
			a.destroy(21)
			a.Sleep(time.Millisecond)
			a.fail(20)
			a.Sleep(time.Second)
			if got := a.Sink.Take(); len(got) != 1 || got[0].Verdict != event.VerdictPeerProcess || got[0].ByPeer != byPeer {
				a.T.Errorf("with the other end in %s, got %+v", other.Comm, got)
			}
		})
	}
}

func TestAPeerThatRefusedABadRequestIsNotBlamed(t *testing.T) {
	onRail(t, Config{}, func(a, b *node) {
		connect(a, b, 20, trainer)
		b.observe(qp.Observation{Time: time.Now(), Kind: qp.Failed, QPN: 20, Cause: event.CausePeerBadAccess})
		a.Sleep(time.Second)
		a.fail(20)
		a.Expect(time.Second, "qp.verdict unknown 10.0.0.2 (node2), pid 100, 0 candidates")
	})
}

func TestAQPsLatestConnectionIsFoundUntilItIsForgotten(t *testing.T) {
	rapid.Check(t, func(t *rapid.T) {
		cs := newConnections()
		id := peer.PortID{Device: 1, Port: 1}
		now := time.Now()
		numbers := rapid.Uint32Range(1, 4)
		// latest and ended model cs. Each connection has a peer number of its own.
		latest, ended := map[uint32]uint32{}, map[uint32]time.Time{}
		var serial uint32
		end := func(qpn uint32) {
			if c := cs.live[qpKey{id.Device, qpn}]; c != nil {
				cs.end(c, peer.QPEnded, now)
				ended[qpn] = now
			}
		}
		t.Repeat(map[string]func(*rapid.T){
			"connect": func(t *rapid.T) {
				qpn := numbers.Draw(t, "qpn")
				end(qpn)
				serial++
				path := &qp.Path{PeerQPN: serial, PeerLID: rapid.Uint16Range(1, 2).Draw(t, "lid")}
				c := cs.add(id, &qp.Observation{Device: id.Device, QPN: qpn, Path: path})
				latest[qpn] = serial
				delete(ended, qpn)
				if !slices.Contains(cs.liveTo(id, mad.Addr{LID: path.PeerLID}), c.QP) {
					t.Fatal("the connection is not among its peer's")
				}
			},
			"end": func(t *rapid.T) { end(numbers.Draw(t, "qpn")) },
			"wait": func(*rapid.T) {
				now = now.Add(endedMemory * 2 / 3)
				cs.forgetOld(now)
			},
			"find": func(t *rapid.T) {
				qpn := numbers.Draw(t, "qpn")
				var got, want uint32
				if at, over := ended[qpn]; !over || now.Sub(at) <= endedMemory {
					want = latest[qpn]
				}
				if c := cs.find(id.Device, qpn); c != nil {
					got = c.PeerNumber
				}
				if got != want {
					t.Fatalf("found connection %d, want %d", got, want)
				}
			},
		})
	})
}
