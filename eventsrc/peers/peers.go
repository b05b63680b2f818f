// Package peers says whose fault it is that a connection gets no answer. It runs a
// [peer.Node] on this node's ports, feeds it what the probes and the counters see, and
// reports its findings as events.
package peers

import (
	"bytes"
	"context"
	"errors"
	"fmt"
	"os"
	"path/filepath"
	"sync"
	"sync/atomic"
	"time"

	"rdmad/event"
	"rdmad/eventsrc"
	"rdmad/internal/kernel/mad"
	"rdmad/internal/qp"
	"rdmad/inventory"
	"rdmad/peer"
)

// Name is the source's name.
const Name = "peers"

const minKeyLength = 16

// Config is the [peers] section.
type Config struct {
	// KeyFile holds the secret that authenticates messages between daemons.
	KeyFile string `toml:"key_file"`
}

// Validate reports the first setting that is wrong. It does not quote it: that may be the key itself.
func (c Config) Validate() error {
	if c.KeyFile != "" && !filepath.IsAbs(c.KeyFile) {
		return errors.New("key_file: it names no file; give a path that starts with /")
	}
	return nil
}

func (c Config) key() ([]byte, error) {
	if c.KeyFile == "" {
		return nil, nil
	}
	text, err := os.ReadFile(c.KeyFile)
	if pathErr, ok := errors.AsType[*os.PathError](err); ok {
		return nil, fmt.Errorf("peers.key_file cannot be read: %w", pathErr.Err)
	}
	key := bytes.TrimSpace(text)
	if len(key) < minKeyLength {
		return nil, fmt.Errorf("peers.key_file holds fewer than %d bytes", minKeyLength)
	}
	return key, nil
}

// Options tie a source to the others.
type Options struct {
	// Node is this node's name.
	Node   string
	Probes qp.Probes
	// ReadQP reads one QP from the kernel.
	ReadQP func(ctx context.Context, d *inventory.Device, qpn uint32) (qp.Reading, error)
	// ListQPs returns all of a device's QPs without reading any, and whether the list is complete.
	ListQPs func(ctx context.Context, device uint32) (qps []qp.Info, complete bool)
	// Track takes each connection from before this run that still stands.
	Track qp.Observer
	// Deliver, if set, takes the parcels that other nodes relay. It must not block.
	Deliver func(port peer.PortID, from mad.Addr, parcel peer.Parcel) peer.Receipt
}

// A Source talks to the peers of this node's QPs.
type Source struct {
	cfg  Config
	inv  *inventory.Inventory
	opts Options
	// system stands in for the kernel in tests.
	system system

	// session is nil while Run is not running.
	session atomic.Pointer[session]
	// userPace is shared by the pings of all ordinary users.
	userPace peer.Pace

	mu    sync.Mutex
	stats peer.Stats
}

// New returns the source. Its configuration must be valid.
func New(cfg Config, inv *inventory.Inventory, opts Options) *Source {
	s := &Source{cfg: cfg, inv: inv, opts: opts, system: linux{}, userPace: newUserPace()}
	opts.Probes.Subscribe(s.observe)
	return s
}

// Name implements [eventsrc.Source].
func (*Source) Name() string { return Name }

// Run implements [eventsrc.Source].
func (s *Source) Run(ctx context.Context, sink eventsrc.Sink) error {
	key, err := s.cfg.key()
	if err != nil {
		return err
	}
	current := newSession(ctx, s, sink, key)
	s.session.Store(current)
	defer s.session.CompareAndSwap(current, nil)
	return current.run()
}

// Stats returns the counts of datagrams since Run last began.
func (s *Source) Stats() peer.Stats {
	s.mu.Lock()
	defer s.mu.Unlock()
	return s.stats
}

func (s *Source) setStats(stats peer.Stats) {
	s.mu.Lock()
	defer s.mu.Unlock()
	s.stats = stats
}

func (s *Source) observe(observations ...qp.Observation) {
	if current := s.session.Load(); current != nil {
		current.inbox.putObservations(observations)
	}
}

// Retried takes a rise in a port's counters of retries.
func (s *Source) Retried(device uint32, port int, retries qp.Retries) {
	if current := s.session.Load(); current != nil {
		id := peer.PortID{Device: device, Port: port}
		current.inbox.putRetries(id, retries)
		if retries&qp.Retransmitted != 0 {
			current.directory.retransmitted(id, time.Now())
		}
	}
}

// OnEvent implements [eventsrc.Subscriber]. A failure is taken from the loop, so that its
// verdict cannot get there before it.
func (s *Source) OnEvent(e *event.Event) {
	isFailure := e.Kind == event.QPError && !e.Cleared && e.Proof != event.ProofTeardown
	if current := s.session.Load(); current != nil && isFailure {
		current.inbox.putFailure(e)
	}
}

// Complete implements [qp.Peers].
func (s *Source) Complete(device uint32, port int, path *qp.Path) *qp.Path {
	current := s.session.Load()
	if current == nil || path == nil {
		return path
	}
	return current.directory.complete(peer.PortID{Device: device, Port: port}, *path)
}

// WillJudge implements [qp.Peers].
func (s *Source) WillJudge(device uint32, port int, cause event.Cause, path *qp.Path) bool {
	current := s.session.Load()
	if current == nil || !mayBeTimeout(cause) {
		return false
	}
	id := peer.PortID{Device: device, Port: port}
	open, retransmitted := current.directory.state(id)
	// A failure of unknown cause is judged if its port has just retransmitted or lost its GID.
	return open && (cause == event.CauseRetriesExceeded || time.Since(retransmitted) < lastRetryTime || s.gidChanged(id, path))
}

// gidChanged reports whether a RoCE port no longer has the GID that a path, which may be
// nil, was connected from. Soft-RoCE then fails the QP at its next send, with no retry.
func (s *Source) gidChanged(id peer.PortID, path *qp.Path) bool {
	if path == nil || !path.SourceGID.IsValid() || path.PeerLID != 0 {
		return false
	}
	d, present := s.inv.ByIndex(id.Device)
	return present && s.system.readGID(d.Name, id.Port, path.SourceGIDIndex) != path.SourceGID
}
