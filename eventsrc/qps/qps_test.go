package qps

import (
	"context"
	"net/netip"
	"os/exec"
	"slices"
	"testing"
	"time"

	"github.com/google/go-cmp/cmp"
	"golang.org/x/sys/unix"

	"rdmad/event"
	"rdmad/eventsrc"
	"rdmad/internal/kernel/nldev"
	"rdmad/internal/qp"
	"rdmad/inventory"
)

var gsi = nldev.QP{Number: 1, Port: 1, Type: nldev.QPTypeGSI, State: nldev.QPRTS, Creator: nldev.Creator{Kernel: "ib_core"}}

func TestSweepsArePaced(t *testing.T) {
	for name, test := range map[string]struct {
		prepare func(*node)
		// noise is noticed ten times a second.
		noise event.Event
		// least and most bound the dumps in an hour, and reads the single reads.
		least, most, reads int
	}{
		"no QPs":        {prepare: func(*node) {}},
		"an unused one": {prepare: func(n *node) { n.qps[gsi.ID()] = gsi }, least: 55, most: 61},
		"a few QPs":     {prepare: func(n *node) { n.connect(1, 7, 8) }, least: 720, most: 721},
		"an adapter whose failures announce themselves": {prepare: func(n *node) {
			n.device.Driver = "mlx5"
			n.withProbes().connect(1, 7)
		}, noise: event.Event{Kind: event.CounterRise}, least: 1, most: 1, reads: 60},
		"the same with its counters unread": {prepare: func(n *node) {
			n.device.Driver, n.opts.Counters = "mlx5", nil
			n.withProbes().connect(1, 7)
		}, least: 720, most: 721},
		"a source that is disabled": {prepare: func(n *node) {
			n.opts.Mode = NamedOnly
			n.connect(1, 7)
		}, noise: event.Event{Kind: event.CQError}},
		"the same in a managed slot": {prepare: func(n *node) {
			n.device.Driver, n.device.Managed = "mlx5", true
			n.withProbes().connect(1, 7)
		}, least: 720, most: 721},
		"an unused virtual function": {prepare: func(n *node) {
			n.device.Transient = true
			n.qps[gsi.ID()] = gsi
		}, noise: event.Event{Kind: event.CounterRise}, least: 60, most: 61},
		"a virtual function in use": {prepare: func(n *node) {
			n.device.Transient = true
			n.connect(1, 7)
		}, least: 720, most: 721},
		"a dense host, whose dump takes 5 s":  {prepare: dense, least: 5, most: 7},
		"a dense host on a lossy fabric":      {prepare: dense, noise: event.Event{Kind: event.CounterRise}, least: 13, most: 15},
		"a dense host with endless incidents": {prepare: dense, noise: event.Event{Kind: event.CQError}, least: 60, most: 74},
	} {
		t.Run(name, func(t *testing.T) {
			simulate(t, func(n *node) {
				test.prepare(n)
				n.start()
				for range time.Hour / (100 * time.Millisecond) {
					time.Sleep(100 * time.Millisecond)
					if test.noise.Kind != "" {
						n.notice(test.noise)
					}
				}
				if dumps, reads := n.work(); dumps < test.least || dumps > test.most || reads > test.reads {
					t.Errorf("%d dumps and %d reads in an hour, want %d to %d and %d", dumps, reads, test.least, test.most, test.reads)
				}
				n.expect(0)
			})
		})
	}
}

func dense(n *node) {
	n.cost = 5 * time.Millisecond
	n.connect(1, numbers(1000)...)
}

func TestANamedQPCostsNoDump(t *testing.T) {
	simulate(t, func(n *node) {
		dense(n)
		n.start()
		n.expect(time.Minute)
		n.work()
		n.exhaustRetries(7)
		n.log(7)
		n.expect(instant, "lasting 7 pid 1 proof=failed scope=fabric")
		n.expect(time.Minute)
		if dumps, reads := n.work(); dumps > 0 || reads > 100 {
			t.Errorf("%d dumps and %d reads", dumps, reads)
		}
	})
}

func TestTenThousandFailuresResolveTheirOwnerOnce(t *testing.T) {
	simulate(t, func(n *node) {
		all := numbers(10000)
		n.start()
		n.connect(1, all...)
		n.exhaustRetries(all...)
		n.pass(tripwire)
		if got := len(n.sink.Take()); got != len(all) || n.lookups != 1 {
			t.Errorf("%d events and %d look-ups", got, n.lookups)
		}
		n.work()
		n.expect(4 * time.Second)
		if dumps, reads := n.work(); dumps > 0 || reads > 16*sampleSize {
			t.Errorf("watching them took %d dumps and %d reads", dumps, reads)
		}
		n.pass(time.Second)
		n.change(func() { clear(n.qps) })
		n.pass(time.Second)
		if ends := slices.DeleteFunc(n.sink.Take(), func(e event.Event) bool { return !e.Cleared }); len(ends) != len(all) {
			t.Errorf("%d have ended", len(ends))
		}
	})
}

func TestWhatCannotBeSeenIsNotOver(t *testing.T) {
	simulate(t, func(n *node) {
		n.connect(1, 7, 8)
		n.failSilently(7)
		n.start()
		const report = "lasting 7 pid 1 proof= scope="
		n.expect(0, report)
		n.change(func() { n.skip = 7 })
		n.expect(time.Minute)
		n.change(func() { n.err = unix.EIO })
		n.expect(time.Minute, "source.blind")
		n.change(func() { n.err = nil })
		n.expect(time.Minute, report, "end source.blind")
		n.stop()
		n.expect(0)
	})
}

func TestAHungDriverIsBlindness(t *testing.T) {
	simulate(t, func(n *node) {
		n.connect(1, 7)
		n.start()
		n.change(func() { n.afterDump = func() { time.Sleep(time.Hour) } })
		n.expect(5*time.Minute, "source.blind")
		n.expect(2*time.Hour, "source.blind", "end source.blind")
	})
}

func TestADriverWithoutStatesIsALimit(t *testing.T) {
	simulate(t, func(n *node) {
		n.connect(1, 7)
		n.err = unix.EOPNOTSUPP
		n.withProbes().start()
		n.expect(time.Minute)
		n.expectLimits("does not tell the state")
		n.asyncEvent(7, qp.Failed, event.CauseFatal)
		n.expect(time.Minute, "brief 7 pid 0 candidates [] scope=")
	})
}

func TestRestingFirmwareIsLeftAlone(t *testing.T) {
	simulate(t, func(n *node) {
		n.connect(1, 7)
		n.start()
		n.work()
		n.inv.Rest(n.device.Card, time.Now().Add(time.Minute))
		n.failSilently(7)
		n.log(7)
		n.expect(59*time.Second, "brief 7 pid 1 candidates [] scope=")
		if dumps, reads := n.work(); dumps+reads > 0 {
			t.Errorf("%d dumps and %d reads", dumps, reads)
		}
		n.expect(2*time.Second, "lasting 7 pid 1 proof=failed scope=")
	})
}

func TestAManagementQPCountsOnAnActivePort(t *testing.T) {
	simulate(t, func(n *node) {
		n.qps[gsi.ID()] = gsi
		n.start()
		n.change(func() { n.inactive = true }) // The inventory lags.
		n.failSilently(gsi.ID())
		n.expect(2 * time.Minute)
		n.change(func() { n.inactive = false })
		n.notice(event.Event{Kind: event.PortActive})
		n.expect(instant, "port.management_qp")
		n.move(gsi.ID(), nldev.QPRTS, 0)
		n.expect(recheckLate, "end port.management_qp")
		n.failSilently(gsi.ID())
		n.expect(2*time.Minute, "port.management_qp")
		n.inv.Replace(nil, nil)
		n.expect(instant, "end port.management_qp")
	})
}

func TestAWatcherGetsOnlyItsOwnPartOfABatch(t *testing.T) {
	simulate(t, func(n *node) {
		n.withProbes().start()
		var batch []qp.Observation
		for i, device := range []uint32{9, n.device.Index, n.device.Index, 9, n.device.Index} {
			batch = append(batch, qp.Observation{Time: time.Now(), Kind: qp.Connected, Device: device, QPN: uint32(10 + i)})
		}
		n.observe(batch...)
		snapshot, err := n.source.Snapshot(n.t.Context(), n.device.Index, 10, 11, 12, 13, 14)
		var got []uint32
		for _, info := range snapshot.QPs {
			got = append(got, info.QPN)
		}
		if !slices.Equal(got, []uint32{11, 12, 14}) || err != nil {
			t.Errorf("got QPs %v and %v", got, err)
		}
	})
}

func TestAStuckWatcherStopsTrustingTheProbes(t *testing.T) {
	simulate(t, func(n *node) {
		n.withProbes().start()
		n.connect(1, 7)
		flood := func() {
			for range inboxRoom {
				n.observe(qp.Observation{Kind: qp.Destroyed, Device: n.device.Index, QPN: 99, Type: nldev.QPTypeRC})
			}
			n.tearDown(7)
			n.Flush(0)
		}
		n.change(func() { n.afterDump = flood })
		n.expect(time.Minute, "lasting 7 pid 1 proof= scope=")
	})
}

func TestOldLogLinesAreHeldAgainstTheState(t *testing.T) {
	simulate(t, func(n *node) {
		n.connect(1, 7, 8)
		n.failSilently(7)
		n.newSource()
		for qpn, want := range map[uint32]eventsrc.Validity{7: eventsrc.Holds, 8: eventsrc.Over, 9: eventsrc.Over, 0: eventsrc.Unknown} {
			e := event.Event{Kind: event.QPError, Subject: n.device.Subject(0), QP: event.QP{QPN: qpn}, Backlog: true}
			if got := n.source.Verify(context.Background(), e); got != want {
				t.Errorf("QP %d: validity %v, want %v", qpn, got, want)
			}
		}
	})
}

func TestEvidenceIsTheOwnersAndBounded(t *testing.T) {
	simulate(t, func(n *node) {
		n.connect(1, numbers(100)...)
		n.connect(2, 200)
		n.failSilently(90)
		n.cqs = []nldev.CQ{{Number: 4, Entries: 63, Creator: nldev.Creator{TID: 1}}, {Number: 5, Creator: nldev.Creator{TID: 2}}}
		n.start()
		var got event.Evidence
		n.source.Collect(context.Background(), &event.Incident{Subject: n.device.Subject(1), Owner: *ownerFor(1)}, &got)
		want := event.Evidence{QPs: []event.Resource{{Number: 90, Type: "RC", State: "ERR"}}, CQs: []event.Resource{{Number: 4, Entries: 63}}}
		for _, qpn := range numbers(event.MaxEvidence - 1) {
			want.QPs = append(want.QPs, event.Resource{Number: qpn, Type: "RC", State: "RTS"})
		}
		if diff := cmp.Diff(want, got); diff != "" {
			t.Error(diff)
		}
	})
}

func TestNoCQsAreListedForAProcessThatHasEnded(t *testing.T) {
	simulate(t, func(n *node) {
		n.cqs = []nldev.CQ{{Number: 4, Creator: nldev.Creator{TID: 1}}, {Number: 5, Creator: nldev.Creator{TID: 2}}}
		n.gone[2] = true
		n.start()
		for pid, want := range map[int]int{1: 1, 2: 0} {
			var got event.Evidence
			n.source.Collect(context.Background(), &event.Incident{Subject: n.device.Subject(1), Owner: *ownerFor(pid)}, &got)
			if len(got.CQs) != want {
				t.Errorf("process %d has the CQs %v, want %d", pid, got.CQs, want)
			}
		}
	})
}

func TestListNamesOwnersAndPeers(t *testing.T) {
	n := newNode(t)
	n.connect(1, 7)
	n.qps[gsi.ID()] = gsi
	n.ids = []nldev.CMID{{QPN: 7, Peer: netip.MustParseAddrPort("[2001:db8::1]:9")}, {QPN: 7, Disconnected: true}}
	want := []Entry{
		{Subject: n.device.Subject(1), Owner: *ownerFor(1), QP: event.QP{
			QPN: 7, QPType: "RC", QPState: "RTS", PeerQPN: 1007, Peer: "[2001:db8::1]:9",
		}},
		{Subject: n.device.Subject(1), Owner: event.Owner{Kernel: "ib_core"}, QP: event.QP{
			QPN: 1, QPType: "GSI", QPState: "RTS",
		}},
	}
	if diff := cmp.Diff(want, n.entries()); diff != "" {
		t.Error(diff)
	}
}

// entries returns what rdmad qp would print.
func (n *node) entries() (entries []Entry) {
	n.t.Helper()
	list, err := n.directory().List(n.t.Context(), &n.device)
	if err != nil {
		n.t.Fatal(err)
	}
	for i := range list {
		entries = append(entries, EntryOf(&n.device, &list[i]))
	}
	return entries
}

func TestListResolvesEachOwnerOnce(t *testing.T) {
	n := newNode(t)
	n.connect(1, numbers(10000)...)
	if got := n.entries(); len(got) != 10000 || n.lookups != 1 {
		t.Errorf("%d QPs took %d look-ups", len(got), n.lookups)
	}
}

func TestARepresentorsRiseIsReportedWithoutARead(t *testing.T) {
	simulate(t, func(n *node) {
		n.device.Representors = []inventory.Representor{{Port: 5, Netdev: "pf0vf3"}}
		n.start()
		n.observe(qp.Observation{
			Time: time.Now(), Kind: qp.CounterRose, Device: n.device.Index, Port: 5, Cause: event.CauseRetriesExceeded, Count: 1,
		})
		if got := n.expect(instant, "brief 0 pid 0 candidates [] scope=fabric"); got[0].Netdev != "pf0vf3" {
			t.Errorf("got %+v", got[0])
		}
		n.expect(time.Minute)
	})
}

func TestAProcessHasExitedOnceItIsAZombie(t *testing.T) {
	child := exec.Command("sleep", "600")
	if err := child.Start(); err != nil {
		t.Fatal(err)
	}
	owner := inventory.OwnerOf(child.Process.Pid)
	predecessor := event.Owner{PID: owner.PID, Birth: owner.Birth - 1}
	if (linux{}).exited(&owner) || !(linux{}).exited(&predecessor) {
		t.Error("a living process is not told from an earlier one of its pid")
	}
	_ = child.Process.Kill()
	_ = unix.Waitid(unix.P_PID, owner.PID, new(unix.Siginfo), unix.WEXITED|unix.WNOWAIT, nil)
	if !(linux{}).exited(&owner) {
		t.Error("a zombie has not exited")
	}
	_ = child.Wait()
}

func TestAQPThatWasNeverConnectedIsForgotten(t *testing.T) {
	simulate(t, func(n *node) {
		n.connect(1, 7, 8)
		n.move(7, nldev.QPInit, 0)
		n.start()
		n.destroy(7)
		n.expect(nextSweep)
		if got, err := n.source.Snapshot(n.t.Context(), n.device.Index); len(got.QPs) != 1 || err != nil {
			t.Errorf("got %+v and %v", got, err)
		}
	})
}

func TestATooShortIntervalIsRefused(t *testing.T) {
	if err := DefaultConfig().Validate(); err != nil {
		t.Error(err)
	}
	if err := (Config{}).Validate(); err == nil || err.Error() != "sweep_interval: 0s is too short; use 100ms or more" {
		t.Errorf("got %v", err)
	}
}
