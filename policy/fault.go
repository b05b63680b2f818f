package policy

import (
	"cmp"
	"maps"
	"slices"
	"strconv"
	"time"

	"rdmad/event"
	"rdmad/internal/times"
)

const (
	// maxUserFaults bounds what one user can make the policy hold. Past it, the faults
	// of further processes are kept per port, with no owner.
	maxUserFaults = 1024
	// keptFaults is the size of an incident past which owners' faults leave it once gone.
	keptFaults = 64
)

// A faultState is a stage in a fault's life.
type faultState uint8

const (
	// gone is a fault that is over. It stays in its incident, as part of the story.
	gone faultState = iota
	// active is a fault that has conditions.
	active
	// settling is a fault whose conditions have ended, but which may yet return.
	settling
)

// A fault is the conditions of one kind on one subject.
type fault struct {
	key   string
	state faultState
	// lead describes the fault: its first event, or a later one that says more.
	lead event.Event
	// raisedBy names the rule that raised lead, if one did.
	raisedBy  string
	treatment treatment
	// planSeverity is the severity for which treatment's plan was chosen.
	planSeverity event.Severity

	conditions map[*condition]struct{}
	// bySeverity counts the conditions of each severity.
	bySeverity [event.Critical + 1]int
	// qps counts the QPs that it has hit, and hit holds their numbers.
	qps int
	hit map[uint32]struct{}

	severity event.Severity
	// published is the severity that its incident has published, or 0 if it is new.
	published event.Severity
	// acked means that an operator has taken it, at its present severity.
	acked bool
	// blame is the kind of the node's condition that explains an owner's fault, if any.
	blame event.Kind
	// verdict is the qp.verdict that lead has taken over, or nil.
	verdict *event.Event

	// began is the first evidence of its present episode, and fired the end of the hold.
	began, fired time.Time
	// worsened is when it last gained a condition, an occurrence or severity.
	worsened time.Time
	// ended is when its last condition ended, and why says how.
	ended time.Time
	why   string
	// history is what is known of its earlier episodes, and episodes their latest count.
	history  *history
	episodes episodeCount

	// live means that it has evidence from this run which is no old log line. Nothing
	// else is acted on.
	live bool
	// certain means that some condition is neither doubted nor within its grace period.
	certain bool
	ladder  ladder

	incident *incident
	// order says when it joined its incident, among all faults.
	order uint64
	// user is the [userOf] its first event.
	user int64
	// recorded counts the events that it has added to the history in a row, and
	// lastRecorded is the time of the latest.
	recorded     int
	lastRecorded time.Time
	touched      bool
	timer        timer
}

// A faultSet is a set of faults.
type faultSet map[*fault]struct{}

// sorted returns the faults in an order that does not depend on chance.
func (s faultSet) sorted() []*fault { return slices.SortedFunc(maps.Keys(s), compareFaults) }

func compareFaults(a, b *fault) int { return cmp.Compare(a.order, b.order) }

func (p *Policy) sortedFaults() []*fault {
	return slices.SortedFunc(maps.Values(p.faults), compareFaults)
}

// subjectKey names e's kind and subject. Incident ids and the windows of thresholds
// derive from it.
func subjectKey(e *event.Event) string {
	kind := string(e.Kind) + "|"
	switch e.Kind.Info().Per {
	case event.PerCard:
		return kind + e.CardKey()
	case event.PerPort:
		return kind + e.DeviceKey() + "|" + strconv.Itoa(e.Port)
	case event.PerOwner:
		return kind + e.DeviceKey() + "|" + e.OwnerKey()
	case event.PerCode:
		return kind + e.DeviceKey() + "|" + strconv.Itoa(e.Port) + "|" + e.Code
	default:
		return kind + e.DeviceKey()
	}
}

// faultKey identifies the fault that e belongs to. An owner has one fault on each port,
// since one port can be dead and another not. A process that reuses a pid has its own.
func faultKey(e *event.Event) string {
	if !e.Kind.IsWork() {
		return subjectKey(e)
	}
	process := strconv.FormatUint(e.Birth, 10) + "|" + strconv.FormatInt(userOf(e), 10) + "|" + e.Job + e.Pod + e.Unit
	return subjectKey(e) + "|" + strconv.Itoa(e.Port) + "|" + process
}

// userOf returns the user whose process e is about, or -1.
func userOf(e *event.Event) int64 {
	if e.UID == nil {
		return -1
	}
	return int64(*e.UID)
}

// covers reports whether a condition of f stays in f after the event e. Events about
// one QP differ in how much they know of its port and its process.
func (f *fault) covers(e *event.Event) bool {
	if !f.isWork() {
		return f.key == faultKey(e)
	}
	return f.lead.SameOwner(&e.Owner) && (e.Port == 0 || e.Port == f.lead.Port)
}

// isWork reports whether f is about some owner's work rather than about the node.
func (f *fault) isWork() bool { return f.lead.Kind.IsWork() }

// isOfNode reports whether f is a fault that no application can cause.
func (f *fault) isOfNode() bool { return !f.isWork() && f.treatment.Scope != event.ScopeApplication }

// health returns what f alone makes of the node.
func (f *fault) health() event.Health {
	return event.FaultHealth(f.lead.Kind, f.treatment.Scope, f.severity)
}

// holds reports whether f is known to be true now, and not merely to have happened.
func (f *fault) holds() bool {
	for c := range f.conditions {
		if c.basis != occurred {
			return true
		}
	}
	return false
}

func (f *fault) sortedConditions() []*condition {
	return slices.SortedFunc(maps.Keys(f.conditions), compareConditions)
}

func (f *fault) setTreatment(t treatment) {
	f.treatment = t
	f.planSeverity = t.Severity
}

// setSeverity changes the severity of one of f's conditions.
func (f *fault) setSeverity(c *condition, severity event.Severity) {
	f.bySeverity[c.severity]--
	c.severity = severity
	f.bySeverity[c.severity]++
}

// countQP counts c's QP, unless f has hit it before.
func (f *fault) countQP(c *condition) {
	if _, known := f.hit[c.key.QPN]; !known && c.key.Kind.Has(event.AboutQP) {
		f.hit[c.key.QPN] = struct{}{}
		f.qps++
	}
}

func (f *fault) uncountQP(c *condition) {
	if _, known := f.hit[c.key.QPN]; known {
		delete(f.hit, c.key.QPN)
		f.qps--
	}
}

func (p *Policy) addFault(f *fault) {
	f.conditions = map[*condition]struct{}{}
	f.hit = map[uint32]struct{}{}
	f.timer.fire = func() { p.touchFault(f) }
	f.history = p.historyOf(f)
	f.user = userOf(&f.lead)
	p.faults[f.key] = f
	p.faultsByUser[f.user]++
	p.index.add(f)
}

// removeFault forgets f. Its watched conditions are dismissed, and the others end.
func (p *Policy) removeFault(f *fault) {
	for _, c := range f.sortedConditions() {
		c.dismissed = true
		p.ignore(c)
	}
	f.incident.remove(f)
	f.state = gone
	p.timers.stop(&f.timer)
	p.index.remove(f)
	delete(p.faults, f.key)
	delete(p.nodeFaults, f)
	p.faultsByUser[f.user]--
	if p.faultsByUser[f.user] == 0 {
		delete(p.faultsByUser, f.user)
	}
	p.markUnsaved(faultPrefix + f.key)
}

// touchFault has f reviewed before the policy's next output.
func (p *Policy) touchFault(f *fault) {
	if !f.touched {
		f.touched = true
		p.touchedFaults = append(p.touchedFaults, f)
	}
}

func (p *Policy) touchAllFaults() {
	for _, f := range p.sortedFaults() {
		p.touchFault(f)
	}
}

// reviewFault brings f's state, severity and ladder up to date.
func (p *Policy) reviewFault(f *fault) {
	inc := f.incident
	if inc == nil {
		return // It was removed after it was touched.
	}
	var next time.Time
	if f.state == settling {
		next = p.settle(f)
	}
	if f.state != gone {
		next = times.Earliest(next, p.grade(f))
	}
	if f.state != gone && f.health() != event.Healthy {
		p.nodeFaults[f] = struct{}{}
	} else {
		delete(p.nodeFaults, f)
	}
	p.touchIncident(inc, notUrgent)

	if f.state == gone && f.isWork() && f != inc.cause && len(inc.faults) > keptFaults {
		inc.pastQPs += f.qps
		p.removeFault(f)
		return
	}
	p.timers.set(&f.timer, times.Earliest(next, p.advanceLadder(f)))
	p.markUnsaved(faultPrefix + f.key)
}

// settle makes f gone once it has stayed over for long enough, and otherwise returns
// when that will be.
func (p *Policy) settle(f *fault) time.Time {
	if f.ladder.running {
		return time.Time{} // The action's result belongs in the incident.
	}
	due := f.ended
	// A rule with no settling time wants each end told at once, however often it comes.
	if f.treatment.Settle > 0 {
		due = due.Add(max(f.treatment.Settle, f.history.Open.Extension))
	}
	if due.After(p.now) {
		return due
	}
	f.state = gone
	p.rememberEnd(f)
	if f == f.incident.cause && !f.isWork() {
		p.touchIncident(f.incident, major)
	}
	return time.Time{}
}

// reapplyRules judges f by the present rules.
func (p *Policy) reapplyRules(f *fault) {
	old := f.treatment.Severity
	f.setTreatment(p.cfg.Rules.treat(&f.lead, f.raisedBy, p.cfg.Limits.Mode))
	ruleIsGone := f.raisedBy != "" && !p.cfg.Rules.raises(f.raisedBy)
	for _, c := range f.sortedConditions() {
		if f.treatment.Severity <= event.Info || ruleIsGone {
			p.ignore(c)
			continue
		}
		if c.severity == old {
			f.setSeverity(c, f.treatment.Severity)
		}
		if c.basis != watched {
			p.timers.set(&c.timer, c.seen.Add(f.treatment.Quiet))
		}
	}
	if f.treatment.Severity <= event.Info || ruleIsGone {
		f.history.Open = backoff{}
	}
	if f.ladder.preview != notPreviewed && f.treatment.Mode == Enforce {
		f.ladder = ladder{running: f.ladder.running}
	}
	p.touchFault(f)
}
