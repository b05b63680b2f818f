// Package storage reports the kernel's RDMA storage connections that are down: NVMe,
// NFS, iSER and SRP. It polls their states in sysfs, which involves no adapter.
package storage

import (
	"context"
	"net/netip"
	"strings"
	"sync"
	"time"

	"rdmad/event"
	"rdmad/eventsrc"
	"rdmad/internal/kernel/nldev"
	"rdmad/internal/kernel/sysfs"
	"rdmad/internal/tick"
	"rdmad/inventory"
)

const (
	// interval is the period of the poll, and idleInterval that on a node with no connection.
	interval     = 2 * time.Second
	idleInterval = 10 * time.Second
)

// A Source reports [event.StorageDown]. It is also an [eventsrc.Subscriber].
type Source struct {
	inv  *inventory.Inventory
	wake tick.Signal

	mu    sync.Mutex
	inbox inbox

	// Tests replace these.
	sys       sysfs.Dir
	bootID    func() (string, error)
	listCMIDs func(ctx context.Context, device uint32, each func(nldev.CMID)) error
}

// An inbox holds what other sources and operators have said since the last poll.
type inbox struct {
	// forgotten names the devices that an operator has had forgotten.
	forgotten []string
	// refusedAt is when the kernel last logged that an NVMe target refused this host.
	refusedAt time.Time
	// deviceRemoved is set if the policy has dropped a removed device's conditions.
	deviceRemoved bool
}

// New returns the source.
func New(inv *inventory.Inventory) *Source {
	return &Source{
		inv: inv, wake: tick.NewSignal(),
		sys: sysfs.Root, bootID: inventory.Processes.BootID, listCMIDs: listCMIDs,
	}
}

// listCMIDs keeps no socket, which would stop ib_core from being unloaded.
func listCMIDs(ctx context.Context, device uint32, each func(nldev.CMID)) error {
	var conn nldev.Conn
	defer conn.Close()
	return conn.CMIDs(ctx, device, each)
}

// Name implements [eventsrc.Source].
func (*Source) Name() string { return "storage" }

// OnEvent implements [eventsrc.Subscriber].
func (s *Source) OnEvent(e *event.Event) {
	s.mu.Lock()
	defer s.mu.Unlock()
	switch {
	case e.Kind == event.OperatorForget:
		s.inbox.forgotten = append(s.inbox.forgotten, e.DeviceKey())
	case e.Kind == event.DeviceRemoved:
		s.inbox.deviceRemoved = true
	case e.Kernel == nvme.module && e.Code == "refused":
		s.inbox.refusedAt = e.Time
	default:
		return
	}
	s.wake.Raise()
}

func (s *Source) takeInbox() inbox {
	s.mu.Lock()
	defer s.mu.Unlock()
	taken := s.inbox
	s.inbox = inbox{refusedAt: taken.refusedAt}
	return taken
}

// Run implements [eventsrc.Source].
func (s *Source) Run(ctx context.Context, sink eventsrc.Sink) error {
	boot, err := s.bootID()
	if err != nil {
		return err
	}
	if _, err := s.inv.WaitLoaded(ctx); err != nil {
		return err
	}
	t := newTracker(sink, boot, func(c *connection) event.Subject { return s.locate(ctx, c) })
	ready := sync.OnceFunc(func() { sink.Ready(limits(s.sys)...) })
	for {
		connections := readConnections(s.sys)
		t.update(connections, s.takeInbox())
		ready()
		wait := interval
		if len(connections) == 0 {
			wait = idleInterval
		}
		select {
		case <-ctx.Done():
			return ctx.Err()
		case <-s.wake:
		case <-time.After(tick.Until(wait)):
		}
	}
}

// locate finds the port that a connection runs over, which tells only while it is up.
// The subject is empty if it cannot be found.
func (s *Source) locate(ctx context.Context, c *connection) event.Subject {
	if d, ok := s.inv.Find(c.local); ok && c.local.Device != "" {
		return d.Subject(c.local.Port)
	}
	server, err := netip.ParseAddr(c.server)
	if err != nil {
		return event.Subject{}
	}
	var found []event.Subject
	for _, d := range s.inv.View().Devices {
		connected := false
		_ = s.listCMIDs(ctx, d.Index, func(id nldev.CMID) { // A device that refuses is being removed.
			ours := id.Kernel == c.protocol.module && !id.Disconnected
			if ours && id.Peer.Addr() == server.WithZone("").Unmap() {
				connected = true
			}
		})
		switch {
		case connected && len(d.Ports) == 1:
			found = append(found, d.Subject(d.Ports[0].Number))
		case connected:
			found = append(found, d.Subject(0))
		}
	}
	if len(found) != 1 {
		return event.Subject{} // Several devices lead to this server, and any may be this connection's.
	}
	return found[0]
}

// names reports whether an operator's name for a device is one of s's.
func names(s *event.Subject, device string) bool {
	is := func(name string) bool { return strings.EqualFold(name, device) }
	return is(s.Device) || is(s.PCI) || is(s.DeviceID)
}
