package protect

import (
	"context"
	"encoding/binary"
	"errors"
	"maps"
	"net"
	"net/netip"
	"sync"
	"time"

	"golang.org/x/time/rate"

	"rdmad/event"
	"rdmad/internal/kernel/nldev"
	"rdmad/internal/qp"
	"rdmad/inventory"
	"rdmad/peer"
)

// The limits on callers. docs/protect.md states them.
const (
	maxClients     = 4096 // root is exempt
	maxUserClients = 1024
	maxUserQPs     = 1 << 17
	// A user's updates and reads of QPs are slowed to these rates.
	updateRate, updateBurst = 20000, 20000
	readRate, readBurst     = 1000, 5000
	// A user's events beyond this rate are left out.
	eventRate, eventBurst = 1, 100

	// A notice that finds noticeQueue others waiting is lost, and its sender repeats it.
	noticeQueue = 128
	// A QP's owner is checked again before a new statement, unless that was done within
	// verifyInterval: the process may have destroyed it, and its number passed to another.
	verifyInterval = time.Second
)

var errNotOwner = errors.New("the process does not own the QP")

// A user is what one uid's connections share.
type user struct {
	clients, qps           int
	updates, reads, events *rate.Limiter
}

// A client is the connection of one process's library.
type client struct {
	conn    net.Conn
	pid     int
	uid     uint32
	user    *user
	notices chan notice
	// owner is set before the first record is made.
	owner event.Owner
	// records is guarded by the server's mutex. Its keys are the library's ids.
	records map[uint64]*record
}

// admit takes a new connection, or closes it and returns nil.
func (s *Server) admit(conn net.Conn) *client {
	cred, err := s.credentials(conn)
	s.mu.Lock()
	defer s.mu.Unlock()
	if err != nil || (s.clients >= maxClients && cred.Uid != 0) || s.userOf(cred.Uid).clients >= maxUserClients {
		_ = conn.Close() // Nothing was written.
		return nil
	}
	u := s.userOf(cred.Uid)
	u.clients++
	s.clients++
	return &client{
		conn: conn, pid: int(cred.Pid), uid: cred.Uid, user: u,
		notices: make(chan notice, noticeQueue), records: map[uint64]*record{},
	}
}

func (s *Server) userOf(uid uint32) *user {
	if s.users[uid] == nil {
		maps.DeleteFunc(s.users, func(_ uint32, u *user) bool { return u.clients == 0 && u.events.Tokens() >= eventBurst })
		s.users[uid] = &user{
			updates: rate.NewLimiter(updateRate, updateBurst),
			reads:   rate.NewLimiter(readRate, readBurst),
			events:  rate.NewLimiter(eventRate, eventBurst),
		}
	}
	return s.users[uid]
}

// serve runs one connection to its end.
func (s *Server) serve(ctx context.Context, c *client) {
	ctx, cancel := context.WithCancel(ctx)
	context.AfterFunc(ctx, func() { _ = c.conn.Close() })
	var writer sync.WaitGroup
	writer.Go(func() { c.write(ctx) })
	s.read(ctx, c)
	cancel()
	writer.Wait()

	s.mu.Lock()
	defer s.mu.Unlock()
	for _, r := range c.records {
		s.remove(r)
	}
	c.user.clients--
	s.clients--
}

func (c *client) write(ctx context.Context) {
	for {
		select {
		case <-ctx.Done():
			return
		case n := <-c.notices:
			_ = binary.Write(c.conn, binary.NativeEndian, &n) // The reader meets the same error.
		}
	}
}

// notify reports whether there was room for the notice.
func (c *client) notify(id uint64, kind noticeKind, st statement) bool {
	select {
	case c.notices <- notice{ID: id, Kind: kind, Statement: st}:
		return true
	default:
		return false
	}
}

func (s *Server) read(ctx context.Context, c *client) {
	if c.user.reads.Wait(ctx) != nil {
		return
	}
	// The caller may have ended since it connected, so a process of another user under its pid is not the caller.
	// A caller that rdmad cannot see has no birth, and so owns no QP: see [qp.Reading.OwnedBy].
	if owner := s.ownerOf(c.pid); owner.UID != nil && (c.uid == 0 || c.uid == *owner.UID) {
		c.owner = owner
	}
	packet := make([]byte, updateSize+1)
	for c.user.updates.Wait(ctx) == nil {
		size, err := c.conn.Read(packet)
		if err != nil {
			return
		}
		u, err := parseUpdate(packet[:size])
		if err != nil {
			return
		}
		if s.take(ctx, c, u) != nil {
			c.notify(u.ID, noticeRefused, u.Statement)
		}
	}
}

// take applies an update, once the kernel has confirmed that the QP is the client's.
func (s *Server) take(ctx context.Context, c *client, u *update) error {
	if s.applyIfVerified(c, u) {
		return nil
	}
	release := s.holdGrace()
	defer release()
	if err := c.user.reads.Wait(ctx); err != nil {
		return err
	}
	d, present := s.findDevice(ctx, u.device())
	port, hasPort := d.Port(int(u.Port))
	if !present || !hasPort {
		return errNotOwner
	}
	reading, err := s.opts.ReadQP(ctx, &d, u.QPN)

	s.mu.Lock()
	defer s.mu.Unlock()
	key, r := qpKey{d.Index, u.QPN}, c.records[u.ID]
	if r != nil && (r.key != key || !r.stillOwned(&reading, err)) {
		s.remove(r)
		r = nil
	}
	if r == nil {
		if err != nil || !reading.OwnedBy(&c.owner) || c.user.qps >= maxUserQPs {
			return errNotOwner
		}
		r = s.add(c, key, u)
		r.pd = reading.PD
	}
	r.subject = d.Subject(int(u.Port))
	r.verified = time.Now()
	s.redirect(r, destination{
		port:   peer.PortID{Device: d.Index, Port: int(u.Port)},
		route:  u.route(port.Transport == inventory.InfiniBand),
		source: netip.AddrFrom16(u.GID).Unmap(),
		routed: u.has(flagRouted),
	})
	s.apply(r, u)
	return nil
}

// findDevice waits until the devices are known, since libraries come back as soon as the daemon starts.
func (s *Server) findDevice(ctx context.Context, name string) (inventory.Device, bool) {
	if _, err := s.inv.WaitLoaded(ctx); err != nil {
		return inventory.Device{}, false
	}
	return s.inv.Find(event.Subject{Device: name})
}

// stillOwned reports whether a new reading leaves r with its client. The kernel forgets
// the owner when the thread that made the QP ends.
func (r *record) stillOwned(reading *qp.Reading, err error) bool {
	switch {
	case err != nil:
		return !errors.Is(err, nldev.ErrNoQP)
	case reading.Owner == nil:
		return reading.PD == r.pd
	}
	return reading.OwnedBy(&r.client.owner)
}

// applyIfVerified applies an update that needs no word from the kernel, and reports whether it was one.
func (s *Server) applyIfVerified(c *client, u *update) bool {
	s.mu.Lock()
	defer s.mu.Unlock()
	r := c.records[u.ID]
	switch {
	case u.Status == statusClosed:
		if r != nil {
			s.remove(r)
		}
	case r == nil || !sameConnection(u, r.latest):
		return false
	case u.Statement != r.latest.Statement && time.Since(r.verified) > verifyInterval:
		return false
	default:
		s.apply(r, u)
	}
	return true
}

func sameConnection(a, b *update) bool {
	return a.QPN == b.QPN && a.PeerQPN == b.PeerQPN && a.route(true).Remote == b.route(true).Remote
}

func (s *Server) add(c *client, key qpKey, u *update) *record {
	if old := s.qps[key]; old != nil {
		s.remove(old)
	}
	r := &record{key: key, client: c, latest: &update{ID: u.ID}}
	s.qps[key] = r
	c.records[u.ID] = r
	c.user.qps++
	return r
}

func (s *Server) remove(r *record) {
	s.releaseHeld(r, "")
	s.withdraw(r)
	delete(s.qps, r.key)
	delete(r.client.records, r.latest.ID)
	r.client.user.qps--
}

func (s *Server) apply(r *record, u *update) {
	before := r.latest
	r.latest = u
	s.report(r, before)
	if u.has(flagSend) && r.to.route.Remote.Unicast() {
		s.submit(r)
	}
}
