package main

import (
	"time"

	"rdmad/event"
)

// confirmationTime is how soon after a QP's failure the same words are more evidence of it.
const confirmationTime = 5 * time.Second

// shownFailures remembers the latest line about each failed QP. A failure is recorded again when
// a reading confirms it or its proof grows. Replays need both records, but they read the same.
type shownFailures struct {
	lines  map[event.ConditionKey]shownLine
	latest time.Time
}

type shownLine struct {
	time    time.Time
	message string
}

// add reports whether e says more than the lines before it.
func (s *shownFailures) add(e *event.Event) bool {
	if e.QPN == 0 || e.Log != "" || !e.Kind.Has(event.AboutQP) {
		return true
	}
	if s.lines == nil || e.Time.Sub(s.latest) > confirmationTime {
		s.lines = map[event.ConditionKey]shownLine{}
	}
	s.latest = e.Time
	key := e.ConditionKey()
	last := s.lines[key]
	if e.Message == last.message && e.Time.Sub(last.time) <= confirmationTime {
		return false
	}
	s.lines[key] = shownLine{e.Time, e.Message}
	return true
}
