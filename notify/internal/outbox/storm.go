package outbox

import (
	"cmp"
	"fmt"
	"maps"
	"slices"
	"time"

	"golang.org/x/time/rate"

	"rdmad/event"
)

const (
	// Capacity bounds the node's incidents in an outbox, and again the applications'.
	Capacity = 1000
	// criticalReserve is the part of Capacity that only critical incidents may take.
	criticalReserve = 200

	// gatherTime lets a storm grow before its first summary goes out.
	gatherTime = 2 * time.Second
	// maxSummaryInterval bounds the wait for a summary's next update.
	maxSummaryInterval = 5 * time.Minute
	// maxNamed bounds the incidents that a summary names.
	maxNamed = 20
)

// A lane admits either the node's incidents or the applications'. Each has its own
// rate limits, room and summary, so that no user's program can crowd out the node.
type lane struct {
	// scope is that of the lane's summaries.
	scope     event.Scope
	warnings  *rate.Limiter
	criticals *rate.Limiter
	// storm is the open summary, if any.
	storm *entry
	// summarised are the open incidents that storm stands for.
	summarised map[string]*event.Incident
}

func newLane(scope event.Scope) *lane {
	return &lane{scope: scope, summarised: map[string]*event.Incident{}}
}

func (l *lane) setRate(burst int, period time.Duration) {
	limit := rate.Limit(float64(burst) / period.Seconds())
	l.warnings = rate.NewLimiter(limit, burst)
	l.criticals = rate.NewLimiter(limit, burst)
}

func (l *lane) limiter(severity event.Severity) *rate.Limiter {
	if severity == event.Critical {
		return l.criticals
	}
	return l.warnings
}

// A tally counts the incidents in a summary.
type tally struct {
	All      int `json:"all"`
	Critical int `json:"critical"`
}

func (o *Outbox) lanes() []*lane { return []*lane{o.node, o.applications} }

func (o *Outbox) laneOf(inc *event.Incident) *lane {
	if inc.OfApplication() {
		return o.applications
	}
	return o.node
}

func (o *Outbox) hasRoom(l *lane, severity event.Severity) bool {
	room := Capacity
	if severity != event.Critical {
		room -= criticalReserve
	}
	if len(o.entries) < room {
		return true
	}
	for _, e := range o.entries {
		if o.laneOf(e.Firing) == l {
			room--
		}
	}
	return room > 0
}

// admit reports whether inc may be sent on its own, and counts it if so.
func (o *Outbox) admit(l *lane, inc *event.Incident, now time.Time) bool {
	return o.hasRoom(l, inc.Severity) && l.limiter(inc.Severity).AllowN(now, 1)
}

// calm reports whether incidents of a severity have all their allowance back.
func (o *Outbox) calm(l *lane, severity event.Severity, now time.Time) bool {
	limiter := l.limiter(severity)
	return limiter.TokensAt(now) >= float64(limiter.Burst()) && o.hasRoom(l, severity)
}

// startStorm opens the lane's summary, which is named after its first incident.
func (o *Outbox) startStorm(l *lane, first *event.Incident, now time.Time) {
	id := "storm-" + first.ID
	if first.Revision > 1 { // An incident that reopens can start several storms.
		id += fmt.Sprint("-", first.Revision)
	}
	info := event.NotifyStorm.Info()
	l.storm = o.add(&event.Incident{
		ID: id, State: event.Firing, Kind: info.Kind, Severity: info.Severity, Scope: l.scope,
		Advice: info.Advice, Started: now, Updated: now,
	})
	l.storm.Storm = &tally{}
	l.storm.notBefore = now.Add(gatherTime)
}

// summarise puts inc into the lane's summary, which is as severe as the worst in it
// and names the critical ones first. Its earlier revision there, if any, was known.
func (o *Outbox) summarise(l *lane, inc, known *event.Incident, now time.Time) {
	if l.storm == nil {
		o.startStorm(l, inc, now)
	}
	e := l.storm
	l.summarised[inc.ID] = inc
	if known == nil {
		e.Storm.All++
		o.summarised++
	}

	previous, summary := e.Firing, *e.Firing
	place := len(summary.Impact)
	if inc.Severity == event.Critical {
		summary.Severity = event.Critical
		place = min(place, e.Storm.Critical)
		if known == nil || known.Severity < event.Critical {
			e.Storm.Critical++
		}
	}
	named := event.Impact{Kind: inc.Kind, Message: inc.Message, Subject: inc.Subject}
	summary.Impact = slices.Insert(slices.Clone(summary.Impact), place, named)
	summary.Impact = summary.Impact[:min(len(summary.Impact), maxNamed)]
	summary.Message = fmt.Sprintf("%s: %d more than this receiver's limit allows, %d of them critical",
		event.NotifyStorm.Info().Title, e.Storm.All, e.Storm.Critical)
	summary.Revision++
	summary.Updated = now

	e.Firing = &summary
	e.recordChange(event.ChangeUpdated)
	if summary.Severity > previous.Severity {
		e.recordChange(event.ChangeEscalated)
		e.notBefore = now.Add(gatherTime)
		o.raiseAlert(e, previous)
	}
	o.dirty[summary.ID] = true
}

// endStorm sends the incidents that outlast a storm on their own, one whenever the
// allowance is whole, and then resolves the summary. It returns when to call it again.
func (o *Outbox) endStorm(l *lane, now time.Time) time.Time {
	if l.storm == nil || l.storm.uncommitted > 0 {
		return time.Time{}
	}
	if o.calm(l, event.Critical, now) || o.calm(l, event.Warning, now) {
		for _, inc := range slices.SortedFunc(maps.Values(l.summarised), worstFirst) {
			if o.calm(l, inc.Severity, now) && o.admit(l, inc, now) {
				delete(l.summarised, inc.ID)
				o.add(inc)
			}
		}
	}
	if len(l.summarised) > 0 || !o.calm(l, event.Critical, now) || !o.calm(l, event.Warning, now) {
		return now.Add(max(time.Second, o.rules.Period/time.Duration(o.rules.Burst)))
	}
	o.resolve(l.storm, Resolved(l.storm.Firing, event.NotifyStorm.Info().Over, now))
	l.storm = nil
	return time.Time{}
}

func worstFirst(a, b *event.Incident) int {
	return cmp.Or(cmp.Compare(b.Severity, a.Severity), oldestFirst(a, b))
}
