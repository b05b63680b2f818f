package qps

import (
	"context"
	"fmt"
	"maps"
	"net/netip"
	"slices"
	"strings"
	"sync"
	"testing"
	"testing/synctest"
	"time"

	"github.com/google/go-cmp/cmp"
	"github.com/google/go-cmp/cmp/cmpopts"
	"golang.org/x/sys/unix"

	"rdmad/event"
	"rdmad/eventsrc/sourcetest"
	"rdmad/internal/kernel/nldev"
	"rdmad/internal/qp"
	"rdmad/inventory"
)

const counterInterval = 250 * time.Millisecond

// A node imitates one adapter with its kernel, probes and counters. Like real hardware,
// and unlike Soft-RoCE, it gives no word of a failure but the state and a counter.
type node struct {
	t      testing.TB
	inv    inventory.Inventory
	device inventory.Device
	source *Source
	sink   *sourcetest.Sink
	stop   func()
	opts   Options

	mu  sync.Mutex
	qps map[uint32]nldev.QP
	// devx holds the QPs that only the probes see.
	devx map[uint32]nldev.QP
	ids  []nldev.CMID
	cqs  []nldev.CQ
	// gone holds the processes that have exited.
	gone map[int]bool
	// cost is the time that reading a QP takes, and err what every query fails with.
	cost time.Duration
	err  error
	// skip is a QP that dumps leave out.
	skip uint32
	// afterDump runs once, at the end of the next dump.
	afterDump func()
	// inactive makes the driver say that the ports are down.
	inactive bool
	oldKernel

	dumps, reads, lookups int
	// commands counts the queries that reach the firmware.
	commands int
	coverage qp.Coverage
	// steps holds what the probes have not passed on.
	steps   []qp.Observation
	observe qp.Observer
	// unread is the rise of the failure counter since it was last read.
	unread int
	// vacant is what the counters were last told.
	vacant bool
}

// An oldKernel lets a QP be queried while it is being destroyed, unless it is fixed.
type oldKernel struct {
	unfixed      bool
	registeredAt time.Time
	// dying holds the QPs that the firmware has destroyed, and the kernel still lists,
	// each with the error of its query.
	dying map[uint32]error
	// stage is how far the device's removal has come.
	stage removalStage
	// managementReads counts the queries of a management QP, and crashes those that met its destruction.
	managementReads, crashes int
}

type removalStage uint8

const (
	staying removalStage = iota
	verbsRemoved
	managementDying
	removed
)

// simulate runs a test on a node whose source has not started yet.
func simulate(t *testing.T, test func(*node)) {
	synctest.Test(t, func(t *testing.T) { test(newNode(t)) })
}

func newNode(t testing.TB) *node {
	n := &node{
		t: t, sink: &sourcetest.Sink{}, qps: map[uint32]nldev.QP{}, devx: map[uint32]nldev.QP{}, gone: map[int]bool{},
		oldKernel: oldKernel{dying: map[uint32]error{}},
		device: inventory.Device{
			ID: "0000:3b:00.0", Name: "ib0", Card: "0000:3b:00", Index: 3, Driver: "hns",
			Ports: []inventory.Port{
				{Number: 1, Transport: inventory.RoCE, State: inventory.PortActive},
				{Number: 2, Transport: inventory.RoCE, State: inventory.PortActive},
			},
		},
	}
	n.opts = Options{Probes: n, Counters: n, CounterInterval: counterInterval}
	return n
}

func (n *node) withProbes() *node {
	n.change(func() {
		n.coverage = qp.Coverage{Since: time.Now().Add(-time.Hour), Firmware: n.device.Driver == "mlx5"}
	})
	return n
}

// loseRecords drops what the probes have not passed on.
func (n *node) loseRecords() {
	n.change(func() { n.steps, n.coverage.Since = nil, time.Now() })
}

func (n *node) newSource() {
	n.inv.Replace([]inventory.Device{n.device}, nil)
	n.source = New(DefaultConfig(), &n.inv, n.opts)
	n.source.host = n
}

func (n *node) directory() Directory {
	if n.source == nil {
		return Directory{host: n}
	}
	return Directory{host: n, Tracked: n.source.Snapshot}
}

func (n *node) start() {
	n.newSource()
	ctx, cancel := context.WithCancel(context.Background())
	var running sync.WaitGroup
	running.Go(func() { _ = n.source.Run(ctx, n.sink) })
	running.Go(func() {
		for ctx.Err() == nil {
			time.Sleep(counterInterval)
			if n.opts.Counters != nil {
				n.Refresh(ctx, 0)
			}
		}
	})
	n.stop = func() {
		cancel()
		running.Wait()
	}
	n.t.Cleanup(n.stop)
	n.pass(time.Millisecond)
}

func ownerFor(pid int) *event.Owner {
	return &event.Owner{PID: pid, Comm: "app", Birth: 5, Unit: fmt.Sprintf("u%d.service", pid)}
}

func (n *node) change(f func()) {
	n.mu.Lock()
	defer n.mu.Unlock()
	f()
}

func (n *node) pass(d time.Duration) {
	time.Sleep(d)
	synctest.Wait()
}

// move puts a QP in a state, with a step for the probes to see unless that is 0.
func (n *node) move(qpn uint32, state nldev.QPState, step qp.Kind) {
	n.change(func() {
		table := n.qps
		if _, ok := n.devx[qpn]; ok {
			table = n.devx
		}
		q := table[qpn]
		o := qp.Observation{Kind: step, Port: q.Port, QPN: qpn, Type: q.Type, Owner: ownerFor(q.TID)}
		if step == qp.Connected {
			o.Path = &qp.Path{PeerQPN: q.Peer, PeerGID: netip.MustParseAddr("198.51.100.2")}
		}
		n.probe(o)
		q.State = state
		table[qpn] = q
		if step == qp.Destroyed {
			delete(table, qpn)
		}
	})
}

// probe has the probes see a step, if they run. The caller holds n.mu.
func (n *node) probe(o qp.Observation) {
	if o.Kind != 0 && !n.coverage.Since.IsZero() {
		o.Time, o.Device = time.Now(), n.device.Index
		n.steps = append(n.steps, o)
	}
}

// asyncEvent has the probes pass on an event of the adapter, which names no owner.
func (n *node) asyncEvent(qpn uint32, kind qp.Kind, cause event.Cause) {
	n.change(func() { n.probe(qp.Observation{Kind: kind, QPN: qpn, Cause: cause}) })
	n.Flush(0)
}

func rc(pid int, qpn uint32) nldev.QP {
	return nldev.QP{
		Number: qpn, Port: 1, Type: nldev.QPTypeRC, Peer: qpn + 1000, PD: uint32(pid), Creator: nldev.Creator{TID: pid},
	}
}

func (n *node) connect(pid int, qpns ...uint32) {
	for _, qpn := range qpns {
		n.change(func() { n.qps[qpn] = rc(pid, qpn) })
		n.move(qpn, nldev.QPRTS, qp.Connected)
	}
}

func (n *node) connectDEVX(pid int, qpn uint32, traits qp.Traits) {
	n.change(func() {
		n.devx[qpn] = rc(pid, qpn)
		n.probe(qp.Observation{Kind: qp.Created, QPN: qpn, Type: nldev.QPTypeRC, Traits: qp.DEVX | traits, Owner: ownerFor(pid)})
	})
	n.move(qpn, nldev.QPRTS, qp.Connected)
}

func (n *node) failSilently(qpn uint32) { n.move(qpn, nldev.QPErr, 0) }
func (n *node) tearDown(qpn uint32)     { n.move(qpn, nldev.QPErr, qp.TornDown) }
func (n *node) destroy(qpn uint32)      { n.move(qpn, nldev.QPReset, qp.Destroyed) }

func (n *node) exhaustRetries(qpns ...uint32) {
	for _, qpn := range qpns {
		n.failSilently(qpn)
		n.change(func() { n.unread++ })
	}
}

func (n *node) notice(e event.Event) {
	e.Subject = n.device.Subject(e.Port)
	e.Fill(time.Now())
	n.source.OnEvent(&e)
}

func (n *node) log(qpn uint32) {
	n.notice(event.Event{
		Kind: event.QPError, QP: event.QP{QPN: qpn}, Proof: event.ProofFailed, Source: "kmsg",
		Code: "10",
	})
}

// expect lets time pass, and compares the events since the last call, in brief.
func (n *node) expect(within time.Duration, want ...string) []event.Event {
	n.t.Helper()
	n.pass(within)
	events := n.sink.Take()
	var got []string
	for i := range events {
		got = append(got, brief(&events[i]))
	}
	if diff := cmp.Diff(want, got, cmpopts.EquateEmpty()); diff != "" {
		n.t.Fatalf("events (-want +got):\n%s", diff)
	}
	return events
}

func brief(e *event.Event) string {
	switch {
	case e.Kind != event.QPError && e.Cleared:
		return "end " + string(e.Kind)
	case e.Kind != event.QPError:
		return string(e.Kind)
	case e.Cleared:
		return fmt.Sprintf("end %d", e.QPN)
	case e.Lasting:
		return fmt.Sprintf("lasting %d pid %d proof=%s scope=%s", e.QPN, e.PID, e.Proof, e.Scope)
	}
	var candidates []int
	for _, c := range e.Candidates {
		candidates = append(candidates, c.PID)
	}
	slices.Sort(candidates)
	return fmt.Sprintf("brief %d pid %d candidates %v scope=%s", e.QPN, e.PID, candidates, e.Scope)
}

// work returns the dumps and the single reads since the last call.
func (n *node) work() (dumps, reads int) {
	n.change(func() {
		dumps, n.dumps = n.dumps, 0
		reads, n.reads = n.reads, 0
	})
	return dumps, reads
}

// expectLimits checks that status has one line with each of the given words, and no other.
func (n *node) expectLimits(words ...string) {
	n.t.Helper()
	limits, ready := n.sink.IsReady()
	if !ready || !slices.EqualFunc(limits, words, strings.Contains) {
		n.t.Errorf("ready is %v, with limits %q; want %q", ready, limits, words)
	}
}

func (n *node) Subscribe(observe qp.Observer) { n.observe = observe }

func (n *node) Flush(uint32) qp.Coverage {
	n.mu.Lock()
	defer n.mu.Unlock()
	n.observe(n.steps...)
	n.steps = nil
	return n.coverage
}

func (n *node) Refresh(context.Context, uint32) {
	n.mu.Lock()
	defer n.mu.Unlock()
	if n.unread > 0 {
		n.observe(qp.Observation{
			Time: time.Now(), Kind: qp.CounterRose, Device: n.device.Index, Port: 1,
			Cause: event.CauseRetriesExceeded, Code: "max_retry_exceeded", Count: n.unread,
		})
	}
	n.unread = 0
}

func (n *node) SetVacant(_ uint32, vacant bool) { n.change(func() { n.vacant = vacant }) }

func (n *node) dial() kernel { return n }

func (n *node) hasFix() bool { return !n.unfixed }

func (n *node) registered(*inventory.Device) time.Time { return n.registeredAt }

func (n *node) portActive(*inventory.Device, int) (active bool) {
	n.change(func() { active = !n.inactive })
	return active
}

func (n *node) ownerOf(tid int) event.Owner {
	n.change(func() { n.lookups++ })
	return *ownerFor(tid)
}

func (n *node) exited(owner *event.Owner) (exited bool) {
	n.change(func() { exited = n.gone[owner.PID] })
	return exited
}

func (n *node) Counts(context.Context, uint32) (nldev.Counts, error) {
	n.mu.Lock()
	defer n.mu.Unlock()
	if n.stage == removed {
		return nldev.Counts{}, unix.EINVAL
	}
	counts := nldev.Counts{QPs: len(n.qps)}
	for _, q := range n.qps {
		if q.TID != 0 {
			counts.Contexts = 2
			break
		}
	}
	counts.Contexts += 2 * len(n.devx)
	return counts, nil
}

func (*node) Contexts(context.Context, uint32, func(nldev.Creator)) error { return nil }

func (n *node) Verbs(context.Context, uint32) (name string, err error) {
	n.change(func() {
		if n.stage != staying {
			err = unix.EOPNOTSUPP
		}
	})
	return "uverbs0", err
}

// query is the driver's query of a QP that the kernel lists. The caller holds n.mu.
func (n *node) query(q *nldev.QP) error {
	n.commands++
	if q.Type.Management() {
		n.managementReads++
		if n.stage == managementDying {
			n.crashes++
		}
	}
	if err := n.dying[q.Number]; err != nil {
		delete(n.dying, q.Number)
		delete(n.qps, q.Number)
		return err
	}
	return n.err
}

// QPs reads a page of QPs before it hands over any, as the kernel does.
func (n *node) QPs(_ context.Context, _ uint32, each func(nldev.QP) error) error {
	const pageSize = 32
	n.mu.Lock()
	ids, after := slices.Sorted(maps.Keys(n.qps)), n.afterDump
	n.dumps++
	n.afterDump = nil
	n.mu.Unlock()
	if after != nil {
		defer after()
	}
	for chunk := range slices.Chunk(ids, pageSize) {
		page, err := n.page(chunk)
		if err != nil {
			return err
		}
		for _, q := range page {
			if err := each(q); err != nil {
				return err
			}
		}
	}
	return nil
}

func (n *node) page(ids []uint32) (page []nldev.QP, err error) {
	for _, id := range ids {
		var cost time.Duration
		n.change(func() {
			cost = n.cost
			if q, ok := n.qps[id]; ok && id != n.skip {
				page, err = append(page, q), n.query(&q)
			}
		})
		if err != nil {
			return nil, err
		}
		time.Sleep(cost)
	}
	return page, nil
}

func (n *node) QP(_ context.Context, _ uint32, port int, id uint32) (nldev.QP, error) {
	n.mu.Lock()
	defer n.mu.Unlock()
	q, ok := n.qps[id]
	switch {
	case n.stage == removed:
		return nldev.QP{}, unix.EINVAL
	case !ok || q.Port != port:
		return nldev.QP{}, nldev.ErrNoQP
	}
	n.reads++
	return q, n.query(&q)
}

func (n *node) CQs(_ context.Context, _ uint32, each func(nldev.CQ)) error {
	for _, cq := range n.cqs {
		each(cq)
	}
	return nil
}

func (n *node) CMIDs(_ context.Context, _ uint32, each func(nldev.CMID)) error {
	n.mu.Lock()
	defer n.mu.Unlock()
	for _, id := range n.ids {
		each(id)
	}
	return nil
}

func (*node) Close() error { return nil }

// numbers returns so many QP numbers, from the first that is no management QP's.
func numbers(count int) []uint32 {
	list := make([]uint32, count)
	for i := range list {
		list[i] = uint32(2 + i)
	}
	return list
}
