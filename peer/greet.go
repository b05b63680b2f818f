package peer

import (
	"slices"
	"time"

	"rdmad/internal/kernel/mad"
)

const (
	greetingsPerTick = 50
	// A greeting that gets no answer is sent greetingTries times, greetingTicks apart.
	greetingTries = 4
	greetingTicks = 20
	// A new connection repeats a greeting after this long, since addresses pass to other
	// nodes. For a port that has never answered, or has no daemon, the time is shorter.
	greetingLifetime   = time.Hour
	unansweredLifetime = time.Minute
)

// A greetingState says how far a remote has been greeted. It is 0 before the first hello.
type greetingState uint8

const (
	// greetingSent lasts until an answer comes or the tries run out.
	greetingSent greetingState = iota + 1
	// noDaemon means that only the kernel answered, or nothing did.
	noDaemon
	introduced
)

// A greeting is a hello to a peer, or a ping that tries the way to its sibling.
type greeting struct {
	remote *remote
	hello  bool
	tries  int
	// sent is the tick of the latest try.
	sent int
}

func (g *greeting) answered() bool {
	if g.hello {
		return g.remote.greeting != greetingSent
	}
	return g.remote.heard != 0
}

// greetings are a port's greetings: those that wait to be sent, and those that wait for an answer.
type greetings struct {
	queued    []greeting
	sent      []greeting
	allowance bucket
}

func (g *greetings) busy() bool { return len(g.queued)+len(g.sent) > 0 }

// Connected tells the node of a new connection.
func (n *Node) Connected(now time.Time, id PortID, route mad.Route) {
	n.now = now
	if !route.Remote.Unicast() {
		return
	}
	r := n.port(id).remote(route)
	// That the port answered from another address or partition proves nothing now.
	if r.route.GIDIndex != route.GIDIndex || r.route.PKeyIndex != route.PKeyIndex {
		r.heard, r.greeted = 0, 0
	}
	r.route = route
	lifetime := unansweredLifetime
	if r.greeting == introduced {
		lifetime = greetingLifetime
	}
	switch {
	case n.since(r.greeted) <= lifetime:
	case r.isLoopback():
		r.heard, r.greeted = n.uptime(), n.uptime()
	default:
		r.greet()
	}
}

// Disconnected tells the node that a connection has ended, in whatever way.
func (n *Node) Disconnected(now time.Time, id PortID, remote mad.Addr) {
	n.now = now
	p := n.port(id)
	p.qpEnded = n.uptime()
	if r := p.find(remote); r != nil {
		r.qpEnded = n.uptime()
	}
}

func (r *remote) greet() {
	if r.greeting != greetingSent && r.port.queueGreeting(greeting{remote: r, hello: true}) {
		r.greeting, r.greeted = greetingSent, r.port.node.uptime()
	}
}

// greetedUs greets a peer again whose daemon has started since the first time. The delay
// keeps two daemons that cannot hear each other's answers from going on for ever.
func (r *remote) greetedUs() {
	if r.greeting == noDaemon && r.port.node.since(r.greeted) > time.Second {
		r.greet()
	}
}

func (p *port) queueGreeting(g greeting) bool {
	if len(p.greetings.queued) >= 2*maxRemotes {
		return false
	}
	p.greetings.queued = append(p.greetings.queued, g)
	return true
}

func (p *port) advanceGreetings() {
	n, gs := p.node, &p.greetings
	gs.sent = slices.DeleteFunc(gs.sent, func(g greeting) bool {
		switch {
		case g.answered():
		case n.tick-g.sent < greetingTicks:
			return false
		case g.tries < greetingTries:
			gs.queued = append(gs.queued, g)
		case g.hello:
			g.remote.greeting = noDaemon
		}
		return true
	})
	for range min(len(gs.queued), greetingsPerTick) {
		if !gs.allowance.take(n.uptime(), greetingLimit, 1) {
			break
		}
		// In the order of connection, a whole job would greet one node at a time.
		i, last := n.random.IntN(len(gs.queued)), len(gs.queued)-1
		g := gs.queued[i]
		gs.queued[i] = gs.queued[last]
		gs.queued = gs.queued[:last]

		g.send()
		gs.sent = append(gs.sent, g)
	}
	if !gs.busy() {
		gs.queued, gs.sent = nil, nil
	}
}

func (g *greeting) send() {
	r, n := g.remote, g.remote.port.node
	// A daemon with another key drops the hello, but its kernel answers the ping.
	if r.heard == 0 && (!g.hello || g.tries > 0) {
		n.stats.Greetings++
		r.ping(func() {})
	}
	if g.hello {
		ask(r, &helloRequest{}, r.learn)
	}
	g.tries++
	g.sent = n.tick
}

// learn takes the answer to a hello.
func (r *remote) learn(hello *helloAnswer) {
	if hello == nil {
		r.greeting = noDaemon
		return
	}
	r.greeting, r.peers = introduced, min(hello.peers, maxRemotes)
	r.name, r.gid = hello.name, hello.own.GID
	r.port.node.host.Introduced(r.port.id, r.route.Remote, r.name)
	r.siblings, r.onlyPort = nil, hello.others[0] == mad.Addr{}
	for i, addr := range hello.others {
		p, route, ok := r.port.routeToSibling(addr, i+1)
		if !ok || addr == r.route.Remote {
			continue
		}
		route.TrafficClass = r.route.TrafficClass
		sibling := p.remote(route)
		// A port that has introduced itself is not renamed on another's word.
		if sibling.greeting != introduced {
			sibling.name, sibling.siblings = r.name, []*remote{r}
		}
		r.siblings = append(r.siblings, sibling)
		if sibling.heard == 0 && sibling.greeting != greetingSent {
			p.queueGreeting(greeting{remote: sibling})
		}
	}
}

// portsAfter returns the host's ports in a ring that ends with p.
func (p *port) portsAfter() []Port {
	ports := p.node.host.Ports()
	i := slices.IndexFunc(ports, func(other Port) bool { return other.ID == p.id })
	return slices.Concat(ports[i+1:], ports[:i+1])
}

// routeToSibling chooses the local port that is on the rail of a peer's step-th next port.
// That is the one with the nearest address, or among equals the one in the same place.
func (p *port) routeToSibling(addr mad.Addr, step int) (*port, mad.Route, bool) {
	var best *port
	route, bestBits := mad.Route{Remote: addr}, -1
	for i, other := range p.portsAfter() {
		local, bits := other.Addrs.Nearest(addr)
		if bits > bestBits || (bits >= 0 && bits == bestBits && i+1 == step) {
			best, bestBits = p.node.port(other.ID), bits
			route.GIDIndex = local.GIDIndex
		}
	}
	return best, route, best != nil && addr.Unicast()
}

// introduce answers a hello that came by route.
func (p *port) introduce(route mad.Route) *helloAnswer {
	local, _ := p.source(route)
	hello := &helloAnswer{name: p.node.name, peers: uint16(len(p.remotes)), own: local.Addr}
	others := hello.others[:0]
	for _, other := range p.portsAfter() {
		sibling, bits := other.Addrs.Nearest(local.Addr)
		if other.ID != p.id && other.Up && bits >= 0 && len(others) < maxOtherPorts {
			others = append(others, sibling.Addr)
		}
	}
	return hello
}
