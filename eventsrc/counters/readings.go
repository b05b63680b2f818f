package counters

import (
	"cmp"
	"context"
	"maps"
	"slices"
	"time"

	"rdmad/event"
)

// A Class says what a counter counts.
type Class uint8

// The classes.
const (
	Errors Class = iota
	// Congestion is packets with a congestion mark, and the notifications that answer them.
	Congestion
	BytesReceived
	BytesSent
)

// A Reading is the last known total of a counter.
type Reading struct {
	// Subject's port is 0 for a counter of the whole device.
	event.Subject
	Name  string
	Class Class
	Value uint64
	// Limit is the value at which the counter stops, or 0 if it never does.
	Limit uint64
}

// Readings returns the counters that could be read last time. It asks no device.
func (s *Source) Readings() []Reading {
	var readings []Reading
	s.each(func(about event.Subject, c *counter) {
		if c.known {
			readings = append(readings, Reading{
				Subject: about, Name: c.name, Class: c.class, Value: c.total, Limit: c.limit(),
			})
		}
	})
	return readings
}

// Collect implements [eventsrc.Collector]: it adds the counters of the incident's
// adapter that rose in the last five to ten minutes, the most telling first.
func (s *Source) Collect(_ context.Context, inc *event.Incident, into *event.Evidence) {
	type change struct {
		event.CounterChange
		role role
	}
	var changes []change
	now := time.Now()
	s.each(func(about event.Subject, c *counter) {
		recent := c.recentAt(now)
		if rise := recent[0] + recent[1]; rise > 0 && c.role != traffic && about.CardKey() == inc.CardKey() {
			counted := event.CounterChange{Device: about.Device, Port: about.Port, Name: c.name, Rise: rise, Total: c.total}
			changes = append(changes, change{counted, c.role})
		}
	})
	slices.SortStableFunc(changes, func(a, b change) int { return cmp.Compare(b.role, a.role) })
	for _, c := range changes {
		if len(into.Counters) < event.MaxEvidence {
			into.Counters = append(into.Counters, c.CounterChange)
		}
	}
}

// each visits every counter that has readings, in the order of the devices' registration.
func (s *Source) each(visit func(event.Subject, *counter)) {
	s.mu.Lock()
	defer s.mu.Unlock()
	for _, index := range slices.Sorted(maps.Keys(s.pollers)) {
		p := s.pollers[index]
		p.mu.Lock()
		for _, set := range p.sets {
			about := set.subject(&p.device)
			for i := range set.counters {
				if c := &set.counters[i]; c.role != traffic || c.class != Errors {
					visit(about, c)
				}
			}
		}
		p.mu.Unlock()
	}
}
