package policy_test

import (
	"testing"
	"time"

	"rdmad/event"
)

func timedOut(qpn uint32, owner event.Owner) event.Event {
	e := qp(qpn, owner, event.ProofFailed)
	e.Scope, e.AwaitsVerdict = event.ScopeFabric, true
	return e
}

func verdictOn(failure event.Event, verdict event.Verdict, suspect string) event.Event {
	e := event.Event{Kind: event.QPVerdict, Subject: failure.Subject, QP: failure.QP, Owner: failure.Owner, Message: "the evidence"}
	e.Peer = "10.0.0.7 (node7)"
	e.Verdict, e.Suspect = verdict, suspect
	return e
}

func stalled(owner event.Owner, verdict event.Verdict, suspect string) event.Event {
	e := verdictOn(qp(7, owner, ""), verdict, suspect)
	e.Kind, e.Lasting = event.QPStalled, true
	e.Message, e.Scope = string(verdict), verdict.Info().Scope
	return e
}

// remote returns the ids of the incidents that remote receivers have been given, and the latest revision.
func (n *node) remote() (ids map[string]bool, latest event.Incident) {
	ids = map[string]bool{}
	for _, inc := range n.all() {
		if inc.State == event.Firing && !inc.AwaitsVerdict {
			ids[inc.ID], latest = true, inc
		}
	}
	return ids, latest
}

func TestAVerdictGivesAFailureItsScopeAndAdvice(t *testing.T) {
	for verdict, health := range map[event.Verdict]event.Health{
		event.VerdictLocalLink: event.Degraded, event.VerdictPeerNode: event.Healthy, event.VerdictPeerProcess: event.Healthy,
	} {
		n, failure := newNode(t, ""), timedOut(7, storage)
		n.see(failure)
		equal(t, "awaits", n.told("fired warning qp.error")[0].AwaitsVerdict, true)
		n.see(end(failure)) // Its process exits.
		n.wait(time.Second)
		n.see(verdictOn(failure, verdict, ""))
		n.told("updated warning qp.error")
		n.restart()
		inc := n.open()
		equal(t, "awaits", inc.AwaitsVerdict, false)
		equal(t, "verdict", inc.Verdict, verdict)
		equal(t, "scope", inc.Scope, verdict.Info().Scope)
		equal(t, "advice", inc.Advice, verdict.Info().Advice)
		equal(t, "health", n.health(), health)
		contains(t, "message", inc.Message, "failed; the evidence")
	}
}

func TestAFailureIsToldThoughItsVerdictNeverComes(t *testing.T) {
	for _, rules := range []string{"", "[[rule]]\nname = \"qp.error\"\nsettle = \"0s\"\n"} {
		n, failure := newNode(t, rules), timedOut(7, storage)
		n.see(failure)
		n.see(end(failure))
		n.wait(4 * time.Second)
		ids, _ := n.remote()
		equal(t, "pages", len(ids), 1)
	}
}

func TestADeadPeerIsOnePageHoweverManyItHits(t *testing.T) {
	n := newNode(t, "")
	first, second := timedOut(7, storage), timedOut(8, backup)
	second.Subject = port(card1)
	n.see(first, second)
	n.see(verdictOn(second, event.VerdictPeerNode, "node7"))
	n.see(verdictOn(first, event.VerdictPeerNode, "node7"))
	n.see(stalled(event.Owner{PID: 5}, event.VerdictPeerNode, "node7"))
	n.wait(time.Minute)
	ids, inc := n.remote()
	equal(t, "pages", len(ids), 1)
	equal(t, "processes", len(inc.Processes), 3)
	equal(t, "suspect", n.open().Suspect, "node7")

	n.see(stalled(event.Owner{PID: 6}, event.VerdictPeerNode, "node8"))
	equal(t, "incidents", len(n.p.Open()), 2)
}

func TestAStallThatFailsIsOnePage(t *testing.T) {
	n := newNode(t, "")
	stall, failure := stalled(storage, event.VerdictPeerLink, "node7/10.0.0.7"), timedOut(7, storage)
	n.see(stall)
	n.wait(30 * time.Second)
	n.see(event.Event{Kind: event.CounterRise, Subject: port(card0), Code: "local_ack_timeout_err", Value: 1000})
	n.wait(30 * time.Second)
	n.see(end(stall), failure)
	n.see(verdictOn(failure, event.VerdictPeerLink, stall.Suspect))
	n.wait(10 * time.Second)
	equal(t, "pages", len(n.pages()), 1)
	equal(t, "kind", n.open().Kind, event.QPError)
}

func TestAStallTakesALaterVerdict(t *testing.T) {
	n := newNode(t, "")
	n.see(stalled(backup, event.VerdictPeerNode, "node7"), stalled(storage, event.VerdictUnknown, ""))
	n.see(stalled(storage, event.VerdictPeerNode, "node7"))
	equal(t, "processes", len(n.open().Processes), 2)
}

func TestTheFabricOutweighsRanksThatFollowedItsVictim(t *testing.T) {
	n := newNode(t, "")
	first, second := timedOut(7, storage), timedOut(8, storage)
	n.see(first, second, verdictOn(first, event.VerdictPeerProcess, ""), verdictOn(second, event.VerdictPeerNode, "node7"))
	n.see(verdictOn(first, event.VerdictUnknown, ""))
	equal(t, "verdict", n.open().Verdict, event.VerdictPeerNode)
}

func TestRulesSeeTheVerdict(t *testing.T) {
	n := newNode(t, "[[rule]]\nname = \"own\"\nwhen = 'verdict == \"local_link\" && peer contains \"node7\"'\nseverity = \"critical\"\n")
	failure := timedOut(7, storage)
	n.see(failure)
	n.see(verdictOn(failure, event.VerdictLocalLink, "node1/10.0.0.1"))
	equal(t, "severity", n.open().Severity, event.Critical)
}

func TestLossCountsAgainstTheNodeOnlyOnItsOwnLink(t *testing.T) {
	for verdict, health := range map[event.Verdict]event.Health{event.VerdictLocalLink: event.Degraded, event.VerdictPeerLink: event.Healthy} {
		n, lossy := newNode(t, ""), stalled(event.Owner{}, verdict, "somebody")
		lossy.Kind = event.PathLossy
		n.see(lossy)
		equal(t, "kind", n.open().Kind, event.PathLossy)
		equal(t, "health", n.health(), health)
	}
}

func TestAClientThatDiesRestartsNoServer(t *testing.T) {
	n, failure := newNode(t, askThenRestart), timedOut(7, storage)
	n.see(failure)
	n.runs(event.NotifyOwner, event.Refused)
	n.wait(2 * time.Second)
	n.idle()
	verdict := verdictOn(failure, event.VerdictPeerProcess, "")
	verdict.ByPeer = true
	n.see(verdict)
	n.wait(time.Hour)
	n.idle()
	contains(t, "remedy", n.open().Remedy, "force = true")

	// A failure of its own still does, as does one whose verdict never comes.
	n.see(timedOut(8, storage))
	n.runs(event.NotifyOwner, event.Refused)
	n.wait(4 * time.Second)
	n.runs(event.RestartUnit, event.Succeeded)
}

func TestObserveModeSaysWhatTheVerdictLeaves(t *testing.T) {
	n, failure := newNode(t, restartStorage), timedOut(7, storage)
	previews := func() (messages []string) {
		for _, e := range n.notices {
			if e.Code == event.ActionCode(event.RestartUnit, "observe") {
				messages = append(messages, e.Message)
			}
		}
		return messages
	}
	n.see(failure)
	n.runs(event.NotifyOwner, event.Refused)
	n.wait(2 * time.Second)
	equal(t, "previews before the verdict", len(previews()), 0)

	verdict := verdictOn(failure, event.VerdictPeerProcess, "")
	verdict.ByPeer = true
	n.see(verdict)
	contains(t, "remedy", n.open().Remedy, "would not run restart-unit on storage.service (stored, pid 812): the queue pair")
	n.restart()
	failure.AwaitsVerdict = false
	n.see(failure)
	n.wait(time.Hour)
	equal(t, "previews after a restart", len(previews()), 1)

	// A failure whose verdict never comes is the owner's own.
	n.see(timedOut(8, storage))
	n.runs(event.NotifyOwner, event.Refused)
	n.wait(4 * time.Second)
	equal(t, "previews", len(previews()), 2)
	equal(t, "remedy", n.open().Remedy, "observe mode: would run restart-unit on storage.service (stored, pid 812)")
}

func TestAVerdictAddsTheSourceGIDThatItsFailureLacked(t *testing.T) {
	n, failure := newNode(t, ""), timedOut(7, storage)
	verdict := verdictOn(failure, event.VerdictPeerProcess, "")
	verdict.SourceGID = "10.0.0.1"
	n.see(failure)
	n.see(verdict)
	equal(t, "source GID", n.open().SourceGID, verdict.SourceGID)
}
