package policy

import (
	"slices"
	"time"

	"rdmad/event"
	"rdmad/internal/prose"
	"rdmad/internal/times"
)

const (
	// clearTime is how long a fault gets to clear after a repair that succeeded.
	clearTime = 15 * time.Second
	// restartDelay separates two runs through a ladder that did not help.
	restartDelay = time.Second
	// retryDelay separates two tries of a drain, a cordon or an undo.
	retryDelay = time.Minute
)

// A ladder is a fault's progress through its rule's actions.
type ladder struct {
	// rule names the rule whose actions these are.
	rule string
	// next is the index of the next step, and notBefore the earliest time for it.
	next      int
	notBefore time.Time
	last      lastStep
	// withheld is why the next step last had to wait, so that it is said only once.
	withheld waitReason
	// preview is what observe mode has said of the steps.
	preview preview

	// running means that a step has no result yet.
	running bool
	// newEvidence means that the fault was seen anew since the first step began.
	newEvidence bool
}

// A lastStep is what a ladder's last step means for its next.
type lastStep uint8

const (
	// moveOn lets the next step run.
	moveOn lastStep = iota
	// repaired means that the step succeeded, and the fault should now clear.
	repaired
	// retrying means that a drain or a cordon did not succeed, and is tried again.
	retrying
)

// advanceLadder takes f's next step if it may, and returns when to try again, or the zero time.
func (p *Policy) advanceLadder(f *fault) time.Time {
	l := &f.ladder
	if l.running {
		return time.Time{}
	}
	if f.state != active && !p.owesKeptDrain(f) {
		*l = ladder{rule: l.rule, preview: l.preview}
		return time.Time{}
	}
	p.choosePlan(f)
	if !f.certain {
		return time.Time{}
	}
	previewDue := p.previewSteps(f)
	return times.Earliest(previewDue, p.takeStep(f))
}

// takeStep starts f's next step, or returns when that is free if only time holds it back.
func (p *Policy) takeStep(f *fault) time.Time {
	l := &f.ladder
	steps := f.allowedSteps()
	if f.live {
		l.startOverIfSeenAgain(steps)
	}
	// A repair of something that only happened cannot be seen to fail.
	assumedRepaired := l.last == repaired && !f.holds()
	if l.next >= len(steps) || assumedRepaired {
		return time.Time{}
	}

	name := steps[l.next]
	if !name.Info().Cooperative {
		if due := f.fired.Add(f.treatment.Delay); due.After(p.now) {
			p.withhold(f, name, waitDelay, "the fault must last for "+prose.Span(f.treatment.Delay))
			return due
		}
	}
	if l.notBefore.After(p.now) {
		return l.notBefore
	}
	if due := f.verdictDueFor(name); due.After(p.now) {
		return due
	}
	if reason := p.reasonToWait(f, name); reason != "" {
		if reason == waitBusy {
			p.drains.waiting[f] = struct{}{} // It is reviewed again when its turn has come.
		}
		p.withhold(f, name, reason, waitTexts[reason])
		return time.Time{}
	}
	if free := p.affordableAt(f, name); free.After(p.now) {
		return free
	}
	p.start(f, name)
	return time.Time{}
}

// owesKeptDrain reports whether f, though it has ended, still waits for a drain that
// was due. A kept drain is for faults that look well again soon.
func (p *Policy) owesKeptDrain(f *fault) bool {
	l, plan := &f.ladder, &f.treatment.Plan
	if f.state != settling || !plan.KeepDrain || plan.Mode != Enforce || p.InMaintenance() {
		return false
	}
	wasDue := l.last == retrying || l.withheld == waitBusy || l.withheld == waitPaused
	return wasDue && l.next < len(plan.Actions) && plan.Actions[l.next].Info().Undoable
}

// choosePlan gives f the actions for its present severity. A ladder of another rule
// starts at its first step.
func (p *Policy) choosePlan(f *fault) {
	if f.planSeverity != f.severity {
		t := p.cfg.Rules.treatAs(&f.lead, f.raisedBy, p.cfg.Limits.Mode, f.severity)
		f.treatment.Plan = t.Plan
		f.treatment.PlanRule = t.PlanRule
		f.planSeverity = f.severity
	}
	if f.ladder.rule != "" && f.ladder.rule != f.treatment.PlanRule {
		f.ladder = ladder{}
	}
	f.ladder.rule = f.treatment.PlanRule
}

// startOverIfSeenAgain goes back to the first step, if there is new evidence after a
// repair or after the last step. So it does if a later step has to wait and the first
// is cooperative, since the owner must be asked about each new failure.
func (l *ladder) startOverIfSeenAgain(steps []event.ActionName) {
	switch {
	case !l.newEvidence:
	case l.last == repaired:
		l.next = 0
		l.notBefore = time.Time{}
		l.last = moveOn
	case l.next >= len(steps):
		l.next = 0
	case l.withheld != "" && steps[0].Info().Cooperative:
		l.next = 0
	}
}

// allowedSteps returns the actions that f's mode allows.
func (f *fault) allowedSteps() []event.ActionName {
	if f.treatment.Mode == Enforce {
		return f.treatment.Actions
	}
	return slices.DeleteFunc(slices.Clone(f.treatment.Actions), func(name event.ActionName) bool {
		return !name.Info().Cooperative
	})
}

// moveLadder sets the next step of s's fault, now that s has ended.
func (p *Policy) moveLadder(s *step, outcome event.Outcome) {
	f, info := s.fault, s.action.Name.Info()
	l := &f.ladder
	succeeded := outcome == event.Succeeded
	l.running = false
	l.last = moveOn
	switch {
	case info.Undoable && !succeeded:
		l.last = retrying
		l.notBefore = p.now.Add(retryDelay)
	case info.Cooperative && succeeded:
		// The kernel has shown the repair. If the fault outlasts it, the owner has a new
		// failure, and is asked again.
		l.last = repaired
		l.notBefore = p.now.Add(clearTime)
	case info.Cooperative && f.hasOnlyOtherQPs(s.action.QPNs):
		l.next = 0
	case info.Repairs && succeeded:
		l.next++
		l.last = repaired
		l.notBefore = p.now.Add(clearTime)
	default:
		l.next++
		if l.next >= len(f.allowedSteps()) {
			l.notBefore = p.now.Add(restartDelay)
		}
	}
	p.touchFault(f)
}

// hasOnlyOtherQPs reports whether f has QPs, and none of them is among the sorted QPs
// that its owner was asked about.
func (f *fault) hasOnlyOtherQPs(asked []uint32) bool {
	qpns := f.qpns()
	return len(qpns) > 0 && !slices.ContainsFunc(qpns, func(qpn uint32) bool {
		_, found := slices.BinarySearch(asked, qpn)
		return found
	})
}
