package main

import (
	"cmp"
	"slices"
	"time"

	"rdmad/event"
	"rdmad/eventsrc/jobs"
	"rdmad/internal/times"
)

// A job is what the history says of one Slurm job.
type job struct {
	id   string
	uses []deviceUse
	// incidents are those that hit it. One that came back has a record for each time.
	incidents []event.Incident
}

// A deviceUse is a time during which a job used a device. to is zero while it lasts.
type deviceUse struct {
	device   event.Subject
	from, to time.Time
}

// useMargin widens a use at both ends: jobs are polled, and a fault takes a second to confirm.
const useMargin = jobs.Interval + time.Second

// recordUse applies an event that begins or ends a use by j. It ignores all others,
// and one that it has had before.
func (j *job) recordUse(e *event.Event) {
	if e.Job != j.id || (e.Kind != event.JobAttached && e.Kind != event.JobDetached) {
		return
	}
	open := -1
	for i, u := range j.uses {
		switch {
		case u.device.DeviceKey() != e.DeviceKey():
		case e.Kind == event.JobAttached && u.from.Equal(e.Time), e.Kind == event.JobDetached && u.to.Equal(e.Time):
			return
		case u.to.IsZero():
			open = i
		}
	}
	switch {
	case e.Kind == event.JobAttached && open < 0:
		j.uses = append(j.uses, deviceUse{device: e.Subject, from: e.Time})
	case e.Kind == event.JobDetached && open >= 0:
		j.uses[open].to = e.Time
	case e.Kind == event.JobDetached: // Its start has left the history.
		j.uses = append(j.uses, deviceUse{device: e.Subject, to: e.Time})
	}
}

// isAmong reports whether one of owners is j.
func (j *job) isAmong(owners ...event.Owner) bool {
	return slices.ContainsFunc(owners, func(o event.Owner) bool { return o.Job == j.id })
}

// isHitBy reports whether inc names j, or is a fault of a device while j used it.
func (j *job) isHitBy(inc *event.Incident) bool {
	if j.isAmong(inc.Owner) || j.isAmong(inc.Candidates...) || j.isAmong(inc.Processes...) {
		return true
	}
	hits := func(i event.Impact) bool { return j.meets(i.Kind, &i.Subject, inc.Started, inc.Resolved) }
	return hits(event.Impact{Kind: inc.Kind, Subject: inc.Subject}) || slices.ContainsFunc(inc.Impact, hits)
}

// meets reports whether j used a device that had a fault between two times. to is zero
// for a fault that lasts. Another owner's broken connection is no fault of the device.
func (j *job) meets(kind event.Kind, s *event.Subject, from, to time.Time) bool {
	info := kind.Info()
	if info.Per == event.PerOwner || info.Advisory {
		return false
	}
	return slices.ContainsFunc(j.uses, func(u deviceUse) bool {
		sameDevice := u.device.DeviceKey() == s.DeviceKey() || (s.PCI != "" && s.DeviceID == "" && u.device.PCI == s.PCI)
		sameCard := info.Per == event.PerCard && u.device.CardKey() == s.CardKey()
		endedBefore := !to.IsZero() && to.Before(u.from.Add(-useMargin))
		beganAfter := !u.to.IsZero() && from.After(u.to.Add(useMargin))
		return (sameDevice || sameCard) && !endedBefore && !beganAfter
	})
}

// isConcernedBy reports whether e is j's own, a fault of its device, or a step of an
// incident that hit it.
func (j *job) isConcernedBy(e *event.Event) bool {
	if j.isAmong(e.Owner) || j.isAmong(e.Candidates...) {
		return true
	}
	if e.Severity > event.Info && j.meets(e.Kind, &e.Subject, e.Time, e.Time) {
		return true
	}
	isEntry := func(entry event.Entry) bool { return entry.Kind == e.Kind && entry.Time.Equal(e.Time) }
	inTimeline := func(inc event.Incident) bool { return slices.ContainsFunc(inc.Timeline, isEntry) }
	return e.PID == 0 && slices.ContainsFunc(j.incidents, inTimeline)
}

// sortStory puts the events that concern j, which are as recorded, in the order in which they happened.
func (j *job) sortStory(story []event.Event) {
	j.widenUses(story)
	ranks := map[event.Kind]int{event.JobAttached: -1, event.JobDetached: 1}
	slices.SortStableFunc(story, func(a, b event.Event) int {
		return cmp.Or(a.Time.Compare(b.Time), cmp.Compare(ranks[a.Kind], ranks[b.Kind]))
	})
}

// widenUses dates the start and the end of each use so that j's own failures lie between them.
// Jobs are polled, so both are only the times at which the job was seen.
func (j *job) widenUses(story []event.Event) {
	// failures holds, by device, the times of those since the last use ended.
	failures := map[string][]time.Time{}
	for i := range story {
		e := &story[i]
		device := e.DeviceKey()
		switch {
		case e.Job != j.id:
		case e.Kind == event.JobAttached:
			// An older failure was recorded late, and belongs to the use before.
			isRecent := func(at time.Time) bool { return e.Time.Sub(at) <= useMargin }
			if first := slices.IndexFunc(failures[device], isRecent); first >= 0 {
				e.Time = times.Earliest(e.Time, failures[device][first])
			}
		case e.Kind == event.JobDetached:
			for _, at := range failures[device] {
				e.Time = times.Latest(e.Time, at)
			}
			delete(failures, device)
		case e.Kind.Has(event.AboutQP) && !e.Cleared:
			failures[device] = append(failures[device], e.Time)
		}
	}
}
