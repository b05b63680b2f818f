// Package receiver speaks the protocols of the services that take alerts. It sends
// a message once and classifies the answer; when to send is its caller's business.
package receiver

import (
	"context"
	"fmt"
	"slices"
	"strings"
	"time"

	"rdmad/event"
	"rdmad/internal/prose"
	"rdmad/notify/internal/describe"
)

// A Receiver is one endpoint of a service. Its Send is called by one goroutine.
type Receiver interface {
	// Send tries once. Neither the answer nor the error holds a secret. An error is
	// a [*Failure].
	Send(ctx context.Context, m *Message) (Answer, error)
}

// A Message is one revision of an incident on its way out.
type Message struct {
	event.Incident
	Node string `json:"node"`
	// Labels are the static ones.
	Labels Labels `json:"labels,omitempty"`
	// Repeat counts the reminders of this revision, this one included.
	Repeat int `json:"repeat,omitempty"`

	// EarlierAlerts counts the alerts that the incident raised before its present one.
	EarlierAlerts int `json:"-"`
	// Aliases are the labels of all the incident's alerts, as a [Labeller] gave them.
	Aliases []Labels `json:"-"`
	// Labelled is when the newest of Aliases was added.
	Labelled time.Time `json:"-"`
	// Retract means that the alerts have fired long enough for one to end.
	Retract bool `json:"-"`
	// Warned tells a [Labeller] how long a warning of the same kind has been firing, if
	// the incident has just turned critical.
	Warned time.Duration `json:"-"`
}

// Retracts reports whether m ends the alert under one of its aliases. Only a critical
// one ends before its incident does, as on-call would take any end for a recovery.
func (m *Message) Retracts(alias Labels) bool { return m.Retract && alias.Severity() > m.Severity }

// Shorten leaves only what a person needs to act, for a receiver that limits sizes.
func (m *Message) Shorten() {
	const maxText = 256
	m.Impact, m.Timeline = nil, nil
	m.Processes, m.Candidates = nil, nil
	m.Evidence = nil
	for _, text := range []*string{&m.Message, &m.Advice, &m.Remedy, &m.Resolution} {
		*text = prose.Clip(*text, maxText)
	}
}

// escalation returns what has just joined the incident, in parentheses, or "".
func (m *Message) escalation() string {
	if m.Change != event.ChangeEscalated {
		return ""
	}
	for _, entry := range slices.Backward(m.Timeline) {
		if entry.Kind.Info().Severity == event.Info {
			continue // The fault's actions can follow it at once.
		}
		if entry.Message == m.Headline() {
			break
		}
		return " (" + event.Printable(entry.Message) + ")"
	}
	return ""
}

// status is the word that leads a message for people.
func (m *Message) status() string {
	switch {
	case m.State == event.Resolved:
		return "RESOLVED"
	case m.Acked:
		return "ACKNOWLEDGED"
	case m.Repeat > 0:
		return "STILL " + strings.ToUpper(m.Severity.String())
	}
	return strings.ToUpper(m.Severity.String())
}

// summary says in one line where and what.
func (m *Message) summary() string { return event.Printable(m.Node) + ": " + m.Headline() }

// fields returns the incident's plain fields, each cut to limit bytes.
func (m *Message) fields(limit int) describe.Fields {
	fields := describe.Incident(&m.Incident)
	fields.Set("node", m.Node)
	fields.Set("summary", m.summary())
	fields.Set("started", m.Started.UTC().Format(time.RFC3339))
	for name, value := range fields {
		fields[name] = prose.Clip(value, limit)
	}
	return fields
}

// An Answer is what a receiver said. Its status is 0 if it said nothing.
type Answer struct {
	Status int
	// Body is the start of the body, as printable text.
	Body string
	// date is the receiver's clock, if it told.
	date time.Time
}

// A Class says what a failure means for the message.
type Class uint8

// The classes.
const (
	// Unavailable means that the receiver may take it at any moment.
	Unavailable Class = iota
	// Throttled means that the receiver works, and asks for fewer requests.
	Throttled
	// Refused means that the address or the credentials are wrong. The receiver
	// will take nothing until someone fixes them.
	Refused
	// Gone means that the receiver asks never to be called again.
	Gone
	// Rejected means that it will not take this message as it is.
	Rejected
)

// A Failure is a message that was not delivered.
type Failure struct {
	Class  Class
	Reason string
	// RetryAfter is the least wait that the receiver asked for.
	RetryAfter time.Duration
}

func (f *Failure) Error() string { return f.Reason }

func rejected(err error) *Failure {
	return &Failure{Class: Rejected, Reason: fmt.Sprintf("the message cannot be made: %v", err)}
}
