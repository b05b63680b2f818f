package policy

import (
	"time"

	"rdmad/event"
)

const (
	// historyLength is how long the policy remembers a fault that is over.
	historyLength = 24 * time.Hour
	// EpisodeGap is the least silence between two log lines that are two episodes.
	EpisodeGap = time.Minute
	// maxProcessHistories bounds the histories of processes, which any user can add to.
	maxProcessHistories = 1024
)

// An extensionRule says how long a state that has come back must stay away: factor
// times its last gap, and limit at most.
type extensionRule struct {
	factor int
	limit  time.Duration
}

// The rules for the first return within historyLength, and for later ones. Gaps above
// the second limit allow three pages a day.
var (
	firstReturn = extensionRule{factor: 4, limit: 30 * time.Minute}
	laterReturn = extensionRule{factor: 16, limit: 8 * time.Hour}
)

// A history is what the policy remembers of a fault between its episodes. The exported
// fields are stored, except for a process's fault.
type history struct {
	Episodes window `json:"episodes"`
	// Open keeps a returning fault open, and Critical keeps it critical.
	Open     backoff `json:"open,omitzero"`
	Critical backoff `json:"critical,omitzero"`
	// Incident is the resolved incident that the fault led, and continues if it returns.
	Incident *resolvedIncident `json:"incident,omitempty"`

	ofProcess bool
	expiry    timer
}

// A resolvedIncident is what an incident needs in order to go on.
type resolvedIncident struct {
	ID       string        `json:"id"`
	Revision int           `json:"revision"`
	Timeline []event.Entry `json:"timeline,omitempty"`
}

// An episodeCount says how often a fault had happened at its latest episode.
type episodeCount struct {
	Count  int           `json:"count"`
	Within time.Duration `json:"within"`
}

// A backoff lengthens the time for which a state must stay away before it counts as
// over, each time that it comes back after it was said to be over.
type backoff struct {
	// Ended is when the state last ended. It is zero while the state holds.
	Ended time.Time `json:"ended,omitzero"`
	// Extension is how long the state must stay away.
	Extension time.Duration `json:"extension,omitempty"`
	// Returned is when it last came back.
	Returned time.Time `json:"returned,omitzero"`
}

// lengthen notes that the state is back, although it was said to be over.
func (b *backoff) lengthen(now time.Time) {
	if b.Ended.IsZero() {
		return
	}
	rule := firstReturn
	if !b.Returned.IsZero() && now.Sub(b.Returned) < historyLength {
		rule = laterReturn
	}
	b.Returned = now
	// An extension that cannot bridge the gap would only keep a healthy node waiting.
	if gap := now.Sub(b.Ended); gap < rule.limit {
		b.Extension = max(b.Extension, time.Duration(rule.factor)*gap)
	}
	b.Extension = min(b.Extension, rule.limit)
}

// histories holds the history of each recent fault.
type histories struct {
	byKey map[string]*history
	// processes holds the keys of processes' histories, oldest first.
	processes []string
}

// historyOf returns f's history, which is empty if f is new.
func (p *Policy) historyOf(f *fault) *history {
	if h := p.histories.byKey[f.key]; h != nil {
		return h
	}
	h := &history{Episodes: window{Length: historyLength}, ofProcess: f.lead.PID != 0}
	p.addHistory(f.key, h)
	if !h.ofProcess {
		return h
	}
	p.histories.processes = append(p.histories.processes, f.key)
	if len(p.histories.processes) > maxProcessHistories {
		p.forgetHistory(p.histories.processes[0])
		p.histories.processes = p.histories.processes[1:]
	}
	return h
}

func (p *Policy) addHistory(key string, h *history) {
	p.histories.byKey[key] = h
	h.expiry.fire = func() {
		if p.faults[key] == nil {
			p.forgetHistory(key)
		} else {
			p.timers.set(&h.expiry, p.now.Add(historyLength))
		}
	}
	p.timers.set(&h.expiry, p.now.Add(historyLength))
}

func (p *Policy) forgetHistory(key string) {
	h := p.histories.byKey[key]
	if h == nil {
		return
	}
	p.timers.stop(&h.expiry)
	delete(p.histories.byKey, key)
	if !h.ofProcess {
		p.markUnsaved(historyPrefix + key)
	}
}

// historyChanged has f's history stored, and kept for historyLength from now.
func (p *Policy) historyChanged(f *fault) {
	if p.histories.byKey[f.key] != f.history {
		return // Newer processes have taken its place.
	}
	p.timers.set(&f.history.expiry, p.now.Add(historyLength))
	if !f.history.ofProcess {
		p.markUnsaved(historyPrefix + f.key)
	}
}

// countReturn counts the episode that begins when f, which is not active, becomes so.
func (p *Policy) countReturn(f *fault, at time.Time) {
	if f.state == gone {
		f.history.Open.lengthen(at)
		if f.treatment.Severity == event.Critical {
			f.history.Critical.lengthen(at)
		}
	}
	f.history.Open.Ended = time.Time{}
	p.countEpisode(f, at)
}

// countOccurrence counts an occurrence of an active fault as an episode, if it follows
// a silence.
func (p *Policy) countOccurrence(f *fault, at time.Time) {
	if !f.holds() && at.Sub(f.worsened) >= EpisodeGap {
		p.countEpisode(f, at)
		p.touchIncident(f.incident, minor)
	}
}

func (p *Policy) countEpisode(f *fault, at time.Time) {
	episodes := &f.history.Episodes
	f.episodes = episodeCount{Count: episodes.add(at, 1), Within: at.Sub(episodes.Buckets[0].Time)}
	p.historyChanged(f)
}

// rememberEnd notes that f is gone.
func (p *Policy) rememberEnd(f *fault) {
	f.history.Open.Ended = f.ended
	if f.severity == event.Critical && f.history.Critical.Ended.IsZero() {
		f.history.Critical.Ended = f.ended
	}
	p.historyChanged(f)
}

// beginCritical notes that f's own evidence makes it critical now.
func (p *Policy) beginCritical(f *fault) {
	level := &f.history.Critical
	if level.Ended.IsZero() {
		return
	}
	if f.severity != event.Critical {
		level.lengthen(p.now)
	}
	level.Ended = time.Time{}
	p.historyChanged(f)
}

// endCritical returns since when f's own evidence has not made it critical.
func (p *Policy) endCritical(f *fault) time.Time {
	level := &f.history.Critical
	if level.Ended.IsZero() {
		level.Ended = p.now
		p.historyChanged(f)
	}
	return level.Ended
}

// rememberIncident lets inc, which has resolved, go on if its cause returns.
func (p *Policy) rememberIncident(inc *incident) {
	h := inc.cause.history
	h.Incident = &resolvedIncident{ID: inc.id, Revision: inc.revision}
	if !h.ofProcess {
		h.Incident.Timeline = inc.timeline
	}
	p.historyChanged(inc.cause)
}
