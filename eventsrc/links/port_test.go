package links

import (
	"slices"
	"testing"
	"time"

	"pgregory.net/rapid"

	"rdmad/event"
	"rdmad/internal/kernel/sysfs"
	"rdmad/internal/testkit/fakenode"
	"rdmad/internal/testkit/testenv"
)

func TestPortGoesDownAndComesBack(t *testing.T) {
	scenario(t, func(r *rig) {
		r.start()
		r.SetPort("ib0", 1, down, ndr)
		r.announce("+port.down ib0")
		r.start("+port.down ib0")
		r.SetPort("ib0", 1, active, ndr)
		r.announce("port.active ib0", "-port.down ib0")
	}, ib0, ib1)
}

func TestPortThatWasNeverCabledRaisesNothing(t *testing.T) {
	scenario(t, func(r *rig) {
		r.SetPort("ib0", 1, down, "10 Gb/sec (4X SDR)")
		r.start()
		r.source.PortEvent(pf0, 1, false)
		r.after(time.Hour)
	}, ib0)
}

func TestPollFindsWhatNothingAnnouncedUnlessTheCardRests(t *testing.T) {
	scenario(t, func(r *rig) {
		r.start()
		r.inv.Rest("0000:3b:00", time.Now().Add(time.Minute+time.Second))
		r.SetPort("ib0", 1, down, ndr)
		r.after(time.Minute)
		r.after(r.cfg.Interval, "+port.down ib0")
	}, ib0)
}

func TestPortWhoseQueryTheKernelLogsIsSeldomPolled(t *testing.T) {
	scenario(t, func(r *rig) {
		r.start()
		r.reboot()
		r.SetPort("roce0", 1, down, ndr)
		r.start("?port.down roce0")
		r.after(2 * confirmAfter)
		r.SetPort("roce0", 1, active, ndr)
		r.after(r.cfg.BootGrace, "+port.down roce0")
		r.after(30*r.cfg.Interval, "port.active roce0", "-port.down roce0")
	}, roce0)
}

func TestHintReadsOnlyItsOwnDevice(t *testing.T) {
	hints := map[string]func(*rig){
		"netdev": func(r *rig) {
			index, _ := r.Sys.Uint("class/net/eth0/ifindex")
			r.source.inbox.add(hint{kind: netdevChanged, ifindex: int(index)})
		},
		"log line": func(r *rig) {
			r.source.OnEvent(&event.Event{Kind: event.LinkChange, Subject: event.Subject{DeviceID: pf0}})
		},
		"counter": func(r *rig) {
			r.source.OnEvent(&event.Event{Kind: event.CounterRise, Code: "link_downed", Subject: event.Subject{DeviceID: pf0}})
		},
	}
	for name, send := range hints {
		t.Run(name, func(t *testing.T) {
			scenario(t, func(r *rig) {
				r.start()
				r.SetPort("roce0", 1, down, ndr)
				r.SetPort("ib1", 1, down, ndr)
				send(r)
				r.source.inbox.add(hint{kind: listChanged})
				r.after(5*time.Second, "+port.down roce0")
			}, roce0, ib1)
		})
	}
}

func TestLostHintsAreMadeUpFor(t *testing.T) {
	scenario(t, func(r *rig) {
		r.start()
		r.SetPort("ib0", 1, down, ndr)
		r.source.inbox.add(hint{kind: overrun})
		r.after(time.Second, "source.overrun  links", "+port.down ib0")
	}, ib0)
}

func TestFullInboxAsksToReadEverything(t *testing.T) {
	full := newInbox()
	for range 3 * maxHints {
		full.add(hint{kind: netdevChanged})
	}
	if hints, _ := full.take(); len(hints) != maxHints+1 || hints[maxHints].kind != anything {
		t.Errorf("a full inbox has %d hints, and must end by asking to read everything", len(hints))
	}
}

func TestDriversEventIsReportedAtOnceAndEndedByAReading(t *testing.T) {
	scenario(t, func(r *rig) {
		r.start()
		r.source.PortEvent(pf0, 1, false)
		r.after(0, "+port.down ib0")
		r.after(time.Second, "port.active ib0", "-port.down ib0")
	}, ib0)
}

func TestStateThatLagsBehindItsEventIsOneOutage(t *testing.T) {
	scenario(t, func(r *rig) {
		r.start()
		r.after(time.Second)
		r.source.PortEvent(pf0, 1, false)
		r.after(readingGap/2, "+port.down ib0")
		r.SetPort("ib0", 1, down, ndr)
		r.after(time.Minute)
	}, ib0)
}

func TestEventsThatComeAfterTheirOutageAreNotAnother(t *testing.T) {
	scenario(t, func(r *rig) {
		r.start()
		r.SetPort("ib0", 1, down, ndr)
		r.announce("+port.down ib0")
		r.SetPort("ib0", 1, active, ndr)
		r.source.inbox.add(hint{kind: anything})
		r.after(readingGap, "port.active ib0", "-port.down ib0")
		r.source.PortEvent(pf0, 1, false)
		r.source.PortEvent(pf0, 1, true)
		r.after(0)
		r.source.PortEvent(pf0, 1, false)
		r.after(0, "+port.down ib0")
	}, ib0)
}

// However events and readings interleave, no outage counts twice and none stays open.
func TestOutagesCountAtMostOnceAndEnd(t *testing.T) {
	testenv.Seed(t)
	rapid.Check(t, func(rt *rapid.T) {
		pause := rapid.SampledFrom([]time.Duration{0, time.Millisecond, 60 * time.Millisecond, 150 * time.Millisecond})
		type step struct {
			beforeEvent, afterEvent time.Duration
			read, event             bool
		}
		steps := rapid.SliceOfN(rapid.Custom(func(t *rapid.T) step {
			return step{pause.Draw(t, "before"), pause.Draw(t, "after"), rapid.Bool().Draw(t, "read"), rapid.Bool().Draw(t, "event")}
		}), 1, 8).Draw(rt, "steps")
		var got []string
		scenario(t, func(r *rig) {
			r.start()
			for i, s := range steps {
				r.SetPort("ib0", 1, []string{down, active}[i%2], ndr)
				if s.read {
					r.source.inbox.add(hint{kind: deviceChanged, device: pf0})
				}
				time.Sleep(s.beforeEvent)
				if s.event {
					r.source.PortEvent(pf0, 1, i%2 == 1)
				}
				time.Sleep(s.afterEvent)
			}
			got = describe(r.skip(2 * r.cfg.Interval))
		}, ib0)
		count := func(line string) int {
			return len(slices.DeleteFunc(slices.Clone(got), func(s string) bool { return s != line }))
		}
		if began := count("+port.down ib0"); began > (len(steps)+1)/2 || began-count("-port.down ib0") != len(steps)%2 {
			rt.Fatalf("%d changes gave %q", len(steps), got)
		}
	})
}

func TestPortGetsTimeToComeUpAfterAReboot(t *testing.T) {
	scenario(t, func(r *rig) {
		r.start()
		r.reboot()
		r.SetPort("ib0", 1, down, ndr)
		r.SetPort("ib1", 1, down, ndr)
		r.start("?port.down ib0", "?port.down ib1")
		r.SetPort("ib0", 1, active, ndr)
		r.announce("port.active ib0", "-port.down ib0")
		r.after(r.cfg.BootGrace, "+port.down ib1")
	}, ib0, ib1)
}

func TestPortSeenUpIsAFaultAtOnceOnANodeThatHasJustBooted(t *testing.T) {
	scenario(t, func(r *rig) {
		r.reboot()
		r.start()
		r.SetPort("ib0", 1, down, ndr)
		r.announce("+port.down ib0")
		r.start("+port.down ib0")
	}, ib0)
}

func TestFlapDuringBringUpKeepsItsGrace(t *testing.T) {
	scenario(t, func(r *rig) {
		r.reboot()
		r.transition.Store(true)
		r.start()
		r.SetPort("ib0", 1, down, ndr)
		r.announce("?port.down ib0")
		r.transition.Store(false)
		r.after(time.Minute)
		r.after(r.cfg.BootGrace, "+port.down ib0")
	}, ib0)
}

func TestShutdownExcusesOnlyWhatFollowsIt(t *testing.T) {
	scenario(t, func(r *rig) {
		r.start()
		r.SetPort("ib0", 1, down, ndr)
		r.announce("+port.down ib0")
		r.transition.Store(true)
		r.SetPort("ib1", 1, down, ndr)
		r.announce("?port.down ib1")
	}, ib0, ib1)
}

func TestOnlyInfiniBandNeedsASubnetManager(t *testing.T) {
	scenario(t, func(r *rig) {
		r.start()
		r.SetPort("roce0", 1, "2: INIT", ndr)
		r.announce("+port.down roce0")
		r.SetPort("ib1", 1, down, ndr)
		r.announce("+port.down ib1")
		r.SetPort("ib1", 1, "2: INIT", ndr)
		r.wantMessage(r.announce("+port.no_sm ib1", "-port.down ib1")[0], "INIT")
		r.SetPort("ib1", 1, active, ndr)
		r.announce("port.active ib1", "-port.no_sm ib1")
	}, roce0, ib1)
}

func TestUnusedManagedFunctionNeedsNoSubnetManager(t *testing.T) {
	scenario(t, func(r *rig) {
		r.Write("bus/pci/devices/"+pf0+"/vpd", "SMDL=SW_MNG")
		r.SetPort("ib0", 1, "2: INIT", ndr)
		r.start()
	}, ib0)
}

func TestLinkSlowerThanBefore(t *testing.T) {
	scenario(t, func(r *rig) {
		r.start()
		r.SetPort("ib0", 1, active, "200 Gb/sec (2X NDR)")
		r.wantMessage(r.announce("+port.degraded ib0")[0], "200 Gb/s (2X), below the 400 Gb/s that it had before")
		r.SetPort("ib0", 1, active, "400 Gb/sec (2X XDR)")
		r.announce("-port.degraded ib0")
		r.SetPort("ib0", 1, active, "200 Gb/sec (4X HDR)")
		r.start("+port.degraded ib0")
		r.forget("ib0", "-port.degraded ib0")
		r.start()
	}, ib0)
}

func TestRateThatADriverMakesUpForAMomentIsIgnored(t *testing.T) {
	for _, rate := range []string{"10 Gb/sec (1X QDR)", "100 Gb/sec (4X EDR)"} {
		scenario(t, func(r *rig) {
			r.SetPort("roce0", 1, active, rate)
			r.start()
			r.SetPort("roce0", 1, active, "40 Gb/sec (4X QDR)")
			r.source.inbox.add(hint{kind: anything})
			r.after(2 * readingGap)
			r.SetPort("roce0", 1, active, rate)
			r.after(time.Minute)
		}, roce0)
	}
}

func TestExpectedPorts(t *testing.T) {
	scenario(t, func(r *rig) {
		r.cfg.Expect = []Expectation{{Device: "ib0", Ports: []int{1, 2}}, {Device: "ib*", Rate: 200, Width: 4}}
		r.SetPort("ib0", 1, down, ndr)
		events := r.start("+port.down ib0", "+port.down ib0")
		r.wantMessage(events[0], "expects it to be up")
		r.wantMessage(events[1], "has none of that number")

		r.SetPort("ib1", 1, active, "200 Gb/sec (4X HDR)")
		r.announce()
		r.SetPort("ib1", 1, active, "200 Gb/sec (2X NDR)")
		r.wantMessage(r.announce("+port.degraded ib1")[0], "2 of the 4 lanes")
		r.SetPort("ib1", 1, active, ndr)
		r.announce("-port.degraded ib1")
		r.SetPort("ib1", 1, active, "100 Gb/sec (4X EDR)")
		r.wantMessage(r.announce("+port.degraded ib1")[0], "200 Gb/s that the configuration expects")
	}, ib0, ib1)
}

func TestForgottenPortIsOneThatWasNeverUp(t *testing.T) {
	scenario(t, func(r *rig) {
		r.start()
		r.SetPort("ib0", 1, down, ndr)
		r.announce("+port.down ib0")
		r.forget("ib1")
		r.forget("3b:00.0", "-port.down ib0")
		r.start()
	}, ib0, ib1)
}

func TestUnreadablePortIsBlindAndKeepsItsConditions(t *testing.T) {
	scenario(t, func(r *rig) {
		r.start()
		r.SetPort("ib0", 1, down, ndr)
		r.announce("+port.down ib0")
		r.Remove("class/infiniband/ib0/ports/1/state")
		r.SetPort("ib1", 1, down, ndr)
		r.announce("+port.down ib1", "+source.blind ib0 links")
		r.after(time.Hour)
		r.SetPort("ib0", 1, down, ndr)
		r.announce("+port.down ib0", "-source.blind ib0 links")
	}, ib0, ib1)
}

func TestHungReadStopsNoOtherDevice(t *testing.T) {
	scenario(t, func(r *rig) {
		r.Hang("class/infiniband/ib0/ports/1/state")
		r.start()
		r.after(sysfs.Timeout, "+source.blind ib0 links")
		r.SetPort("ib1", 1, down, ndr)
		r.announce("+port.down ib1")
	}, ib0, ib1)
}

func TestVirtualFunctionIsWatchedOnlyInAVirtualMachine(t *testing.T) {
	scenario(t, func(r *rig) {
		r.Link("bus/pci/devices/0000:3b:02.0/physfn", "bus/pci/devices/"+pf0)
		r.start()
		r.SetPort("pod", 1, down, ndr)
		r.SetPort("vm", 1, down, ndr)
		r.announce("+port.down vm")
		r.Unregister("pod")
		r.announce("device.removed pod")
		r.start("+port.down vm")
	}, fakenode.Device{Name: "pod", PCI: "0000:3b:02.0"}, fakenode.Device{Name: "vm", PCI: "0101:00:00.0"})
}
