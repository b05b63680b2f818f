package policy_test

import (
	"fmt"
	"maps"
	"slices"
	"strings"
	"testing"
	"time"

	"github.com/BurntSushi/toml"
	"github.com/google/go-cmp/cmp"
	"github.com/google/go-cmp/cmp/cmpopts"

	"rdmad/event"
	"rdmad/internal/cond"
	"rdmad/policy"
)

var (
	card0     = event.Subject{Device: "mlx5_0", DeviceID: "0000:3b:00.0", PCI: "0000:3b:00.0", Card: "0000:3b:00"}
	card0Twin = event.Subject{Device: "mlx5_1", DeviceID: "0000:3b:00.1", PCI: "0000:3b:00.1", Card: "0000:3b:00"}
	card1     = event.Subject{Device: "mlx5_2", DeviceID: "0000:af:00.0", PCI: "0000:af:00.0", Card: "0000:af:00"}
	storage   = event.Owner{PID: 812, Comm: "stored", Unit: "storage.service"}
	backup    = event.Owner{PID: 990, Comm: "backup", Unit: "backup.service"}
)

func port(s event.Subject) event.Subject {
	s.Port = 1
	return s
}

func lasting(kind event.Kind, s event.Subject) event.Event {
	return event.Event{Kind: kind, Subject: s, Lasting: true, Source: "links"}
}

func logged(kind event.Kind, s event.Subject) event.Event {
	return event.Event{Kind: kind, Subject: s, Source: "kmsg", Log: "a line"}
}

func qp(qpn uint32, owner event.Owner, proof event.Proof) event.Event {
	return event.Event{Kind: event.QPError, Subject: port(card0), QP: event.QP{QPN: qpn}, Owner: owner, Proof: proof, Lasting: true, Source: "qps"}
}

func end(e event.Event) event.Event { return e.End() }

// failer is what both testing and rapid offer.
type failer interface {
	Helper()
	Fatalf(format string, args ...any)
}

// A node drives a policy as the monitor does, on a clock of its own.
type node struct {
	t     failer
	cfg   policy.Config
	p     *policy.Policy
	now   time.Time
	state map[string][]byte

	changes []event.Incident
	actions []event.Action
	history []event.Event
	notices []event.Event
}

func configure(t failer, text string) policy.Config {
	t.Helper()
	file := struct {
		Rule        []policy.Rule
		Remediation policy.Limits
	}{Remediation: policy.DefaultLimits()}
	if _, err := toml.Decode(text, &file); err != nil {
		t.Fatalf("decode the rules: %v", err)
	}
	rules, err := policy.NewRules(file.Rule, nil)
	if err != nil {
		t.Fatalf("NewRules: %v", err)
	}
	return policy.Config{Rules: rules, Limits: file.Remediation, Grace: policy.DefaultGrace}
}

func newNode(t *testing.T, text string) *node { return startNode(t, configure(t, text)) }

func startNode(t failer, cfg policy.Config) *node {
	now := time.Date(2027, 1, 2, 9, 0, 0, 0, time.UTC)
	return &node{t: t, cfg: cfg, p: policy.New(cfg, now), now: now, state: map[string][]byte{}}
}

func (n *node) see(events ...event.Event) {
	for _, e := range events {
		e.Fill(n.now)
		n.p.Observe(e)
	}
	n.flush()
}

func (n *node) wait(d time.Duration) {
	n.now = n.now.Add(d)
	n.p.Advance(n.now)
	n.flush()
}

func (n *node) flush() {
	n.t.Helper()
	out := n.p.Flush()
	n.changes, n.actions = append(n.changes, out.Changes...), append(n.actions, out.Actions...)
	n.history, n.notices = append(n.history, out.Events...), append(n.notices, out.Notices...)
	if err := n.p.Save(func(key string, value []byte) { n.state[key] = value }); err != nil {
		n.t.Fatalf("Save: %v", err)
	}
	maps.DeleteFunc(n.state, func(_ string, value []byte) bool { return value == nil })
}

func (n *node) restart() {
	n.t.Helper()
	var err error
	n.p, err = policy.Restore(n.cfg, n.now, n.state)
	if err != nil {
		n.t.Fatalf("Restore: %v", err)
	}
	n.actions = nil
	n.flush()
}

func (n *node) reload(text string) {
	n.cfg = configure(n.t, text)
	n.p.Reconfigure(n.cfg)
	n.flush()
}

// told checks the changes since the last call, as "fired warning port.down", and returns them.
func (n *node) told(want ...string) []event.Incident {
	n.t.Helper()
	changes := n.changes
	n.changes = nil
	var got []string
	for _, c := range changes {
		got = append(got, fmt.Sprintf("%s %s %s", c.Change, c.Severity, c.Kind))
	}
	if diff := cmp.Diff(want, got, cmpopts.EquateEmpty()); diff != "" {
		n.t.Fatalf("changes (-want +got):\n%s", diff)
	}
	return changes
}

// runs checks that exactly this action is due, and answers it.
func (n *node) runs(name event.ActionName, outcome event.Outcome) event.Action {
	n.t.Helper()
	if len(n.actions) != 1 || n.actions[0].Name != name {
		n.t.Fatalf("the actions due are %v, want only %s", names(n.actions), name)
	}
	a := n.actions[0]
	n.actions = nil
	n.p.Finish(a.Ticket, event.Result{Outcome: outcome, Detail: "in a test"})
	n.flush()
	return a
}

// finishNext answers the oldest action that is due, and returns it.
func (n *node) finishNext(outcome event.Outcome) event.Action {
	a := n.actions[0]
	n.actions = n.actions[1:]
	n.p.Finish(a.Ticket, event.Result{Outcome: outcome})
	n.flush()
	return a
}

func (n *node) idle() {
	n.t.Helper()
	if len(n.actions) > 0 {
		n.t.Fatalf("the actions due are %v, want none", names(n.actions))
	}
}

// all returns the changes since the last call, unchecked.
func (n *node) all() []event.Incident {
	changes := n.changes
	n.changes = nil
	return changes
}

// pages returns those of the changes since the last call that reach a person.
func (n *node) pages() []event.Incident {
	return slices.DeleteFunc(n.all(), func(c event.Incident) bool {
		return c.Silenced || c.Acked || (c.Change != event.ChangeFired && c.Change != event.ChangeEscalated)
	})
}

func (n *node) health() event.Health { return event.HealthOf(n.p.Open()) }

func (n *node) ack(id string) { n.see(event.Event{Kind: event.OperatorAck, Incident: id}) }

func (n *node) silence(when string, d time.Duration) {
	n.t.Helper()
	matcher, err := cond.Compile(when)
	if err != nil {
		n.t.Fatalf("Compile: %v", err)
	}
	n.p.Suppress(policy.Suppression{ID: when, Type: policy.Silence, When: matcher, Until: n.now.Add(d)})
	n.flush()
}

// bounce has a condition hold for a while.
func (n *node) bounce(e event.Event, d time.Duration) {
	n.see(e)
	n.wait(d)
	n.see(end(e))
}

func critical(e event.Event) event.Event {
	e.Severity = event.Critical
	return e
}

func symbolErrors(s event.Subject, rise float64) event.Event {
	return event.Event{Kind: event.CounterRise, Subject: s, Code: "symbol_error", Value: rise, Source: "counters"}
}

func contains(t *testing.T, what, got, want string) {
	t.Helper()
	if !strings.Contains(got, want) {
		t.Errorf("%s = %q, want it to contain %q", what, got, want)
	}
}

func names(actions []event.Action) (list []event.ActionName) {
	for _, a := range actions {
		list = append(list, a.Name)
	}
	return list
}

func (n *node) open() event.Incident {
	n.t.Helper()
	open := n.p.Open()
	if len(open) != 1 {
		n.t.Fatalf("%d incidents are open, want 1: %+v", len(open), open)
	}
	return open[0]
}

func equal[T comparable](t *testing.T, what string, got, want T) {
	t.Helper()
	if got != want {
		t.Errorf("%s = %v, want %v", what, got, want)
	}
}
