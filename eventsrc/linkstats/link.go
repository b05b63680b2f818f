package linkstats

import (
	"errors"
	"slices"
	"time"

	"golang.org/x/time/rate"

	"rdmad/event"
	"rdmad/internal/kernel/optics"
	"rdmad/inventory"
)

// criticalPeriods is how many intervals in a row must lose data for that to be critical.
// One burst of errors can touch two.
const criticalPeriods = 3

// A link is the state of one cable of a port.
type link struct {
	port   int
	netdev string
	// code tells the conditions of a bond's members apart. It is empty outside a bond.
	code       string
	infiniband bool

	// up is what the last poll found.
	up bool
	// settled is when the link has finished training, after it was last seen to come up.
	settled time.Time
	// The times of the last attempts to read.
	statsRead, moduleRead, filesRead time.Time
	// confirmAt is when an early read is wanted, or zero.
	confirmAt time.Time
	// early is the budget of early reads.
	early *rate.Limiter

	// latest is the last sample, kept for the metrics.
	latest *sample
	// previous begins the next window of pauses. It is nil until the link has a baseline.
	previous *sample
	// periodStart begins the window of bit errors, which early reads do not cut short.
	periodStart *sample
	// statsErr and moduleErr are the outcomes of the last reads.
	statsErr, moduleErr error
	power               optics.Power
	// files has the values of [infinibandFiles].
	files map[*stat]uint64

	// The conditions that each kind of read last found.
	lossy, noisy, storms, dim []event.Event
	// lossyPeriods counts the intervals in a row that had too many uncorrected errors.
	lossyPeriods int
	ratios       []Reading
	// changes are the counters that rose in the last interval.
	changes []event.CounterChange
}

// setUp takes the link's state. Whatever was measured before it went down no longer holds,
// and it may come back with another module.
func (l *link) setUp(up bool, now time.Time, cfg *Config) {
	if up == l.up {
		return
	}
	*l = link{
		port: l.port, netdev: l.netdev, code: l.code, infiniband: l.infiniband,
		latest: l.latest, files: l.files, changes: l.changes,
		statsRead: l.statsRead, filesRead: l.filesRead, moduleRead: l.moduleRead,
		up: up, early: l.early,
	}
	if up {
		l.settled = now.Add(cfg.confirmTime())
		l.confirmAt = l.settled
	}
}

// adopt takes over the conditions from before a restart. They hold until a read says otherwise.
func (l *link) adopt(held []event.Event) {
	for _, e := range held {
		if e.Port != l.port || e.Code != l.code {
			continue
		}
		switch e.Kind {
		case event.PortBitErrors:
			l.lossy = append(l.lossy, e)
			if e.Severity == event.Critical {
				l.lossyPeriods = criticalPeriods
			}
		case event.PortWeakSignal:
			l.noisy = append(l.noisy, e)
		default:
			l.storms = append(l.storms, e)
		}
	}
}

// dropBaseline keeps what has happened so far out of the next window.
func (l *link) dropBaseline() { l.previous, l.periodStart = nil, nil }

// take judges a new sample, and returns the events of counters that rose. regular says
// that it ends an interval.
func (l *link) take(next *sample, regular bool, cfg *Config) []event.Event {
	last := l.latest
	l.latest, l.statsErr = next, nil
	if last != nil && (window{last, next}).interrupted() {
		// The link may still be training, so this sample is no baseline either.
		l.dropBaseline()
		l.confirmAt = next.time.Add(cfg.confirmTime())
		return nil
	}
	if l.previous == nil || next.bitsPerSecond == 0 {
		l.previous, l.periodStart = next, next
		return nil
	}

	period := window{l.periodStart, next}
	l.changes = period.changes()
	// A part of an interval can show errors, but not that they are over.
	complete := regular && period.length() >= cfg.Interval/2
	if found := period.judgeCorrected(cfg); found != nil || complete {
		l.noisy = found
	}
	if complete {
		l.ratios = period.ratios()
		l.periodStart = next
	}
	if l.infiniband {
		return nil // Its errors are the link counters', and it has no pause frames.
	}
	l.takeUncorrected(period.judgeUncorrected(cfg), complete)

	recent := window{l.previous, next}
	if recent.length() < cfg.confirmTime()/2 {
		return nil // A driver can refresh its statistics as rarely as once a second.
	}
	l.previous = next
	storms, suspect := recent.judgePauses()
	if storms != nil || regular {
		l.storms = storms
	}
	if suspect && regular {
		l.confirmAt = next.time.Add(cfg.confirmTime())
	}
	return recent.corruptions()
}

// takeUncorrected takes what an interval has shown so far, or in all if it is complete.
func (l *link) takeUncorrected(found []event.Event, complete bool) {
	if found == nil {
		if complete {
			l.lossy, l.lossyPeriods = nil, 0
		}
		return
	}
	if complete {
		l.lossyPeriods++
	}
	if l.lossyPeriods >= criticalPeriods {
		found[0].Severity = event.Critical
	}
	l.lossy = found
}

// takeError takes a failure to read the statistics. What was found before still holds,
// unless the interface has none to read.
func (l *link) takeError(err error) {
	l.statsErr = err
	if hasNothingToRead(err) {
		l.lossy, l.noisy = nil, nil
		l.storms = nil
	}
}

// takePower judges a read of the module.
func (l *link) takePower(power optics.Power, err error) {
	l.moduleErr = err
	if err == nil || hasNothingToRead(err) {
		l.power = power
		l.dim = judgePower(power, l.dim != nil)
	}
}

// asksModule reports whether the module is worth reading. Drivers log each failure, so one
// that has never answered is left alone until the link bounces.
func (l *link) asksModule() bool {
	hasAnswered := l.power.Received.Lanes != nil || l.power.Sent.Lanes != nil
	return !l.infiniband && l.netdev != "" && (l.moduleErr == nil || hasAnswered)
}

// asksStats reports whether the interface may have statistics.
func (l *link) asksStats() bool { return l.netdev != "" && !hasNothingToRead(l.statsErr) }

func hasNothingToRead(err error) bool {
	return errors.Is(err, errors.ErrUnsupported) || errors.Is(err, errUnknownDriver) || errors.Is(err, optics.ErrNoSensor)
}

// conditions returns what holds on the link, one event of each kind.
func (l *link) conditions(d *inventory.Device) []event.Event {
	weak := slices.Concat(l.dim, l.noisy)
	all := slices.Concat(l.lossy, l.storms, weak[:min(len(weak), 1)])
	for i := range all {
		e := &all[i]
		if e.Code != l.code {
			e.Message = l.code + ": " + e.Message
		}
		e.Subject, e.Code = d.Subject(l.port), l.code
	}
	return all
}

func (l *link) readings(d *inventory.Device) []Reading {
	all := slices.Concat(l.ratios, lightReadings(l.power.Received, Received), lightReadings(l.power.Sent, Sent))
	for s, value := range l.files {
		all = append(all, s.reading(value))
	}
	if l.latest != nil {
		for s, value := range l.latest.values {
			// mlx5 lists Ethernet's statistics on InfiniBand too, where they stay 0.
			applies := !l.infiniband || s.measure == Errors || s.measure == PCIeStallSeconds
			if applies && s.measure != priorityBytes && s.measure != bufferDiscards {
				all = append(all, s.reading(value))
			}
		}
	}
	about := d.Subject(l.port)
	about.Netdev = l.netdev
	for i := range all {
		all[i].Subject = about
	}
	return all
}

// limits says what cannot be seen of the link.
func (l *link) limits() (limits []string) {
	switch {
	case l.infiniband && l.netdev == "":
		limits = append(limits, "raw bit error rates and PCIe stalls need the port's IPoIB interface")
	case hasNothingToRead(l.statsErr):
		limits = append(limits, errUnknownDriver.Error())
	case l.statsErr != nil:
		limits = append(limits, "cannot read the statistics of "+l.netdev+": "+l.statsErr.Error())
	}
	if l.moduleErr != nil && !hasNothingToRead(l.moduleErr) {
		limits = append(limits, "cannot read the optical power of "+l.netdev+": "+l.moduleErr.Error())
	}
	return limits
}
