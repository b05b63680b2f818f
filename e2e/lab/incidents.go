package lab

import (
	"fmt"
	"slices"
	"strings"
	"time"

	"rdmad/event"
)

// WaitIncident waits for an open incident of this kind on this device, or on any if device is empty.
func (d *Daemon) WaitIncident(kind event.Kind, device string) event.Incident {
	d.lab.t.Helper()
	return d.WaitFor(fmt.Sprintf("an incident %s on %q", kind, device), func(inc event.Incident) bool {
		return inc.Kind == kind && (device == "" || inc.Device == device)
	})
}

// WaitFor waits for an open incident that matches.
func (d *Daemon) WaitFor(what string, match func(event.Incident) bool) event.Incident {
	d.lab.t.Helper()
	return waitMatch(d.lab, what, func() []event.Incident { return d.Status().Incidents }, match)
}

// WaitResolved waits until the incident is no longer open.
func (d *Daemon) WaitResolved(id string) {
	d.lab.t.Helper()
	d.lab.Eventually("incident "+id+" to resolve", func() bool {
		return !slices.ContainsFunc(d.Status().Incidents, func(inc event.Incident) bool { return inc.ID == id })
	})
}

// WaitEvent waits for an event in the history that matches.
func (d *Daemon) WaitEvent(what string, match func(event.Event) bool) event.Event {
	d.lab.t.Helper()
	return waitMatch(d.lab, what, func() []event.Event { return d.Events() }, match)
}

// WaitKind waits for an event of this kind on this device. The end of a condition does not count.
func (d *Daemon) WaitKind(kind event.Kind, device string) {
	d.lab.t.Helper()
	d.WaitEvent(fmt.Sprintf("an event %s on %q", kind, device), func(e event.Event) bool {
		return e.Kind == kind && e.Device == device && !e.Cleared
	})
}

// WaitMessage waits for an event of this source that has text in its message.
func (d *Daemon) WaitMessage(source, text string) event.Event {
	d.lab.t.Helper()
	return d.WaitEvent(source+" to report "+text, func(e event.Event) bool {
		return e.Source == source && strings.Contains(e.Message, text)
	})
}

// ExpectQuiet waits, and then fails the test if any incident has fired since the
// first start, even one that has resolved.
func (d *Daemon) ExpectQuiet(wait time.Duration) {
	d.lab.t.Helper()
	time.Sleep(wait)
	for _, inc := range d.Status().Incidents {
		d.lab.t.Errorf("open incident %s on %s: %s", inc.Kind, inc.Where(), inc.Message)
	}
	for _, entry := range d.Journal("RDMAD_STATE=" + string(event.Firing)) {
		d.lab.t.Errorf("incident in the journal: %s", entry["MESSAGE"])
	}
}

// waitMatch waits until list returns something that matches.
func waitMatch[T any](l *Lab, what string, list func() []T, match func(T) bool) (found T) {
	l.t.Helper()
	l.Eventually(what, func() bool {
		for _, found = range list() {
			if match(found) {
				return true
			}
		}
		return false
	})
	return found
}
