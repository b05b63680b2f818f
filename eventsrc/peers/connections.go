package peers

import (
	"slices"
	"time"

	"rdmad/event"
	"rdmad/internal/kernel/mad"
	"rdmad/internal/qp"
	"rdmad/peer"
)

const (
	// An ended connection is remembered for endedMemory, since its peer may retry that
	// long before it asks. At most maxEnded are.
	endedMemory = 5 * time.Minute
	maxEnded    = 4096
	// maxUnused bounds the forgotten connections that are kept for reuse.
	maxUnused = 1024
)

// A connection is a connected QP, from its move to RTR until a while after its end.
type connection struct {
	peer.QP
	port  peer.PortID
	path  *qp.Path
	owner *event.Owner

	state peer.QPState
	began time.Time
	ended time.Time
	// index is its place in siblings, while it is live.
	siblings *liveQPs
	index    int
	// judged means that a verdict on its failure has been asked for.
	judged bool
}

func (c *connection) key() qpKey { return qpKey{c.port.Device, c.Number} }

// liveQPs are the live QPs of one port to one peer.
type liveQPs struct {
	key  remoteKey
	list []peer.QP
	// users counts the connections, live or ended, that point here.
	users int
}

type qpKey struct {
	device, number uint32
}

type remoteKey struct {
	port   peer.PortID
	remote mad.Addr
}

// connections indexes connections by their peer, which the tracker has no need to, and
// remembers how they ended.
type connections struct {
	live     map[qpKey]*connection
	byRemote map[remoteKey]*liveQPs
	// latest is the entry of byRemote that was added to last. Connections to one peer come in runs.
	latest *liveQPs
	// ended is in order of time.
	ended []*connection
	// lastEnded has each QP's latest among ended[:indexed]. Hardly any ended connection
	// is ever asked for, so find indexes them only when it needs to.
	lastEnded map[qpKey]*connection
	indexed   int
	// unused are forgotten connections. Under churn they spare an allocation for each QP.
	unused []*connection
	// pkeys holds the partitions of QPs that are not connected yet, where that is not the first.
	pkeys map[qpKey]uint16
}

func newConnections() *connections {
	return &connections{
		live:      map[qpKey]*connection{},
		lastEnded: map[qpKey]*connection{},
		byRemote:  map[remoteKey]*liveQPs{},
		pkeys:     map[qpKey]uint16{},
	}
}

// find returns a QP's latest connection, live or ended, or nil.
func (cs *connections) find(device, number uint32) *connection {
	key := qpKey{device, number}
	if c := cs.live[key]; c != nil {
		return c
	}
	for _, c := range cs.ended[cs.indexed:] {
		cs.lastEnded[c.key()] = c
	}
	cs.indexed = len(cs.ended)
	return cs.lastEnded[key]
}

// add records a connection. The QP's earlier one must have ended.
func (cs *connections) add(port peer.PortID, o *qp.Observation) *connection {
	key := qpKey{o.Device, o.QPN}
	var c *connection
	if last := len(cs.unused) - 1; last >= 0 {
		c, cs.unused = cs.unused[last], cs.unused[:last]
	} else {
		c = new(connection)
	}
	*c = connection{port: port, path: o.Path, owner: o.Owner, state: peer.QPLive, began: o.Time}
	c.QP = peer.QP{Number: o.QPN, PeerNumber: o.Path.PeerQPN, Route: routeOf(o.Path)}
	c.Route.PKeyIndex = cs.pkeys[key]
	delete(cs.pkeys, key)

	c.siblings = cs.siblingsOf(remoteKey{port, c.Route.Remote})
	c.index = len(c.siblings.list)
	c.siblings.list = append(c.siblings.list, c.QP)
	c.siblings.users++
	cs.live[key] = c
	return c
}

// siblingsOf returns an entry of byRemote, and makes it if need be.
func (cs *connections) siblingsOf(key remoteKey) *liveQPs {
	if cs.latest != nil && cs.latest.key == key && cs.latest.users > 0 {
		return cs.latest
	}
	cs.latest = cs.byRemote[key]
	if cs.latest == nil {
		cs.latest = &liveQPs{key: key}
		cs.byRemote[key] = cs.latest
	}
	return cs.latest
}

// liveTo returns the live QPs of a port to one peer.
func (cs *connections) liveTo(port peer.PortID, remote mad.Addr) []peer.QP {
	if live := cs.byRemote[remoteKey{port, remote}]; live != nil {
		return live.list
	}
	return nil
}

// countLive returns how many live connections a port has.
func (cs *connections) countLive(port peer.PortID) (count int) {
	for key, live := range cs.byRemote {
		if key.port == port {
			count += len(live.list)
		}
	}
	return count
}

// end ends a live connection.
func (cs *connections) end(c *connection, state peer.QPState, at time.Time) {
	c.state, c.ended = state, at
	delete(cs.live, c.key())
	cs.ended = append(cs.ended, c)

	list := c.siblings.list
	last := len(list) - 1
	if c.index != last {
		list[c.index] = list[last]
		cs.live[qpKey{c.port.Device, list[last].Number}].index = c.index
	}
	c.siblings.list = list[:last]
}

func (cs *connections) forgetOld(now time.Time) {
	count := max(len(cs.ended)-maxEnded, 0)
	for count < len(cs.ended) && now.Sub(cs.ended[count].ended) > endedMemory {
		count++
	}
	for _, c := range cs.ended[:count] {
		if cs.lastEnded[c.key()] == c {
			delete(cs.lastEnded, c.key())
		}
		c.siblings.users--
		if c.siblings.users == 0 {
			delete(cs.byRemote, c.siblings.key)
		}
		if len(cs.unused) < maxUnused {
			cs.unused = append(cs.unused, c)
		}
	}
	cs.ended = slices.Delete(cs.ended, 0, count)
	cs.indexed = max(cs.indexed-count, 0)
}

// removePort ends the connections of a port that has gone.
func (cs *connections) removePort(port peer.PortID, now time.Time) {
	for _, c := range cs.live {
		if c.port == port {
			cs.end(c, peer.QPTimedOut, now)
		}
	}
}

// liveBefore returns, by number, the live connections of a port that began before a time.
func (cs *connections) liveBefore(port peer.PortID, at time.Time) map[uint32]*connection {
	found := map[uint32]*connection{}
	for _, c := range cs.live {
		if c.port == port && c.began.Before(at) {
			found[c.Number] = c
		}
	}
	return found
}

// endedAround returns the connections of a port that ended within span of a time.
func (cs *connections) endedAround(port peer.PortID, at time.Time, span time.Duration) []*connection {
	var found []*connection
	for _, c := range cs.ended {
		if c.port == port && c.ended.Sub(at).Abs() < span {
			found = append(found, c)
		}
	}
	return found
}
