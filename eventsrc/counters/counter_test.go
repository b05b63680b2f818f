package counters

import (
	"testing"
	"time"

	"pgregory.net/rapid"

	"rdmad/internal/testkit/testenv"
)

func TestCoalescingNeitherLosesNorInventsErrors(t *testing.T) {
	testenv.Seed(t)
	rapid.Check(t, func(t *rapid.T) {
		c := counter{spec: &spec{role: rapid.SampledFrom([]role{noisy, rare, failure}).Draw(t, "role")}}
		now, first := time.Unix(1e9, 0), rapid.Uint64Range(0, 1<<60).Draw(t, "old total")
		total, reported := first, uint64(0)
		read := func() {
			c.add(c.take(&sample{value: total}, snapshot{time: now, maxGap: time.Minute}), now)
			reported += c.report(now)
		}
		read()
		for _, rise := range rapid.SliceOf(rapid.Uint64Range(0, 100)).Draw(t, "rises") {
			now = now.Add(time.Duration(rapid.Int64Range(1, int64(slow)).Draw(t, "gap")))
			total += rise
			read()
		}
		reported += c.report(now.Add(trickle))
		if reported != total-first {
			t.Errorf("reported %d of %d", reported, total-first)
		}
	})
}
