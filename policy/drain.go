package policy

import (
	"fmt"
	"maps"
	"slices"
	"time"

	"rdmad/event"
	"rdmad/internal/prose"
	"rdmad/internal/times"
)

// A drainState says whether a drain or a cordon of rdmad's may be in force.
type drainState uint8

const (
	notDrained drainState = iota
	// drainedUntilHealthy is undone once the node has stayed healthy.
	drainedUntilHealthy
	// drainedUntilEnded stays until a person ends it in Slurm or Kubernetes.
	drainedUntilEnded
)

// drains tracks the actions that take the node out of service, and undoes them. No mode,
// pause or silence holds an undo back.
type drains struct {
	states map[event.ActionName]drainState
	// healthySince is zero while the node is not healthy, or nothing is drained.
	healthySince time.Time
	// lastTry is when an undo last ended and left its drain in force.
	lastTry time.Time
	timer   timer
	// saidBudget means that the journal has said that the budget holds the undo back.
	saidBudget bool

	// running counts the drains and undos under way. Drains wait for them, or their
	// results could not tell what is in force.
	running int
	waiting faultSet
}

// A Drain is a drain or a cordon of rdmad's that may be in force.
type Drain struct {
	Action event.ActionName `json:"action"`
	// Kept means that it stays until a person ends it.
	Kept bool `json:"kept,omitempty"`
	// UndoAt is when rdmad will undo it. It is zero while the node is not healthy.
	UndoAt time.Time `json:"undo_at,omitzero"`
}

// Drains returns the drains and cordons that rdmad holds.
func (p *Policy) Drains() []Drain {
	var list []Drain
	for _, name := range p.drains.names() {
		if p.drains.states[name] == drainedUntilEnded {
			list = append(list, Drain{Action: name, Kept: true})
		} else {
			list = append(list, Drain{Action: name, UndoAt: p.undoDue(name)})
		}
	}
	return list
}

func (d *drains) names() []event.ActionName { return slices.Sorted(maps.Keys(d.states)) }

func (p *Policy) setDrainState(name event.ActionName, state drainState) {
	if state == notDrained {
		delete(p.drains.states, name)
	} else {
		p.drains.states[name] = state
	}
	p.markUnsaved(nodeKey)
}

// beginDrain records s's drain before it runs, so that a crash cannot lose it.
func (p *Policy) beginDrain(s *step, keep bool) {
	state := drainedUntilHealthy
	if keep {
		state = drainedUntilEnded
		p.drains.lastTry = p.now
	}
	s.drainBefore = p.drains.states[s.action.Name]
	p.setDrainState(s.action.Name, max(s.drainBefore, state))
	p.drains.running++
}

func (p *Policy) finishDrain(s *step, outcome event.Outcome) {
	if outcome == event.Refused {
		p.setDrainState(s.action.Name, s.drainBefore)
	}
	p.endTurn()
}

// endTurn lets the next drain or undo run.
func (p *Policy) endTurn() {
	p.drains.running--
	for _, f := range p.drains.waiting.sorted() {
		p.touchFault(f)
	}
	clear(p.drains.waiting)
	p.scheduleUndo()
}

// scheduleUndo notes whether the node is healthy, and sets the time of the next undo.
func (p *Policy) scheduleUndo() {
	d := &p.drains
	// During maintenance nothing watches the node, so its health is not known.
	if len(d.states) == 0 || len(p.nodeFaults) > 0 || p.InMaintenance() {
		d.healthySince = time.Time{}
		d.saidBudget = false
	} else if d.healthySince.IsZero() {
		d.healthySince = p.now
	}
	var next time.Time
	if d.running == 0 {
		for _, name := range d.names() {
			next = times.Earliest(next, p.undoDue(name))
			p.sayIfBudgetKeeps(name)
		}
	}
	p.timers.set(&d.timer, next)
}

// undoDue returns when to undo a drain, or the zero time. For a drain that a person
// must end, it returns when to ask whether that has happened.
func (p *Policy) undoDue(name event.ActionName) time.Time {
	d := &p.drains
	retry := d.lastTry.Add(retryDelay)
	if d.states[name] == drainedUntilEnded {
		return retry
	}
	if d.healthySince.IsZero() {
		return time.Time{}
	}
	return times.Latest(times.Latest(d.healthySince.Add(p.cfg.Limits.UndoAfter), retry), p.undoAffordableAt(name))
}

// undoAffordableAt returns when the budget next allows an undo, or zero if it does now.
func (p *Policy) undoAffordableAt(name event.ActionName) time.Time {
	undos := p.recentCharges(func(c *charge) bool { return c.Action == name })
	return p.roomAt(undos, p.cfg.Limits.Budget)
}

// sayIfBudgetKeeps says, once, that only the budget keeps a healthy node drained.
func (p *Policy) sayIfBudgetKeeps(name event.ActionName) {
	d, limits := &p.drains, &p.cfg.Limits
	if d.saidBudget || d.healthySince.IsZero() || d.states[name] != drainedUntilHealthy {
		return
	}
	if !p.undoAffordableAt(name).After(d.healthySince.Add(limits.UndoAfter)) {
		return
	}
	d.saidBudget = true
	p.announce(event.Event{
		Kind: event.ActionWithheld, Code: event.ActionCode(name, "undo-"+string(waitBudget)),
		Message: fmt.Sprintf("undoing %s waits: it was undone %d times within %s",
			name, limits.Budget, prose.Span(limits.Window)),
	})
}

// undoDrains starts the undos that are due.
func (p *Policy) undoDrains() {
	for _, name := range p.drains.names() {
		if due := p.undoDue(name); due.IsZero() || due.After(p.now) {
			continue
		}
		s := &step{action: event.Action{Name: name, Undo: true, Timeout: name.Info().Timeout}}
		if p.drains.states[name] == drainedUntilEnded {
			s.action.IfEnded = true
		} else {
			s.charge = p.addCharge(charge{Action: name, Target: thisNode})
			p.announce(event.Event{
				Kind: event.ActionStarted, Code: event.ActionCode(name, "undo"),
				Message: fmt.Sprintf("undoing %s: the node has been healthy for %s", name, prose.Span(p.cfg.Limits.UndoAfter)),
			})
		}
		p.drains.running++
		p.run(s)
	}
}

func (p *Policy) finishUndo(s *step, result event.Result) {
	name, succeeded := s.action.Name, result.Outcome == event.Succeeded
	if succeeded {
		p.setDrainState(name, notDrained)
	} else {
		p.drains.lastTry = p.now
	}
	// That a kept drain is still in force is not worth a line each minute.
	if succeeded || !s.action.IfEnded {
		p.announce(event.Event{
			Kind: event.ActionResult, Code: event.ActionCode(name, "undo-"+string(result.Outcome)),
			Message: fmt.Sprintf("undoing %s %s: %s", name, result.Outcome, result.Detail),
		})
	}
	p.settleCharge(s.charge, !succeeded)
	p.endTurn()
}
