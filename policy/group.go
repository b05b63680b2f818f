package policy

import (
	"slices"
	"time"

	"rdmad/event"
)

const (
	// outlastTime is how long consequences get to end once their cause is over.
	outlastTime = 30 * time.Second
	// fadeTime is that time for consequences of which nothing more is seen. It outlasts
	// the usual quiet period and settling time.
	fadeTime = 16 * time.Minute
)

// group gives f an incident: that of its cause, that of an effect which was noticed
// first, or a new one. The incidents of its other effects merge into it.
func (p *Policy) group(f *fault) {
	own, canShare := f.trace(), p.canShareWith(f)
	causes := p.index.causes(f, func(cause *fault) bool {
		return explains(cause.trace(), own) && canShare(cause)
	})
	effects := p.index.effects(f, func(effect *fault) bool {
		return canShare(effect) && effect == effect.incident.cause && takesOver(own, effect.trace())
	})

	var home *incident
	if len(causes) > 0 {
		home = causes[0].incident
	}
	for _, effect := range effects {
		if home == nil || home == effect.incident {
			home = effect.incident
			home.cause = f
			p.touchIncident(home, escalation)
		} else {
			p.merge(effect.incident, home)
		}
	}
	if home == nil {
		home = p.openIncident(f)
	}
	p.move(f, home)
	if !f.isWork() && f != home.cause {
		// The journal can then be searched for a consequence's kind too.
		notice := f.lead
		notice.Incident = home.id
		p.out.Notices = append(p.out.Notices, notice)
	}
}

// canShareWith returns a test of whether a fault is in an incident that f may join. Faults that
// a silence covers never share an incident with faults that none covers.
func (p *Policy) canShareWith(f *fault) func(other *fault) bool {
	silenced := p.isSilenced(f)
	return func(other *fault) bool {
		return other.incident != nil && other.state != gone && p.isSilenced(other) == silenced
	}
}

// move makes f the newest of an incident's faults.
func (p *Policy) move(f *fault, to *incident) {
	f.order = p.nextSerial()
	to.add(f)
	p.touchFault(f)
}

// takesOver reports whether cause is a deeper cause of an incident that effect leads.
func takesOver(cause, effect *trace) bool {
	return explains(cause, effect) && !explains(effect, cause) && !isNoticedTooLate(cause, effect)
}

// merge moves an incident's faults to the incident of their cause.
func (p *Policy) merge(from, into *incident) {
	from.mergedInto = into.id
	p.resolve(from, "it is part of incident "+into.id)
	for _, f := range from.faults {
		p.move(f, into)
	}
	from.faults = nil
	into.pastQPs += from.pastQPs
	for _, entry := range from.timeline {
		into.log(entry)
	}
	slices.SortStableFunc(into.timeline, func(a, b event.Entry) int { return a.Time.Compare(b.Time) })
	p.touchIncident(into, major)
}

// regroup moves faults out of their incident, and groups them as if they were new.
// Those that an operator has taken stay so.
func (p *Policy) regroup(faults []*fault) {
	for _, f := range faults {
		f.incident.remove(f)
	}
	for _, f := range faults {
		// The new incident starts now, and so gets an id of its own.
		f.lead.Time = p.now
		f.lead.Ref = ""
		if !f.acked {
			f.published = 0
		}
		p.group(f)
		f.incident.log(f.lead.Entry())
	}
}

// splitBySilence moves those of inc's open faults out that differ from its cause in
// whether a silence covers them. It reports whether there were any.
func (p *Policy) splitBySilence(inc *incident, open []*fault) bool {
	silenced := p.isSilenced(inc.speaker(open))
	others := slices.DeleteFunc(slices.Clone(open), func(f *fault) bool { return p.isSilenced(f) == silenced })
	p.regroup(others)
	return len(others) > 0
}

// succeedCause lets a failure lead the incident that its stall has opened.
func (p *Policy) succeedCause(inc *incident, open []*fault) {
	if inc.cause.state == active || !inc.cause.lead.Kind.Has(event.Precedes) {
		return
	}
	i := slices.IndexFunc(open, func(f *fault) bool { return inc.cause.lead.Kind.Causes(f.lead.Kind) })
	if i >= 0 {
		inc.cause = open[i]
		inc.pending = max(inc.pending, major)
	}
}

// handOverDue returns when an incident whose cause is gone stops being told as that
// cause, or the zero time for never.
func (inc *incident) handOverDue(open []*fault) time.Time {
	cause := inc.cause
	if cause.state != gone || cause.isWork() {
		return time.Time{}
	}
	if slices.ContainsFunc(open, func(f *fault) bool { return f.outlasts(cause) }) {
		return cause.ended.Add(outlastTime)
	}
	// An application's fault that is only kept open is no reason for a new alert.
	if !slices.ContainsFunc(open, func(f *fault) bool { return f.state == active || f.isOfNode() }) {
		return time.Time{}
	}
	return cause.ended.Add(fadeTime)
}

// outlasts reports whether f has a life of its own, now that cause is over.
func (f *fault) outlasts(cause *fault) bool {
	switch {
	case f.state != active:
		return false
	case f.holds(), f.worsened.Sub(cause.ended) > outlastTime:
		return true
	}
	// What a failing card logged is part of that failure. A port that is back up, though,
	// is no reason for its error counters.
	return f.isOfNode() && cause.lead.Kind.Info().Per != event.PerCard
}

// handOver gives inc, whose cause is gone, to the deepest fault of the node that is left.
// If only applications' faults are left, inc resolves, and they get incidents of their own.
func (p *Policy) handOver(inc *incident, open []*fault) {
	var heir *fault
	for _, f := range open {
		if f.isOfNode() && f.isBetterHeir(heir) {
			heir = f
		}
	}
	if heir == nil {
		p.closeIncident(inc)
		return
	}
	inc.cause = heir
	for _, f := range slices.Clone(inc.faults) {
		if f.state == gone {
			inc.pastQPs += f.qps
			p.removeFault(f)
		}
	}
	p.touchIncident(inc, major)
}

// isBetterHeir reports whether f should lead an incident rather than other, which may be nil.
func (f *fault) isBetterHeir(other *fault) bool {
	switch {
	case other == nil:
		return true
	case f.state != other.state:
		return f.state == active
	}
	return f.lead.Kind.Causes(other.lead.Kind)
}
