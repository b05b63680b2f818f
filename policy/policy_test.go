package policy_test

import (
	"testing"
	"time"

	"github.com/google/go-cmp/cmp"

	"rdmad/event"
	"rdmad/policy"
)

func TestPortDownWarnsAtOnceAndIsCriticalAfterTwoMinutes(t *testing.T) {
	n, down := newNode(t, ""), lasting(event.PortDown, port(card0))
	n.see(down, down)
	id := n.told("fired warning port.down")[0].ID
	n.wait(119 * time.Second)
	n.told()
	n.wait(time.Second)
	n.told("escalated critical port.down")
	n.see(end(down))
	n.told()
	n.wait(5 * time.Second)
	equal(t, "id", n.told("resolved critical port.down")[0].ID, id)
	equal(t, "events in the history", len(n.history), 2)
}

func TestPlannedConditionFiresOnlyIfItLasts(t *testing.T) {
	n, down := newNode(t, ""), lasting(event.PortDown, port(card0))
	down.Planned = true
	for range 5 {
		n.see(down)
		n.wait(time.Minute)
		n.see(end(down))
	}
	n.see(down)
	n.wait(4 * time.Minute)
	n.told()
	n.wait(time.Minute)
	n.told("fired warning port.down")
}

func TestRequestedResetRaisesNothingUnlessTheCardStaysAway(t *testing.T) {
	n, missing := newNode(t, ""), lasting(event.DeviceMissing, card0Twin)
	n.see(logged(event.DeviceReset, card0), logged(event.DeviceFatal, card0), missing)
	n.wait(20 * time.Second)
	n.see(end(missing))
	n.wait(time.Hour)
	n.told()

	n.see(logged(event.DeviceReset, card0), missing, lasting(event.PortDown, port(card1)))
	n.told("fired warning port.down")
	n.wait(5 * time.Minute)
	n.told("escalated critical port.down", "fired critical device.missing")
}

func TestEvidenceDecidesWhetherAQPInErrorIsAFault(t *testing.T) {
	const fired, resolved = "fired warning qp.error", "resolved warning qp.error"
	for name, c := range map[string]struct {
		proofs        []event.Proof
		atOnce, later []string
	}{
		"no proof waits":                   {[]event.Proof{""}, nil, []string{fired}},
		"a failure fires":                  {[]event.Proof{"", event.ProofFailed}, []string{fired}, nil},
		"counters fire":                    {[]event.Proof{event.ProofCounters}, []string{fired}, nil},
		"a teardown never fires":           {[]event.Proof{"", event.ProofTeardown}, nil, nil},
		"a teardown outweighs counters":    {[]event.Proof{event.ProofCounters, event.ProofTeardown}, []string{fired}, []string{resolved}},
		"a failure outweighs its teardown": {[]event.Proof{event.ProofFailed, event.ProofTeardown}, []string{fired}, nil},
	} {
		t.Run(name, func(t *testing.T) {
			n := newNode(t, "")
			for _, proof := range c.proofs {
				n.see(qp(19, storage, proof))
			}
			n.wait(time.Second)
			n.told(c.atOnce...)
			for _, a := range n.actions {
				n.runs(a.Name, event.Refused)
			}
			n.wait(time.Hour)
			n.told(c.later...)
		})
	}
}

func TestTenThousandQPsOfOneProcessAreOneIncident(t *testing.T) {
	n := newNode(t, "")
	for batch := range uint32(100) {
		var events []event.Event
		for i := range uint32(100) {
			events = append(events, qp(20+batch*100+i, storage, event.ProofFailed))
		}
		n.see(events...)
	}
	n.wait(5 * time.Second)
	last := n.told("fired warning qp.error", "updated warning qp.error")[1]
	equal(t, "QPs", last.QPs, 10000)
	equal(t, "first QP", last.QPN, 20)
	equal(t, "health", n.health(), event.Healthy)
	if len(n.history) > 110 {
		t.Errorf("the storm put %d events in the history", len(n.history))
	}
}

func TestLoggedQPErrorWaitsForItsOwner(t *testing.T) {
	n, line := newNode(t, ""), logged(event.QPError, card0)
	line.QPN, line.Proof = 19, event.ProofFailed
	n.see(line)
	n.wait(100 * time.Millisecond)
	n.see(qp(19, storage, ""), line)
	equal(t, "pid", n.told("fired warning qp.error")[0].PID, storage.PID)
	n.wait(time.Hour)
	n.told()
}

func TestReusedQPNumberIsAnotherFault(t *testing.T) {
	n := newNode(t, "[[rule]]\nname = 'ask-owner'\ndisabled = true")
	n.see(qp(19, storage, event.ProofFailed))
	n.see(qp(19, backup, ""))
	n.wait(10 * time.Second)
	n.told("fired warning qp.error", "resolved warning qp.error")
}

func TestLoggedFaultEndsByThePresentStateOrAQuietPeriod(t *testing.T) {
	start := func() *node {
		n := newNode(t, "")
		n.see(logged(event.FirmwareError, card0))
		n.told("fired critical firmware.error")
		return n
	}
	confirm := func(n *node, holds bool) {
		n.p.Confirm(&n.p.Unconfirmed()[0], holds)
		n.flush()
	}
	n := start()
	n.wait(10 * time.Minute)
	n.told()
	n.wait(5 * time.Minute)
	n.told("resolved critical firmware.error")

	n = start()
	for range 20 {
		n.wait(5 * time.Minute)
		confirm(n, true)
	}
	n.told()
	confirm(n, false)
	n.wait(5 * time.Minute)
	n.told("resolved critical firmware.error")
}

func TestOldLineFiresOnlyIfItsIncidentWouldStillBeOpen(t *testing.T) {
	for name, c := range map[string]struct {
		age         time.Duration
		holds, past bool
		fires       bool
	}{
		"recent, state unknown": {age: 5 * time.Minute, fires: true},
		"old, state unknown":    {age: time.Hour},
		"old, still broken":     {age: time.Hour, holds: true, fires: true},
		"recovered long ago":    {age: 5 * time.Minute, past: true},
		"recovered just now":    {age: time.Second, past: true, fires: true},
	} {
		t.Run(name, func(t *testing.T) {
			n, e := newNode(t, "[[rule]]\nname = 'firmware.error'\nactions = ['reload-device']\nmode = 'enforce'"), logged(event.FirmwareError, card0)
			e.Time = n.now.Add(-c.age)
			e.Backlog = true
			e.Lasting = c.holds
			e.Past = c.past
			n.see(e)
			equal(t, "fires", len(n.p.Open()) == 1, c.fires)
			equal(t, "events in the history", n.history[0].Kind, event.FirmwareError)
			n.idle()
		})
	}
}

func TestCounterRateSlides(t *testing.T) {
	n := newNode(t, `[[rule]]
name = "odd"
when = 'kind == "counter.rise" && code == "odd"'
raise = "counter.high"
threshold = 10
window = "1m"
severity = "critical"`)
	rise := event.Event{Kind: event.CounterRise, Subject: port(card0), Code: "odd", Value: 4}
	for range 10 {
		n.see(rise)
		n.wait(31 * time.Second)
	}
	n.told()
	n.see(rise, rise)
	equal(t, "message", n.told("fired critical counter.high")[0].Message, "the error counter odd rose by 12 within 1m")
}

func TestThresholdGatesAKind(t *testing.T) {
	n := newNode(t, "[[rule]]\nname = 'netdev.tx_timeout'\nthreshold = 3\nwindow = '1m'")
	stall := logged(event.TXTimeout, card0)
	n.see(stall, stall)
	n.told()
	n.see(stall)
	n.told("fired warning netdev.tx_timeout")
}

func TestRuleAboutADeviceDoesNotPageForItsRoutineEvents(t *testing.T) {
	n := newNode(t, `[[rule]]
name = "precious"
when = 'device == "mlx5_0"'
severity = "critical"
[[rule]]
name = "port.lid_change"
severity = "warning"`)
	n.see(logged(event.PortActive, port(card0)), qp(19, storage, event.ProofTeardown))
	n.told()
	n.see(lasting(event.PortDown, port(card0)), logged(event.PortLIDChange, port(card1)))
	n.told("fired critical port.down", "fired warning port.lid_change")
}

func TestReloadAppliesToWhatIsOpen(t *testing.T) {
	n := newNode(t, "")
	n.see(lasting(event.PortDown, port(card0)))
	n.reload("[[rule]]\nname = 'port.down'\ndisabled = true")
	n.wait(5 * time.Second)
	n.told("fired warning port.down", "resolved warning port.down")
	n.reload("[[rule]]\nname = 'port.down'\nseverity = 'critical'")
	n.told("fired critical port.down")
}

func TestLaterEvidenceAddsToTheIncidentAndNeverTakesFromIt(t *testing.T) {
	n, cause := newNode(t, ""), qp(19, storage, event.ProofFailed)
	cause.Message, cause.Scope = "retries exceeded", event.ScopeFabric
	n.see(qp(19, storage, event.ProofCounters), cause)
	n.restart()
	n.see(qp(19, storage, ""))
	equal(t, "scope", n.open().Scope, event.ScopeFabric)

	n, line := newNode(t, ""), logged(event.FPGAQPError, card0)
	probe := line
	probe.QPN = 77
	n.see(line, probe, line)
	equal(t, "FPGA QP", n.open().QPN, 77)
}

func TestLinesFromMaintenanceFireOnlyIfTheyStillHold(t *testing.T) {
	n := newNode(t, "")
	over := logged(event.DeviceFatal, card0)
	holds := logged(event.FirmwareError, card1)
	n.p.Suppress(policy.Suppression{ID: "m", Type: policy.Maintenance, Until: n.now.Add(time.Second)})
	over.Time = n.now
	over.Backlog = true
	over.Past = true
	holds.Time = n.now
	holds.Backlog = true
	holds.Lasting = true
	n.wait(time.Second)
	n.see(over, holds)
	n.wait(6 * time.Minute)
	n.told("fired critical firmware.error")
}

func TestKindCanBeDisabledOnOneDevice(t *testing.T) {
	n := newNode(t, "[[rule]]\nname = 'port.flapping'\nwhen = 'device == \"mlx5_2\"'\ndisabled = true")
	n.see(logged(event.PortFlapping, port(card0)), logged(event.PortFlapping, port(card1)))
	equal(t, "device", n.open().Device, "mlx5_0")
}

func TestVanishedQPsOfTwoOwnersAreTwoFaults(t *testing.T) {
	n := newNode(t, "")
	for _, owner := range []event.Owner{storage, backup} {
		n.see(event.Event{Kind: event.QPError, Subject: port(card0), Owner: owner, Proof: event.ProofCounters})
	}
	n.wait(30 * time.Second)
	equal(t, "open incidents", len(n.p.Open()), 2)
}

func TestCriticalAfterMeansWhatItSays(t *testing.T) {
	for after, want := range map[string][]string{
		"0s":    {"fired critical port.down"},
		"1m":    {"fired warning port.down", "escalated critical port.down"},
		"Never": {"fired warning port.down"},
	} {
		n := newNode(t, "[[rule]]\nname = 'port.down'\ncritical_after = '"+after+"'")
		n.see(lasting(event.PortDown, port(card0)))
		n.wait(time.Hour)
		n.told(want...)
	}
}

func TestIncidentSaysWhatHoldsNow(t *testing.T) {
	n, chip := newNode(t, ""), critical(lasting(event.TemperatureHigh, card0))
	module := lasting(event.TemperatureHigh, card0)
	module.Code, module.Message = "module", "the module is at 70 °C"
	n.see(chip, module)
	n.see(end(chip))
	equal(t, "message once the chip has cooled", n.open().Message, module.Message)
	equal(t, "severity", n.open().Severity, event.Warning)

	module.Message = "the module is at 72 °C"
	n.see(module)
	equal(t, "message", n.open().Message, module.Message)
	equal(t, "message in the history", n.history[len(n.history)-1].Message, module.Message)
}

func TestNodesIncidentsAndTheTallyAgreeWithTheOpenOnes(t *testing.T) {
	n := newNode(t, "")
	n.see(qp(19, storage, event.ProofFailed), qp(20, backup, event.ProofFailed))
	n.see(critical(lasting(event.TemperatureHigh, card1)))
	n.wait(time.Minute)
	open := n.p.Open()
	equal(t, "open incidents", len(open), 3)
	if diff := cmp.Diff(open[2:], n.p.OpenOnNode()); diff != "" {
		t.Errorf("the node's incidents (-want +got):\n%s", diff)
	}
	want := event.Tally{
		{Kind: event.QPError, Severity: event.Warning, Subject: port(card0)}:    2,
		{Kind: event.TemperatureHigh, Severity: event.Critical, Subject: card1}: 1,
	}
	if diff := cmp.Diff(want, n.p.Tally()); diff != "" {
		t.Errorf("the tally (-want +got):\n%s", diff)
	}
}

func TestVerifiersAreAskedAboutOldQPErrorsOnly(t *testing.T) {
	n := newNode(t, "")
	fresh, old := qp(19, storage, event.ProofFailed), qp(20, storage, event.ProofFailed)
	fresh.Lasting = false
	old.Backlog = true
	n.see(fresh, old)
	asked := n.p.Unconfirmed()
	equal(t, "questions", len(asked), 1)
	equal(t, "QP", asked[0].QPN, 20)
}
