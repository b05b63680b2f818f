package policy

import (
	"cmp"
	"crypto/sha256"
	"encoding/hex"
	"slices"
	"time"

	"rdmad/event"
	"rdmad/internal/times"
)

const (
	// updateInterval is the least time between two updates that bring minor changes.
	updateInterval = 5 * time.Second
	// A timeline keeps its first timelineHead entries and its latest, timelineLength in all.
	timelineHead   = 10
	timelineLength = 40
)

// An urgency says how an incident's change must be published.
type urgency uint8

const (
	// notUrgent changes go out with the next revision.
	notUrgent urgency = iota
	// minor changes go out within updateInterval.
	minor
	// major changes go out at once.
	major
	// escalation changes go out at once, and every receiver tells a person.
	escalation
)

// An incident tells a cause and its consequences as one story. It is open while any
// of its faults is.
type incident struct {
	id string
	// order is its place among all incidents.
	order   uint64
	started time.Time
	cause   *fault
	// faults holds the cause too.
	faults []*fault
	// pastQPs counts the QPs of the faults that have left it.
	pastQPs int

	timeline []event.Entry
	evidence *event.Evidence
	remedy   string
	// mergedInto is the id of the incident that took its faults.
	mergedInto string

	// revision, change, updated and status describe what was last published. change is
	// empty until then.
	revision int
	change   event.Change
	updated  time.Time
	status   incidentStatus
	// pending is the urgency of what has changed since.
	pending urgency

	touched bool
	timer   timer
}

// An incidentStatus sums up an incident's open faults.
type incidentStatus struct {
	severity event.Severity
	health   event.Health
	acked    bool
	silenced bool
	// awaitsVerdict is not stored, so a restart ends the wait.
	awaitsVerdict bool
}

// openIncident opens an incident for a cause, or continues the one that it last led.
func (p *Policy) openIncident(cause *fault) *incident {
	inc := &incident{order: p.nextSerial(), started: cause.lead.Time, cause: cause}
	if cause.lead.Lasting && !cause.lead.Backlog {
		inc.started = p.now // After any hold.
	}
	if before := cause.history.Incident; before != nil && p.incidents[before.ID] == nil {
		inc.id = before.ID
		inc.revision = before.Revision
		inc.timeline = before.Timeline
		cause.history.Incident = nil
		p.historyChanged(cause)
	} else {
		inc.id = p.newID(&cause.lead)
	}
	p.addIncident(inc)
	return inc
}

// newID derives an id from an incident's first event, so that a kernel record that is
// read twice gives the same one.
func (p *Policy) newID(e *event.Event) string {
	seed := subjectKey(e) + "|" + cmp.Or(e.Ref, e.Time.UTC().Format(time.RFC3339Nano))
	for {
		sum := sha256.Sum256([]byte(seed))
		id := hex.EncodeToString(sum[:6])
		if p.incidents[id] == nil {
			return id
		}
		seed = id
	}
}

func (p *Policy) addIncident(inc *incident) {
	inc.timer.fire = func() { p.touchIncident(inc, notUrgent) }
	p.incidents[inc.id] = inc
}

// touchIncident has inc reviewed before the policy's next output.
func (p *Policy) touchIncident(inc *incident, u urgency) {
	inc.pending = max(inc.pending, u)
	if !inc.touched {
		inc.touched = true
		p.touchedIncidents = append(p.touchedIncidents, inc)
	}
}

func (inc *incident) isPublished() bool { return inc.change != "" }

func (inc *incident) add(f *fault) {
	f.incident = inc
	inc.faults = append(inc.faults, f)
}

func (inc *incident) remove(f *fault) {
	f.incident = nil
	inc.faults = slices.DeleteFunc(inc.faults, func(other *fault) bool { return other == f })
}

// log adds a line to the timeline.
func (inc *incident) log(entry event.Entry) {
	if len(inc.timeline) == timelineLength {
		inc.timeline = slices.Delete(inc.timeline, timelineHead, timelineHead+1)
	}
	inc.timeline = append(inc.timeline, entry)
}

// openFaults returns the faults that are not gone.
func (inc *incident) openFaults() []*fault {
	return slices.DeleteFunc(slices.Clone(inc.faults), func(f *fault) bool { return f.state == gone })
}

// speaker returns the fault that stands for inc: its cause or, if that is gone, the
// first of the open faults.
func (inc *incident) speaker(open []*fault) *fault {
	if inc.cause.state == gone {
		return open[0]
	}
	return inc.cause
}

// reviewIncident resolves inc, or publishes what has changed.
func (p *Policy) reviewIncident(inc *incident) {
	if p.incidents[inc.id] != inc {
		return // It resolved after it was touched.
	}
	if slices.ContainsFunc(inc.faults, func(f *fault) bool { return f.touched }) {
		p.touchIncident(inc, notUrgent) // Another incident's review has moved faults here.
		return
	}
	open := inc.openFaults()
	if len(open) == 0 {
		p.closeIncident(inc)
		return
	}
	if p.splitBySilence(inc, open) {
		p.touchIncident(inc, major)
		return
	}
	handOver := inc.handOverDue(open)
	if !handOver.IsZero() && !handOver.After(p.now) {
		p.handOver(inc, open)
		return
	}
	p.succeedCause(inc, open)
	status, verdictDue := p.statusOf(inc, open), p.verdictDue(inc)
	status.awaitsVerdict = !verdictDue.IsZero()
	update := p.publishChanges(inc, status)
	p.timers.set(&inc.timer, times.Earliest(times.Earliest(handOver, update), verdictDue))
	p.markUnsaved(incidentPrefix + inc.id)
}

func (p *Policy) statusOf(inc *incident, open []*fault) incidentStatus {
	status := incidentStatus{acked: inc.isAcked(open), silenced: p.staysSilent(inc, open)}
	status.severity, status.health = worstOf(open)
	return status
}

// worstOf returns the worst severity among faults, and the worst health.
func worstOf(faults []*fault) (event.Severity, event.Health) {
	severity, health := event.Warning, event.Healthy
	for _, f := range faults {
		severity = max(severity, f.severity)
		health = health.Worse(f.health())
	}
	return severity, health
}

// isAcked reports whether an operator has taken all of inc that would page. Another
// process that fails on a port which is known to be dead is no reason to page again.
func (inc *incident) isAcked(open []*fault) bool {
	for _, f := range open {
		pages := f.isOfNode() || !inc.cause.isOfNode() || f.severity == event.Critical
		if pages && !f.acked {
			return false
		}
	}
	return slices.ContainsFunc(inc.faults, func(f *fault) bool { return f.acked })
}

// staysSilent reports whether inc is kept from remote receivers. When a silence or
// maintenance ends, only what is known to be still true is let out.
func (p *Policy) staysSilent(inc *incident, open []*fault) bool {
	if p.InMaintenance() || p.isSilenced(inc.speaker(open)) {
		return true
	}
	if !inc.status.silenced || inc.pending == escalation {
		return false
	}
	return !slices.ContainsFunc(open, func(f *fault) bool { return f.state == active && f.certain })
}

// publishChanges publishes inc if it has changed. It returns when a change that must
// wait is due.
func (p *Policy) publishChanges(inc *incident, status incidentStatus) (due time.Time) {
	switch {
	case !inc.isPublished():
		p.publish(inc, event.ChangeFired, status)
	case inc.pending == escalation, status.severity > inc.status.severity:
		p.publish(inc, event.ChangeEscalated, status)
	case inc.pending == major, status != inc.status:
		p.publish(inc, event.ChangeUpdated, status)
	case inc.pending == minor:
		due = inc.updated.Add(updateInterval)
		if due.After(p.now) {
			return due
		}
		p.publish(inc, event.ChangeUpdated, status)
	}
	return time.Time{}
}

func (p *Policy) publish(inc *incident, change event.Change, status incidentStatus) {
	p.out.Changes = append(p.out.Changes, p.revise(inc, change, status))
}

// revise returns inc's next revision.
func (p *Policy) revise(inc *incident, change event.Change, status incidentStatus) event.Incident {
	inc.revision++
	inc.change = change
	inc.updated = p.now
	inc.status = status
	inc.pending = notUrgent
	return inc.view()
}

// closeIncident resolves inc. Its faults that are still open get incidents of their own.
func (p *Policy) closeIncident(inc *incident) {
	if !inc.isPublished() {
		// It began and ended at one instant, and still happened.
		p.publish(inc, event.ChangeFired, p.statusOf(inc, inc.faults))
	}
	if inc.status.awaitsVerdict {
		// Remote receivers have not been told of it yet.
		p.publish(inc, event.ChangeUpdated, p.statusOf(inc, inc.faults))
	}
	p.resolve(inc, inc.lastToEnd().why)
	p.rememberIncident(inc)
	open := inc.openFaults()
	for _, f := range slices.Clone(inc.faults) {
		if f.state == gone {
			p.removeFault(f)
		}
	}
	for _, f := range open {
		f.acked = false // The operator took it as a consequence, and it has outlasted its cause.
	}
	p.regroup(open)
}

// lastToEnd returns the fault whose end is the end of inc. Owners' faults count only
// in an incident that is about them.
func (inc *incident) lastToEnd() *fault {
	settled := func(f *fault) time.Time { return f.ended.Add(f.treatment.Settle) }
	last := inc.cause
	for _, f := range inc.faults {
		if f.isWork() == inc.cause.isWork() && settled(f).After(settled(last)) {
			last = f
		}
	}
	return last
}

// resolve publishes inc's end, and leaves its faults to the caller.
func (p *Policy) resolve(inc *incident, why string) {
	p.timers.stop(&inc.timer)
	delete(p.incidents, inc.id)
	p.markUnsaved(incidentPrefix + inc.id)
	if !inc.isPublished() {
		return
	}
	// The history keeps this revision, so it sums up the faults that are gone too.
	status := inc.status
	status.severity, status.health = worstOf(inc.faults)
	status.awaitsVerdict = false
	view := p.revise(inc, event.ChangeResolved, status)
	view.State = event.Resolved
	view.Resolved = p.now
	view.Resolution = why
	view.MergedInto = inc.mergedInto
	p.out.Changes = append(p.out.Changes, view)
}
