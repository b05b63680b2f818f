package kmsg

import (
	"context"
	"fmt"
	"sync"
	"time"

	"rdmad/event"
	"rdmad/internal/klog"
)

const (
	// maxRecent and maxText bound the lines that are kept as evidence.
	maxRecent = 128
	maxText   = 400
	// sameDeviceAge is how long before an incident its device's lines count as evidence.
	sameDeviceAge = 5 * time.Minute
	// relatedAge is the same for the card's other devices, and for lines that name none.
	relatedAge = 2 * time.Second
)

// recent holds the latest lines that concern RDMA, oldest first. Other lines are
// left out: they can hold users' text, and evidence leaves the node.
type recent struct {
	mu    sync.Mutex
	lines []recentLine
}

type recentLine struct {
	at      time.Time
	stamp   time.Duration
	subject event.Subject
	text    string
}

func (r *recent) add(at time.Time, stamp time.Duration, line *klog.Line) {
	text := string(line.Text[:min(len(line.Text), maxText)])
	r.mu.Lock()
	defer r.mu.Unlock()
	if len(r.lines) == maxRecent {
		r.lines = r.lines[1:]
	}
	r.lines = append(r.lines, recentLine{at, stamp, line.Subject, text})
}

func (r *recent) reset() {
	r.mu.Lock()
	defer r.mu.Unlock()
	r.lines = nil
}

// Collect implements [eventsrc.Collector]. It adds the lines around the incident's
// start that concern it.
func (s *Source) Collect(_ context.Context, inc *event.Incident, into *event.Evidence) {
	s.recent.mu.Lock()
	all := s.recent.lines // Its elements never change.
	s.recent.mu.Unlock()

	var lines []recentLine
	for _, l := range all {
		s.inventory.Name(&l.subject)
		if l.concerns(inc) {
			lines = append(lines, l)
		}
	}
	// A driver says most right after a fault, so those lines get most of the room.
	before := 0
	for before < len(lines) && lines[before].at.Before(inc.Started) {
		before++
	}
	lines = lines[max(min(before-event.MaxEvidence/4, len(lines)-event.MaxEvidence), 0):]
	for _, l := range lines[:min(len(lines), event.MaxEvidence)] {
		into.Log = append(into.Log, fmt.Sprintf("[%.6f] %s", l.stamp.Seconds(), l.text))
	}
}

// concerns reports whether l is evidence of inc. Another adapter's line never is.
func (l *recentLine) concerns(inc *event.Incident) bool {
	same := func(a, b string) bool { return a != "" && a == b }
	s := &l.subject
	sameDevice := same(s.DeviceID, inc.DeviceID) || same(s.PCI, inc.PCI)
	if s.DeviceID == "" && s.PCI == "" { // A device that is gone is known by its names alone.
		sameDevice = same(s.Device, inc.Device) || same(s.Netdev, inc.Netdev)
	}
	sameCard := same(s.CardKey(), inc.CardKey())
	age := inc.Started.Sub(l.at)
	switch {
	case sameDevice, sameCard && inc.Kind.Info().Per == event.PerCard:
		return age <= sameDeviceAge
	case sameCard, s.DeviceKey() == "":
		return age <= relatedAge
	}
	return false
}
