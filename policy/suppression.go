package policy

import (
	"slices"
	"time"

	"rdmad/event"
	"rdmad/internal/cond"
	"rdmad/internal/times"
)

// verifyTime is how long after maintenance the verifiers get to end what was logged
// before it. What they have not ended by then is taken to be still true.
const verifyTime = 30 * time.Second

// A SuppressionType is what an operator's suppression does.
type SuppressionType string

// The suppressions.
const (
	// Silence keeps the faults that it covers from remote receivers, and holds their
	// actions back. A subscribed owner is still asked to recover.
	Silence SuppressionType = "silence"
	// Pause holds all actions back, but for undos.
	Pause SuppressionType = "pause"
	// Maintenance silences everything, and the monitor stops its sources.
	Maintenance SuppressionType = "maintenance"
)

// A Suppression is an operator's silence, pause or maintenance.
type Suppression struct {
	ID   string          `json:"id"`
	Type SuppressionType `json:"type"`
	// Until is its end. Only a pause can be without one.
	Until  time.Time `json:"until,omitzero"`
	Reason string    `json:"reason,omitempty"`
	// Incident narrows a silence to the faults that the incident has when it is set.
	Incident string `json:"incident,omitempty"`
	// When narrows a silence to the faults that match.
	When cond.Cond `json:"when,omitzero"`
}

// In reports whether one of the suppressions is of type t.
func (t SuppressionType) In(list []Suppression) bool {
	return slices.ContainsFunc(list, func(s Suppression) bool { return s.Type == t })
}

func (s *Suppression) expired(now time.Time) bool { return !s.Until.IsZero() && !s.Until.After(now) }

// An activeSuppression is a suppression that is in force. It is stored.
type activeSuppression struct {
	Suppression
	// Faults holds the sorted keys of the faults that Incident had.
	Faults []string `json:"faults,omitempty"`
}

// covers reports whether s is a silence of f.
func (s *activeSuppression) covers(f *fault) bool {
	if s.Type != Silence {
		return false
	}
	if _, known := slices.BinarySearch(s.Faults, f.key); s.Incident != "" && !known {
		return false
	}
	return s.When.IsZero() || s.When.Match(cond.OfFault(new(f.view())))
}

// suppressions are those that are in force.
type suppressions struct {
	active []activeSuppression
	// resumed is when maintenance last ended.
	resumed time.Time
	// expiry ends the next suppression that runs out.
	expiry timer
	// verified fires verifyTime after maintenance.
	verified timer
}

func (ss *suppressions) has(t SuppressionType) bool {
	return slices.ContainsFunc(ss.active, func(s activeSuppression) bool { return s.Type == t })
}

// Suppressions returns the suppressions that are in force.
func (p *Policy) Suppressions() []Suppression {
	var list []Suppression
	for _, s := range p.suppressions.active {
		list = append(list, s.Suppression)
	}
	return list
}

// InMaintenance reports whether the node is in maintenance.
func (p *Policy) InMaintenance() bool { return p.suppressions.has(Maintenance) }

// Suppress adds a suppression, or replaces the one with its id.
func (p *Policy) Suppress(s Suppression) {
	added := activeSuppression{Suppression: s}
	if inc := p.incidents[s.Incident]; inc != nil {
		added.Faults = faultKeys(append(inc.openFaults(), inc.cause))
	}
	if s.Type == Maintenance {
		p.doubtAll()
	}
	others := slices.DeleteFunc(slices.Clone(p.suppressions.active), func(old activeSuppression) bool { return old.ID == s.ID })
	p.setSuppressions(append(others, added))
}

func faultKeys(faults []*fault) []string {
	keys := make([]string, len(faults))
	for i, f := range faults {
		keys[i] = f.key
	}
	slices.Sort(keys)
	return slices.Compact(keys)
}

// EndSuppression ends a suppression, and reports whether there was one with that id.
func (p *Policy) EndSuppression(id string) bool {
	others := slices.DeleteFunc(slices.Clone(p.suppressions.active), func(s activeSuppression) bool { return s.ID == id })
	found := len(others) < len(p.suppressions.active)
	p.setSuppressions(others)
	return found
}

func (p *Policy) expireSuppressions() {
	var left []activeSuppression
	for _, s := range p.suppressions.active {
		if s.expired(p.now) {
			p.announce(event.Event{Kind: event.OperatorCommand, Code: s.ID, Message: "the " + string(s.Type) + " has expired"})
		} else {
			left = append(left, s)
		}
	}
	p.setSuppressions(left)
}

// setSuppressions replaces the suppressions that are in force.
func (p *Policy) setSuppressions(list []activeSuppression) {
	wasInMaintenance := p.InMaintenance()
	p.suppressions.active = list
	if p.InMaintenance() {
		p.timers.stop(&p.suppressions.verified)
	} else if wasInMaintenance {
		p.suppressions.resumed = p.now
		p.timers.set(&p.suppressions.verified, p.now.Add(verifyTime))
	}

	var next time.Time
	for _, s := range list {
		next = times.Earliest(next, s.Until)
	}
	p.timers.set(&p.suppressions.expiry, next)
	p.markUnsaved(nodeKey)
	p.touchAllFaults()
	p.scheduleUndo()
}

// doubtAll doubts every condition, since an operator is about to change the node. No
// action is taken on evidence from before that.
func (p *Policy) doubtAll() {
	for _, c := range p.sortedConditions(func(*condition) bool { return true }) {
		p.setDoubted(c, true)
		if c.doubted && c.fault != nil {
			c.fault.live = false
		}
	}
}

// trustOccurrences ends the doubt about the conditions that no source will report again.
func (p *Policy) trustOccurrences() {
	for _, c := range p.sortedConditions(func(c *condition) bool { return c.doubted && c.basis != watched }) {
		p.setDoubted(c, false)
	}
}

// loggedInMaintenance reports whether e is a line from before the end of maintenance,
// whose fault is not known to be still true.
func (p *Policy) loggedInMaintenance(e *event.Event) bool {
	return e.Backlog && !e.Lasting && p.timeOf(e).Before(p.suppressions.resumed)
}

// isSilenced reports whether a silence covers f.
func (p *Policy) isSilenced(f *fault) bool {
	for i := range p.suppressions.active {
		if p.suppressions.active[i].covers(f) {
			return true
		}
	}
	return false
}
