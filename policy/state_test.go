package policy_test

import (
	"maps"
	"regexp"
	"strings"
	"testing"
	"time"

	"github.com/google/go-cmp/cmp"
	"github.com/google/go-cmp/cmp/cmpopts"
	"pgregory.net/rapid"

	"rdmad/event"
	"rdmad/internal/testkit/testenv"
	"rdmad/policy"
)

func synced(source string) event.Event { return event.Event{Kind: event.SourceSynced, Source: source} }

func TestRestartKeepsWhatIsStillTrueAndEndsTheRest(t *testing.T) {
	n, stays := newNode(t, ""), lasting(event.PortDown, port(card0))
	n.see(stays, lasting(event.PortDown, port(card1)))
	id := n.told("fired warning port.down", "fired warning port.down")[0].ID
	n.restart()
	n.wait(time.Minute)
	n.told()
	stays.Device = "renamed0"
	n.see(stays, synced("links"))
	n.wait(5 * time.Second)
	n.told("resolved warning port.down")
	equal(t, "id", n.open().ID, id)
	equal(t, "device", n.open().Device, "renamed0")
}

func TestBlindDeviceKeepsItsIncidents(t *testing.T) {
	n, blind := newNode(t, ""), lasting(event.SourceBlind, card0)
	blind.Code = "links"
	n.see(lasting(event.PortDown, port(card0)))
	n.restart()
	n.see(blind, synced("links"))
	n.wait(time.Minute)
	n.told("fired warning port.down", "fired warning source.blind")
	n.see(end(blind))
	n.wait(5 * time.Second)
	equal(t, "open incidents", len(n.p.Open()), 0)
}

func TestKernelRecordGivesTheSameIDWhenReadAgain(t *testing.T) {
	var ids []string
	for _, late := range []time.Duration{0, time.Second} {
		n, e := newNode(t, ""), logged(event.FPGAQPError, card0)
		e.Ref = "boot/42"
		n.wait(late)
		n.see(e)
		ids = append(ids, n.open().ID)
	}
	equal(t, "second id", ids[1], ids[0])
}

func TestClockSetBackDoesNotKeepAnIncidentOpen(t *testing.T) {
	n := newNode(t, "")
	n.see(logged(event.TXTimeout, card0))
	n.now = n.now.AddDate(-1, 0, 0)
	n.restart()
	n.wait(11 * time.Minute)
	n.told("fired warning netdev.tx_timeout", "resolved warning netdev.tx_timeout")
}

func TestUnreadablePieceCostsOnlyItself(t *testing.T) {
	n := newNode(t, "")
	n.see(lasting(event.PortDown, port(card0)), logged(event.FirmwareError, card1))
	n.state["fault/firmware.error|"+card1.Card] = []byte("{")
	p, err := policy.Restore(n.cfg, n.now, n.state)
	if open := p.Open(); err == nil || len(open) != 1 || open[0].Kind != event.PortDown {
		t.Errorf("Restore gave %v and %+v", err, open)
	}
}

// Whatever happens, in whatever order: each incident fires, changes in order and
// resolves, by turns; restarts change nothing; budgets hold; and nothing is left behind.
func TestAnyHistoryKeepsThePromises(t *testing.T) {
	cfg := configure(t, `[remediation]
mode = "enforce"
[[rule]]
name = "all"
when = "true"
actions = ["notify-owner", "restart-unit", "bounce-link", "slurm-drain"]`)
	kinds := []event.Kind{event.TemperatureHigh, event.FirmwareError, event.DeviceMissing, event.DeviceReset, event.PortDown, event.QPError, event.QPError, event.CQError}
	testenv.Seed(t)
	rapid.Check(t, func(t *rapid.T) {
		n := startNode(t, cfg)
		seeAny := func(t *rapid.T) {
			e := logged(rapid.SampledFrom(kinds).Draw(t, "kind"), port(rapid.SampledFrom([]event.Subject{card0, card0Twin, card1}).Draw(t, "device")))
			if e.Kind.IsWork() {
				e.Netdev = "work" // For checkNodeBudget.
				e.Owner, e.QPN = rapid.SampledFrom([]event.Owner{storage, backup, {}}).Draw(t, "owner"), rapid.Uint32Range(0, 3).Draw(t, "qpn")
				e.Proof = rapid.SampledFrom([]event.Proof{"", event.ProofFailed, event.ProofCounters, event.ProofTeardown}).Draw(t, "proof")
			}
			e.Lasting, e.Planned = rapid.Bool().Draw(t, "lasting"), rapid.IntRange(0, 9).Draw(t, "planned") == 9
			if rapid.IntRange(0, 3).Draw(t, "cleared") == 3 {
				e = e.End()
			}
			n.wait(time.Microsecond)
			n.see(e)
		}
		t.Repeat(map[string]func(*rapid.T){
			"see": seeAny, "see more": seeAny, "see yet more": seeAny,
			"wait": func(t *rapid.T) {
				n.wait(rapid.SampledFrom([]time.Duration{time.Millisecond, 3 * time.Second, 40 * time.Second, 7 * time.Minute}).Draw(t, "time"))
			},
			"finish": func(t *rapid.T) {
				if len(n.actions) > 0 {
					n.finishNext(rapid.SampledFrom([]event.Outcome{event.Succeeded, event.Failed}).Draw(t, "outcome"))
				}
			},
			"resolve": func(*rapid.T) {
				if open := n.p.Open(); len(open) > 0 {
					n.see(event.Event{Kind: event.OperatorResolve, Incident: open[0].ID})
				}
			},
			"reload": func(*rapid.T) { n.p.Reconfigure(cfg); n.flush() },
			"restart": func(t *rapid.T) {
				before := n.p.Open()
				p, err := policy.Restore(cfg, n.now, n.state)
				if diff := cmp.Diff(before, p.Open(), cmpopts.EquateEmpty()); err != nil || diff != "" {
					t.Fatalf("Restore gave %v and (-before +after):\n%s", err, diff)
				}
				n.restart()
			},
		})

		n.p.Doubt("kmsg")
		n.see(synced("kmsg"))
		for range 100 {
			for len(n.actions) > 0 {
				n.finishNext(event.Succeeded)
			}
			n.wait(30 * time.Minute)
		}
		delete(n.state, "books")
		if len(n.state) > 0 || !n.p.Next().IsZero() {
			t.Fatalf("left behind: %s, and work at %v", n.state, n.p.Next())
		}
		checkLifecycles(t, n.changes)
		checkNodeBudget(t, cfg.Limits, n.notices)
	})
}

// checkNodeBudget checks that no action started with the node's budget spent. What
// applications spend does not count against the node's own faults.
func checkNodeBudget(t failer, limits policy.Limits, notices []event.Event) {
	t.Helper()
	started := map[string][]time.Time{}
	for _, e := range notices {
		if e.Code == "restart-unit/started" || e.Code == "bounce-link/started" {
			started[e.Netdev] = append(started[e.Netdev], e.Time)
		}
	}
	for _, times := range started {
		for i := limits.NodeBudget; i < len(times); i++ {
			if span := times[i].Sub(times[i-limits.NodeBudget]); span < limits.Window {
				t.Fatalf("the node's budget was overspent within %v", span)
			}
		}
	}
}

func checkLifecycles(t failer, changes []event.Incident) {
	t.Helper()
	last := map[string]event.Incident{}
	for _, c := range changes {
		before := last[c.ID]
		mustFire := before.State != event.Firing
		if c.Revision != before.Revision+1 || (c.Change == event.ChangeFired) != mustFire || c.Severity < event.Warning {
			t.Fatalf("incident %s went from %s, revision %d, to %s %s, revision %d", c.ID, before.Change, before.Revision, c.Change, c.Severity, c.Revision)
		}
		last[c.ID] = c
	}
	for id, c := range last {
		if c.State != event.Resolved {
			t.Fatalf("incident %s was left firing", id)
		}
	}
}

func BenchmarkStorm(b *testing.B) {
	cfg := configure(b, "")
	for b.Loop() {
		n := startNode(b, cfg)
		for qpn := range uint32(10000) {
			e := qp(20+qpn, storage, event.ProofFailed)
			e.Fill(n.now)
			n.p.Observe(e)
			if qpn%64 == 0 {
				n.p.Flush()
			}
		}
	}
}

func TestTimeAwayMakesNothingCritical(t *testing.T) {
	n, down := newNode(t, ""), lasting(event.PortDown, port(card0))
	n.see(down)
	n.now = n.now.Add(10 * time.Minute)
	n.restart()
	down.Planned = true
	n.see(down)
	n.wait(time.Minute)
	n.told("fired warning port.down")
	n.wait(4 * time.Minute)
	n.told("escalated critical port.down")
}

func BenchmarkFireAndResolve(b *testing.B) {
	n, down := startNode(b, configure(b, "")), lasting(event.PortDown, port(card0))
	down.Fill(n.now)
	for b.Loop() {
		n.p.Observe(down)
		n.p.Flush()
		n.p.Observe(down.End())
		n.now = n.now.Add(time.Hour)
		n.p.Advance(n.now)
		n.p.Flush()
		n.p.Discard()
	}
}

func TestFaultThatAStoredAckHadAbsorbedIsTold(t *testing.T) {
	n := newNode(t, "")
	n.see(critical(lasting(event.TemperatureHigh, card0)))
	n.ack(n.open().ID)
	acked := maps.Clone(n.state)
	n.wait(time.Minute)
	n.see(logged(event.FirmwareError, card0))
	n.all()
	// Format 1 began with acknowledgements of incidents, and none of faults.
	for key, value := range n.state {
		n.state[key] = regexp.MustCompile(`"acked":\w+,`).ReplaceAll(value, nil)
		if strings.HasPrefix(key, "incident/") {
			n.state[key] = acked[key]
		}
	}
	n.restart()
	equal(t, "pages", len(n.pages()), 1)
}
