package monitor

import (
	"context"
	"runtime"
	"slices"
	"sync/atomic"
	"time"

	"rdmad/event"
	"rdmad/inventory"
)

// turnLength is the most events that one source hands the loop at a time.
const turnLength = 64

// A sink takes one source's reports. It does in the source's goroutine whatever
// could hold up the loop.
type sink struct {
	m *Monitor
	// ctx ends when the source is told to stop. Nothing that it reports after that
	// counts, since no incident resolves because rdmad stopped looking.
	ctx    context.Context
	source string
	ready  func()
	// cut means that a report was turned away, so later positions must be too.
	cut        atomic.Bool
	validities validityCache
}

// run has the loop run a job, and waits until it has. So an alert goes out before
// whatever its source does next, and a source never has two turns in the queue.
func (s *sink) run(job func()) {
	done := make(chan struct{})
	if s.ctx.Err() != nil || s.m.post(s.ctx, func() { job(); close(done) }) != nil {
		s.cut.Store(true)
		return
	}
	select {
	case <-done:
	case <-s.m.stopped:
	}
}

// Emit implements [eventsrc.Sink].
func (s *sink) Emit(events ...event.Event) {
	for turn := range slices.Chunk(events, turnLength) {
		copies := slices.Clone(turn)
		named := make([]*event.Event, 0, len(copies))
		for i := range copies {
			if s.name(&copies[i]) {
				named = append(named, &copies[i])
			}
		}
		s.run(func() {
			for _, e := range named {
				s.m.observe(e)
			}
		})
		// In a storm this goroutine and the loop hand the one thread straight to each other,
		// ahead of a source that has just been woken.
		runtime.Gosched()
	}
}

// name completes e, and reports whether it is about a device that is watched.
func (s *sink) name(e *event.Event) bool {
	if !s.m.w.Inventory.Name(&e.Subject) && !e.Cleared {
		return false
	}
	if e.PID != 0 && e.Comm == "" && !e.Backlog {
		e.Owner = inventory.OwnerOf(e.PID)
	}
	if e.Kind.IsAboutLink() {
		e.Link = inventory.CommonLink(s.m.w.Inventory.CablesOf(&e.Subject, e.Code))
	}
	e.Source = s.source
	e.Fill(time.Now())
	if e.Backlog && e.Severity > event.Info {
		s.checkBacklog(e)
	}
	if s.m.w.Screen != nil {
		s.m.w.Screen(e)
	}
	return true
}
