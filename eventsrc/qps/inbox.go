package qps

import (
	"slices"
	"sync"
	"time"

	"rdmad/event"
	"rdmad/internal/qp"
	"rdmad/internal/tick"
)

const (
	// An inbox wakes its watcher when it holds inboxBatch observations, and takes no more
	// than inboxRoom.
	inboxBatch = 1 << 9
	inboxRoom  = 1 << 16
)

// Hints are what other sources' events mean for a device's QPs as a whole.
type hints uint8

const (
	// hintFailure calls for a sweep now.
	hintFailure hints = 1 << iota
	// hintTrouble calls for an early sweep.
	hintTrouble
	// hintPortUp calls for a read of the management QPs, which may not have come back.
	hintPortUp
)

// hintsOf returns the hints of an event that names no failed QP.
func hintsOf(e *event.Event) hints {
	switch {
	case e.Kind == event.PortActive, e.Kind == event.PortDown && e.Cleared:
		return hintPortUp | hintTrouble
	case e.Cleared:
		return 0
	case e.Kind == event.CounterRise && e.Proof != "":
		return 0 // It comes as an observation too.
	case e.Kind == event.QPError, e.Kind.Causes(event.QPError) && !e.Planned:
		return hintFailure
	case e.Kind == event.CounterRise, e.Kind == event.PortLIDChange:
		return hintTrouble
	case e.Kind == event.PortGIDChange, e.Kind == event.PortPKeyChange:
		return hintTrouble
	}
	return 0
}

// An inbox holds what has come for a watcher, which may be stuck in a driver.
type inbox struct {
	// wake asks for a poll as soon as the budget allows, and wakeNow for one at once.
	wake, wakeNow tick.Signal

	mu           sync.Mutex
	observations []qp.Observation
	unsorted     bool
	hints        hints
	// overflowed is when an observation last found no room.
	overflowed time.Time
	// awaitsConnection means that the next connection is to wake the watcher.
	awaitsConnection bool
}

func newInbox() *inbox { return &inbox{wake: tick.NewSignal(), wakeNow: tick.NewSignal()} }

func (in *inbox) put(observations ...qp.Observation) {
	in.mu.Lock()
	defer in.mu.Unlock()
	for i := range observations {
		in.add(&observations[i])
	}
	if len(in.observations) >= inboxBatch {
		in.wake.Raise()
	}
}

// add is put for one observation. The caller holds in.mu.
func (in *inbox) add(o *qp.Observation) {
	if o.Kind == qp.Errored && in.followsTeardown(o) {
		return
	}
	if len(in.observations) < inboxRoom {
		last := len(in.observations) - 1
		in.unsorted = in.unsorted || (last >= 0 && o.Time.Before(in.observations[last].Time))
		in.observations = qp.Append(in.observations, *o)
	} else {
		in.overflowed = time.Now()
	}
	switch {
	case o.Kind == qp.OwnerFailed, o.Kind == qp.OwnerRecovered:
		in.wakeNow.Raise() // An application waits, and has read the QP already.
	case o.Kind == qp.Errored, o.Kind == qp.Failed, o.Kind == qp.CounterRose:
		in.wake.Raise()
	case o.Kind == qp.Connected && in.awaitsConnection:
		in.awaitsConnection = false
		in.wake.Raise()
	}
}

// awaitConnection has the next connection wake the watcher. It reports false if the inbox
// is not empty, since one may have come already.
func (in *inbox) awaitConnection() bool {
	in.mu.Lock()
	defer in.mu.Unlock()
	in.awaitsConnection = len(in.observations) == 0
	return in.awaitsConnection
}

// followsTeardown reports whether the last observation is the teardown of o's QP. Most
// teardowns are followed by Errored, which then is worth no poll.
func (in *inbox) followsTeardown(o *qp.Observation) bool {
	last := len(in.observations) - 1
	return last >= 0 && in.observations[last].Kind == qp.TornDown && in.observations[last].QPN == o.QPN
}

func (in *inbox) hint(h hints) {
	in.mu.Lock()
	defer in.mu.Unlock()
	in.hints |= h
	in.wake.Raise()
}

// take empties the inbox. It sorts the observations by time, since the probes' come late.
func (in *inbox) take() (observations []qp.Observation, h hints, overflowed time.Time) {
	in.mu.Lock()
	defer in.mu.Unlock()
	observations, in.observations = in.observations, nil
	h, in.hints = in.hints, 0
	if in.unsorted {
		in.unsorted = false
		slices.SortStableFunc(observations, func(a, b qp.Observation) int { return a.Time.Compare(b.Time) })
	}
	return observations, h, in.overflowed
}

// takeRises takes the observations of counters, and leaves the others.
func (in *inbox) takeRises() (rises []qp.Observation) {
	in.mu.Lock()
	defer in.mu.Unlock()
	in.observations = slices.DeleteFunc(in.observations, func(o qp.Observation) bool {
		if o.Kind == qp.CounterRose {
			rises = append(rises, o)
		}
		return o.Kind == qp.CounterRose
	})
	return rises
}
