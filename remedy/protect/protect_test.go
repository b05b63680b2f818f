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

func TestAStatementReachesTheOtherEndOnce(t *testing.T) {
	withNodes(t, func(_ *testing.T, a, b *testNode) {
		la, lb := connectPair(a, b)
		la.send(7, statusRecovering, flagSend, 1)
		pass(time.Minute)
		lb.expect("statement 5007 1")
		la.expect("")
	})
}

func TestAProcessSpeaksOnlyForItsOwnQPs(t *testing.T) {
	withNodes(t, func(t *testing.T, a, b *testNode) {
		la, lb := connectPair(a, b)
		stranger := a.connect(otherPID)
		stranger.send(7, statusRecovering, flagSend, 1)
		stranger.expect("refused 7 1")
		stranger.send(7, statusClosed, 0, 0)
		lb.expect("")
		if !a.server.Protections(1)[7].Protected {
			t.Error("another process has ended the protection")
		}

		// The thread that made the QP has ended.
		a.edit(func() { a.owners[7] = 0 })
		pass(2 * verifyInterval)
		la.send(7, statusRecovering, flagSend, 2)
		lb.expect("statement 5007 2")

		// The number has passed to another process.
		a.edit(func() { a.owners[7] = otherPID })
		pass(2 * verifyInterval)
		la.send(7, statusRecovering, flagSend, 3)
		la.expect("refused 7 3")
		lb.expect("")
	})
}

func TestAProcessThatCannotBeSeenOwnsNoQP(t *testing.T) {
	withNodes(t, func(_ *testing.T, a, _ *testNode) {
		a.edit(func() { a.owners[7], a.owners[8] = unseenPID, 0 })
		unseen := a.connect(unseenPID)
		unseen.send(7, statusRecovering, flagSend, 1)
		unseen.expect("refused 7 1")

		// The kernel gives 0 for a caller in another PID namespace, and names no owner for its QPs.
		outside := a.connect(0)
		outside.send(8, statusRecovering, flagSend, 1)
		outside.expect("refused 8 1")
	})
}

func TestAPeerSpeaksOnlyToTheQPThatIsConnectedToIt(t *testing.T) {
	withNodes(t, func(t *testing.T, a, b *testNode) {
		_, lb := connectPair(a, b)
		stranger := netip.MustParseAddr("192.0.2.9")
		for _, c := range []struct {
			name     string
			from     netip.Addr
			envelope envelope
			want     peer.Receipt
		}{
			{"another address", stranger, envelope{From: 7, To: 5007, Source: stranger.As16()}, receiptAbsent},
			{"another QP", a.addr, envelope{From: 8, To: 5007, Source: a.addr.As16()}, receiptAbsent},
			{"no such QP", a.addr, envelope{From: 7, To: 5008, Source: a.addr.As16()}, receiptAbsent},
			{"a GID that has moved", stranger, envelope{From: 7, To: 5007, Source: a.addr.As16()}, receiptUnsure},
		} {
			if got := b.server.Deliver(testPort, mad.Addr{GID: c.from}, c.envelope.parcel()); got != c.want {
				t.Errorf("%s: got receipt %d, want %d", c.name, got, c.want)
			}
		}
		lb.expect("")
	})
}

func TestAPeerIsAbsentOnceItsProcessEndsButNotOverARestart(t *testing.T) {
	withNodes(t, func(_ *testing.T, a, b *testNode) {
		la, _ := connectPair(a, b)
		b.stop()
		la.send(7, statusRecovering, flagSend, 1)
		la.expect("")
		b.start()
		pass(reconnectGrace / 2)
		la.send(7, statusRecovering, flagSend, 1)
		la.expect("")

		lb := b.connect(ownerPID)
		lb.send(5007, statusProtected, 0, 0)
		pass(reconnectGrace)
		lb.expect("statement 5007 1")
		_ = lb.conn.Close()
		synctest.Wait()
		la.send(7, statusRecovering, flagSend, 1)
		la.expect("absent 7 1")
	})
}

func TestManyQPsWaitForThePathAsOne(t *testing.T) {
	const qps, seconds = 1000, 20
	withNodes(t, func(t *testing.T, a, b *testNode) {
		la, lb := a.connect(ownerPID), b.connect(ownerPID)
		for qpn := range uint32(qps) {
			lb.send(peerOffset+qpn, statusProtected, 0, 0)
		}
		a.edit(func() { a.cut = true })
		for qpn := range uint32(qps) {
			la.send(qpn, statusRecovering, flagSend, 1)
		}
		pass(seconds * time.Second)
		a.edit(func() {
			if a.sent > seconds*int(time.Second/minProbeInterval) {
				t.Errorf("%d datagrams went to a silent peer in %d s", a.sent, seconds)
			}
			a.cut = false
		})
		pass(maxProbeInterval + sendTick + qps*100*time.Microsecond)
		if got := len(lb.take()); got != qps {
			t.Errorf("%d statements have arrived, want %d", got, qps)
		}
	})
}

func TestAPeersStatementEndsThePauseBetweenTries(t *testing.T) {
	withNodes(t, func(_ *testing.T, a, b *testNode) {
		la, lb := connectPair(a, b)
		a.edit(func() { a.cut = true })
		la.send(7, statusRecovering, flagSend, 1)
		pass(silenceLimit + sendTick/4)
		a.edit(func() { a.cut = false })
		lb.send(5007, statusRecovering, flagSend, 2)
		lb.expect("statement 5007 1")
	})
}

func TestAStatementThatIsNotRepeatedIsGivenUp(t *testing.T) {
	withNodes(t, func(_ *testing.T, a, b *testNode) {
		la, lb := connectPair(a, b)
		a.edit(func() { a.cut = true })
		la.send(7, statusFailed, flagSend, 1)
		pass(2 * statementLifetime)
		a.edit(func() { a.cut = false })
		pass(time.Second)
		lb.expect("")
	})
}

func TestStatementsOutlastAFullQueueOfNotices(t *testing.T) {
	const qps = 1000
	for _, s := range []status{statusProtected, statusRecovering, statusFailed} {
		withNodes(t, func(t *testing.T, a, b *testNode) {
			la, lb := a.connect(ownerPID), b.connectBusy(ownerPID)
			for qpn := range uint32(qps) {
				lb.send(peerOffset+qpn, statusRecovering, 0, 0)
			}
			for qpn := range uint32(qps) {
				la.send(qpn, s, flagSend, 1)
			}
			pass(time.Second)
			go lb.read()
			pass(time.Second / 2)
			if got := len(lb.take()); got != qps {
				t.Errorf("status %d: %d statements have arrived, want %d", s, got, qps)
			}
		})
	}
}

func TestAnUnsurePeerIsAskedSlowlyAndNotForEver(t *testing.T) {
	const qps = 1000
	withNodes(t, func(t *testing.T, a, b *testNode) {
		b.stop()
		la := a.connect(ownerPID)
		for qpn := range uint32(qps) {
			la.send(qpn, statusProtected, flagSend, 1)
		}
		pass(statementLifetime + time.Second)
		a.edit(func() {
			if most := qps + window*int(statementLifetime/retryInterval); a.sent <= qps || a.sent > most {
				t.Errorf("%d datagrams were sent, want over %d and at most %d", a.sent, qps, most)
			}
			a.sent = 0
		})
		pass(time.Minute)
		a.edit(func() {
			if a.sent > 0 {
				t.Errorf("%d datagrams were sent after the statements' lifetime", a.sent)
			}
		})
	})
}

func TestUnsureStatementsHoldUpNoOthers(t *testing.T) {
	withNodes(t, func(_ *testing.T, a, b *testNode) {
		la, lb := connectPair(a, b)
		busy := b.connectBusy(ownerPID)
		for qpn := uint32(100); qpn < 1100; qpn++ {
			busy.send(peerOffset+qpn, statusProtected, 0, 0)
			synctest.Wait()
			la.send(qpn, statusRecovering, flagSend, 1)
		}
		pass(time.Second)
		la.send(7, statusRecovering, flagSend, 1)
		lb.expect("statement 5007 1")
	})
}

func TestABusyLibraryLearnsOfEveryAbsentPeer(t *testing.T) {
	const qps = 1000
	withNodes(t, func(t *testing.T, a, _ *testNode) {
		la := a.connectBusy(ownerPID)
		for qpn := range uint32(qps) {
			la.send(qpn, statusRecovering, flagSend, 1)
		}
		pass(time.Second)
		go la.read()
		pass(time.Second / 2)
		if got := len(la.take()); got != qps {
			t.Errorf("%d notices have arrived, want %d", got, qps)
		}
	})
}

func TestAPeerIsNotAbsentWhileItsQPWaitsToBeVerified(t *testing.T) {
	const others = readBurst + 2*readRate*uint32(reconnectGrace/time.Second)
	withNodes(t, func(_ *testing.T, a, b *testNode) {
		b.stop()
		b.start()
		la, lb := a.connect(ownerPID), b.connect(ownerPID)
		la.send(7, statusRecovering, flagSend, 1)
		la.send(8, statusRecovering, flagSend, 1)
		for i := range others {
			lb.send(2*peerOffset+i, statusProtected, 0, 0)
		}
		lb.send(5007, statusProtected, 0, 0)
		pass(2 * retryInterval)
		la.expect("")
		lb.expect("statement 5007 1")
		pass(graceLull)
		la.expect("absent 8 1")
	})
}

func TestAUserCannotKeepTheGraceOpen(t *testing.T) {
	withNodes(t, func(_ *testing.T, a, b *testNode) {
		b.stop()
		b.start()
		la, lb := a.connect(ownerPID), b.connect(ownerPID)
		la.send(7, statusRecovering, flagSend, 1)
		for i := range uint32(maxGrace / time.Second) {
			la.expect("")
			lb.send(2*peerOffset+i, statusProtected, 0, 0)
			pass(time.Second - 10*time.Millisecond)
		}
		pass(2 * retryInterval)
		la.expect("absent 7 1")
	})
}

func TestAStatementReachesAQPOfTheSameNode(t *testing.T) {
	withNodes(t, func(_ *testing.T, a, _ *testNode) {
		a.other = a
		first, second := connectPair(a, a)
		first.send(7, statusRecovering, flagSend, 1)
		second.expect("statement 5007 1")
		second.send(5007, statusRecovering, flagSend, 2)
		first.expect("statement 7 2")
	})
}

func TestAQPThatIsConnectedToItselfGetsItsOwnStatementOnce(t *testing.T) {
	withNodes(t, func(_ *testing.T, a, _ *testNode) {
		a.other = a
		l := a.connect(ownerPID)
		l.offset = 0
		l.send(7, statusRecovering, flagSend, 1)
		pass(time.Minute)
		l.expect("statement 7 1")
	})
}

func (n *testNode) screen(e event.Event) (planned bool) {
	e.Device, e.Source = "rxe0", "qps"
	n.server.Screen(&e)
	return e.Planned
}

func (n *testNode) events() []event.Event {
	pass(2 * gatherTime)
	return n.sink.Take()
}

func failureOf(qpn uint32) event.Event {
	return event.Event{Kind: event.QPError, QP: event.QP{QPN: qpn}, Owner: ownerOf(ownerPID), Lasting: true}
}

func TestARecoveryIsToldAndPagesNobody(t *testing.T) {
	withNodes(t, func(t *testing.T, a, b *testNode) {
		la, _ := connectPair(a, b)
		if !a.screen(failureOf(7)) || a.screen(failureOf(8)) {
			t.Error("only the protected QP's failure must be planned")
		}
		la.expect("failed 7 0")
		la.send(7, statusRecovering, flagFailed|flagTimedOut, 1)
		a.screen(event.Event{Kind: event.QPVerdict, QP: event.QP{QPN: 7, Verdict: event.VerdictPath}})
		la.send(7, statusProtected, flagRecovered, 2)
		la.send(7, statusClosed, 0, 2)

		events := a.events()
		if len(events) != 1 {
			t.Fatalf("got %+v", events)
		}
		e := events[0]
		if e.Kind != event.QPRecovered || e.Severity != 0 || e.Job != "42" || e.Peer != "192.0.2.2" ||
			e.Verdict != event.VerdictPath || e.Value != 2.5 {
			t.Errorf("got %+v", e)
		}
		if stats := a.server.Stats(); stats != (Stats{Recovered: 1, Stalled: 2500 * time.Millisecond}) {
			t.Errorf("got %+v", stats)
		}
		if len(a.observations) != 1 || a.observations[0].Cause != event.CauseRetriesExceeded {
			t.Errorf("the tracker got %+v", a.observations)
		}
	})
}

func TestAFailureThatTheOwnerGetsPagesAfterAll(t *testing.T) {
	for name, end := range map[string]func(*library){
		"the library gives up": func(l *library) { l.send(7, statusFailed, 0, 1) },
		"the error passes":     func(l *library) { l.send(7, statusUnprotected, 0, 1) },
		"the process ends":     func(l *library) { _ = l.conn.Close() },
	} {
		t.Run(name, func(t *testing.T) {
			withNodes(t, func(t *testing.T, a, b *testNode) {
				la, _ := connectPair(a, b)
				a.screen(failureOf(7))
				end(la)
				events := a.events()
				if len(events) != 1 || events[0].Planned || !events[0].Lasting || strings.Contains(events[0].Message, "\x1b") {
					t.Errorf("got %+v", events)
				}
				if a.screen(failureOf(7)) {
					t.Error("a later report of the failure is planned")
				}
			})
		})
	}
}

func TestAFailureThatEndsWhileItWaitsIsNotLeftOpen(t *testing.T) {
	withNodes(t, func(t *testing.T, a, b *testNode) {
		la, _ := connectPair(a, b)
		failure := failureOf(7)
		a.screen(failure)
		_ = la.conn.Close()
		synctest.Wait()
		a.screen(failure.End())
		if events := a.events(); len(events) != 2 || !events[0].Lasting || !events[1].Cleared {
			t.Errorf("got %+v", events)
		}
	})
}

func TestAStallOfOthersIsNotScreened(t *testing.T) {
	withNodes(t, func(t *testing.T, a, b *testNode) {
		connectPair(a, b)
		stall := event.Event{Kind: event.QPStalled, QP: event.QP{QPN: 7}}
		if a.screen(stall) {
			t.Error("a stall that may be another process's is planned")
		}
		stall.Owner = ownerOf(ownerPID)
		if !a.screen(stall) {
			t.Error("the protected process's stall is not planned")
		}
	})
}

func TestOnlyAQPThatKeepsFailingIsAWarning(t *testing.T) {
	withNodes(t, func(t *testing.T, a, _ *testNode) {
		l := a.connect(ownerPID)
		for outage := 1; outage <= repeatLimit+1; outage++ {
			if outage > repeatLimit {
				pass(repeatWindow)
			}
			for qpn := range uint32(100) {
				l.send(qpn, statusProtected, flagRecovered, 0)
			}
			events := a.events()
			if len(events) != 1 || (events[0].Severity == event.Warning) != (outage == repeatLimit) {
				t.Errorf("outage %d: got %+v", outage, events)
			}
		}
	})
}

func TestMalformedUpdatesEndTheConnection(t *testing.T) {
	withNodes(t, func(t *testing.T, a, b *testNode) {
		for _, packet := range [][]byte{{wireVersion}, make([]byte, updateSize), make([]byte, updateSize+1)} {
			l, _ := connectPair(a, b)
			if !a.server.Protections(1)[7].Protected {
				t.Fatal("the QP is not protected to begin with")
			}
			_, _ = l.conn.Write(packet)
			synctest.Wait()
			if left := a.server.Protections(1); len(left) != 0 {
				t.Errorf("after %d bytes, these are left: %v", len(packet), left)
			}
		}
	})
}

func TestLayoutsAreThoseOfTheLibrary(t *testing.T) {
	got := [...]int{binary.Size(update{}), binary.Size(notice{}), binary.Size(envelope{})}
	if want := [...]int{updateSize, 56, len(peer.Parcel{})}; got != want {
		t.Errorf("got sizes %v, want %v", got, want)
	}
}

func FuzzUpdate(f *testing.F) {
	f.Add(append([]byte{wireVersion}, make([]byte, updateSize-1)...))
	f.Fuzz(func(t *testing.T, packet []byte) {
		if u, err := parseUpdate(packet); err == nil && strings.ContainsAny(u.reason()+u.device(), "\x00\n\x1b") {
			t.Errorf("control characters have passed: %q, %q", u.reason(), u.device())
		}
	})
}
