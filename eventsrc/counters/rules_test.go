package counters

import (
	"fmt"
	"regexp"
	"slices"
	"testing"
	"time"

	"github.com/google/go-cmp/cmp"

	"rdmad/event"
	"rdmad/inventory"
	"rdmad/policy"
)

func builtinRules(t *testing.T) *policy.Rules {
	t.Helper()
	rules, err := policy.NewRules(nil, nil)
	if err != nil {
		t.Fatal(err)
	}
	return rules
}

// A judge hands a node's events to the built-in rules.
type judge struct {
	*node
	policy *policy.Policy
}

func newJudge(f *node) judge {
	f.start()
	return judge{f, policy.New(policy.Config{Rules: builtinRules(f.T), Limits: policy.DefaultLimits()}, time.Now())}
}

// expect lets time pass, adds other sources' events, and checks the open incidents.
func (j judge) expect(after time.Duration, others []event.Event, want ...string) {
	j.T.Helper()
	j.Sleep(after)
	j.policy.Advance(time.Now())
	for _, e := range append(j.Sink.Take(), others...) {
		e.Fill(time.Now())
		j.policy.Observe(e)
	}
	j.policy.Flush()
	var got []string
	for _, inc := range j.policy.Open() {
		got = append(got, fmt.Sprint(inc.Kind, " ", inc.Code, " ", inc.Severity, " ", inc.Scope))
	}
	if diff := cmp.Diff(want, got); diff != "" {
		j.T.Errorf("incidents (-want +got):\n%s", diff)
	}
}

// bounce takes the port down and up, as the links source would report it.
func (j judge) bounce() []event.Event {
	for _, state := range []inventory.PortState{inventory.PortDown, inventory.PortActive} {
		j.Devices[0].Ports[0].State = state
		j.Publish()
	}
	down := event.Event{Kind: event.PortDown, Subject: j.Devices[0].Subject(1), Lasting: true}
	return []event.Event{down, down.End()}
}

func TestSymbolErrorsCountInASlidingWindowAcrossAReset(t *testing.T) {
	onNode(t, 1, func(f *node) {
		j := newJudge(f)
		f.setPMA("symbol_error", 100)
		j.expect(slow, nil)
		f.Sleep(time.Hour)
		f.setPMA("symbol_error", 200)
		j.expect(slow, nil)
		f.setPMA("symbol_error", 21)
		j.expect(2*slow, nil, "counter.high symbol_error critical node")
	})
}

func TestPortUpDoesNotClearACounterAlert(t *testing.T) {
	onNode(t, 1, func(f *node) {
		const alert = "counter.high local_link_integrity_errors critical node"
		j := newJudge(f)
		f.setPMA("local_link_integrity_errors", 1)
		j.expect(slow, nil, alert)
		j.expect(time.Minute, j.bounce()[:1], alert, "port.down  warning node")
		j.expect(time.Second, j.bounce()[1:], alert, "port.down  warning node")
		j.expect(time.Minute, nil, alert)
		j.expect(time.Hour, nil)
	})
}

func TestLinkBouncesThatWereSeenRaiseNoCounterAlert(t *testing.T) {
	onNode(t, 1, func(f *node) {
		j := newJudge(f)
		for n := 1; n <= 3; n++ {
			j.bounce()
			f.setPMA(linkDowned, n)
			f.setPMA("symbol_error", 1000*n)
			f.setPMA("local_link_integrity_errors", n)
			j.expect(slow, nil)
		}
		for n, want := range [][]string{nil, nil, {"counter.high link_downed warning node"}} {
			f.setPMA(linkDowned, 4+n)
			j.expect(slow, nil, want...)
		}
	})
}

func TestADeadPeerNeverCountsAgainstTheNode(t *testing.T) {
	onNode(t, 1, func(f *node) {
		j := newJudge(f)
		for _, name := range []string{retries, "local_ack_timeout_err", "rnr_nak_retry_err",
			"req_remote_access_errors", "out_of_buffer"} {
			f.setHW(0, name, 1e6)
		}
		j.expect(fast, nil, "counter.high local_ack_timeout_err warning application")
		if health := event.HealthOf(j.policy.Open()); health != event.Healthy {
			f.T.Errorf("the node is %s", health)
		}
	})
}

func TestEveryCounterThatARuleNamesIsReported(t *testing.T) {
	all := slices.Concat(pma, onRepresentor(drivers["mlx5"].port))
	for _, d := range drivers {
		all = slices.Concat(all, d.port, d.device)
	}
	quoted, checked := regexp.MustCompile(`"(\w+)"`), 0
	for _, rule := range builtinRules(t).List() {
		// Package linkstats has the counters of crc-errors, and the same test.
		if rule.Raise != event.CounterHigh || rule.Name == "crc-errors" {
			continue
		}
		for _, match := range quoted.FindAllStringSubmatch(rule.When.String(), -1) {
			checked++
			if !slices.ContainsFunc(all, func(s spec) bool { return s.name == match[1] && s.role > background }) {
				t.Errorf("rule %s counts %s, which raises no event", rule.Name, match[1])
			}
		}
	}
	if checked == 0 {
		t.Error("no rule names a counter")
	}
}
