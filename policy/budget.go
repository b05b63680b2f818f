package policy

import (
	"cmp"
	"fmt"
	"slices"
	"time"

	"rdmad/event"
	"rdmad/internal/prose"
)

// thisNode is the target of the actions on the node as a whole.
const thisNode = "this node"

// A budget counts the disruptive actions.
type budget struct {
	// charges are those within the window, oldest first.
	charges []*charge
	// queue holds the faults whose next step depends on whether a running one is refunded.
	queue []*fault
	// queued holds the same faults, to find one quickly.
	queued faultSet
}

// A charge is one disruptive action. The exported fields are stored.
type charge struct {
	Time   time.Time        `json:"time"`
	Action event.ActionName `json:"action"`
	Target string           `json:"target"`
	// ForWork means that an owner's fault called for it.
	ForWork bool `json:"for_work,omitempty"`
	// running means that it may yet be refunded.
	running bool
}

// targetOf names what an action on f works on. An owner is known by what outlasts its
// restart, or each new process would get a new budget.
func targetOf(f *fault, name event.ActionName) string {
	e, target := &f.lead, name.Info().Target
	switch {
	case target == event.TargetDevice, target == event.TargetFault && e.PID == 0:
		return cmp.Or(e.DeviceKey(), thisNode)
	case e.Job != "":
		return "job " + e.Job
	}
	return cmp.Or(e.Pod, e.Unit, e.Comm, e.OwnerKey())
}

// costs reports whether an action counts against cooldowns and budgets. A drain is free
// and its undo is charged, so that a broken node can always leave service.
func costs(name event.ActionName) bool { return name.Info().Disruptive && !name.Info().Undoable }

// recentCharges returns the charges within the window that match, oldest first.
func (p *Policy) recentCharges(match func(*charge) bool) []*charge {
	p.budget.charges = slices.DeleteFunc(p.budget.charges, func(c *charge) bool {
		return p.now.Sub(c.Time) >= p.cfg.Limits.Window
	})
	return slices.DeleteFunc(slices.Clone(p.budget.charges), func(c *charge) bool { return !match(c) })
}

// roomAt returns when fewer than limit of the charges are within the window. It is zero
// if that is so now.
func (p *Policy) roomAt(charges []*charge, limit int) time.Time {
	if len(charges) < limit {
		return time.Time{}
	}
	return charges[len(charges)-limit].Time.Add(p.cfg.Limits.Window)
}

// affordableAt returns when the cooldown and the budgets next allow an action, which may
// be in the past. If the action must wait it says so, and pages for a spent budget.
func (p *Policy) affordableAt(f *fault, name event.ActionName) time.Time {
	if !costs(name) {
		return time.Time{}
	}
	limits, target := &p.cfg.Limits, targetOf(f, name)
	// What applications have spent never keeps the node from being repaired.
	onNode := p.recentCharges(func(c *charge) bool { return costs(c.Action) && (f.isWork() || !c.ForWork) })
	onTarget := slices.DeleteFunc(slices.Clone(onNode), func(c *charge) bool { return c.Target != target })

	if at := p.roomAt(onTarget, limits.Budget); !at.IsZero() {
		if !p.queueBehind(f, onTarget) {
			p.exhaust(f, name, target, limits.Budget)
		}
		return at
	}
	if at := p.roomAt(onNode, limits.NodeBudget); !at.IsZero() {
		if !p.queueBehind(f, onNode) {
			p.exhaust(f, name, "the whole node", limits.NodeBudget)
		}
		return at
	}
	var cool time.Time
	for _, c := range onTarget {
		if c.Action == name {
			cool = c.Time.Add(limits.Cooldown)
		}
	}
	if cool.After(p.now) && !p.queueBehind(f, onTarget) {
		p.withhold(f, name, waitCooldown, "it last ran less than "+prose.Span(limits.Cooldown)+" ago")
	}
	return cool
}

// queueBehind has f wait for a result, if one of the charges may yet be refunded. It
// reports whether f waits.
func (p *Policy) queueBehind(f *fault, charges []*charge) bool {
	if !slices.ContainsFunc(charges, func(c *charge) bool { return c.running }) {
		return false
	}
	if _, queued := p.budget.queued[f]; !queued {
		p.budget.queued[f] = struct{}{}
		p.budget.queue = append(p.budget.queue, f)
	}
	return true
}

// exhaust says that f's ladder has stopped, and pages.
func (p *Policy) exhaust(f *fault, name event.ActionName, target string, limit int) {
	if f.ladder.withheld == waitBudget {
		return
	}
	why := fmt.Sprintf("the budget of %d disruptive actions within %s is spent for %s",
		limit, prose.Span(p.cfg.Limits.Window), target)
	p.withhold(f, name, waitBudget, why)
	page := event.Event{
		Kind: event.ActionExhausted, Source: Source, Code: target, Owner: f.lead.Owner, Incident: f.incident.id,
		Message: fmt.Sprintf("rdmad has stopped acting: %s, and the fault is back: %s", why, f.lead.Headline()),
	}
	page.Fill(p.now)
	p.assert(&page, "")
}

// chargeFor charges an action that is about to run for f. It returns nil if it is free.
func (p *Policy) chargeFor(f *fault, name event.ActionName) *charge {
	if !costs(name) {
		return nil
	}
	return p.addCharge(charge{Action: name, Target: targetOf(f, name), ForWork: f.isWork()})
}

func (p *Policy) addCharge(c charge) *charge {
	c.Time = p.now
	c.running = true
	p.budget.charges = append(p.budget.charges, &c)
	p.markUnsaved(nodeKey)
	return &c
}

// settleCharge keeps or refunds the charge of an action that has ended. The queued
// faults then get their turn, until one of them has started an action.
func (p *Policy) settleCharge(c *charge, refund bool) {
	if c == nil {
		return
	}
	c.running = false
	if refund {
		p.budget.charges = slices.DeleteFunc(p.budget.charges, func(other *charge) bool { return other == c })
		p.markUnsaved(nodeKey)
	}
	running := len(p.running)
	for range len(p.budget.queue) {
		f := p.budget.queue[0]
		p.budget.queue = p.budget.queue[1:]
		delete(p.budget.queued, f)
		p.reviewFault(f)
		if len(p.running) > running {
			return
		}
	}
}
