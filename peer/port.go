package peer

import (
	"cmp"
	"net/netip"
	"slices"
	"time"

	"rdmad/internal/kernel/mad"
)

// maxRemotes bounds the remote ports that one local port knows.
const maxRemotes = 8192

// A port is what the node knows and does on one local port.
type port struct {
	node *Node
	id   PortID

	remotes []*remote
	byAddr  map[mad.Addr]*remote
	// found is the last result of find, even a nil, so it never outlasts an eviction.
	// Connections to one peer come and go in runs.
	found *remote
	// heard is when any of them last answered.
	heard time.Duration
	// qpEnded is when one of its connections last ended.
	qpEnded time.Duration

	greetings greetings
	sweep     sweep
	suspects  []*suspect
	audits    audits
	failures  []*failure
}

func (p *port) busy() bool {
	return p.greetings.busy() || p.sweeping() || len(p.sweep.pings) > 0 ||
		len(p.suspects) > 0 || len(p.audits.running) > 0 || len(p.failures) > 0
}

// explained reports whether a silent peer accounts for the port's retransmissions. The port
// then looks for a second fault only slowly, since thousands of nodes may be doing the same.
func (p *port) explained() bool { return slices.ContainsFunc(p.suspects, (*suspect).silent) }

// current returns the port as the host has it now. One that has gone is down.
func (p *port) current() Port {
	for _, current := range p.node.host.Ports() {
		if current.ID == p.id {
			return current
		}
	}
	return Port{}
}

// source returns the address that a route starts from. Nothing is sent unless the state is
// portUp: on Soft-RoCE a send that fails leaves QP 1 in error.
func (p *port) source(route mad.Route) (mad.Local, portState) {
	current := p.current()
	local, ok := current.Addrs.Source(route)
	switch {
	case !current.Up:
		return local, portDown
	case !ok:
		return local, addressGone
	}
	return local, portUp
}

// A remote is another node's port, as one local port reaches it. It outlasts its
// connections, to serve as a control.
type remote struct {
	port  *port
	route mad.Route
	// name is empty unless a daemon on that node has given it.
	name string
	// gid, if valid, tells it from the ports of other InfiniBand subnets that have its LID.
	gid netip.Addr
	// siblings are the node's other ports.
	siblings []*remote
	// onlyPort means that its daemon named no other port.
	onlyPort bool
	greeting greetingState
	// peers counts the ports that it said it knows. All of them may ping it at once.
	peers uint16

	// greeted is when the latest greeting began.
	greeted time.Duration
	// heard is when it last answered. The silence of a port that never has means nothing:
	// not every system answers pings.
	heard time.Duration
	// qpEnded is when one of its connections last ended.
	qpEnded  time.Duration
	requests bucket
	sweeps   bucket
	suspect  *suspect
}

// find returns the record of the port at addr, or nil.
func (p *port) find(addr mad.Addr) *remote {
	if p.found == nil || p.found.route.Remote != addr {
		p.found = p.byAddr[addr]
	}
	return p.found
}

// remote returns the record of the port that a route leads to, and makes it if need be.
func (p *port) remote(route mad.Route) *remote {
	if r := p.find(route.Remote); r != nil {
		return r
	}
	r := &remote{port: p, route: route}
	p.byAddr[route.Remote] = r
	if len(p.remotes) < maxRemotes {
		p.remotes = append(p.remotes, r)
		return r
	}
	// Of a few tries, the first that has no connection makes room.
	var slot int
	for range 8 {
		slot = p.node.random.IntN(len(p.remotes))
		if len(p.remotes[slot].qps()) == 0 {
			break
		}
	}
	delete(p.byAddr, p.remotes[slot].route.Remote)
	p.remotes[slot] = r
	return r
}

func (r *remote) qps() []QP { return r.port.node.host.QPs(r.port.id, r.route.Remote) }

// nodeName is the name of r's node, or else r's address.
func (r *remote) nodeName() string { return cmp.Or(r.name, r.route.Remote.String()) }

func (r *remote) String() string {
	if r.name == "" {
		return r.route.Remote.String()
	}
	return r.route.Remote.String() + " (" + r.name + ")"
}

// isLocal reports whether r is one of this node's own ports, which may be reached with no link.
func (r *remote) isLocal() bool {
	return slices.ContainsFunc(r.port.node.host.Ports(), func(p Port) bool {
		_, own := p.Addrs.Find(r.route.Remote)
		return own && (p.ID == r.port.id || r.route.Remote.GID.IsValid())
	})
}

// isLoopback reports whether r is the very port that it is reached from. Nothing is sent to it.
func (r *remote) isLoopback() bool {
	_, own := r.port.current().Addrs.Find(r.route.Remote)
	return own
}

// isCurrent reports whether r should still answer: old peers may have been switched off.
func (r *remote) isCurrent() bool {
	return r.port.node.since(r.heard) < 10*time.Minute || len(r.qps()) > 0
}

// Controls returns the routes to a few of a port's peers, for [Node.Connected] to greet after
// a restart. With no other peer to compare, silence gets no verdict.
func (n *Node) Controls(id PortID) []mad.Route {
	var routes []mad.Route
	for _, r := range n.port(id).controls(&remote{}, mainControls+1) {
		routes = append(routes, r.route)
	}
	return routes
}

// controls picks ports of up to count nodes, other than this one and that of except, that
// have answered before. It prefers those that are current and not under suspicion.
func (p *port) controls(except *remote, count int) []*remote {
	const maxTries = 64
	var best, others []*remote
	sameNode := func(a, b *remote) bool { return a == b || (a.name != "" && a.name == b.name) }
	start := p.node.random.IntN(len(p.remotes) + 1)
	// A stride spreads the choice over the racks, whose nodes tend to be neighbours here.
	stride := 1 + len(p.remotes)/maxTries
	for i := 0; i < len(p.remotes) && len(best) < count; i += stride {
		r := p.remotes[(start+i)%len(p.remotes)]
		_, state := p.source(r.route)
		taken := func(other *remote) bool { return sameNode(r, other) }
		switch {
		case r.heard == 0 || state == addressGone || taken(except) || r.isLocal():
		case slices.ContainsFunc(best, taken) || slices.ContainsFunc(others, taken):
		case r.suspect == nil && r.isCurrent():
			best = append(best, r)
		default:
			others = append(others, r)
		}
	}
	best = append(best, others...)
	return best[:min(len(best), count)]
}
