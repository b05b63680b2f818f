package qp

import (
	"runtime"
	"testing"
	"time"

	"golang.org/x/sys/unix"
	"pgregory.net/rapid"

	"rdmad/event"
	"rdmad/internal/kernel/nldev"
	"rdmad/internal/testkit/testenv"
)

func TestEndingOf(t *testing.T) {
	owner, successor := &event.Owner{PID: 7, Birth: 1}, &event.Owner{PID: 7, Birth: 2}
	for name, test := range map[string]struct {
		state  nldev.QPState
		holder *event.Owner
		err    error
		want   Ending
	}{
		"in error":                   {nldev.QPErr, owner, nil, NotEnded},
		"in error, its thread ended": {nldev.QPSQE, nil, nil, NotEnded},
		"ready to send":              {nldev.QPRTS, owner, nil, Recovered},
		"halfway":                    {nldev.QPRTR, owner, nil, Reset},
		"gone":                       {0, nil, nldev.ErrNoQP, Closed},
		"another process's":          {nldev.QPErr, successor, nil, Closed},
		"unreadable":                 {0, nil, unix.EIO, NotEnded},
	} {
		got, err := EndingOf(owner, &Reading{QP: nldev.QP{State: test.state}, Owner: test.holder}, test.err)
		if got != test.want || (err != nil) != (name == "unreadable") {
			t.Errorf("%s: got %v and %v, want %v", name, got, err, test.want)
		}
	}
}

// The probes of the verbs do not report a creation, so a QP's record can begin at INIT.
func TestWhatAQPChoseAtInitOutlastsItsConnection(t *testing.T) {
	start := time.Unix(1e9, 0)
	tracker := NewTracker(Adapter{})
	tracker.Cover(Coverage{Since: start})
	tracker.Observe(&Observation{Time: start.Add(time.Second), Kind: Initialized, QPN: 7, PKeyIndex: 3, Traits: Uncounted})
	tracker.Observe(&Observation{Time: start.Add(2 * time.Second), Kind: Connected, QPN: 7})
	if got, _ := tracker.Lookup(7); got != (Info{QPN: 7, State: StateHealthy, PKeyIndex: 3, Traits: Uncounted}) {
		t.Errorf("got %+v", got)
	}
}

// The probes see a move to RTR as it begins, and on RoCE it then waits for the peer's address.
func TestAQPThatIsReadAsItConnectsCanStillFail(t *testing.T) {
	start, owner := time.Unix(1e9, 0), &event.Owner{PID: 7, Birth: 1}
	after := func(seconds int) time.Time { return start.Add(time.Duration(seconds) * time.Second) }
	tracker := NewTracker(Adapter{})
	tracker.Cover(Coverage{Since: start})
	tracker.Observe(&Observation{Time: after(1), Kind: Connected, QPN: 7, Owner: owner, Path: &Path{}})
	tracker.Read(&Reading{QP: nldev.QP{Number: 7, Port: 1, State: nldev.QPInit}}, after(2))
	tracker.Observe(&Observation{Time: after(3), Kind: Errored, QPN: 7})
	tracker.Observe(&Observation{Time: after(3), Kind: Destroyed, QPN: 7})
	got := tracker.Flush(after(3))
	if len(got) != 1 || got[0].Change != Brief || got[0].State != StateFailed || got[0].Owner != owner {
		t.Errorf("got %+v", got)
	}
}

// Whatever the sources say, in whatever order, a QP is reported as lasting only while
// it is in error, and nothing stays reported once the device is gone.
func TestEveryLastingReportEnds(t *testing.T) {
	owners := []*event.Owner{nil, {PID: 1, Birth: 1}, {PID: 2, Birth: 1}}
	pauses := []time.Duration{0, time.Millisecond, failureLag, teardownLag}
	testenv.Seed(t)
	rapid.Check(t, func(t *rapid.T) {
		now := time.Unix(1e9, 0)
		tracker := NewTracker(Adapter{HasDEVX: true, CounterDelay: time.Second})
		open := map[uint32]bool{}
		flush := func(t *rapid.T) {
			tracker.Weigh()
			tracker.CountedBy(now)
			for _, transition := range tracker.Flush(now) {
				if transition.Change == Lasting || transition.Change == Over {
					open[transition.QPN] = transition.Change == Lasting
				}
			}
			for qpn, isOpen := range open {
				if info, _ := tracker.Lookup(qpn); isOpen && (!info.State.InError() || info.State == StateTornDown) {
					t.Fatalf("QP %d is still reported, in state %d", qpn, info.State)
				}
			}
		}
		number := rapid.Uint32Range(2, 3)
		reading := func(t *rapid.T) *Reading {
			owner := rapid.SampledFrom(owners[1:]).Draw(t, "holder")
			state := rapid.SampledFrom([]nldev.QPState{nldev.QPReset, nldev.QPRTS, nldev.QPErr}).Draw(t, "state")
			q := nldev.QP{Number: number.Draw(t, "read"), Port: 1, State: state, PD: uint32(owner.PID)}
			return &Reading{QP: q, Owner: owner}
		}
		t.Repeat(map[string]func(*rapid.T){
			"observe": func(t *rapid.T) {
				r := reading(t)
				tracker.Observe(&Observation{
					Time: now, QPN: r.Number, Count: 1, Reading: r, Ending: Recovered,
					Kind:   Kind(rapid.IntRange(int(Created), int(OwnerRecovered)).Draw(t, "kind")),
					Owner:  rapid.SampledFrom(owners).Draw(t, "owner"),
					Traits: rapid.SampledFrom([]Traits{0, 0, DEVX}).Draw(t, "traits"),
					Logged: rapid.Bool().Draw(t, "logged"),
				})
			},
			"read":  func(t *rapid.T) { tracker.Read(reading(t), now) },
			"miss":  func(t *rapid.T) { tracker.Missing(number.Draw(t, "missing"), now) },
			"cover": func(*rapid.T) { tracker.Cover(Coverage{Since: now, Firmware: true}) },
			"wait":  func(t *rapid.T) { now = now.Add(rapid.SampledFrom(pauses).Draw(t, "pause")) },
			"flush": flush,
		})
		tracker.RemoveAll(now)
		flush(t)
		if n := tracker.NumReported(); n != 0 {
			t.Fatalf("%d QPs are left", n)
		}
	})
}

func TestAHealthyQPsLifeAllocatesNothing(t *testing.T) {
	tracker := NewTracker(Adapter{})
	o := Observation{Time: time.Unix(1e9, 0), Port: 1, Owner: &event.Owner{PID: 7, Birth: 1}, Path: &Path{}, Traits: DEVX}
	allocations := testing.AllocsPerRun(100, func() {
		o.QPN++
		for _, kind := range []Kind{Connected, Destroyed} {
			o.Kind = kind
			tracker.Observe(&o)
		}
	})
	if allocations != 0 {
		t.Errorf("each QP takes %v allocations", allocations)
	}

	tracker.Observe(&Observation{Kind: Initialized, QPN: 5})
	if got, _ := tracker.Lookup(5); got != (Info{QPN: 5, State: StateHealthy}) {
		t.Errorf("a new QP has inherited from an old one: %+v", got)
	}
}

func TestAStormLeavesNoMemoryBehind(t *testing.T) {
	heap := func() int {
		var stats runtime.MemStats
		runtime.GC()
		runtime.ReadMemStats(&stats)
		return int(stats.HeapAlloc)
	}
	now := time.Unix(1e9, 0)
	tracker := NewTracker(Adapter{CounterDelay: time.Second})
	before := heap()
	for _, kind := range []Kind{Failed, Destroyed} {
		for qpn := range uint32(10000) {
			tracker.Observe(&Observation{Time: now, Kind: kind, QPN: qpn})
		}
		tracker.CountedBy(now)
		tracker.Flush(now)
	}
	tracker.Flush(now.Add(time.Minute))
	if kept := heap() - before; kept > 100<<10 {
		t.Errorf("the tracker keeps %d bytes", kept)
	}
	runtime.KeepAlive(tracker)
}
