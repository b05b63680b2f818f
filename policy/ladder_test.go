package policy_test

import (
	"fmt"
	"strings"
	"testing"
	"time"

	"rdmad/event"
	"rdmad/policy"
)

const restartStorage = `[[rule]]
name = "restart-storage"
when = 'kind == "qp.error" && unit == "storage.service"'
actions = ["restart-unit"]
`

const drainOnFirmware = `[[rule]]
name = "firmware.error"
actions = ["slurm-drain"]
mode = "enforce"
`

func TestObserveModeSaysWhatItWouldDoAndStillAsksTheOwner(t *testing.T) {
	n := newNode(t, restartStorage)
	n.see(qp(19, storage, event.ProofFailed))
	equal(t, "remedy", n.told("fired warning qp.error")[0].Remedy, "observe mode: would run restart-unit on storage.service (stored, pid 812)")
	n.runs(event.NotifyOwner, event.Refused)
	n.wait(time.Hour)
	n.idle()
}

func TestObserveModeNamesTheDelayAndStopsWhereTheLadderWould(t *testing.T) {
	n := newNode(t, `[[rule]]
name = "qp.error"
actions = ["bind-counters", "signal-owner", "restart-unit"]
delay = "5m"`)
	failure := qp(19, storage, event.ProofFailed)
	failure.ByPeer = true
	n.see(failure)
	remedy := n.open().Remedy
	contains(t, "remedy", remedy, "pid 812), if the fault lasts for 5m, but would not run signal-owner on")
	equal(t, "names the last step", strings.Contains(remedy, "restart-unit"), false)
}

func TestRuleNeverInheritsAnothersMode(t *testing.T) {
	n := newNode(t, restartStorage+`mode = "enforce"
[[rule]]
name = "try-out"
when = 'kind == "qp.error"'
actions = ["signal-owner"]`)
	n.see(qp(19, storage, event.ProofFailed))
	n.runs(event.NotifyOwner, event.Refused)
	n.idle()
}

func TestLadderGoesOnOnlyWhileTheFaultLasts(t *testing.T) {
	const ladder = "[[rule]]\nname = 'qp.error'\nactions = ['notify-owner', 'signal-owner', 'restart-unit']\nmode = 'enforce'\ntimeouts = { signal-owner = '3s' }"
	n, failure := newNode(t, ladder), qp(19, storage, event.ProofFailed)
	n.see(failure)
	equal(t, "QP", n.runs(event.NotifyOwner, event.Failed).QPNs[0], 19)
	equal(t, "timeout", n.runs(event.SignalOwner, event.Succeeded).Timeout, 3*time.Second)
	n.idle()
	n.wait(15 * time.Second)
	n.runs(event.RestartUnit, event.Succeeded)

	n = newNode(t, ladder)
	n.see(failure)
	n.see(end(failure))
	n.runs(event.NotifyOwner, event.Succeeded)
	n.wait(time.Hour)
	n.idle()
}

func TestOwnerIsAskedAgainForAFailureDuringItsAnswer(t *testing.T) {
	n, failure := newNode(t, ""), qp(19, storage, event.ProofFailed)
	n.see(failure)
	for range 100 {
		n.see(end(failure))
		n.see(failure)
		n.runs(event.NotifyOwner, event.Succeeded)
	}
	equal(t, "QPs hit", n.open().QPs, 1)
}

func TestSpentBudgetStopsAndPagesAcrossRestarts(t *testing.T) {
	n, owner := newNode(t, restartStorage+"mode = 'enforce'"), storage
	fail := func() event.Event {
		owner.PID++
		e := qp(19, owner, event.ProofFailed)
		n.restart()
		n.see(e)
		return e
	}
	for range 3 {
		n.see(end(fail()))
		n.runs(event.RestartUnit, event.Succeeded)
		n.wait(time.Minute)
	}
	n.changes = nil
	fail()
	n.idle()
	n.told("fired warning qp.error", "fired critical action.exhausted")
	equal(t, "health", n.health(), event.Healthy)
	n.wait(57 * time.Minute)
	n.runs(event.RestartUnit, event.Succeeded)
}

func TestCooldownDelaysAndRefusalIsFree(t *testing.T) {
	n := newNode(t, restartStorage+"mode = 'enforce'")
	for qpn := range uint32(10) {
		n.see(qp(20+qpn, storage, event.ProofFailed))
		n.runs(event.RestartUnit, event.Refused)
		n.wait(time.Second)
	}
	n.see(qp(40, storage, event.ProofFailed))
	n.runs(event.RestartUnit, event.Failed)
	n.see(qp(41, storage, event.ProofFailed))
	n.wait(29 * time.Second)
	n.idle()
	n.wait(time.Second)
	n.runs(event.RestartUnit, event.Failed)
}

func TestNodeBudgetCoversAllTargets(t *testing.T) {
	n := newNode(t, "[remediation]\nmode = 'enforce'\nnode_budget = 2\n[[rule]]\nname = 'qp.error'\nactions = ['restart-unit']")
	for i, unit := range []string{"a", "b", "c"} {
		n.see(qp(uint32(20+i), event.Owner{PID: 100 + i, Unit: unit}, event.ProofFailed))
	}
	equal(t, "actions", len(n.actions), 2)
}

func TestSuppressionsKeepActionsBackUntilTheyEnd(t *testing.T) {
	for _, suppressionType := range []policy.SuppressionType{policy.Pause, policy.Silence} {
		n := newNode(t, restartStorage+"mode = 'enforce'")
		n.p.Suppress(policy.Suppression{ID: "h", Type: suppressionType, Until: n.now.Add(time.Hour)})
		n.flush()
		n.restart()
		n.see(qp(19, storage, event.ProofFailed))
		n.idle()
		equal(t, "silenced", n.open().Silenced, suppressionType == policy.Silence)
		if !strings.Contains(n.open().Remedy, "waits") {
			t.Errorf("the incident says %q of its action", n.open().Remedy)
		}
		n.wait(time.Hour)
		n.runs(event.RestartUnit, event.Succeeded)
		equal(t, "silenced", n.open().Silenced, false)
	}
}

func TestAckStopsActionsUntilItGetsWorse(t *testing.T) {
	n := newNode(t, "[[rule]]\nname = 'port.down'\nactions = ['exec', 'bounce-link']\ncommand = ['/bin/true']\nmode = 'enforce'")
	n.see(lasting(event.PortDown, port(card0)))
	n.ack(n.open().ID)
	n.runs(event.Exec, event.Failed)
	n.idle()
	n.wait(2 * time.Minute)
	n.runs(event.BounceLink, event.Failed)
}

func TestNothingIsActedOnUntilItIsSeenAgainAfterARestart(t *testing.T) {
	n, failure := newNode(t, restartStorage+"mode = 'enforce'"), qp(19, storage, event.ProofFailed)
	n.see(failure)
	n.restart()
	n.wait(time.Minute)
	n.idle()
	n.see(failure)
	n.runs(event.RestartUnit, event.Succeeded)
}

func TestDrainIsUndoneAfterTheNodeHasStayedHealthy(t *testing.T) {
	n := newNode(t, drainOnFirmware)
	n.see(logged(event.FirmwareError, card0))
	n.runs(event.SlurmDrain, event.Refused)
	n.wait(time.Minute)
	n.runs(event.SlurmDrain, event.Succeeded)
	n.wait(23 * time.Minute) // Resolved for nine.
	n.bounce(lasting(event.PortDown, port(card1)), 0)
	n.wait(9 * time.Minute)
	n.idle()

	n.p.Suppress(policy.Suppression{ID: "pause", Type: policy.Pause})
	n.flush()
	n.cfg = configure(t, "")
	n.restart()
	n.wait(10 * time.Minute)
	equal(t, "undo", n.runs(event.SlurmDrain, event.Failed).Undo, true)
	n.wait(time.Minute)
	n.runs(event.SlurmDrain, event.Succeeded)
	n.wait(time.Hour)
	n.idle()
}

func TestRefusedDrainIsNotUndone(t *testing.T) {
	n := newNode(t, drainOnFirmware)
	n.see(logged(event.FirmwareError, card0))
	n.p.Confirm(&n.p.Unconfirmed()[0], false)
	n.runs(event.SlurmDrain, event.Refused)
	n.wait(time.Hour)
	n.idle()
}

func TestOwnBounceRaisesNothing(t *testing.T) {
	n, down := newNode(t, "[[rule]]\nname = 'netdev.tx_timeout'\nactions = ['bounce-link']\nmode = 'enforce'"), lasting(event.PortDown, port(card0))
	n.see(logged(event.TXTimeout, card0))
	n.see(down)
	n.wait(time.Second)
	n.see(end(down))
	n.runs(event.BounceLink, event.Succeeded)
	equal(t, "kind", n.open().Kind, event.TXTimeout)
}

func TestActionKnowsOfHeatInAnotherIncident(t *testing.T) {
	n := newNode(t, "[[rule]]\nname = 'device.fatal'\nactions = ['devlink-recover', 'reload-device']\nmode = 'enforce'")
	n.see(logged(event.DeviceFatal, card0))
	n.wait(time.Minute)
	n.see(lasting(event.TemperatureHigh, card0Twin))
	equal(t, "overheating at first", n.runs(event.DevlinkRecover, event.Failed).Overheating, false)
	equal(t, "overheating later", n.runs(event.ReloadDevice, event.Refused).Overheating, true)
}

func TestOwnerIsAskedAboutAQPThatOnlyAnEventNamed(t *testing.T) {
	n, brief := newNode(t, askThenRestart), qp(19, storage, event.ProofFailed)
	brief.Lasting = false
	n.see(brief)
	equal(t, "QPs", len(n.runs(event.NotifyOwner, event.Succeeded).QPNs), 1)

	n = newNode(t, "")
	n.see(brief)
	n.see(qp(20, storage, event.ProofFailed))
	n.runs(event.NotifyOwner, event.Succeeded)
}

func TestRefusalsInFlightSpendNoBudget(t *testing.T) {
	const sessions = 500
	n := newNode(t, "[[rule]]\nname = 'qp.error'\nactions = ['restart-unit']\nmode = 'enforce'")
	for i := range sessions {
		n.see(qp(uint32(20+i), event.Owner{PID: 100 + i}, event.ProofFailed))
	}
	refused := 0
	for ; len(n.actions) > 0; refused++ {
		equal(t, "action", n.finishNext(event.Refused).Name, event.RestartUnit)
	}
	equal(t, "refusals", refused, sessions)
	equal(t, "open incidents", len(n.p.Open()), sessions)
}

func TestDrainWaitsForAnUndoThatIsUnderWay(t *testing.T) {
	n := newNode(t, drainOnFirmware)
	n.see(logged(event.FirmwareError, card0))
	n.runs(event.SlurmDrain, event.Succeeded)
	n.wait(25 * time.Minute)
	n.see(logged(event.FirmwareError, card0))
	equal(t, "the first is an undo", n.runs(event.SlurmDrain, event.Succeeded).Undo, true)
	equal(t, "the second is an undo", n.runs(event.SlurmDrain, event.Succeeded).Undo, false)
	n.wait(time.Hour)
	equal(t, "the third is an undo", n.runs(event.SlurmDrain, event.Succeeded).Undo, true)
}

func TestSpentNodeBudgetStillAllowsADrainWhoseRetriesAreQuiet(t *testing.T) {
	n := newNode(t, "[remediation]\nnode_budget = 1\n"+drainOnFirmware+restartStorage+"mode = 'enforce'")
	n.see(qp(19, storage, event.ProofFailed))
	n.runs(event.RestartUnit, event.Failed)
	n.see(logged(event.FirmwareError, card1))
	for try := range 5 {
		n.runs(event.SlurmDrain, event.Refused)
		n.wait(time.Minute)
		if try == 0 {
			n.changes = nil
		}
	}
	n.told()
}

const askThenRestart = "[[rule]]\nname = 'qp.error'\nactions = ['notify-owner', 'restart-unit']\nmode = 'enforce'"

func TestOwnerThatRecoveredIsAskedAgainAndNotRestarted(t *testing.T) {
	failure := qp(19, storage, event.ProofFailed)
	for name, unseenEnd := range map[string]func(*node){
		"between two looks":    func(n *node) { n.see(failure); n.wait(15 * time.Second) },
		"while rdmad was down": func(n *node) { n.restart(); n.see(failure) },
	} {
		t.Run(name, func(t *testing.T) {
			n := newNode(t, askThenRestart)
			n.see(failure)
			n.runs(event.NotifyOwner, event.Succeeded)
			unseenEnd(n)
			n.runs(event.NotifyOwner, event.Failed)
			n.runs(event.RestartUnit, event.Succeeded)
		})
	}
}

func TestOwnerIsNotRestartedForAQPThatItWasNotAskedAbout(t *testing.T) {
	first := qp(19, storage, event.ProofFailed)
	second := qp(20, storage, event.ProofFailed)
	unnamed := qp(0, storage, event.ProofCounters)
	unnamed.Lasting = false
	for name, test := range map[string]struct {
		events []event.Event
		next   event.ActionName
	}{
		"the first had no number": {[]event.Event{unnamed, second}, event.NotifyOwner},
		"the first is over":       {[]event.Event{first, second, end(first)}, event.NotifyOwner},
		"the first still lasts":   {[]event.Event{first, second}, event.RestartUnit},
	} {
		t.Run(name, func(t *testing.T) {
			n := newNode(t, askThenRestart)
			for _, e := range test.events {
				n.see(e)
			}
			n.runs(event.NotifyOwner, event.Refused)
			n.runs(test.next, event.Succeeded)
		})
	}
}

func TestDelayHoldsActionsBackAndNotTheAlert(t *testing.T) {
	n := newNode(t, "[[rule]]\nname = 'port.down'\nactions = ['slurm-drain']\ndelay = '30s'\nmode = 'enforce'")
	down := lasting(event.PortDown, port(card0))
	n.see(down)
	n.told("fired warning port.down")
	n.wait(29 * time.Second)
	n.see(end(down), down)
	n.wait(29 * time.Second)
	n.idle()
	n.wait(time.Second)
	n.runs(event.SlurmDrain, event.Succeeded)
}

func TestLastDrainSticks(t *testing.T) {
	n := newNode(t, "[remediation]\nundo_after = '1m'\n[[rule]]\nname = 'temperature.high'\nactions = ['slurm-drain']\nmode = 'enforce'")
	start := n.now
	for i := range 4 {
		// Another card each time, so that no fault is kept open for returning.
		hot := critical(lasting(event.TemperatureHigh, event.Subject{PCI: fmt.Sprintf("0000:0%d:00.0", i)}))
		n.see(hot)
		equal(t, "undo", n.runs(event.SlurmDrain, event.Succeeded).Undo, false)
		n.see(end(hot))
		n.wait(2 * time.Minute)
		if i < 3 {
			equal(t, "undo", n.runs(event.SlurmDrain, event.Succeeded).Undo, true)
		}
	}
	n.restart()
	n.wait(start.Add(time.Hour).Sub(n.now))
	n.idle()
	equal(t, "time of the undo", n.p.Drains()[0].UndoAt, start.Add(time.Hour+90*time.Second))
	n.wait(2 * time.Minute)
	equal(t, "undo", n.runs(event.SlurmDrain, event.Succeeded).Undo, true)
	equal(t, "drains", len(n.p.Drains()), 0)
}

func TestKeptDrainStaysUntilAPersonEndsIt(t *testing.T) {
	n := newNode(t, drainOnFirmware+"keep_drain = true\n[[rule]]\nname = 'port.down'\nactions = ['slurm-drain']\nmode = 'enforce'")
	down := lasting(event.PortDown, port(card1))
	n.see(logged(event.FirmwareError, card0))
	n.runs(event.SlurmDrain, event.Succeeded)
	n.see(down)
	n.runs(event.SlurmDrain, event.Succeeded)
	n.see(end(down))
	n.restart()
	n.notices = nil
	for range 120 {
		n.wait(time.Minute)
		equal(t, "only if ended", n.runs(event.SlurmDrain, event.Refused).IfEnded, true)
	}
	equal(t, "lines in the journal", len(n.notices), 0)
	equal(t, "kept", n.p.Drains()[0].Kept, true)
	n.wait(time.Minute)
	n.runs(event.SlurmDrain, event.Succeeded)

	n.see(down)
	n.runs(event.SlurmDrain, event.Succeeded)
	equal(t, "the next drain is kept", n.p.Drains()[0].Kept, false)
}

func TestKeptDrainThatWasDueOutlastsItsFault(t *testing.T) {
	firmware := lasting(event.FirmwareError, card0)
	pause := policy.Suppression{ID: "pause", Type: policy.Pause}
	t.Run("after a failure", func(t *testing.T) {
		n := newNode(t, drainOnFirmware+"keep_drain = true")
		n.bounce(firmware, 15*time.Second)
		n.runs(event.SlurmDrain, event.Refused)
		n.wait(time.Minute)
		equal(t, "undo", n.runs(event.SlurmDrain, event.Succeeded).Undo, false)
		n.idle()
		equal(t, "kept", n.p.Drains()[0].Kept, true)
	})
	t.Run("after a pause", func(t *testing.T) {
		n := newNode(t, drainOnFirmware+"keep_drain = true")
		n.p.Suppress(pause)
		n.bounce(firmware, 15*time.Second)
		n.wait(time.Minute)
		n.idle()
		n.p.EndSuppression(pause.ID)
		n.flush()
		equal(t, "undo", n.runs(event.SlurmDrain, event.Succeeded).Undo, false)
	})
	t.Run("but not its delay", func(t *testing.T) {
		n := newNode(t, drainOnFirmware+"keep_drain = true\ndelay = '30s'")
		n.bounce(firmware, 15*time.Second)
		n.wait(time.Hour)
		n.idle()
	})
}

func TestRuleSeesTheSeverityThatAFaultHasReached(t *testing.T) {
	const drainCritical = `[[rule]]
name = "drain"
when = 'severity == "critical" && scope == "node"'
actions = ["slurm-drain"]
mode = "enforce"
`
	n := newNode(t, drainCritical)
	n.see(symbolErrors(port(card0), 500))
	n.runs(event.SlurmDrain, event.Succeeded)

	n = newNode(t, drainCritical)
	n.see(lasting(event.PortDown, port(card0)))
	n.idle()
	n.wait(2 * time.Minute)
	n.runs(event.SlurmDrain, event.Succeeded)

	n = newNode(t, drainCritical+"[[rule]]\nname = 'later'\nwhen = 'kind == \"driver.error\"'\nseverity = 'critical'")
	n.see(logged(event.DriverError, card0))
	n.runs(event.SlurmDrain, event.Succeeded)
}

func TestQPThatItsPeerBrokeRestartsNothing(t *testing.T) {
	broken := qp(19, storage, event.ProofFailed)
	broken.ByPeer = true
	for name, e := range map[string]event.Event{"by its peer": broken, "by nobody knows whom": qp(19, storage, "")} {
		t.Run(name, func(t *testing.T) {
			n := newNode(t, askThenRestart)
			n.see(e)
			n.wait(30 * time.Second)
			n.runs(event.NotifyOwner, event.Refused)
			n.restart()
			n.see(qp(19, storage, e.Proof))
			n.wait(time.Hour)
			n.idle()
			contains(t, "remedy", n.open().Remedy, "force = true")
			n.see(qp(20, storage, event.ProofFailed))
			n.runs(event.NotifyOwner, event.Refused)
			n.runs(event.RestartUnit, event.Succeeded)

			n = newNode(t, askThenRestart+"\nforce = true")
			n.see(e)
			n.wait(30 * time.Second)
			n.runs(event.NotifyOwner, event.Refused)
			n.runs(event.RestartUnit, event.Succeeded)
		})
	}
}

func TestOwnerIsAskedAboutEachQPWhileItsRestartIsWithheld(t *testing.T) {
	n := newNode(t, askThenRestart)
	for qpn := range uint32(3) {
		broken := qp(19+qpn, storage, event.ProofFailed)
		broken.ByPeer = true
		n.see(broken)
		n.runs(event.NotifyOwner, event.Failed)
		n.wait(time.Minute)
		n.idle()
	}
}

func TestApplicationsDoNotSpendTheNodesBudget(t *testing.T) {
	n := newNode(t, "[remediation]\nnode_budget = 1\n"+restartStorage+"mode = 'enforce'\n"+bounceOnStall)
	n.see(qp(19, storage, event.ProofFailed))
	n.runs(event.RestartUnit, event.Failed)
	n.see(logged(event.TXTimeout, card1))
	equal(t, "a fault of the node", n.runs(event.BounceLink, event.Succeeded).NodeFault, true)
}

func TestProgramsOutputStaysOutOfMessages(t *testing.T) {
	n := newNode(t, "[[rule]]\nname = 'port.down'\nactions = ['exec']\ncommand = ['/bin/true']\nmode = 'enforce'")
	n.see(lasting(event.PortDown, port(card0)))
	n.p.Finish(n.actions[0].Ticket, event.Result{Outcome: event.Succeeded, Detail: "it exited with 0", Output: "secret"})
	n.flush()
	inc := n.open()
	last := inc.Timeline[len(inc.Timeline)-1]
	equal(t, "log", last.Log, "secret")
	equal(t, "message", last.Message, "exec succeeded: it exited with 0")
	equal(t, "remedy", inc.Remedy, last.Message)
}

func TestLoggedFaultThatStillHoldsAfterARestartGetsItsDrain(t *testing.T) {
	n := newNode(t, drainOnFirmware)
	n.see(logged(event.FirmwareError, card0))
	n.restart()
	n.wait(5 * time.Second)
	n.idle()
	n.p.Confirm(&n.p.Unconfirmed()[0], true)
	n.flush()
	n.runs(event.SlurmDrain, event.Succeeded)
}
