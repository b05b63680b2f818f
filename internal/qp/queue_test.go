package qp

import (
	"slices"
	"testing"

	"pgregory.net/rapid"

	"rdmad/internal/testkit/testenv"
)

func TestQueuesKeepTheirOwnObservations(t *testing.T) {
	testenv.Seed(t)
	rapid.Check(t, func(t *rapid.T) {
		var queues, want [2][]Observation
		var next uint32
		for range 20 {
			i := rapid.IntRange(0, 1).Draw(t, "queue")
			batch := make([]Observation, rapid.IntRange(0, burstObservations).Draw(t, "size"))
			for j := range batch {
				next++
				batch[j].QPN = next
			}
			queues[i] = Append(queues[i], batch...)
			want[i] = append(want[i], batch...)
			if !slices.Equal(queues[0], want[0]) || !slices.Equal(queues[1], want[1]) {
				t.Fatal("a queue does not hold what was appended to it")
			}
			if rapid.Bool().Draw(t, "recycle") {
				Recycle(queues[i])
				queues[i] = nil
				want[i] = nil
			}
		}
	})
}
