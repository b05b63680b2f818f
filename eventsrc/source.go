// Package eventsrc defines what a source of events is. Each subpackage watches one
// kernel interface. A source owns the facts and their hysteresis, and the policy decides
// what becomes of them.
package eventsrc

import (
	"context"
	"errors"

	"rdmad/event"
)

// A Source watches one kernel interface.
type Source interface {
	// Name is the short word that status and events know the source by.
	Name() string
	// Run watches until ctx ends, and releases all it holds before it returns. If it
	// fails it is run again, after a backoff. Each run begins by reporting every
	// condition that holds, and then calls [Sink.Ready].
	Run(ctx context.Context, sink Sink) error
}

// ErrUnavailable in Run's error means that this kernel or this user
// cannot have a source that rdmad can do without. The error's text says what is
// lost; status shows it, and no incident is raised.
var ErrUnavailable = errors.New("unavailable")

// A Sink takes a source's reports, in order. It is safe for concurrent use.
type Sink interface {
	// Emit reports events. Time, severity, message and the rest of the subject are
	// filled in where they are empty. It drops nothing, and returns once the policy and
	// the subscribers have seen the events, so hold no lock that OnEvent takes. The caller
	// may then reuse the slice.
	Emit(events ...event.Event)
	// Ready says that the first reading is complete: conditions from before this run
	// that were not reported again are over, except on devices that the source has
	// reported blind. A source may call it again to change limits, which say what
	// it cannot see.
	Ready(limits ...string)
	// Remember stores a value, or deletes it if nil, in the same transaction as the
	// events emitted before it. Keys belong to the source.
	Remember(key string, value []byte)
	// Recall returns what was remembered, also before a restart or a reboot.
	Recall(key string) []byte
}

// A Subscriber is a source that reads again when another source reports something.
type Subscriber interface {
	// OnEvent is called from the loop with every event, so it must not block. It
	// can be called while Run is not running.
	OnEvent(e *event.Event)
}

// A Verifier is a source that can tell whether what a log line reported is still
// true. It is asked before an old line fires, and again while the incident is open.
type Verifier interface {
	Verify(ctx context.Context, e event.Event) Validity
}

// A Validity is a verifier's answer.
type Validity uint8

// The answers.
const (
	// Unknown leaves the matter to other verifiers, or to the quiet period.
	Unknown Validity = iota
	Holds
	Over
)

// A Collector is a source that adds to the evidence of an incident that has fired.
type Collector interface {
	Collect(ctx context.Context, inc *event.Incident, into *event.Evidence)
}
