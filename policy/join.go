package policy

import (
	"cmp"
	"slices"
	"time"

	"rdmad/event"
)

// attach gives c to its fault, which begins or returns if it has to.
func (p *Policy) attach(c *condition, t *treatment) {
	e := c.event
	if p.userIsOverLimit(e) {
		e.Owner = event.Owner{}
		t.Plan = Plan{}
	}
	f := p.faults[faultKey(e)]
	var before *incident
	if f != nil && f.state == gone {
		before = f.incident
		// What caused f before may have nothing to do with it now.
		if f != before.cause {
			p.removeFault(f)
			f = &fault{key: f.key, lead: *e, published: f.published, acked: f.acked}
			p.addFault(f)
		}
	}
	if f == nil {
		f = &fault{key: faultKey(e), lead: *e}
		p.addFault(f)
	}

	c.fault = f
	c.severity = t.Severity
	f.conditions[c] = struct{}{}
	f.bySeverity[c.severity]++
	f.countQP(c)
	f.ladder.newEvidence = true
	if f.state == active {
		f.worsened = p.timeOf(e)
		if e.Kind.Has(event.AboutQP) {
			p.touchIncident(f.incident, minor)
		}
		return
	}

	wasGone := f.state == gone
	p.activate(f, c, t)
	if f.incident == nil {
		p.group(f)
	}
	// A fault that was over is new again, unless its incident still pages for it.
	if wasGone && (f.incident != before || f.acked) {
		f.published = 0
		f.acked = false
	}
	p.touchIncident(f.incident, minor)
	f.incident.log(e.Entry())
}

// userIsOverLimit reports whether e would begin a fault for a user who has too many.
func (p *Policy) userIsOverLimit(e *event.Event) bool {
	return e.Kind.IsWork() && p.faultsByUser[userOf(e)] >= maxUserFaults && p.faults[faultKey(e)] == nil
}

// activate begins an episode of f, with c as its only condition.
func (p *Policy) activate(f *fault, c *condition, t *treatment) {
	at := p.timeOf(c.event)
	f.verdict = nil
	p.setLead(f, c, t)
	p.countReturn(f, at)
	if f.state == gone {
		f.severity = t.Severity
	}
	f.state = active
	f.raisedBy = c.raisedBy
	f.began = c.began
	f.fired = at
	f.worsened = at
	f.ended = time.Time{}
	f.live = false
	f.ladder.notBefore = time.Time{}
	f.blame = ""
	p.findBlame(f)
}

// setLead makes c's event the one that describes f.
func (p *Policy) setLead(f *fault, c *condition, t *treatment) {
	p.index.remove(f)
	f.lead = withVerdict(*c.event, f.verdict)
	f.lead.Proof = c.proof
	f.lead.ByPeer = c.byPeer
	f.setTreatment(*t)
	p.index.add(f)
}

// weigh lets c's latest event change c's fault.
func (p *Policy) weigh(c *condition, t *treatment) {
	f, e := c.fault, c.event
	if c.basis != watched {
		t.Severity = max(t.Severity, c.severity) // A milder line does not take back a worse one.
		f.worsened = p.timeOf(e)
	}
	if t.Severity > c.severity {
		f.worsened = p.timeOf(e)
	}
	isLead := c.key == f.lead.ConditionKey()
	leadChangedLevel := isLead && e.Lasting && t.Severity != c.severity
	f.setSeverity(c, t.Severity)

	regraded := t.Severity > f.treatment.Severity || leadChangedLevel
	if regraded {
		f.incident.log(e.Entry())
	}
	switch {
	case regraded, f.isBetterLead(c):
		if e.Message != f.lead.Message {
			p.touchIncident(f.incident, minor)
		}
		link := f.lead.Link
		p.setLead(f, c, t)
		if isLead && link != nil && link.DownReason != "" {
			f.lead.Link = link // No event has the reason, which came as evidence.
		}
		p.joinSuspect(f)
	case isLead:
		f.lead.Device = cmp.Or(e.Device, f.lead.Device)
	}

	if !e.Backlog {
		fromSecondSource := f.live && e.Source != f.lead.Source
		if c.basis != watched || fromSecondSource {
			f.ladder.newEvidence = true
		}
		f.live = true
	}
	p.touchFault(f)
}

// isBetterLead reports whether c's event says more about f than f's lead does.
func (f *fault) isBetterLead(c *condition) bool {
	e, lead := c.event, &f.lead
	switch {
	case lead.QPN == 0 && e.QPN != 0:
		return true
	case c.key != lead.ConditionKey():
		return f.isWork() && e.Lasting && !lead.Lasting
	case c.raisedBy != "":
		return true // Its count is newer.
	case lead.Lasting != e.Lasting:
		return e.Lasting
	case e.Lasting:
		// After a restart, a QP's source no longer knows why the QP failed.
		forgotCause := e.Kind.Has(event.AboutQP) && e.Proof == ""
		return !forgotCause && (e.Message != lead.Message || e.Scope != lead.Scope)
	}
	return len(e.Candidates) > len(lead.Candidates)
}

// reassign takes c out of its fault, if it has one, because c belongs to another.
func (p *Policy) reassign(c *condition) {
	if c.fault != nil {
		c.fault.uncountQP(c)
		p.detach(c, "it was part of another fault")
	}
}

// detach takes c out of its fault, if it has one. If c was the last, why says how the
// fault ended.
func (p *Policy) detach(c *condition, why string) {
	f := c.fault
	if f == nil {
		return
	}
	c.fault = nil
	delete(f.conditions, c)
	f.bySeverity[c.severity]--
	if len(f.conditions) == 0 {
		f.conditions = map[*condition]struct{}{} // The old map keeps the size that a storm gave it.
		f.state = settling
		f.ended = p.now
		f.why = cmp.Or(why, "it has ended")
		end := event.Event{Time: p.now, Kind: f.lead.Kind, Subject: f.lead.Subject, Message: f.why}
		f.incident.log(end.Entry())
	} else if c.basis == watched && !f.isWork() && c.key == f.lead.ConditionKey() {
		p.replaceLead(f)
	}
	p.touchFault(f)
}

// replaceLead has f described by the worst of its conditions, now that its lead has ended.
func (p *Policy) replaceLead(f *fault) {
	worst := slices.MaxFunc(f.sortedConditions(), func(a, b *condition) int { return cmp.Compare(a.severity, b.severity) })
	if worst.event != nil {
		p.setLead(f, worst, new(p.treat(worst)))
		p.touchIncident(f.incident, minor)
	}
}
