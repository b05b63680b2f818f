package qp

import (
	"slices"
	"sync"
)

// A queue that outgrows fewObservations is in a burst, and gets room for burstObservations at once.
const (
	fewObservations   = 32
	burstObservations = 1024
)

// bursts holds arrays for reuse. Growing a queue anew for each burst would make every
// connection cost a kilobyte of garbage.
var bursts = sync.Pool{New: func() any { return new([burstObservations]Observation) }}

// Append adds observations to a queue, which its last user should [Recycle].
func Append(queue []Observation, observations ...Observation) []Observation {
	switch size := len(queue) + len(observations); {
	case size <= max(cap(queue), fewObservations):
	case size <= burstObservations:
		queue = append(bursts.Get().(*[burstObservations]Observation)[:0], queue...)
	default:
		queue = slices.Grow(queue, size) // A flood doubles it, where append would add a quarter.
	}
	return append(queue, observations...)
}

// Recycle gives up a queue, which must not be used again. It needs no clearing, since the
// garbage collector empties the pool.
func Recycle(queue []Observation) {
	if cap(queue) == burstObservations {
		bursts.Put((*[burstObservations]Observation)(queue[:burstObservations]))
	}
}
