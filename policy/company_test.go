package policy_test

import (
	"fmt"
	"slices"
	"testing"
	"time"

	"pgregory.net/rapid"

	"rdmad/event"
	"rdmad/internal/testkit/testenv"
	"rdmad/policy"
)

// companyRules give every fault actions, with no budget in the way. The flapping rule is
// off, since it makes a fault of its own out of another's episodes.
const companyRules = `[remediation]
mode = "enforce"
cooldown = "0s"
budget = 10000
node_budget = 10000
[[rule]]
name = "port-flaps"
disabled = true
[[rule]]
name = "act"
when = "true"
actions = ["notify-owner", "exec"]
command = ["/bin/true"]`

// companyFaults are the faults to mix. Each can explain, or be explained by, some other.
var companyFaults = []event.Event{
	lasting(event.TemperatureHigh, card0),
	critical(lasting(event.TemperatureHigh, card1)),
	logged(event.FirmwareError, card0),
	logged(event.FirmwareTimeout, card1),
	lasting(event.DeviceMissing, card0Twin),
	lasting(event.PortDown, port(card0Twin)),
	lasting(event.PortDown, event.Subject{Device: card0.Device, DeviceID: card0.DeviceID, PCI: card0.PCI, Port: 2}),
	lasting(event.PortDown, port(card1)),
	lasting(event.PortGIDLost, port(card0)),
	critical(logged(event.CounterHigh, port(card1))),
	logged(event.TXTimeout, card0),
	qp(19, storage, event.ProofFailed),
	qp(20, event.Owner{PID: 100, Job: "7"}, event.ProofFailed),
	critical(qp(21, event.Owner{PID: 101, Job: "7"}, event.ProofFailed)),
}

// A move is one thing that happens to a node, some time after the one before.
type move struct {
	After time.Duration
	What  string
	// Fault indexes companyFaults.
	Fault int
}

// An outcome is what became of one fault.
type outcome struct {
	// severities holds its severity at each sample, or 0 while it is in no incident.
	severities []event.Severity
	// actions holds the times and the names of its actions.
	actions []string
	// covered means that an ack or a silence has applied to it.
	covered bool
	// hidden says when it was in an incident that would not reach a person.
	hidden []string
}

// A trial plays moves on a node that has some of companyFaults.
type trial struct {
	*node
	present  func(fault int) bool
	holding  map[int]bool
	outcomes map[int]*outcome
}

func indexOfFault(kind event.Kind, s event.Subject, o event.Owner) int {
	return slices.IndexFunc(companyFaults, func(e event.Event) bool {
		return e.Kind == kind && e.DeviceID == s.DeviceID && e.Port == s.Port && e.PID == o.PID
	})
}

func play(t failer, cfg policy.Config, moves []move, present func(fault int) bool) map[int]*outcome {
	tr := &trial{node: startNode(t, cfg), present: present, holding: map[int]bool{}, outcomes: map[int]*outcome{}}
	for i := range companyFaults {
		tr.outcomes[i] = &outcome{}
	}
	for _, m := range append(moves, move{After: 20 * time.Minute}, move{After: 9 * time.Hour}) {
		tr.waitAndAnswer(m.After / 2)
		tr.sample()
		tr.waitAndAnswer(m.After / 2)
		tr.apply(m)
		tr.answer()
		tr.sample()
	}
	return tr.outcomes
}

func (tr *trial) apply(m move) {
	e := companyFaults[m.Fault]
	switch m.What {
	case "fault":
		if !tr.present(m.Fault) {
			return
		}
		if tr.holding[m.Fault] {
			e = end(e)
		}
		tr.holding[m.Fault] = e.Lasting
		tr.see(e)
	case "restart":
		tr.restart()
		for i, e := range companyFaults {
			if tr.holding[i] {
				tr.see(e)
			}
		}
	case "silence by kind":
		tr.silence(fmt.Sprintf("kind == %q", e.Kind), 15*time.Minute)
		for i := range companyFaults {
			tr.outcomes[i].covered = tr.outcomes[i].covered || companyFaults[i].Kind == e.Kind
		}
	case "ack", "silence by id":
		tr.handle(m)
	}
}

// handle acks or silences the incident of a move's fault, which covers what it has now.
func (tr *trial) handle(m move) {
	for _, inc := range tr.p.Open() {
		faults := []int{indexOfFault(inc.Kind, inc.Subject, inc.Owner)}
		for _, f := range inc.Faults {
			faults = append(faults, indexOfFault(f.Kind, f.Subject, f.Owner))
		}
		if !slices.Contains(faults, m.Fault) {
			continue
		}
		for _, i := range faults {
			tr.outcomes[i].covered = true
		}
		if m.What == "ack" {
			tr.ack(inc.ID)
		} else {
			tr.p.Suppress(policy.Suppression{ID: inc.ID, Type: policy.Silence, Incident: inc.ID, Until: tr.now.Add(15 * time.Minute)})
			tr.flush()
		}
	}
}

// waitAndAnswer lets time pass, and answers each action the moment that it is due.
func (tr *trial) waitAndAnswer(d time.Duration) {
	for until := tr.now.Add(d); tr.now.Before(until); tr.answer() {
		step := until.Sub(tr.now)
		if next := tr.p.Next(); !next.IsZero() {
			step = min(step, next.Sub(tr.now))
		}
		tr.wait(step)
	}
}

func (tr *trial) answer() {
	for len(tr.actions) > 0 {
		a := tr.finishNext(event.Failed)
		o := tr.outcomes[indexOfFault(a.Fault.Kind, a.Fault.Subject, a.Fault.Owner)]
		o.actions = append(o.actions, fmt.Sprint(tr.now.Format(time.TimeOnly), " ", a.Name))
	}
}

// sample notes what receivers know of each fault: the latest change of each incident.
func (tr *trial) sample() {
	latest := map[string]event.Incident{}
	for _, c := range tr.changes {
		latest[c.ID] = c
	}
	for _, o := range tr.outcomes {
		o.severities = append(o.severities, 0)
	}
	for _, inc := range tr.p.Open() {
		told := latest[inc.ID]
		for _, f := range inc.Faults {
			o := tr.outcomes[indexOfFault(f.Kind, f.Subject, f.Owner)]
			o.severities[len(o.severities)-1] = f.Severity
			// An acked fault of the node accounts for the warnings of the processes that it hits.
			pages := !f.Kind.IsWork() || f.Severity == event.Critical || inc.Kind.IsWork()
			if told.State != event.Firing || told.Severity < f.Severity || told.Silenced || (told.Acked && pages) {
				o.hidden = append(o.hidden, tr.now.Format(time.TimeOnly))
			}
		}
	}
}

func TestFaultInAnyCompanyGetsWhatItGetsAlone(t *testing.T) {
	cfg := configure(t, companyRules)
	moves := rapid.SliceOfN(rapid.Custom(func(t *rapid.T) move {
		return move{
			After: rapid.SampledFrom([]time.Duration{
				0, 2 * time.Second, 4 * time.Second, 20 * time.Second, time.Minute, 6 * time.Minute, time.Hour,
			}).Draw(t, "after"),
			What: rapid.SampledFrom([]string{
				"fault", "fault", "fault", "fault", "fault", "fault", "fault", "ack", "restart", "silence by kind", "silence by id",
			}).Draw(t, "what"),
			Fault: rapid.IntRange(0, len(companyFaults)-1).Draw(t, "fault"),
		}
	}), 10, 40)
	testenv.Seed(t)
	rapid.Check(t, func(t *rapid.T) {
		moves := moves.Draw(t, "moves")
		together := play(t, cfg, moves, func(int) bool { return true })
		for i, e := range companyFaults {
			got := together[i]
			if !slices.ContainsFunc(moves, func(m move) bool { return m.What == "fault" && m.Fault == i }) {
				continue
			}
			alone := play(t, cfg, moves, func(fault int) bool { return fault == i })[i]
			if !slices.Equal(got.severities, alone.severities) {
				t.Fatalf("%s on %s had the severities\n%v, and alone\n%v", e.Kind, e.Where(), got.severities, alone.severities)
			}
			if got.covered {
				continue
			}
			if len(got.hidden) > 0 {
				t.Fatalf("%s on %s was hidden at %v", e.Kind, e.Where(), got.hidden)
			}
			if !slices.Equal(got.actions, alone.actions) {
				t.Fatalf("%s on %s got the actions\n%v, and alone\n%v", e.Kind, e.Where(), got.actions, alone.actions)
			}
		}
	})
}
