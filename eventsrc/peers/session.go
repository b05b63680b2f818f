package peers

import (
	"context"
	"crypto/rand"
	"sync"
	"time"

	"rdmad/event"
	"rdmad/eventsrc"
	"rdmad/internal/kernel/mad"
	"rdmad/internal/kernel/nldev"
	"rdmad/internal/qp"
	"rdmad/internal/tick"
	"rdmad/inventory"
	"rdmad/peer"
)

const (
	// Before a request is served the probes are asked for news, if minFlushInterval has passed.
	minFlushInterval = 20 * time.Millisecond
	// readTimeout is the longest that the adapter or the tracker may hold up the session.
	readTimeout = 200 * time.Millisecond
	// sweepTime is how long the tracker gets to read all QPs after the probes have lost a record.
	sweepTime = 30 * time.Second
)

// A session is one run of the source, and the [peer.Host] of its node. Other goroutines
// may use only inbox, directory and calls.
type session struct {
	source *Source
	ctx    context.Context
	stop   context.CancelFunc
	sink   eventsrc.Sink
	limits *eventsrc.Limits

	inbox     inbox
	directory directory
	calls     chan func()
	arrivals  chan arrival
	receivers sync.WaitGroup

	node        *peer.Node
	connections *connections
	// flushed is when the probes were last asked.
	flushed time.Time
	// covered is the time from which the probes have missed nothing.
	covered time.Time
	// pruneDue is when to look for connections whose end they missed before that, or zero.
	pruneDue time.Time
	// recalled is what the last session left and this one has yet to restore.
	recalled memory
	// failures holds the event of each failure that waits for its verdict.
	failures map[peer.Failure]*event.Event
	// told holds the verdicts since the other sources were last heard.
	told       map[verdictKey]bool
	conditions eventsrc.Conditions

	devices []inventory.Device
	ports   []*port
	// views is what Ports last returned, or nil, and viewed its time.
	views  []peer.Port
	viewed time.Time
}

func newSession(ctx context.Context, source *Source, sink eventsrc.Sink, key []byte) *session {
	s := &session{
		source:      source,
		sink:        sink,
		limits:      &eventsrc.Limits{Sink: sink},
		inbox:       inbox{wake: tick.NewSignal()},
		directory:   directory{ports: map[peer.PortID]*directoryPort{}},
		calls:       make(chan func()),
		arrivals:    make(chan arrival, 64),
		connections: newConnections(),
		told:        map[verdictKey]bool{},
		failures:    map[peer.Failure]*event.Event{},
	}
	s.ctx, s.stop = context.WithCancel(ctx)
	cfg := peer.Config{Name: source.opts.Node, Key: key, Deliver: source.opts.Deliver}
	_, _ = rand.Read(cfg.Seed[:]) // It never fails.
	s.node = peer.New(time.Now(), cfg, s)
	return s
}

func (s *session) run() error {
	s.recall()
	defer s.release()
	changed := s.takeInventory()
	reopen := time.NewTimer(tick.Until(reopenInterval))
	defer reopen.Stop()
	nextRestore := s.nextRestore()
	var nextTick <-chan time.Time
	for {
		select {
		case <-s.ctx.Done():
			return s.ctx.Err()
		case <-changed:
			changed = s.takeInventory()
		case call := <-s.calls:
			call()
		case a := <-s.arrivals:
			s.arrive(a)
		case <-s.inbox.wake:
			s.absorb()
		case <-reopen.C:
			reopen.Reset(tick.Until(reopenInterval))
			s.connections.forgetOld(time.Now())
			s.pruneMissed()
			s.openPorts()
		case <-nextRestore:
			s.absorb()
			s.restoreSome()
			nextRestore = s.nextRestore()
		case <-nextTick:
			nextTick = nil
		}
		if nextTick == nil && s.node.Busy() {
			nextTick = time.After(peer.TickInterval)
			s.tick()
		}
		s.source.setStats(s.node.Stats())
	}
}

func (s *session) release() {
	s.remember()
	s.stop()
	for _, p := range s.ports {
		s.close(p, nil)
	}
	s.receivers.Wait()
}

func (s *session) takeInventory() (changed <-chan struct{}) {
	view := s.source.inv.View()
	s.followInventory(view.Devices)
	s.report()
	if view.Loaded {
		s.limits.Ready()
	}
	return view.Changed
}

func (s *session) tick() {
	// Answers that have come already must count.
	for range len(s.arrivals) {
		s.arrive(<-s.arrivals)
	}
	s.absorb()
	s.node.Tick(time.Now())
	s.report()
}

func (s *session) arrive(a arrival) {
	switch {
	case a.port.conn != a.conn:
	case a.err != nil:
		s.close(a.port, nil) // Its device is going, or else it is opened again.
	default:
		if a.datagram.Kind == mad.Message && time.Since(s.flushed) > minFlushInterval {
			s.absorb()
		}
		s.node.Receive(time.Now(), a.port.id, a.datagram)
	}
}

// absorb takes in what the other sources have seen so far.
func (s *session) absorb() {
	now := time.Now()
	s.flushed = now
	clear(s.told)
	if len(s.ports) > 0 {
		coverage := s.source.opts.Probes.Flush(s.ports[0].id.Device) // That passes on those of all devices.
		if !coverage.Since.Equal(s.covered) {
			s.covered, s.pruneDue = coverage.Since, now.Add(sweepTime)
		}
	}
	mail := s.inbox.take()
	defer qp.Recycle(mail.observations)
	s.observeAll(mail.observations, now)
	for id, retries := range mail.retries {
		if p := s.port(id); p == nil || p.conn == nil {
			continue
		}
		if retries&qp.Refused != 0 {
			s.node.Refused(id)
		}
		if retries&qp.Retransmitted != 0 {
			s.node.Retransmitted(now, id)
		}
	}
	var turn tick.Turn
	for _, e := range mail.failures {
		turn.Yield()
		s.fail(e, now)
	}
	s.connections.forgetOld(now)
}

func (s *session) observeAll(observations []qp.Observation, now time.Time) {
	for i := range observations {
		s.observe(&observations[i], now)
	}
}

func (s *session) observe(o *qp.Observation, now time.Time) {
	c := s.connections.live[qpKey{o.Device, o.QPN}]
	switch o.Kind {
	case qp.Initialized:
		if o.PKeyIndex != 0 {
			s.connections.pkeys[qpKey{o.Device, o.QPN}] = o.PKeyIndex
		}
	case qp.Connected:
		s.end(c, peer.QPEnded, o.Time, now)
		s.connect(o, now)
	case qp.TornDown, qp.Destroyed:
		delete(s.connections.pkeys, qpKey{o.Device, o.QPN})
		s.end(c, peer.QPEnded, o.Time, now)
	case qp.Errored, qp.Failed:
		s.end(c, stateAfter(o.Cause), o.Time, now)
	default:
	}
}

func stateAfter(cause event.Cause) peer.QPState {
	switch {
	case mayBeTimeout(cause):
		return peer.QPTimedOut
	case cause.Info().ByPeer:
		return peer.QPRefused
	}
	return peer.QPEnded
}

func (s *session) connect(o *qp.Observation, now time.Time) {
	p := s.portOf(o.Device, o.Port)
	if p == nil || o.Path == nil || !routeOf(o.Path).Remote.Unicast() {
		return
	}
	if !p.used {
		p.used = true
		s.openPorts()
	}
	c := s.connections.add(p.id, o)
	if c.Route.Remote.GID.IsValid() {
		s.readSourceGID(p, c.Route.GIDIndex, now)
	}
	if p.conn != nil {
		s.node.Connected(now, p.id, c.Route)
	}
}

// portOf takes port 0 for the device's first.
func (s *session) portOf(device uint32, number int) *port {
	for _, p := range s.ports {
		if p.id.Device == device && (number == 0 || p.id.Port == number) {
			return p
		}
	}
	return nil
}

// end records that a connection ended at a time, unless it is nil or has ended already.
func (s *session) end(c *connection, state peer.QPState, at, now time.Time) {
	if c != nil && c.state == peer.QPLive {
		s.connections.end(c, state, at)
		s.node.Disconnected(now, c.port, c.Route.Remote)
	}
}

// pruneMissed ends the connections whose end the probes have missed. The tracker has
// read all QPs since then.
func (s *session) pruneMissed() {
	if s.pruneDue.IsZero() || time.Now().Before(s.pruneDue) {
		return
	}
	ctx, cancel := context.WithTimeout(s.ctx, readTimeout)
	defer cancel()
	s.pruneDue = time.Time{}
	for _, p := range s.ports {
		older := s.connections.liveBefore(p.id, s.covered)
		if len(older) == 0 {
			continue
		}
		list, complete := s.source.opts.ListQPs(ctx, p.id.Device)
		if !complete {
			s.pruneDue = time.Now().Add(sweepTime)
			continue
		}
		for _, info := range list {
			delete(older, info.QPN)
		}
		now := time.Now()
		for _, c := range older {
			s.end(c, peer.QPUnknown, now, now)
		}
	}
}

// QPs implements [peer.Host].
func (s *session) QPs(id peer.PortID, remote mad.Addr) []peer.QP {
	return s.connections.liveTo(id, remote)
}

// OnlyQP implements [peer.Host]. The tracker also knows the QPs that are older than the probes.
func (s *session) OnlyQP(id peer.PortID, only peer.QP) bool {
	if s.connections.countLive(id) > 1 {
		return false
	}
	ctx, cancel := context.WithTimeout(s.ctx, readTimeout)
	defer cancel()
	list, complete := s.source.opts.ListQPs(ctx, id.Device)
	for _, info := range list {
		canRetransmit := info.Type != nldev.QPTypeUD && !info.Type.Management() && info.State == qp.StateHealthy
		if canRetransmit && info.QPN != only.Number {
			return false
		}
	}
	return complete
}

// Status implements [peer.Host].
func (s *session) Status(id peer.PortID, q peer.QP) peer.QPStatus {
	c, p := s.connections.find(id.Device, q.Number), s.port(id)
	if c == nil || p == nil || c.port != id || c.PeerNumber != q.PeerNumber || c.Route.Remote != q.Route.Remote {
		return peer.QPStatus{}
	}
	status := peer.QPStatus{State: c.state}
	if c.owner != nil {
		status.Owner = c.owner.Who()
	}
	if c.state != peer.QPLive {
		status.Age = max(0, time.Since(c.ended))
		return status
	}
	if s.source.inv.Resting(&p.device) {
		return status
	}
	ctx, cancel := context.WithTimeout(s.ctx, readTimeout)
	defer cancel()
	reading, err := s.source.opts.ReadQP(ctx, &p.device, q.Number)
	switch {
	case err != nil: // A DEVX QP cannot be read.
	case reading.State.Broken():
		status.State = peer.QPTimedOut
	case p.device.Driver == "irdma": // It gives the numbers that software last set.
	default:
		status.HasPSNs = true
		status.SendPSN, status.ReceivePSN = reading.SendPSN, reading.ReceivePSN
	}
	return status
}

// Introduced implements [peer.Host].
func (s *session) Introduced(id peer.PortID, remote mad.Addr, name string) {
	s.directory.setName(id, remote, name)
}
