package policy

import (
	"time"

	"rdmad/event"
)

const (
	// noticeDelay is how much later than its effect a cause can be noticed, and how much
	// later than its cause's end an effect can be: sensors are polled, and sources race.
	noticeDelay = 30 * time.Second
	// effectTime is how soon after a cause last worsened an effect must begin.
	effectTime = 10 * time.Minute
	// workEffectTime is that time for the failure of a connection. It outlasts the
	// longest retries that libraries ask for.
	workEffectTime = 2 * time.Minute
	// sameFailureTime is how close to a failure with an owner one without must be, to
	// count as more evidence of it.
	sameFailureTime = 5 * time.Second
)

// A trace is what [explains] needs to know of a fault or a condition.
type trace struct {
	event    *event.Event
	severity event.Severity
	scope    event.Scope
	// isState means that it is known to be true from began until ended.
	isState bool
	// ended is zero while it lasts.
	began, worsened, ended time.Time
}

func (f *fault) trace() *trace {
	return &trace{
		event: &f.lead, severity: f.severity, scope: f.treatment.Scope, isState: f.lead.Lasting || f.holds(),
		began: f.began, worsened: f.worsened, ended: f.ended,
	}
}

// explains reports whether a cause accounts for an effect.
func explains(cause, effect *trace) bool {
	if haveSameSuspect(cause.event, effect.event) || explainsRetries(cause, effect) {
		return true
	}
	if cause.event.Kind.IsWork() {
		return isSameFailure(cause, effect) && followsInTime(cause, effect, effectTime)
	}
	if !canCause(cause, effect) || isNoticedTooLate(cause, effect) {
		return false
	}
	if effect.event.Kind.IsWork() {
		return followsInTime(cause, effect, workEffectTime)
	}
	return followsInTime(cause, effect, effectTime)
}

// haveSameSuspect reports whether two faults blame the same node, port or path.
func haveSameSuspect(a, b *event.Event) bool { return a.Suspect != "" && a.Suspect == b.Suspect }

// explainsRetries reports whether effect is a rate of retransmissions on the port of a stall
// or a lossy path. Those rates are the counters' only faults that have the scope application.
func explainsRetries(cause, effect *trace) bool {
	c, e := cause.event, effect.event
	return c.Kind.Has(event.AboutPeer) && e.Kind == event.CounterHigh && effect.scope == event.ScopeApplication &&
		sameDevice(c, e) && c.Port == e.Port && cause.ended.IsZero()
}

// isNoticedTooLate reports whether effect began too long before cause to come from it.
func isNoticedTooLate(cause, effect *trace) bool {
	return cause.began.Sub(effect.began) > noticeDelay
}

// followsInTime reports whether effect began while cause made it inevitable, or soon
// after cause last worsened.
func followsInTime(cause, effect *trace, soon time.Duration) bool {
	if !cause.ended.IsZero() && effect.began.Sub(cause.ended) > noticeDelay {
		return false
	}
	if cause.isState && cause.event.Kind.Has(event.Entails) {
		return true
	}
	return effect.began.Sub(cause.worsened) <= soon
}

// isSameFailure reports whether an owner's fault and effect are one failure of one job.
func isSameFailure(cause, effect *trace) bool {
	c, e := cause.event, effect.event
	if c.Kind != e.Kind && !c.Kind.Causes(e.Kind) {
		return false
	}
	if e.OwnerKey() == "" {
		return sameDevice(c, e) && effect.began.Sub(cause.began).Abs() < sameFailureTime
	}
	sameJob := c.Job != "" && c.Job == e.Job
	samePod := c.Pod != "" && c.Pod == e.Pod
	return sameJob || samePod || c.SameOwner(&e.Owner)
}

// canCause reports whether a fault of the node can bring effect about, by their kinds
// and their places.
func canCause(cause, effect *trace) bool {
	c, e := cause.event, effect.event
	if c.Kind == e.Kind {
		return c.Kind.Has(event.SpreadsOverCard) && c.CardKey() == e.CardKey()
	}
	if !c.Kind.Causes(e.Kind) {
		return false
	}
	critical := cause.severity == event.Critical
	// A card that is merely warm kills no QP.
	strongEnough := critical || !e.Kind.IsWork()
	switch c.Kind.Info().Per {
	case event.PerCard:
		return strongEnough && c.CardKey() == e.CardKey()
	case event.PerPort:
		return sameDevice(c, e) && (c.Port == e.Port || c.Port == 0 || e.Port == 0)
	case event.PerCode:
		return critical && sameDevice(c, e)
	default:
		return strongEnough && sameDevice(c, e)
	}
}

func sameDevice(a, b *event.Event) bool {
	if a.PCI != "" && a.PCI == b.PCI {
		return true
	}
	return a.DeviceKey() != "" && a.DeviceKey() == b.DeviceKey()
}
