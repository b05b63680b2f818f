package peers

import (
	"fmt"
	"math"
	"slices"
	"strings"
	"time"

	"rdmad/event"
	"rdmad/internal/qp"
	"rdmad/peer"
)

const (
	// exitTime is how close to a failure that names no QP its process's exit must be.
	exitTime = 3 * time.Second
	// maxConditions bounds the stalls and lossy paths that are reported at once.
	maxConditions = 64
	maxCandidates = 8
)

// fail takes a qp.error, and asks for its verdict if it waits for one.
func (s *session) fail(e *event.Event, now time.Time) {
	d, _ := s.source.inv.Find(e.Subject)
	p := s.portOf(d.Index, e.Port)
	if p == nil || d.ID == "" {
		return
	}
	c := s.connections.find(d.Index, e.QPN)
	if e.QPN == 0 {
		c = s.likelyConnection(p.id, e)
	}
	s.end(c, stateAfter(e.Cause), e.Time, now)
	// The QP may have been destroyed before its failure was known.
	if c != nil && e.Proof != "" && (e.Cause != "" || e.AwaitsVerdict) {
		c.state = stateAfter(e.Cause)
	}
	switch {
	case !e.AwaitsVerdict || (c != nil && c.judged):
	case c == nil:
		s.tell(p.id, e, peer.Finding{Verdict: event.VerdictUnknown, Evidence: "rdmad cannot tell who its peer was"})
	default:
		c.judged = true
		e.QPN, e.PeerQPN = c.Number, c.PeerNumber
		if e.MTU == 0 {
			s.directory.complete(c.port, *c.path).Describe(&e.QP)
		}
		failure := peer.Failure{Port: c.port, QP: c.QP, Time: c.ended}
		if e.Cause != event.CauseRetriesExceeded {
			failure.GIDChanged = s.source.gidChanged(c.port, s.directory.complete(c.port, *c.path))
		}
		s.failures[failure] = e
		s.node.Failed(now, failure)
	}
}

// likelyConnection finds the connection behind a failure that only a counter has shown,
// as when a process exits at its first error. It returns nil unless one peer stands out.
func (s *session) likelyConnection(id peer.PortID, e *event.Event) *connection {
	if !mayBeTimeout(e.Cause) {
		return nil
	}
	ended := slices.DeleteFunc(s.connections.endedAround(id, e.Time, exitTime), func(c *connection) bool {
		return c.judged || (e.OwnerKey() != "" && c.owner != nil && !c.owner.SameOwner(&e.Owner))
	})
	for _, c := range ended {
		if s.node.Suspects(id, c.Route.Remote) {
			return c
		}
	}
	if len(ended) == 1 {
		return ended[0]
	}
	// Any of them may have timed out, so no peer must take their end for a crash.
	for _, c := range ended {
		c.state = peer.QPTimedOut
	}
	return nil
}

// Judged implements [peer.Host].
func (s *session) Judged(f peer.Failure, finding peer.Finding) {
	if failure := s.failures[f]; failure != nil {
		delete(s.failures, f)
		s.tell(f.Port, failure, finding)
	}
}

type verdictKey struct {
	port    peer.PortID
	owner   string
	finding peer.Finding
}

// tell emits a verdict. A thousand QPs of one process that fail together need no event each.
func (s *session) tell(port peer.PortID, failure *event.Event, finding peer.Finding) {
	key := verdictKey{port, failure.OwnerKey(), finding}
	if s.told[key] {
		return
	}
	s.told[key] = true
	e := event.Event{Kind: event.QPVerdict, Subject: failure.Subject, QP: failure.QP, Owner: failure.Owner}
	// A QP can fail before its port's GID table has been read.
	if c := s.connections.find(port.Device, e.QPN); c != nil && c.path != nil && e.SourceGID == "" {
		if gid := s.directory.complete(port, *c.path).SourceGID; gid.IsValid() {
			e.SourceGID = gid.String()
		}
	}
	setFinding(&e, finding)
	e.ByPeer = s.isByPeer(port, &e)
	e.Message = finding.Evidence
	if finding.Peer != "" {
		e.Message = fmt.Sprintf("its peer is %s: %s", finding.Peer, finding.Evidence)
	}
	s.sink.Emit(e)
}

// isByPeer reports whether e's verdict blames its peer, and that is not its own process.
func (s *session) isByPeer(port peer.PortID, e *event.Event) bool {
	c, other := s.connections.find(port.Device, e.QPN), s.connections.find(port.Device, e.PeerQPN)
	if p := s.port(port); p != nil && c != nil && other != nil && c.owner != nil && other.owner != nil {
		if _, withinPort := s.readPort(p).Addrs.Find(c.Route.Remote); withinPort && c.owner.SameOwner(other.owner) {
			return false
		}
	}
	return e.Verdict.Info().ByPeer
}

func setFinding(e *event.Event, finding peer.Finding) {
	// The event may know the peer's port, and the finding a name that has come since.
	if strings.HasPrefix(finding.Peer, e.Peer) {
		e.Peer = finding.Peer
	}
	e.Verdict, e.Suspect = finding.Verdict, finding.Suspect
	e.Scope = finding.Verdict.Info().Scope
}

// report emits the stalls and the lossy paths that have begun, changed or ended.
func (s *session) report() {
	troubles := s.node.Troubles()
	var events []event.Event
	for i := range troubles[:min(len(troubles), maxConditions)] {
		t := &troubles[i]
		switch p := s.port(t.Port); {
		case p == nil:
		case t.Symptom == peer.Lossy:
			events = append(events, s.lossEvent(p, t))
		default:
			events = append(events, s.stallEvent(p, t, troubles))
		}
	}
	// Several QPs of one owner to one peer are one condition, and the first speaks for it.
	seen := map[event.ConditionKey]bool{}
	events = slices.DeleteFunc(events, func(e event.Event) bool {
		repeated := seen[e.ConditionKey()]
		seen[e.ConditionKey()] = true
		return repeated
	})
	s.conditions.Update(s.sink, events)
}

func (s *session) lossEvent(p *port, t *peer.Trouble) event.Event {
	e := event.Event{Kind: event.PathLossy, Subject: p.device.Subject(p.id.Port), Value: math.Round(100 * t.Loss)}
	// Loss on this node's own link is one fault, whichever peers show it.
	if t.Verdict != event.VerdictLocalLink {
		e.Code = t.Remote.String()
	}
	setFinding(&e, t.Finding)
	e.Message = fmt.Sprintf("%.0f%% of round trips to %s are lost%s: %s",
		e.Value, t.Peer, lossSides[t.Verdict], t.Evidence)
	return e
}

var lossSides = map[event.Verdict]string{
	event.VerdictLocalLink: ", on this node's link",
	event.VerdictPeerLink:  ", on the peer's link",
	event.VerdictPath:      ", between the switches",
}

// stallEvent names an owner only if all the QPs that may be retransmitting are that owner's.
func (s *session) stallEvent(p *port, t *peer.Trouble, all []peer.Trouble) event.Event {
	c := s.connections.find(p.id.Device, t.QPs[0].Number)
	e := event.Event{Kind: event.QPStalled, Subject: p.device.Subject(p.id.Port), Code: t.Remote.String()}
	e.QP = event.QP{QPN: t.QPs[0].Number, PeerQPN: t.QPs[0].PeerNumber}
	if c != nil {
		s.directory.complete(p.id, *c.path).Describe(&e.QP)
	}
	setFinding(&e, t.Finding)
	e.ByPeer = s.isByPeer(p.id, &e)

	owners := s.addOwners(nil, t)
	onPort := owners
	for i := range all {
		if other := &all[i]; t.Symptom == peer.Unreachable && other.Symptom == peer.Unreachable && other.Port == t.Port {
			onPort = s.addOwners(slices.Clip(onPort), other)
		}
	}
	subject := fmt.Sprintf("queue pair (QP) %d", e.QPN)
	if len(t.QPs) > 1 || len(onPort) > 1 {
		subject = "a queue pair (QP)"
	}
	if len(owners) == 1 && len(onPort) == 1 {
		e.Owner = owners[0]
		subject += " of " + e.Who()
	} else {
		e.Candidates = owners
	}
	e.Message = fmt.Sprintf("%s is stalled, and keeps retrying to %s: %s%s",
		subject, t.Peer, t.Evidence, qp.ListCandidates(e.Candidates))
	return e
}

// addOwners appends those owners of a trouble's QPs that the list lacks.
func (s *session) addOwners(owners []event.Owner, t *peer.Trouble) []event.Owner {
	for _, q := range t.QPs {
		c := s.connections.find(t.Port.Device, q.Number)
		if c == nil || c.owner == nil || len(owners) >= maxCandidates {
			continue
		}
		if !slices.ContainsFunc(owners, func(o event.Owner) bool { return o.SameOwner(c.owner) }) {
			owners = append(owners, *c.owner)
		}
	}
	return owners
}
