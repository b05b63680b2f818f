package owners

import (
	"bufio"
	"context"
	"io"
	"net"
	"sync"
	"testing"
	"testing/synctest"
	"time"

	"github.com/google/go-cmp/cmp"
	"go.uber.org/zap"
	"golang.org/x/sys/unix"

	"rdmad/event"
	"rdmad/eventsrc/sourcetest"
	"rdmad/internal/kernel/nldev"
	"rdmad/internal/qp"
	"rdmad/inventory"
)

// The test's processes. Process n belongs to user n/100, and thread n+50 to process n.
const (
	alice        = 101
	aliceThread  = 151
	aliceSibling = 102
	bob          = 201
)

// A node is a running server with an imitation of the kernel, and pipes for sockets.
type node struct {
	*testing.T
	*Server
	sink     sourcetest.Sink
	incoming chan net.Conn
	stop     func()

	kernel  sync.Mutex
	qps     map[uint32]nldev.QP
	births  map[int]uint64
	queries int
	tracker *qp.Tracker
}

type pipe struct {
	net.Conn
	cred unix.Ucred
}

type listener chan net.Conn

func (l listener) Accept() (net.Conn, error) {
	if conn, ok := <-l; ok {
		return conn, nil
	}
	return nil, net.ErrClosed
}

func (l listener) Close() error { close(l); return nil }
func (listener) Addr() net.Addr { return nil }

// onNode runs test on a fake clock, with a server that started a while ago.
func onNode(t *testing.T, test func(*node)) {
	synctest.Test(t, func(t *testing.T) {
		n := &node{T: t, tracker: qp.NewTracker(qp.Adapter{}), qps: map[uint32]nldev.QP{}, births: map[int]uint64{}}
		n.Server = New("", &inventory.Inventory{}, QPs{Find: n.find, Observe: n.observe}, zap.NewNop())
		n.ownerOf = n.owner
		n.credentials = func(conn net.Conn) (*unix.Ucred, error) { return &conn.(*pipe).cred, nil }
		n.setPort(inventory.PortActive)
		n.start()
		defer func() { n.stop() }()
		time.Sleep(reconnectGrace)
		test(n)
	})
}

func (n *node) start() {
	ctx, cancel := context.WithCancel(context.Background())
	done := make(chan error)
	n.incoming = make(chan net.Conn)
	go func() { done <- n.run(ctx, listener(n.incoming), &n.sink) }()
	n.stop = func() {
		cancel()
		if err := <-done; err != nil {
			n.Error(err)
		}
	}
	synctest.Wait()
}

func (n *node) setPort(state inventory.PortState) {
	n.inv.Replace([]inventory.Device{{ID: "guid", Name: "rxe0", Ports: []inventory.Port{{Number: 1, State: state}}}}, nil)
	synctest.Wait()
}

func (n *node) find(_ context.Context, _ *inventory.Device, qpn uint32) (qp.Reading, error) {
	n.kernel.Lock()
	n.queries++
	q, ok := n.qps[qpn]
	n.kernel.Unlock()
	switch {
	case !ok:
		return qp.Reading{}, nldev.ErrNoQP
	case q.TID == 0:
		return qp.Reading{QP: q}, nil
	}
	return qp.Reading{QP: q, Owner: new(n.owner(q.TID))}, nil
}

// observe passes an observation through a real tracker, and emits what that reports.
func (n *node) observe(observations ...qp.Observation) {
	n.kernel.Lock()
	defer n.kernel.Unlock()
	for i := range observations {
		n.tracker.Observe(&observations[i])
	}
	for _, t := range n.tracker.Flush(time.Now()) {
		n.sink.Emit(t.Event(event.Subject{Device: "rxe0", DeviceID: "guid", Port: t.Port}))
	}
}

func (n *node) owner(tid int) event.Owner {
	if tid == 0 {
		return event.Owner{}
	}
	n.kernel.Lock()
	defer n.kernel.Unlock()
	pid := tid/100*100 + tid%50
	return event.Owner{PID: pid, Birth: 1 + n.births[pid], UID: new(uint32(pid / 100))}
}

// reuse gives a pid to a new process.
func (n *node) reuse(pid int) {
	n.kernel.Lock()
	defer n.kernel.Unlock()
	n.births[pid]++
}

func (n *node) setQP(qpn uint32, tid int, state nldev.QPState) {
	n.kernel.Lock()
	defer n.kernel.Unlock()
	n.qps[qpn] = nldev.QP{Number: qpn, Port: 1, Type: nldev.QPTypeRC, State: state, Creator: nldev.Creator{TID: tid}}
}

func (n *node) destroyQP(qpn uint32) {
	n.kernel.Lock()
	defer n.kernel.Unlock()
	delete(n.qps, qpn)
}

// fail puts a QP in ERR, and reports that as the QP source would.
func (n *node) fail(qpn uint32, pid int) event.Event {
	n.setQP(qpn, pid, nldev.QPErr)
	reading := qp.Reading{QP: nldev.QP{Number: qpn, Port: 1, Type: nldev.QPTypeRC, State: nldev.QPErr}, Owner: new(n.owner(pid))}
	n.observe(qp.Observation{Time: time.Now(), Kind: qp.OwnerFailed, QPN: qpn, Reading: &reading})
	n.sink.Take()
	e := event.Event{
		Kind: event.QPError, Source: "qps", Lasting: true, Proof: event.ProofCounters,
		Subject: event.Subject{Device: "rxe0", DeviceID: "guid", Port: 1}, QP: event.QP{QPN: qpn}, Owner: n.owner(pid),
	}
	n.OnEvent(&e)
	return e
}

// ask starts notify-owner, and returns a function that waits for its result.
func (n *node) ask(fault event.Event, more ...uint32) func() event.Result {
	result := make(chan event.Result, 1)
	go func() {
		result <- n.Ask(n.Context(), event.Action{Fault: fault, QPNs: append([]uint32{fault.QPN}, more...), Timeout: 10 * time.Second})
	}()
	synctest.Wait()
	return sync.OnceValue(func() event.Result { return <-result })
}

// An app is the far end of a connection.
type app struct {
	t    *testing.T
	conn net.Conn

	mu    sync.Mutex
	heard []string
}

// dial connects as a process, and reads nothing.
func (n *node) dial(pid int, uid uint32) *app {
	near, far := net.Pipe()
	n.Cleanup(func() { _ = near.Close() })
	n.incoming <- &pipe{far, unix.Ucred{Pid: int32(pid), Uid: uid}}
	return &app{t: n.T, conn: near}
}

func (a *app) listen() *app {
	go func() {
		for lines := bufio.NewScanner(a.conn); lines.Scan(); {
			a.mu.Lock()
			a.heard = append(a.heard, lines.Text())
			a.mu.Unlock()
		}
	}()
	return a
}

// join subscribes a process, and checks what it is told after the greeting.
func (n *node) join(pid int, want ...string) *app {
	n.Helper()
	a := n.dial(pid, uint32(pid/100)).listen()
	a.say("hello 1")
	a.hears(append([]string{"hello 1"}, want...)...)
	return a
}

func (a *app) say(line string) {
	_, _ = io.WriteString(a.conn, line+"\n") // It may have been cut off.
	synctest.Wait()
}

func (a *app) take() []string {
	synctest.Wait()
	a.mu.Lock()
	defer a.mu.Unlock()
	heard := a.heard
	a.heard = nil
	return heard
}

// hears checks all that a was told since the last check.
func (a *app) hears(want ...string) {
	a.t.Helper()
	if diff := cmp.Diff(want, a.take()); diff != "" {
		a.t.Errorf("lines (-want +got):\n%s", diff)
	}
}
