package main

import (
	"bytes"
	"context"
	"encoding/json"
	"time"

	"rdmad/event"
	"rdmad/internal/prose"
)

// printJobEvents answers "why did my job die?" with the job's own events, the faults
// of the devices that it used, and the incidents that tie them together.
func (a *app) printJobEvents(ctx context.Context, id string, since time.Time, follow bool) error {
	j, err := a.readJob(ctx, id, since)
	if err != nil {
		return err
	}
	show := a.eventPrinter()
	var story []event.Event
	err = a.forEachEvent(ctx, since, follow, decodeAll, func(text []byte, e *event.Event) {
		j.recordUse(e)
		if !j.isConcernedBy(e) {
			return
		}
		story = append(story, *e)
		if follow || a.json {
			show(text, e)
		}
	})
	if err != nil || a.json {
		return err
	}
	if !follow {
		j.sortStory(story)
		for i := range story {
			show(nil, &story[i])
		}
	}
	a.printJobOutcome(j, story)
	return nil
}

// readJob reads from the history which devices a job used, and which incidents hit it.
func (a *app) readJob(ctx context.Context, id string, since time.Time) (*job, error) {
	j := &job{id: id}
	// The job may have begun before since, and its end is recorded after the faults that it met.
	for text, err := range a.pastEvents(ctx, time.Time{}, false) {
		if err != nil {
			return nil, err
		}
		var e event.Event
		if bytes.Contains(text, []byte(`"job.`)) && json.Unmarshal(text, &e) == nil {
			j.recordUse(&e)
		}
	}
	for inc, err := range a.pastIncidents(ctx, since) {
		if err != nil {
			return nil, err
		}
		if j.isHitBy(&inc) {
			j.incidents = append(j.incidents, inc)
		}
	}
	return j, nil
}

func (a *app) printJobOutcome(j *job, story []event.Event) {
	faults, refusals := len(j.incidents), 0
	for i := range story {
		if story[i].Severity > event.Info {
			faults++
		}
		if story[i].Kind == event.VerbsFailed {
			refusals++
		}
	}
	switch {
	case faults > 0:
	case refusals > 0:
		a.printf("The kernel refused %s of job %s. If the job ended then, that is the likely cause.\n",
			prose.Count(refusals, "call"), event.Printable(j.id))
	default:
		a.printNoFault(j)
	}
	for i := range j.incidents {
		a.printf("\n")
		a.printIncident(&j.incidents[i])
	}
}

func (a *app) printNoFault(j *job) {
	id := event.Printable(j.id)
	a.printf("rdmad saw no RDMA fault that hit job %s on this node. Try the job's other nodes.\n", id)
	if len(j.uses) == 0 {
		a.printf("It has no record of the job using a device here, so rdmad incidents may show more.\n")
	}
}
