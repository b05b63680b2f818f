// Package protect is the daemon's side of "rdmad protect". The libraries in the two
// processes of a connection run its recovery. A [Server] checks who owns each QP, carries
// the libraries' statements to each other as soon as the path allows, and reports the
// recoveries. It stores nothing: after a restart each library tells it everything again.
package protect

import (
	"context"
	"fmt"
	"net"
	"sync"
	"time"

	"golang.org/x/sync/errgroup"
	"golang.org/x/sys/unix"

	"rdmad/event"
	"rdmad/eventsrc"
	"rdmad/internal/qp"
	"rdmad/internal/tick"
	"rdmad/internal/unixsock"
	"rdmad/inventory"
	"rdmad/peer"
)

const (
	// Name is the source's name.
	Name = "protect"
	// SocketName is the libraries' socket in the runtime folder.
	SocketName = "protect.sock"
)

// Options tie a server to the other sources.
type Options struct {
	// ReadQP reads one QP. It returns nldev.ErrNoQP if there is none.
	ReadQP func(ctx context.Context, d *inventory.Device, qpn uint32) (qp.Reading, error)
	// Observe takes the failures that the libraries report.
	Observe qp.Observer
	// Relay sends a parcel to another node once, and calls done if it is answered.
	Relay func(ctx context.Context, r *peer.Relay, done func(peer.Receipt))
}

// Stats counts how the outages of protected QPs have ended.
type Stats struct {
	Recovered uint64
	Failed    uint64
	// Stalled is the sum of the times for which the recovered QPs were held.
	Stalled time.Duration
}

// A Server is an [eventsrc.Source] that serves the libraries. It is safe for concurrent use.
type Server struct {
	path string
	inv  *inventory.Inventory
	opts Options
	// Tests replace ownerOf and credentials.
	ownerOf     func(pid int) event.Owner
	credentials func(net.Conn) (*unix.Ucred, error)
	// sendable and reportable wake the goroutines that send parcels and events.
	sendable, reportable tick.Signal

	mu       sync.Mutex
	grace    *grace
	users    map[uint32]*user
	clients  int
	qps      map[qpKey]*record
	outboxes map[destination]*outbox
	reports  reports
	stats    Stats
}

// A qpKey names a QP by its device's index and its number.
type qpKey struct{ device, qpn uint32 }

// A record is a QP that a library has announced, and that the kernel says is its process's.
type record struct {
	key     qpKey
	client  *client
	subject event.Subject
	latest  *update
	to      destination
	// pd is the QP's protection domain, and verified is when its owner was last checked.
	pd       uint32
	verified time.Time
	delivery delivery
	history  history
}

// New returns a server for the Unix socket at socketPath.
func New(socketPath string, inv *inventory.Inventory, opts Options) *Server {
	return &Server{
		path: socketPath, inv: inv, opts: opts,
		ownerOf: inventory.OwnerOf, credentials: unixsock.Peer,
		sendable: tick.NewSignal(), reportable: tick.NewSignal(),
		grace: new(grace), users: map[uint32]*user{}, qps: map[qpKey]*record{}, outboxes: map[destination]*outbox{},
		reports: reports{open: map[event.ConditionKey]bool{}},
	}
}

// Name implements [eventsrc.Source].
func (*Server) Name() string { return Name }

// Run implements [eventsrc.Source].
func (s *Server) Run(ctx context.Context, sink eventsrc.Sink) error {
	listener, err := unixsock.ListenPackets(s.path)
	if err != nil {
		return fmt.Errorf("serve the socket of rdmad protect: %w", err)
	}
	return s.run(ctx, listener, sink)
}

func (s *Server) run(ctx context.Context, listener net.Listener, sink eventsrc.Sink) error {
	s.setGrace(grace{started: time.Now(), ends: time.Now().Add(reconnectGrace)})
	sink.Ready()

	group, ctx := errgroup.WithContext(ctx)
	// The clients outlive the server's answers, so that its end is not taken for theirs.
	clientsCtx, endClients := context.WithCancel(context.WithoutCancel(ctx))
	group.Go(func() error {
		s.sendParcels(ctx)
		s.setGrace(grace{})
		endClients()
		return listener.Close()
	})
	group.Go(func() error {
		s.sendEvents(ctx, sink)
		return nil
	})
	group.Go(func() error {
		return unixsock.Accept(listener, func(conn net.Conn) {
			if c := s.admit(conn); c != nil {
				group.Go(func() error {
					s.serve(clientsCtx, c)
					return nil
				})
			}
		})
	})
	return group.Wait()
}

// Stats returns the counts since the daemon started.
func (s *Server) Stats() Stats {
	s.mu.Lock()
	defer s.mu.Unlock()
	return s.stats
}

// A Protection says whether a QP is protected.
type Protection struct {
	Protected bool `json:"protected"`
	// Recovering means that an error is being held.
	Recovering bool `json:"recovering,omitempty"`
	// Reason says why it is not protected.
	Reason string `json:"unprotected_reason,omitempty"`
}

// Protections describes, by number, those of a device's QPs whose processes have the library.
func (s *Server) Protections(device uint32) map[uint32]Protection {
	s.mu.Lock()
	defer s.mu.Unlock()
	all := map[uint32]Protection{}
	for key, r := range s.qps {
		if u := r.latest; key.device == device {
			all[key.qpn] = Protection{
				Protected: u.Status.holdsErrors(), Recovering: u.Status == statusRecovering, Reason: u.reason(),
			}
		}
	}
	return all
}
