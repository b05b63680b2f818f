package peer

import (
	"fmt"
	"net/netip"
	"slices"

	"rdmad/event"
	"rdmad/internal/prose"
)

// evidence is all that an inquiry found about a remote that is silent or loses pings.
type evidence struct {
	// railEvidence is that of the connection's own rail, and others that of the remote's siblings.
	railEvidence
	others []railEvidence
	// local is the state of this node's end of the route.
	local portState
	// own is the remote's report on its port, or nil.
	own *surveyAnswer
	// everHeard means that the remote has answered at some time.
	everHeard bool
	// onlyPort means that the remote's node has no other port.
	onlyPort bool
	// portSilent means that nobody has answered on this port during the inquiry.
	portSilent bool
	// currentControls counts the controls that have no excuse for silence.
	currentControls int
}

type railEvidence struct {
	// peer and controls count this node's own pings.
	peer      tally
	controls  []tally
	witnesses []testimony
}

// A testimony is a control's report of its own pings to the remote.
type testimony struct {
	reach tally
	// control counts this node's pings to the witness.
	control tally
}

// A conclusion is a verdict, with the clause that tells its evidence.
type conclusion struct {
	verdict event.Verdict
	reason  string
	// peerAtFault marks an unknown verdict that leaves only the peer's link and its node.
	peerAtFault bool
}

func (e *evidence) judge(r *remote) Finding {
	c := e.conclude()
	symptom := "the peer answers no ping"
	if e.peer.answered > 0 {
		symptom = fmt.Sprintf("%d of %d pings to the peer were lost", e.peer.lost(), e.peer.sent)
	}
	text := symptom + ", and " + c.reason
	if e.local != portUp {
		text = c.reason
	}
	finding := r.finding(c.verdict, text)
	if c.peerAtFault {
		finding.Suspect = r.nodeName()
	}
	return finding
}

func (e *evidence) conclude() conclusion {
	switch {
	case e.local == portDown:
		return because(event.VerdictLocalLink, "this port is down")
	case e.local == addressGone:
		return because(event.VerdictLocalLink, gidChanged)
	case e.own != nil && e.own.state == portDown:
		return because(event.VerdictPeerLink, "it says over another rail that its port is down")
	case e.own != nil && e.own.state == addressGone:
		return because(event.VerdictPeerLink, "it says over another rail that it has lost that address")
	case !e.everHeard:
		return unknown("it never has, so its silence proves nothing")
	case len(e.controls) == 0:
		return unknown("this port knows no other peer to compare it with" + e.otherRails())
	case slices.ContainsFunc(e.controls, e.good):
		return e.concludeWithGoodPort()
	case every(e.controls, e.bad):
		return e.concludeWithNoGoodControl()
	}
	return unknown("pings to other peers do not differ enough to tell where")
}

const gidChanged = "the GID that the connection sends from was changed or removed"

func because(verdict event.Verdict, reason string) conclusion {
	return conclusion{verdict: verdict, reason: reason}
}

func unknown(reason string) conclusion { return because(event.VerdictUnknown, reason) }

func (e *evidence) good(t tally) bool { return t.clearlyBetter(e.peer) }

func (e *evidence) bad(t tally) bool { return t.aboutAsBad(e.peer) }

// concludeWithGoodPort decides between the path and the remote's side.
func (e *evidence) concludeWithGoodPort() conclusion {
	var reach []tally
	for _, w := range e.witnesses {
		// A witness that this node cannot reach either may itself be cut off.
		if e.good(w.control) || e.good(w.reach) {
			reach = append(reach, w.reach)
		}
	}
	if e.own != nil && e.own.target.sent > 0 && (e.good(e.controls[0]) || e.good(e.own.target)) {
		reach = append(reach, e.own.target)
	}
	if slices.ContainsFunc(reach, e.good) || (e.own != nil && e.good(e.own.others)) {
		return because(event.VerdictPath, "yet both ports reach other nodes")
	}

	othersFailToo := len(reach) > 0 && every(reach, e.bad)
	switch {
	case othersFailToo && e.peer.answered > 0:
		return because(event.VerdictPeerLink, "other nodes lose theirs too, while they answer this port")
	case othersFailToo && e.peerLives():
		return because(event.VerdictPeerLink, "others miss it on this rail too, though its node is up")
	case e.peerLives():
		return unknown("others answer on this port, but no other node could tell the peer's link from the path")
	case slices.ContainsFunc(e.others, railEvidence.works) && (othersFailToo || len(reach) == 0):
		return because(event.VerdictPeerNode, "it is silent on its other rails too, while others answer")
	case othersFailToo && e.onlyPort:
		return because(event.VerdictPeerNode, "other nodes, which answer here, miss its only port too")
	case othersFailToo:
		c := unknown("other nodes miss it too, but no second rail tells its link from its node")
		c.peerAtFault = true
		return c
	}
	return unknown("others answer on this port, but no other node or rail could try the peer")
}

// concludeWithNoGoodControl tells a fault of this port from one of all that it tried.
func (e *evidence) concludeWithNoGoodControl() conclusion {
	var reach []tally
	for _, w := range e.witnesses {
		reach = append(reach, w.reach)
	}
	if e.own != nil && e.own.target.sent > 0 {
		reach = append(reach, e.own.target)
	}
	noBetter := "this port fares no better with " + prose.Count(len(e.controls), "other peer")
	switch {
	case slices.ContainsFunc(reach, e.good):
		return because(event.VerdictLocalLink, noBetter+", though they reach each other")
	// Controls that thousands of nodes ping at once drop some pings, but not all.
	case e.currentControls >= 3 && len(reach) == 0 && e.portSilent:
		return because(event.VerdictLocalLink, noBetter)
	}
	return unknown(noBetter + ", but the fault may be theirs" + e.otherRails())
}

// peerLives reports whether anything has been heard from the remote's node.
func (e *evidence) peerLives() bool {
	return e.own != nil || e.reachesPeer() || slices.ContainsFunc(e.others, railEvidence.reachesPeer)
}

func (e railEvidence) reachesPeer() bool {
	return e.peer.answered > 0 || slices.ContainsFunc(e.witnesses, func(w testimony) bool { return w.reach.answered > 0 })
}

// works reports whether this node's port on the rail reaches a control.
func (e railEvidence) works() bool {
	return slices.ContainsFunc(e.controls, func(t tally) bool { return t.clearlyBetter(e.peer) })
}

func (e *evidence) otherRails() string {
	switch {
	case len(e.others) == 0:
		return ""
	case e.peerLives():
		return "; the peer answers on another rail"
	}
	return "; the peer is silent on its other rails too"
}

func every(tallies []tally, is func(tally) bool) bool {
	return !slices.ContainsFunc(tallies, func(t tally) bool { return !is(t) })
}

// finding names the peer and the suspect of a verdict on r.
func (r *remote) finding(verdict event.Verdict, evidence string) Finding {
	f := Finding{Peer: r.String(), Verdict: verdict, Evidence: evidence}
	own := r.port.node.name
	switch verdict {
	case event.VerdictLocalLink:
		f.Suspect = own
		if local, state := r.port.source(r.route); state != addressGone && local.GID.IsValid() {
			// The peers of a connection by LID know this port by its LID.
			if !r.route.Remote.GID.IsValid() {
				local.GID = netip.Addr{}
			}
			f.Suspect += "/" + local.String()
		}
	case event.VerdictPeerLink:
		f.Suspect = r.nodeName() + "/" + r.route.Remote.String()
	case event.VerdictPeerNode:
		f.Suspect = r.nodeName()
	case event.VerdictPath:
		f.Suspect = min(own, r.nodeName()) + "~" + max(own, r.nodeName())
	case event.VerdictPeerProcess, event.VerdictUnknown:
	}
	return f
}
