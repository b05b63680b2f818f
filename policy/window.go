package policy

import (
	"fmt"
	"slices"
	"strconv"
	"time"

	"rdmad/event"
	"rdmad/internal/prose"
)

const (
	// windowSteps is how finely a window slides. It bounds its size at any event rate.
	windowSteps = 60
	// maxWeight bounds what one event adds to a window, so that sums cannot overflow.
	maxWeight = 1e12
)

// A window sums what was counted within a sliding stretch of time. It is stored.
type window struct {
	Length  time.Duration `json:"length"`
	Buckets []bucket      `json:"buckets"`
	// Values holds when each value was last seen, if the rule counts distinct ones.
	Values map[string]time.Time `json:"values,omitempty"`
	expiry timer
}

// A bucket sums what was counted from Time until the next bucket.
type bucket struct {
	Time time.Time `json:"time"`
	Sum  int       `json:"sum"`
}

// add counts weight at a time, and returns the window's sum.
func (w *window) add(at time.Time, weight int) int {
	w.Buckets = slices.DeleteFunc(w.Buckets, func(b bucket) bool { return at.Sub(b.Time) >= w.Length })
	if n := len(w.Buckets); n == 0 || at.Sub(w.Buckets[n-1].Time) >= w.Length/windowSteps {
		w.Buckets = append(w.Buckets, bucket{Time: at})
	}
	w.Buckets[len(w.Buckets)-1].Sum += weight

	sum := 0
	for _, b := range w.Buckets {
		sum += b.Sum
	}
	return sum
}

// count adds e to the rule's window for e's subject, and returns the window's sum.
func (p *Policy) count(r *Rule, e *event.Event) int {
	weight := 1
	if e.Kind.Has(event.CountsByValue) {
		weight = int(min(max(e.Value, 1), maxWeight))
	}
	if r.Window == 0 {
		return weight
	}
	key := r.Name + "|" + subjectKey(e)
	var value string
	if r.Distinct != "" {
		// Owners are counted on each port.
		key = r.Name + "|" + e.DeviceKey() + "|" + strconv.Itoa(e.Port)
		value = distinctValues[r.Distinct](e)
		if value == "" {
			return 0
		}
	}
	w := p.windows[key]
	if w == nil {
		w = &window{}
	}
	w.Length = r.Window
	sum := w.add(p.timeOf(e), weight)
	if r.Distinct != "" {
		sum = w.addDistinct(p.timeOf(e), value)
	}
	p.keepWindow(key, w)
	p.markUnsaved(windowPrefix + key)
	return sum
}

// keepWindow holds on to w until all that it counted has slid out.
func (p *Policy) keepWindow(key string, w *window) {
	p.windows[key] = w
	w.expiry.fire = func() {
		delete(p.windows, key)
		p.markUnsaved(windowPrefix + key)
	}
	p.timers.set(&w.expiry, w.Buckets[len(w.Buckets)-1].Time.Add(w.Length+w.Length/windowSteps))
}

// raise counts e for the rules that make events of another kind, and asserts those
// that reach their threshold.
func (p *Policy) raise(e *event.Event) {
	for _, r := range p.cfg.Rules.raising(e) {
		sum := p.count(r, e)
		if sum < r.Threshold {
			continue
		}
		raised := event.Event{
			Time: e.Time, Kind: r.Raise, Source: Source, Message: e.Message, Backlog: e.Backlog,
			Subject: e.Subject, Owner: e.Owner, Code: e.Code, Value: float64(sum), Limit: float64(r.Threshold),
			Line: e.Line, Host: e.Host, Link: e.Link,
		}
		if r.Distinct != "" {
			raised.Owner = event.Owner{}
			raised.Code = ""
			raised.Message = fmt.Sprintf("%s, in %d different %ss within %s",
				e.Kind.Info().Title, sum, r.Distinct, prose.Span(r.Window))
		} else if r.Window > 0 {
			raised.Message = fmt.Sprintf("%s within %s", e.Kind.Info().DescribeSum(e.Code, sum), prose.Span(r.Window))
		}
		raised.Fill(p.now)
		p.assert(&raised, r.Name)
	}
}
