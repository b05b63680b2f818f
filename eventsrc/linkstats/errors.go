package linkstats

import (
	"fmt"
	"slices"
	"strings"
	"time"

	"rdmad/event"
)

// fewestErrors keeps a slow link from passing its limit by one or two errors.
const fewestErrors = 10

// errorRatio returns the share of a link's bits that the statistics with a role counted.
// A window shorter than least is measured as if it were that long, so that a burst weighs
// the same however soon it is read.
func (w window) errorRatio(r role, least time.Duration) (ratio float64, exists bool) {
	count, exists := w.most(r)
	return bitErrorRatio(count, w.to.bitsPerSecond, max(w.length(), least)), exists
}

func bitErrorRatio(wrongBits, bitsPerSecond float64, span time.Duration) float64 {
	return wrongBits / (bitsPerSecond * span.Seconds())
}

// judgeUncorrected returns the condition of a link that loses data, if w shows one.
func (w window) judgeUncorrected(cfg *Config) []event.Event {
	count, _ := w.most(uncorrected)
	ratio, _ := w.errorRatio(uncorrected, cfg.Interval)
	if count < fewestErrors || ratio < cfg.EffectiveBER {
		return nil
	}
	const format = "the link is losing data: its bit error rate after forward error correction (FEC) is %.2g, " +
		"and the limit is %.2g"
	return []event.Event{{
		Kind: event.PortBitErrors, Value: ratio, Limit: cfg.EffectiveBER,
		Message: fmt.Sprintf(format, ratio, cfg.EffectiveBER),
	}}
}

// judgeCorrected returns the condition of a link that is close to losing data, if w shows one.
func (w window) judgeCorrected(cfg *Config) []event.Event {
	ratio, _ := w.errorRatio(correctedBits, cfg.Interval)
	if ratio < cfg.RawBER {
		return nil
	}
	const format = "the link's bit error rate before forward error correction (FEC) is %.2g, and the limit is %.2g"
	return []event.Event{{
		Kind: event.PortWeakSignal, Value: ratio, Limit: cfg.RawBER, Message: fmt.Sprintf(format, ratio, cfg.RawBER),
	}}
}

// ratios returns the bit error ratios that the driver has counters for.
func (w window) ratios() (readings []Reading) {
	for stage, r := range map[string]role{"raw": correctedBits, "effective": uncorrected} {
		if ratio, exists := w.errorRatio(r, 0); exists {
			readings = append(readings, Reading{Measure: BitErrorRatio, Detail: stage, Value: ratio})
		}
	}
	return readings
}

// corruptions returns an event for each counter of bad packets that rose, for rules to count.
func (w window) corruptions() (events []event.Event) {
	for s := range w.to.values {
		if rise := w.rise(s); s.role == corrupted && rise > 0 {
			events = append(events, event.Event{
				Kind: event.CounterRise, Code: s.name, Value: float64(rise),
				Message: fmt.Sprintf("%s rose by %d: a packet arrived corrupted", s.name, rise),
			})
		}
	}
	return events
}

// changes returns the counters of errors, discards and stalls that rose, by name.
func (w window) changes() (changes []event.CounterChange) {
	for s, total := range w.to.values {
		telling := s.measure == Errors || s.measure == Discards || s.measure == PCIeStallSeconds
		if rise := w.rise(s); telling && rise > 0 {
			changes = append(changes, event.CounterChange{Name: s.name, Rise: rise, Total: total})
		}
	}
	slices.SortFunc(changes, func(a, b event.CounterChange) int { return strings.Compare(a.Name, b.Name) })
	return changes
}
