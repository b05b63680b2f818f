package jobs

import (
	"context"
	"strconv"
	"sync"
	"testing"
	"testing/synctest"
	"time"

	"rdmad/event"
	"rdmad/eventsrc/sourcetest"
	"rdmad/internal/kernel/nldev"
	"rdmad/internal/qp"
)

// A rig is a node with two devices. A thread's job is its id divided by 10, so that
// those below 10 are in none.
type rig struct {
	*sourcetest.Rig
	source *Source

	mu  sync.Mutex
	pds map[uint32][]nldev.PD
}

func scenario(t *testing.T, f func(*rig)) {
	synctest.Test(t, func(t *testing.T) {
		describe := func(e *event.Event) string { return string(e.Kind) + " " + e.Device + " " + e.Job }
		r := &rig{Rig: sourcetest.NewRig(t, 2, describe), pds: map[uint32][]nldev.PD{}}
		r.start()
		f(r)
	})
}

func (r *rig) start() {
	r.source = New(&r.Inventory)
	r.source.listPDs = func(_ *nldev.Conn, _ context.Context, device uint32, each func(nldev.PD)) error {
		r.mu.Lock()
		defer r.mu.Unlock()
		for _, pd := range r.pds[device] {
			each(pd)
		}
		return nil
	}
	r.source.ownerOf = func(tid int) event.Owner {
		if tid < 10 {
			return event.Owner{PID: tid}
		}
		return event.Owner{PID: tid, Job: strconv.Itoa(tid / 10)}
	}
	r.Start(r.source)
}

func (r *rig) set(device uint32, pds ...nldev.PD) {
	r.mu.Lock()
	defer r.mu.Unlock()
	r.pds[device] = pds
}

func usedBy(tid int) nldev.PD {
	return nldev.PD{Number: uint32(tid), Users: 1, Creator: nldev.Creator{TID: tid}}
}

func TestJobIsRecordedOnceOnEachDeviceThatItUses(t *testing.T) {
	scenario(t, func(r *rig) {
		empty := usedBy(72)
		empty.Users = 0
		r.set(0, usedBy(70), usedBy(71), usedBy(3))
		r.set(1, empty)
		r.Expect(time.Minute, "job.attached mlx5_0 7")

		threadEnded := usedBy(70)
		threadEnded.TID = 0
		r.set(0, threadEnded)
		r.Expect(time.Hour)

		r.set(0)
		r.Expect(2*Interval, "job.detached mlx5_0 7")
	})
}

func TestRestartRepeatsNoJobAndEndsThoseThatLeft(t *testing.T) {
	scenario(t, func(r *rig) {
		r.set(0, usedBy(70), usedBy(80))
		r.Expect(time.Minute, "job.attached mlx5_0 7", "job.attached mlx5_0 8")
		r.Stop()
		r.set(0, usedBy(80))
		r.start()
		r.Expect(time.Minute, "job.detached mlx5_0 7")
	})
}

func TestShortJobIsFoundByAFaultOrByTheProbes(t *testing.T) {
	scenario(t, func(r *rig) {
		r.Sleep(time.Second)
		r.set(0, usedBy(70))
		r.source.OnEvent(&event.Event{Kind: event.PortDown, Severity: event.Warning, Subject: r.Devices[0].Subject(1)})
		r.Expect(0, "job.attached mlx5_0 7")

		r.source.Observe(qp.Observation{Kind: qp.Connected, Device: 1, Owner: &event.Owner{PID: 80, Job: "8"}})
		r.Expect(time.Minute, "job.attached mlx5_1 8", "job.detached mlx5_1 8")
	})
}

func TestJobThatComesAndGoesCannotFillTheHistory(t *testing.T) {
	scenario(t, func(r *rig) {
		for range 100 {
			r.set(0, usedBy(70))
			r.Sleep(idleInterval)
			r.set(0)
			r.Sleep(idleInterval)
		}
		left := time.Now().Add(-idleInterval)
		r.Sleep(2 * linger)
		events := r.Sink.Take()
		if last := events[len(events)-1]; len(events) != 2*maxAttachments || last.Time.Sub(left).Abs() > Interval {
			t.Errorf("%d events, the last of them at %v, for a job that left at %v", len(events), last.Time, left)
		}
	})
}
