package peer

import (
	"net/netip"
	"time"

	"rdmad/internal/kernel/mad"
)

// Relays have allowances of their own: the recovery of one QP takes five in each direction.
var (
	peerRelayLimit     = limit{interval: 200 * time.Microsecond, burst: 5000}
	strangerRelayLimit = limit{interval: 500 * time.Microsecond, burst: 2000}
)

// A Parcel is what one protected QP tells the other end. The node does not read it.
type Parcel [64]byte

// A Receipt answers a parcel. It is 0 if no daemon takes parcels there.
type Receipt uint8

// A Relay is a parcel with its way.
type Relay struct {
	Port PortID
	// Route's GID index is ignored. The source address is found by value, since indexes move.
	Route mad.Route
	// Source and Routed choose that address, if the route has a GID.
	Source netip.Addr
	Routed bool
	Parcel Parcel
}

// Relay sends a parcel once, and calls done if it is answered.
func (n *Node) Relay(now time.Time, r *Relay, done func(Receipt)) {
	n.now = now
	p := n.port(r.Port)
	for _, local := range p.current().Addrs {
		if r.Route.Remote.GID.IsValid() && (local.GID != r.Source || local.Routed != r.Routed) {
			continue
		}
		to := &remote{port: p, route: r.Route}
		to.route.GIDIndex = local.GIDIndex
		if to.isLoopback() {
			sender := local.Addr
			if !r.Route.Remote.GID.IsValid() {
				sender.GID = netip.Addr{} // Such a route has no global header.
			}
			done(p.handOver(sender, r.Parcel))
			return
		}
		ask(to, &relayRequest{r.Parcel}, func(answer *relayAnswer) {
			if answer == nil {
				answer = new(relayAnswer)
			}
			done(answer.receipt)
		})
		return
	}
}

func (n *Node) allowRelay(sender *remote) bool {
	if sender == nil {
		return n.requests.strangerRelays.take(n.uptime(), strangerRelayLimit, 1)
	}
	return n.requests.peerRelays.take(n.uptime(), peerRelayLimit, 1)
}

func (p *port) serveRelay(route mad.Route, request *relayRequest, answer func(body)) {
	answer(&relayAnswer{p.handOver(route.Remote, request.parcel)})
}

// handOver gives a parcel to the node's own QPs.
func (p *port) handOver(sender mad.Addr, parcel Parcel) Receipt {
	if p.node.deliver == nil {
		return 0
	}
	return p.node.deliver(p.id, sender, parcel)
}

type relayRequest struct{ parcel Parcel }

func (*relayRequest) messageType() messageType { return typeRelay }

func (r *relayRequest) fields(c *codec) {
	field := (*Parcel)(c.next(len(r.parcel)))
	if c.writing {
		*field = r.parcel
	}
	r.parcel = *field
}

type relayAnswer struct{ receipt Receipt }

func (*relayAnswer) messageType() messageType { return typeRelay | answerBit }
func (r *relayAnswer) fields(c *codec)        { number(c, &r.receipt, 1) }
