package peers

import (
	"context"
	"encoding/json"
	"errors"
	"slices"
	"time"

	"rdmad/internal/kernel/mad"
	"rdmad/internal/kernel/nldev"
	"rdmad/internal/qp"
	"rdmad/peer"
)

const (
	memoryKey = "connections"
	// maxKept bounds what a stop writes to the store.
	maxKept = 1 << 14
	// At most restoreBatch QPs are read in each restoreInterval, at a firmware command each.
	restoreBatch    = 256
	restoreInterval = time.Second
)

// A memory is what one session leaves to the next. The kernel does not tell a QP's peer,
// and jobs outlast reloads, upgrades and maintenance.
type memory struct {
	Boot        string           `json:"boot"`
	Connections []keptConnection `json:"connections"`
	Controls    []keptControl    `json:"controls"`
}

func (m *memory) isEmpty() bool { return len(m.Connections)+len(m.Controls) == 0 }

type keptConnection struct {
	Port      peer.PortID `json:"port"`
	QPN       uint32      `json:"qpn"`
	PKeyIndex uint16      `json:"pkey_index,omitempty"`
	Path      qp.Path     `json:"path"`
	// Owner is the owner's key, if that was known.
	Owner string `json:"owner,omitempty"`
}

type keptControl struct {
	Port  peer.PortID `json:"port"`
	Route mad.Route   `json:"route"`
}

// recall takes what the last session left, unless the node has rebooted since.
func (s *session) recall() {
	var kept memory
	if json.Unmarshal(s.sink.Recall(memoryKey), &kept) != nil {
		return // It left nothing.
	}
	if boot, err := s.source.system.bootID(); err == nil && boot == kept.Boot {
		s.recalled = kept
	}
	s.sink.Remember(memoryKey, nil)
}

// remember leaves the live connections, and those not restored yet, to the next session.
func (s *session) remember() {
	s.observeAll(s.inbox.take().observations, time.Now())
	kept := s.recalled
	for _, c := range s.connections.live {
		if len(kept.Connections) < maxKept {
			kept.Connections = append(kept.Connections, c.kept())
		}
	}
	for _, p := range s.ports {
		for _, route := range s.node.Controls(p.id) {
			kept.Controls = append(kept.Controls, keptControl{Port: p.id, Route: route})
		}
	}
	boot, err := s.source.system.bootID()
	if err != nil || kept.isEmpty() {
		return
	}
	kept.Boot = boot
	value, _ := json.Marshal(kept) // Its fields always encode.
	s.sink.Remember(memoryKey, value)
}

func (c *connection) kept() keptConnection {
	kept := keptConnection{Port: c.port, QPN: c.Number, PKeyIndex: c.Route.PKeyIndex, Path: *c.path}
	if c.owner != nil {
		kept.Owner = c.owner.OwnerKey()
	}
	return kept
}

// nextRestore returns nil once nothing is left to restore.
func (s *session) nextRestore() <-chan time.Time {
	if s.recalled.isEmpty() {
		return nil
	}
	return time.After(restoreInterval)
}

// restoreSome restores a batch of what was recalled. It waits for the probes, which must
// see the end of each connection that it restores.
func (s *session) restoreSome() {
	if s.covered.IsZero() {
		return
	}
	ctx, cancel := context.WithTimeout(s.ctx, readTimeout)
	defer cancel()
	waiting := s.recalled.Connections
	count := min(len(waiting), restoreBatch)
	unread := slices.DeleteFunc(waiting[:count], func(kept keptConnection) bool { return s.restore(ctx, &kept) })
	s.recalled.Connections = slices.Concat(waiting[count:], unread)

	for _, kept := range s.recalled.Controls {
		if p := s.port(kept.Port); p != nil && p.conn != nil && len(s.QPs(p.id, kept.Route.Remote)) == 0 {
			s.node.Connected(time.Now(), p.id, kept.Route)
		}
	}
	s.recalled.Controls = nil
}

// restore takes up a connection again if its QP still has it. It returns false if the QP
// cannot be read now. A DEVX QP, which never can, counts as gone.
func (s *session) restore(ctx context.Context, kept *keptConnection) (settled bool) {
	p := s.port(kept.Port)
	if p == nil || s.connections.find(p.id.Device, kept.QPN) != nil {
		return true
	}
	if ctx.Err() != nil || s.source.inv.Resting(&p.device) {
		return false
	}
	now := time.Now()
	reading, err := s.source.opts.ReadQP(ctx, &p.device, kept.QPN)
	if err != nil {
		return !errors.Is(err, context.DeadlineExceeded)
	}
	if !kept.matches(&reading) {
		return true
	}
	o := qp.Observation{
		Time: now, Kind: qp.Recalled, Device: p.id.Device, Port: p.id.Port, QPN: kept.QPN,
		Type: reading.Type, Owner: reading.Owner, Path: &kept.Path, PKeyIndex: kept.PKeyIndex,
	}
	s.connections.pkeys[qpKey{o.Device, o.QPN}] = kept.PKeyIndex
	s.connect(&o, now)
	s.source.opts.Track(o)
	return true
}

// matches reports whether a reading shows the same connection, still working.
func (kept *keptConnection) matches(r *qp.Reading) bool {
	connected := r.State == nldev.QPRTR || r.State == nldev.QPRTS
	otherOwner := r.Owner != nil && kept.Owner != "" && r.Owner.OwnerKey() != kept.Owner
	return connected && r.Peer == kept.Path.PeerQPN && !otherOwner
}
