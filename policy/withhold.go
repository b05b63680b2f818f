package policy

import (
	"fmt"

	"rdmad/event"
)

// A waitReason is why a step must wait. It ends the code of an action.withheld event.
type waitReason string

const (
	waitUnconfirmed waitReason = "unconfirmed"
	waitPaused      waitReason = "paused"
	waitSilenced    waitReason = "silenced"
	waitAcked       waitReason = "acked"
	waitBusy        waitReason = "busy"
	waitPort        waitReason = "port"
	waitPeer        waitReason = "peer"
	waitUnproved    waitReason = "unproved"
	waitDelay       waitReason = "delay"
	waitCooldown    waitReason = "cooldown"
	waitBudget      waitReason = "budget"
)

var waitTexts = map[waitReason]string{
	waitUnconfirmed: "its evidence is from while rdmad was not watching",
	waitPaused:      "actions are paused",
	waitSilenced:    "the fault is silenced",
	waitAcked:       "an operator has taken the fault",
	waitBusy:        "another drain, cordon or undo is under way",
	waitPort:        "the port cannot carry traffic yet",
	waitPeer:        "the queue pair (QP) failed through its peer's fault; only a rule with force = true acts on that",
	waitUnproved:    "nothing shows who broke the queue pair (QP); only a rule with force = true acts on that",
}

// reasonToWait returns why a step must wait for something other than time, or "".
func (p *Policy) reasonToWait(f *fault, name event.ActionName) waitReason {
	info := name.Info()
	onOwner := info.Target == event.TargetOwner && f.isWork()
	switch {
	case !f.live:
		return waitUnconfirmed
	case p.suppressions.has(Pause):
		return waitPaused
	case info.Cooperative && f.lead.Port != 0 && onOwner && p.portIsDead(f):
		return waitPort
	case info.Cooperative:
		return ""
	case p.InMaintenance(), p.isSilenced(f):
		return waitSilenced
	case f.acked:
		return waitAcked
	case info.Undoable && p.drains.running > 0:
		return waitBusy
	case onOwner && p.portIsDead(f):
		return waitPort
	}
	return f.reasonToSpareOwner(name)
}

func disruptsOwner(name event.ActionName) bool {
	info := name.Info()
	return info.Target == event.TargetOwner && info.Disruptive
}

// reasonToSpareOwner returns why f is no reason for a step to disrupt its owner, or "". Any
// client can break a server's QP with one bad request, or by dying.
func (f *fault) reasonToSpareOwner(name event.ActionName) waitReason {
	if !disruptsOwner(name) || !f.isWork() || f.treatment.Force {
		return ""
	}
	if f.lead.Kind.Has(event.AboutPeer) && f.lead.ByPeer {
		return waitPeer
	}
	if !f.lead.Kind.Has(event.AboutQP) {
		return ""
	}
	reason := waitUnproved
	for c := range f.conditions {
		if c.byPeer {
			reason = waitPeer
		} else if c.proof != "" || c.basis != watched {
			return ""
		}
	}
	return reason
}

// withhold says why a step of f must wait, unless that was the last thing said.
func (p *Policy) withhold(f *fault, name event.ActionName, reason waitReason, why string) {
	if f.ladder.withheld == reason {
		return
	}
	f.ladder.withheld = reason
	p.report(f, name, event.Event{
		Kind: event.ActionWithheld, Code: event.ActionCode(name, string(reason)),
		Message: fmt.Sprintf("%s waits: %s", name.Describe(&f.lead), why),
	})
}
