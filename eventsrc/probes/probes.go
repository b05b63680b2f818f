// Package probes watches the RDMA core and mlx5's firmware interface from within the
// kernel, with eBPF. It sees what the kernel tells only a queue's owner, each step in
// the life of a queue pair (QP), and the QPs that are made through mlx5's DEVX.
//
// The programs are the C files in bpf/. Their compiled objects are checked in.
package probes

// PROBES_DIR is where `make lint` has the output written, to compare it with this folder's.
//go:generate go tool bpf2go -output-dir=$PROBES_DIR -cc clang-14 -strip llvm-strip-14 -target amd64,arm64 -type record -type owner -type qp_path -type record_kind -type ib_event_type -type refusal -type mlx5_constants -type wake_constants bpf bpf/probes.c -- -Wall -Werror -fno-jump-tables

import (
	"fmt"
	"sync"

	"rdmad/eventsrc"
	"rdmad/internal/qp"
	"rdmad/inventory"
)

const name = "probes"

// A Source passes observations of QPs to its subscribers. It reports other queues'
// async events, FPGA QP errors and refused calls as events.
type Source struct {
	inv       *inventory.Inventory
	observers []qp.Observer

	// mu guards flush, and is held while that runs.
	mu sync.Mutex
	// flush is the running session's, or nil.
	flush func(device uint32) qp.Coverage
}

var _ qp.Probes = (*Source)(nil)

// New returns the source.
func New(inv *inventory.Inventory) *Source {
	return &Source{inv: inv}
}

// Name implements [eventsrc.Source].
func (*Source) Name() string { return name }

// Subscribe implements [qp.Probes]. There may be several subscribers.
func (s *Source) Subscribe(observe qp.Observer) { s.observers = append(s.observers, observe) }

func (s *Source) observe(observations ...qp.Observation) {
	for _, observe := range s.observers {
		observe(observations...)
	}
}

// Flush implements [qp.Probes].
func (s *Source) Flush(device uint32) qp.Coverage {
	s.mu.Lock()
	defer s.mu.Unlock()
	if s.flush == nil {
		return qp.Coverage{}
	}
	return s.flush(device)
}

func unavailable(err error) error {
	const lost = "applications' async events and DEVX queue pairs go unseen, " +
		"teardowns are not told from failures, and a job that dies at once may go unnamed"
	return fmt.Errorf("%w: %w; %s", eventsrc.ErrUnavailable, err, lost)
}
