package protect

import (
	"container/list"
	"context"
	"net/netip"
	"time"

	"rdmad/internal/kernel/mad"
	"rdmad/peer"
)

const (
	// While a peer answers, window statements are on their way to it, each for answerTimeout.
	window        = 16
	answerTimeout = 300 * time.Millisecond
	// A peer is silent once it has answered nothing for silenceLimit.
	silenceLimit = 80 * time.Millisecond
	// A silent peer gets one statement at a time, however many QPs wait for it. The pause
	// between them grows with the silence, and with the number of peers.
	minProbeInterval = 40 * time.Millisecond
	maxProbeInterval = 200 * time.Millisecond
	probeCostPerPeer = time.Millisecond
	// A statement that was answered in vain is postponed for at least retryInterval. If it
	// fares no better then, all that are postponed for that peer wait as long again.
	retryInterval = 100 * time.Millisecond
	// statementLifetime is how long a statement is tried after its library last repeated it,
	// unless its QP is recovering: the library then says when it gives up.
	statementLifetime = 5 * time.Second
	// sendTick is how often the timeouts are checked, while any statement waits.
	sendTick = 20 * time.Millisecond
)

// A destination is the way from one local address to one remote one.
type destination struct {
	port   peer.PortID
	route  mad.Route
	source netip.Addr
	routed bool
}

// An outbox holds the records whose statements have yet to reach one destination.
type outbox struct {
	// The lists hold *record, the oldest first. The postponed get the room that the waiting leave.
	waiting, sent, postponed list.List
	// heard is when the peer last answered, or when the outbox was made or last idle.
	heard time.Time
	// probed is when a statement was last sent.
	probed time.Time
	// retryFailed is when a postponed statement was last postponed again.
	retryFailed time.Time
}

// A delivery is a record's place in its outbox.
type delivery struct {
	// list and element are nil if the latest statement has arrived.
	list    *list.List
	element *list.Element
	// submitted is when the library last asked, and sent is when the statement last went out.
	submitted, sent time.Time
	// retrying means that it has been postponed since it was submitted.
	retrying bool
}

// move puts r at the end of a list, or in none if that is nil.
func (r *record) move(to *list.List) {
	d := &r.delivery
	if d.list != nil {
		d.list.Remove(d.element)
	}
	d.list, d.element = to, nil
	if to != nil {
		d.element = to.PushBack(r)
	}
}

func (s *Server) withdraw(r *record) { r.move(nil) }

func (s *Server) redirect(r *record, to destination) {
	if r.to != to {
		s.withdraw(r)
		r.to = to
	}
}

// submit has r's latest statement sent.
func (s *Server) submit(r *record) {
	box := s.outboxes[r.to]
	if box == nil {
		box = &outbox{heard: time.Now()}
		s.outboxes[r.to] = box
	}
	r.delivery.submitted = time.Now()
	r.delivery.retrying = false
	if r.delivery.list != &box.waiting {
		r.move(&box.waiting)
	}
	s.sendable.Raise()
}

// A transmission is one try at delivering a statement.
type transmission struct {
	record    *record
	statement statement
	relay     peer.Relay
}

func (s *Server) sendParcels(ctx context.Context) {
	for {
		due, busy := s.dueTransmissions(time.Now())
		for i := range due {
			t := &due[i]
			s.opts.Relay(ctx, &t.relay, func(receipt peer.Receipt) { s.takeReceipt(t, receipt) })
		}
		var nextTick <-chan time.Time
		if busy {
			nextTick = time.After(sendTick)
		}
		select {
		case <-ctx.Done():
			return
		case <-s.sendable:
		case <-nextTick:
		}
	}
}

func (s *Server) dueTransmissions(now time.Time) (due []transmission, busy bool) {
	s.mu.Lock()
	defer s.mu.Unlock()
	for to, box := range s.outboxes {
		for r := range box.due(now, len(s.outboxes)) {
			due = append(due, r.transmission())
		}
		if box.idle() && box.postponed.Len() == 0 {
			delete(s.outboxes, to)
		}
	}
	return due, len(s.outboxes) > 0
}

// idle reports whether no answer is wanted of the peer at present.
func (box *outbox) idle() bool { return box.waiting.Len() == 0 && box.sent.Len() == 0 }

// due yields the records whose statements are to be sent now.
func (box *outbox) due(now time.Time, peers int) func(func(*record) bool) {
	return func(yield func(*record) bool) {
		if box.idle() {
			box.heard = now
		}
		silence := now.Sub(box.heard)
		for box.sent.Len() > 0 {
			r := box.sent.Front().Value.(*record)
			if now.Sub(r.delivery.sent) < answerTimeout && silence < silenceLimit {
				break
			}
			r.move(&box.waiting)
		}
		room := window - box.sent.Len()
		if silence >= silenceLimit {
			pause := max(min(silence/50, maxProbeInterval), minProbeInterval, time.Duration(peers)*probeCostPerPeer)
			room = 0
			if now.Sub(box.probed) >= pause {
				room = 1
			}
		}
		for room > 0 {
			r := box.next(now)
			if r == nil {
				return
			}
			if (r.delivery.retrying || silence > statementLifetime) && r.expired(now) {
				r.move(nil)
				continue
			}
			room--
			r.move(&box.sent)
			r.delivery.sent = now
			box.probed = now
			if !yield(r) {
				return
			}
		}
	}
}

// next returns the record whose turn it is, or nil.
func (box *outbox) next(now time.Time) *record {
	if box.waiting.Len() > 0 {
		return box.waiting.Front().Value.(*record)
	}
	if box.postponed.Len() == 0 || now.Sub(box.retryFailed) < retryInterval {
		return nil
	}
	r := box.postponed.Front().Value.(*record)
	if now.Sub(r.delivery.sent) < retryInterval {
		return nil
	}
	return r
}

func (box *outbox) postpone(r *record) {
	if r.delivery.retrying {
		box.retryFailed = time.Now()
	}
	r.delivery.retrying = true
	r.move(&box.postponed)
}

func (r *record) expired(now time.Time) bool {
	return r.latest.Status != statusRecovering && now.Sub(r.delivery.submitted) > statementLifetime
}

func (r *record) transmission() transmission {
	u := r.latest
	e := envelope{From: u.QPN, To: u.PeerQPN, Source: u.GID, Statement: u.Statement}
	return transmission{record: r, statement: u.Statement, relay: peer.Relay{
		Port: r.to.port, Route: r.to.route, Source: r.to.source, Routed: r.to.routed, Parcel: e.parcel(),
	}}
}

func (s *Server) takeReceipt(t *transmission, receipt peer.Receipt) {
	s.mu.Lock()
	defer s.mu.Unlock()
	r := t.record
	box := s.outboxes[r.to]
	if box == nil {
		return
	}
	box.heard = time.Now()
	s.sendable.Raise()
	if r.delivery.list == nil || r.latest.Statement != t.statement {
		return
	}
	settled := receipt != receiptUnsure
	if receipt == receiptAbsent {
		settled = r.client.notify(r.latest.ID, noticeAbsent, t.statement)
	}
	if settled {
		s.withdraw(r)
	} else {
		box.postpone(r)
	}
}

// Deliver takes a parcel that has arrived on a port. It reaches only the QP that is
// connected to its sender, and a stranger learns nothing from the receipt.
func (s *Server) Deliver(port peer.PortID, from mad.Addr, parcel peer.Parcel) peer.Receipt {
	e := openParcel(parcel)
	// The sender's table of GIDs has changed under it.
	if from.GID.IsValid() && from.GID.As16() != e.Source {
		return receiptUnsure
	}
	s.mu.Lock()
	defer s.mu.Unlock()
	r := s.qps[qpKey{port.Device, e.To}]
	if r == nil || r.to.port != port || r.latest.PeerQPN != e.From || !sameAddress(r.to.route.Remote, from) {
		if !s.grace.over() {
			return receiptUnsure
		}
		return receiptAbsent
	}
	s.probeNow(r.to)
	if !r.client.notify(r.latest.ID, noticeStatement, e.Statement) {
		return receiptUnsure
	}
	return receiptDelivered
}

// probeNow ends the pause between the tries at a silent peer, whose path may have just returned.
func (s *Server) probeNow(to destination) {
	if box := s.outboxes[to]; box != nil {
		box.probed = time.Time{}
		s.sendable.Raise()
	}
}

// sameAddress compares GIDs where both have one, since routers change LIDs.
func sameAddress(a, b mad.Addr) bool {
	if a.GID.IsValid() && b.GID.IsValid() {
		return a.GID == b.GID
	}
	return a.LID != 0 && a.LID == b.LID
}
