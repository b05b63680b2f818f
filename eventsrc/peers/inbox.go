package peers

import (
	"sync"

	"rdmad/event"
	"rdmad/internal/qp"
	"rdmad/internal/tick"
	"rdmad/peer"
)

const (
	maxObservations = 1 << 16
	// A failure that finds no room goes without a verdict.
	maxFailures = 1 << 10
)

// An inbox holds what other sources have for a session. It is safe for concurrent use.
type inbox struct {
	wake tick.Signal

	mu   sync.Mutex
	mail mail
}

type mail struct {
	observations []qp.Observation
	retries      map[peer.PortID]qp.Retries
	failures     []*event.Event
}

func (in *inbox) putObservations(observations []qp.Observation) {
	in.mu.Lock()
	defer in.mu.Unlock()
	if len(in.mail.observations) < maxObservations {
		in.mail.observations = qp.Append(in.mail.observations, observations...)
	}
	in.wake.Raise()
}

func (in *inbox) putRetries(id peer.PortID, retries qp.Retries) {
	in.mu.Lock()
	defer in.mu.Unlock()
	if in.mail.retries == nil {
		in.mail.retries = map[peer.PortID]qp.Retries{}
	}
	in.mail.retries[id] |= retries
	in.wake.Raise()
}

func (in *inbox) putFailure(e *event.Event) {
	in.mu.Lock()
	defer in.mu.Unlock()
	if len(in.mail.failures) < maxFailures {
		in.mail.failures = append(in.mail.failures, new(*e))
	}
	in.wake.Raise()
}

// take empties the inbox.
func (in *inbox) take() mail {
	in.mu.Lock()
	defer in.mu.Unlock()
	in.wake.Lower()
	taken := in.mail
	in.mail = mail{}
	return taken
}
