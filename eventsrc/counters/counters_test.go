package counters

import (
	"context"
	"os"
	"syscall"
	"testing"
	"time"

	"github.com/google/go-cmp/cmp"

	"rdmad/event"
	"rdmad/internal/kernel/nldev"
	"rdmad/internal/kernel/sysfs"
	"rdmad/internal/qp"
	"rdmad/internal/tick"
	"rdmad/inventory"
)

const (
	fast    = 250 * time.Millisecond
	calm    = 625 * time.Millisecond
	slow    = 30 * time.Second
	retries = "req_transport_retries_exceeded"
)

func TestAFailedQPIsReportedWithinOneInterval(t *testing.T) {
	onNode(t, 1, func(f *node) {
		f.start()
		f.ExpectLimits()
		f.setHW(0, retries, 2)
		f.Sleep(fast)
		want := []event.Event{{
			Time: time.Now(), Kind: event.CounterRise, Subject: f.Devices[0].Subject(1), Scope: event.ScopeFabric,
			Code: retries, Value: 2,
			Proof: event.ProofCounters, Cause: event.CauseRetriesExceeded,
			Message: retries + " rose by 2: retries exceeded, as the peer did not answer",
		}}
		if diff := cmp.Diff(want, f.Sink.Take()); diff != "" {
			f.T.Error(diff)
		}
	})
}

func TestAPortIsReadFastOnlyWhileItsQPsRetry(t *testing.T) {
	onNode(t, 1, func(f *node) {
		f.start()
		f.Sleep(5 * time.Second)
		f.expectRequests(10*time.Second, 16)

		f.setHW(0, "roce_adp_retrans", 1)
		f.Sleep(5 * time.Second)
		f.expectRequests(10*time.Second, 40)
		f.setHW(0, retries, 1)
		f.Expect(fast, "mlx5_0 counter.rise "+retries+" 1 failure")

		f.Sleep(alarmTime + 5*time.Second - fast)
		f.expectRequests(10*time.Second, 16)
		// A failure that no retry announces waits for the calm pace.
		f.setHW(0, "req_remote_access_errors", 1)
		f.Expect(calm, "mlx5_0 counter.rise req_remote_access_errors 1 failure")
	})
}

func TestAVacantDeviceIsReadSlowlyUntilItsFirstConnection(t *testing.T) {
	onNode(t, 1, func(f *node) {
		f.counts = nldev.Counts{QPs: 2, Contexts: 1}
		f.start()
		f.source.SetVacant(0, true)
		f.Sleep(5 * time.Second)
		f.expectRequests(time.Minute, 2)

		f.setHW(0, retries, 1)
		f.source.SetVacant(0, false)
		f.Expect(0, "mlx5_0 counter.rise "+retries+" 1 failure")
	})
}

func TestADeviceThatRegistersWhileRestingIsWatchedRightAfter(t *testing.T) {
	onNode(t, 1, func(f *node) {
		f.Inventory.Rest(f.Devices[0].Card, time.Now().Add(time.Second))
		f.start()
		f.Sleep(time.Second + fast)
		f.setHW(0, retries, 1)
		f.Expect(fast, "mlx5_0 counter.rise "+retries+" 1 failure")
	})
}

func TestATeardownsFlushesAreNoFailure(t *testing.T) {
	onNode(t, 1, func(f *node) {
		delete(f.hw[0], retries) // As on Linux 6.1.
		f.start()
		f.Sleep(fast)
		// The read catches the total ahead of its part.
		f.setHW(0, "req_cqe_error", 500)
		f.setHW(0, "req_cqe_flush_error", 498)
		f.Expect(fast)
		f.setHW(0, "req_cqe_flush_error", 500)
		f.Expect(time.Second)

		f.setHW(0, "req_cqe_error", 601)
		f.setHW(0, "req_cqe_flush_error", 600)
		f.Expect(2*fast, "mlx5_0 counter.rise req_cqe_error 1 failure")
		f.ExpectLimits()
	})
}

func TestRefreshHasPassedOnEachRiseOnceWhenItReturns(t *testing.T) {
	onNode(t, 1, func(f *node) {
		f.start()
		f.Sleep(fast)
		for n := range uint64(2 * failureBurst) {
			f.setHW(0, "req_cqe_error", 10*(n+1))
			f.setHW(0, "req_cqe_flush_error", 9*(n+1))
			f.source.Refresh(f.T.Context(), 0)
			want := []qp.Observation{{
				Kind: qp.CounterRose, Time: time.Now(), Port: 1,
				Cause: event.CauseErrorCompletion, Code: "req_cqe_error", Count: 1,
			}}
			if diff := cmp.Diff(want, f.takeObserved()); diff != "" {
				f.T.Fatalf("failure %d:\n%s", n, diff)
			}
		}
		f.Sleep(time.Minute)
		f.setHW(0, retries, 1)
		f.Inventory.Rest(f.Devices[0].Card, time.Now().Add(time.Hour))
		f.source.Refresh(f.T.Context(), 0)
		f.source.Refresh(f.T.Context(), 7)
		if got := f.takeObserved(); got != nil {
			f.T.Errorf("a rise was repeated, or a resting device read: %v", got)
		}
	})
}

func TestAFailureShowsAmidFlushesThatNeverPause(t *testing.T) {
	onNode(t, 1, func(f *node) {
		delete(f.hw[0], retries) // As on Linux 6.1.
		var flushes, flushesPerRead, failed uint64
		f.before = func(uint32) error {
			f.change(func() {
				flushes += flushesPerRead
				// A read catches the total a little ahead of its part, or level with it.
				f.hw[0]["req_cqe_error"] = flushes + failed + flushes/100%3
				f.hw[0]["req_cqe_flush_error"] = flushes
			})
			return nil
		}
		f.start()
		f.Sleep(fast)
		f.change(func() { flushesPerRead = 100 })
		f.Sleep(3 * time.Minute)
		f.Expect(0)
		f.change(func() { failed = 2 })
		f.Sleep(2 * time.Second)
		f.Expect(0, "mlx5_0 counter.rise req_cqe_error 2 failure")
		f.Sleep(time.Minute)
		f.Expect(0)
	})
}

func TestAFailureThatBothSidesCountIsOne(t *testing.T) {
	onNode(t, 1, func(f *node) {
		f.start()
		f.Sleep(fast)
		f.setHW(0, retries, 1)
		f.setHW(0, "req_cqe_error", 1)
		f.setHW(0, "resp_cqe_error", 1)
		f.Expect(time.Minute, "mlx5_0 counter.rise "+retries+" 1 failure")
		f.setHW(0, "resp_cqe_error", 2)
		f.Expect(time.Minute, "mlx5_0 counter.rise resp_cqe_error 1 failure")
	})
}

func TestErrorsThatMakeUpForAResetAreNotMissed(t *testing.T) {
	onNode(t, 1, func(f *node) {
		f.setHW(0, "rx_write_requests", 1e6)
		f.setHW(0, "req_cqe_error", 2)
		f.setHW(0, retries, 2)
		f.setPMA("symbol_error", 200)
		f.start()
		f.Sleep(fast)
		for _, name := range []string{"rx_write_requests", "req_cqe_error", retries} {
			f.setHW(0, name, 0)
		}
		f.Sleep(time.Second)
		f.setHW(0, "req_cqe_error", 2)
		f.setHW(0, retries, 2)
		f.Expect(2*longestDip, "mlx5_0 counter.rise "+retries+" 2 failure")

		f.setPMA("symbol_error", 0)
		f.Sleep(tick.Until(slow))
		f.setPMA("symbol_error", 120)
		f.Expect(fallPeriod, "mlx5_0 counter.rise symbol_error 120")
		f.setPMA("symbol_error", 240)
		f.Expect(slow, "mlx5_0 counter.rise symbol_error 120")
	})
}

func TestLinkErrorsDuringALongRestAreReportedAfterIt(t *testing.T) {
	onNode(t, 1, func(f *node) {
		f.start()
		f.Inventory.Rest(f.Devices[0].Card, time.Now().Add(10*time.Minute))
		f.setPMA("symbol_error", 500)
		f.Expect(11*time.Minute, "mlx5_0 counter.rise symbol_error 500")
	})
}

func TestFrozenCountersOfBnxtAreALimit(t *testing.T) {
	onNode(t, 1, func(f *node) {
		f.Devices[0].Driver, f.Devices[0].Ports[0].Transport = "bnxt_re", inventory.RoCE
		f.hw[0] = map[string]uint64{"max_retry_exceeded": 0, livePackets: 0, queriedPackets: 0}
		f.start()
		f.Sleep(time.Hour)
		f.setHW(0, livePackets, 5000)
		f.setHW(0, queriedPackets, 5000)
		f.Expect(time.Minute)
		f.ExpectLimits()
		f.setHW(0, livePackets, 9000)
		f.Expect(time.Minute)
		f.ExpectLimits("mlx5_0: the driver has stopped refreshing ports/1/hw_counters after a failed query, " +
			"so no failed queue pair (QP) shows there until bnxt_re is loaded again")
		if readings := f.source.Readings(); len(readings) != 1 {
			f.T.Errorf("traffic is among the error counters: %v", readings)
		}
	})
}

func TestOneFailureCountsOnce(t *testing.T) {
	onNode(t, 1, func(f *node) {
		f.start()
		f.Sleep(fast)
		f.setHW(0, "req_cqe_error", 1)
		f.setHW(0, retries, 1)
		f.Expect(time.Second, "mlx5_0 counter.rise "+retries+" 1 failure")
	})
}

func TestABusyFabricDoesNotFloodTheHistory(t *testing.T) {
	for _, tt := range []struct {
		name   string
		every  time.Duration
		events int
	}{
		{"roce_adp_retrans", fast, 0},
		{"local_ack_timeout_err", fast, 21},
		{"local_ack_timeout_err", 20 * time.Second, 3},
		{retries, fast, 1220},
	} {
		onNode(t, 1, func(f *node) {
			f.start()
			var total uint64
			for range 20 * time.Minute / tt.every {
				total++
				f.setHW(0, tt.name, total)
				f.Sleep(tt.every)
			}
			f.Sleep(trickle)
			events := f.Sink.Take()
			var sum uint64
			for _, e := range events {
				sum += uint64(e.Value)
			}
			if len(events) != tt.events || (sum != total && tt.events > 0) {
				f.T.Errorf("%s: %d events report %d of %d rises, want %d events", tt.name, len(events), sum, total,
					tt.events)
			}
		})
	}
}

func TestReportAddsCountersAndShowsAMisspeltOne(t *testing.T) {
	onNode(t, 1, func(f *node) {
		f.source.cfg.Report = []string{"out_of_buffer", "np_cnp_sent", "out_of_bufer"}
		f.setHW(0, "np_cnp_sent", 0)
		f.start()
		f.setHW(0, "out_of_buffer", 7)
		f.setHW(0, "np_cnp_sent", 8)
		f.Expect(fast, "mlx5_0 counter.rise out_of_buffer 7", "mlx5_0 counter.rise np_cnp_sent 8")
		f.ExpectLimits("mlx5_0: cannot read out_of_bufer in ports/1/hw_counters: file does not exist")
	})
}

func TestAResetIsNoRiseButWhatFollowsItIs(t *testing.T) {
	onNode(t, 1, func(f *node) {
		f.setPMA("symbol_error", 900)
		f.setHW(0, retries, 900)
		f.start()
		f.setPMA("symbol_error", 3)
		f.setHW(0, retries, 0)
		f.Sleep(time.Second)
		f.setHW(0, retries, 2)
		f.Expect(longestDip, "mlx5_0 counter.rise "+retries+" 2 failure")
		f.setHW(0, retries, 3)
		f.Expect(fast, "mlx5_0 counter.rise "+retries+" 1 failure")
		f.Expect(2*slow, "mlx5_0 counter.rise symbol_error 3")
	})
}

func TestADipAndItsReboundAreNoRise(t *testing.T) {
	onNode(t, 1, func(f *node) {
		f.setHW(0, retries, 900)
		f.setHW(0, "req_cqe_flush_error", 50)
		f.setHW(0, "req_cqe_error", 950)
		f.start()
		for _, value := range []uint64{900, 0, 0, 400, 400, 900} {
			f.setHW(0, retries, value)
			f.Expect(fast)
		}
		f.setHW(0, retries, 899)
		f.Expect(fast)
		f.setHW(0, retries, 901)
		f.setHW(0, "req_cqe_error", 951)
		f.Expect(time.Second, "mlx5_0 counter.rise "+retries+" 1 failure")
	})
}

func TestALinkCountersDipIsNeitherErrorsNorSaturation(t *testing.T) {
	onNode(t, 1, func(f *node) {
		for i, values := range [][2]int{{900, 15}, {0, 0}, {900, 15}, {500, 7}, {900, 15}} {
			f.setPMA("symbol_error", values[0])
			f.setPMA("local_link_integrity_errors", values[1])
			if i == 0 {
				f.start()
			}
			f.Expect(slow)
		}
	})
}

func TestABounceThatResetsTheCountersIsStillPlanned(t *testing.T) {
	onNode(t, 1, func(f *node) {
		f.setPMA("symbol_error", 900)
		f.start()
		f.setPMA("symbol_error", 400)
		f.setPMA(linkDowned, 3)
		f.Expect(2*slow, "mlx5_0 counter.rise link_downed 3", "mlx5_0 counter.rise symbol_error 400 planned")

		f.setPMA("symbol_error", 800)
		f.setPMA(linkDowned, 1)
		f.Expect(2*slow, "mlx5_0 counter.rise symbol_error 400 planned", "mlx5_0 counter.rise link_downed 1")

		f.setPMA("symbol_error", 801)
		f.Expect(slow, "mlx5_0 counter.rise symbol_error 1")
	})
}

func TestSaturationIsReportedAtEachWidthAndOutlastsARestart(t *testing.T) {
	for name, limit := range map[string]string{"local_link_integrity_errors": "15", "link_error_recovery": "255",
		"symbol_error": "65535"} {
		onNode(t, 1, func(f *node) {
			saturated := "mlx5_0 counter.saturated " + name + " " + limit
			f.start()
			f.setPMA(name, limit)
			f.Expect(slow, "mlx5_0 counter.rise "+name+" "+limit, saturated)
			f.Stop()
			f.start()
			f.Expect(slow, saturated)
			f.setPMA(name, 0)
			f.Expect(2*slow, saturated+" cleared")
			f.ExpectLimits()
			f.Stop()
			f.start()
			f.Expect(slow)
		})
	}
}

func TestLimitsEndWithTheirDevice(t *testing.T) {
	onNode(t, 1, func(f *node) {
		f.Devices[0].Managed = true
		f.start()
		f.ExpectLimits("mlx5_0: counters are not read, because firmware manages this slot")
		f.Devices = nil
		f.Publish()
		f.ExpectLimits()
	})
}

func TestAnOldTotalNeverAlarms(t *testing.T) {
	onNode(t, 2, func(f *node) {
		for _, name := range []string{"mlx5_0", "mlx5_1"} {
			f.write(name+"/ports/1/counters/excessive_buffer_overrun_errors", 15)
		}
		f.setPMA("symbol_error", 5000)
		f.start()
		f.Expect(slow)
		f.ExpectLimits("mlx5_0, mlx5_1: stuck at the maximum in ports/1/counters: excessive_buffer_overrun_errors")

		f.Stop()
		f.setPMA("symbol_error", 9000)
		f.start()
		f.Expect(slow)

		// The driver is reloaded, and the device registers anew.
		f.change(func() { f.Devices[0].Index, f.hw[7] = 7, map[string]uint64{retries: 40} })
		f.setPMA("symbol_error", 20000)
		f.Publish()
		f.Expect(slow)
	})
}

func TestARenamedDeviceKeepsItsBaselineAndItsConditions(t *testing.T) {
	onNode(t, 1, func(f *node) {
		f.start()
		f.setPMA("link_error_recovery", 255)
		f.Sleep(slow)
		began := f.Sink.Take()[1]
		if err := os.Rename(f.path("mlx5_0"), f.path("ibp1s0")); err != nil {
			f.T.Fatal(err)
		}
		f.Devices[0].Name = "ibp1s0"
		f.Publish()
		f.ExpectLimits("ibp1s0: stuck at the maximum in ports/1/counters: link_error_recovery")
		f.write("ibp1s0/ports/1/counters/symbol_error", 4)
		f.Expect(slow, "ibp1s0 counter.rise symbol_error 4")
		f.write("ibp1s0/ports/1/counters/link_error_recovery", 0)
		f.Sleep(2 * slow)
		if ended := f.Sink.Take(); len(ended) != 1 || !ended[0].Cleared || ended[0].ConditionKey() != began.ConditionKey() {
			f.T.Errorf("got %v, want the end of %v", ended, began.ConditionKey())
		}
	})
}

func TestALinkBounceMarksItsErrorsAsPlanned(t *testing.T) {
	onNode(t, 1, func(f *node) {
		f.start()
		for _, state := range []inventory.PortState{inventory.PortDown, inventory.PortActive} {
			f.Devices[0].Ports[0].State = state
			f.Publish()
			f.Sleep(time.Second)
		}
		f.setPMA("symbol_error", 400)
		f.setPMA(linkDowned, 1)
		f.Expect(slow, "mlx5_0 counter.rise symbol_error 400 planned", "mlx5_0 counter.rise link_downed 1 planned")

		// Nothing else has seen this bounce.
		f.setPMA("symbol_error", 800)
		f.setPMA(linkDowned, 2)
		f.Expect(slow, "mlx5_0 counter.rise symbol_error 400 planned", "mlx5_0 counter.rise link_downed 1")

		f.setPMA("symbol_error", 801)
		f.Expect(slow, "mlx5_0 counter.rise symbol_error 1")
	})
}

func TestFirmwareManagedFunctionsAreNeverRead(t *testing.T) {
	onNode(t, 1, func(f *node) {
		f.Devices[0].Managed = true
		f.start()
		f.Sleep(time.Hour)
		if n, readings := f.takeRequests(0), f.source.Readings(); n != 0 || readings != nil {
			f.T.Errorf("%d requests, and readings %v", n, readings)
		}
		f.ExpectLimits("mlx5_0: counters are not read, because firmware manages this slot")
	})
}

func TestPollingFollowsTheDevice(t *testing.T) {
	for name, tt := range map[string]struct {
		prepare  func(*node)
		requests int
	}{
		"busy":    {func(*node) {}, 96},
		"resting": {func(f *node) { f.Inventory.Rest(f.Devices[0].Card, time.Now().Add(time.Hour)) }, 0},
		"uncabled": {func(f *node) {
			f.counts, f.Devices[0].Ports[0].State = nldev.Counts{QPs: 2}, inventory.PortDown
		}, 2},
		"with no failure counters": {func(f *node) { f.Devices[0].Driver = "efa" }, 2},
		"slow to answer": {func(f *node) {
			f.before = func(uint32) error { time.Sleep(time.Second); return nil }
		}, 13},
	} {
		onNode(t, 1, func(f *node) {
			tt.prepare(f)
			f.start()
			f.Sleep(fast) // A second read confirms the first.
			f.takeRequests(0)
			f.Sleep(time.Minute)
			if got := f.takeRequests(0); got != tt.requests {
				f.T.Errorf("%s: %d requests a minute, want %d", name, got, tt.requests)
			}
			f.Stop()
			f.Sleep(time.Second)
		})
	}
}

func TestOneUnreadableFileStopsNothingAndIsNeverZero(t *testing.T) {
	onNode(t, 1, func(f *node) {
		f.setPMA("symbol_error", 700)
		f.start()
		f.setPMA("symbol_error", "N/A (no PMA)")
		f.setPMA("link_error_recovery", 1)
		f.Expect(slow, "mlx5_0 counter.rise link_error_recovery 1")
		f.ExpectLimits(`mlx5_0: cannot read symbol_error in ports/1/counters: "N/A (no PMA)" is not a number`)
		for _, r := range f.source.Readings() {
			if r.Name == "symbol_error" {
				f.T.Errorf("an unreadable counter has the reading %v", r.Value)
			}
		}
		f.setPMA("symbol_error", 702)
		f.Expect(slow, "mlx5_0 counter.rise symbol_error 2")
		f.ExpectLimits()
	})
}

func TestAWrongPathIsNotSilent(t *testing.T) {
	onNode(t, 2, func(f *node) {
		f.hw[0], f.Devices[1].Driver = nil, "siw"
		f.Devices[1].Ports[0].Transport = inventory.IWARP
		if err := os.RemoveAll(f.path("mlx5_0")); err != nil {
			f.T.Fatal(err)
		}
		f.start()
		f.ExpectLimits(
			"mlx5_0: ports/1/counters is missing, or has no known error counter",
			"mlx5_0: ports/1/hw_counters is missing, or has no known error counter",
			"mlx5_1: the driver has no known error counters")
	})
}

func TestFilesStandInForNetlinkAndFailuresAreRetriedRarely(t *testing.T) {
	onNode(t, 1, func(f *node) {
		f.before = func(uint32) error { return syscall.EMSGSIZE }
		f.write("mlx5_0/ports/1/hw_counters/"+retries, 5)
		f.start()
		f.write("mlx5_0/ports/1/hw_counters/"+retries, 6)
		f.Expect(calm, "mlx5_0 counter.rise "+retries+" 1 failure")
		f.Sleep(5 * time.Minute)
		if got := f.takeRequests(0); got > 6 {
			f.T.Errorf("netlink was tried %d times", got)
		}
	})
}

func TestDeviceLevelCountersAreRead(t *testing.T) {
	onNode(t, 1, func(f *node) {
		f.Devices[0].Driver, f.Devices[0].Ports[0].Transport = "efa", inventory.EFA
		f.setHW(0, "rx_drops", 0)
		f.write("mlx5_0/hw_counters/no_completion_cmds", 0)
		f.start()
		f.write("mlx5_0/hw_counters/no_completion_cmds", 1)
		f.Expect(slow, "mlx5_0 counter.rise no_completion_cmds 1")
		f.ExpectLimits("mlx5_0: no counter of this driver shows a failed queue pair (QP)")
	})
}

func TestAHungReadBlindsOnlyItsDevice(t *testing.T) {
	onNode(t, 2, func(f *node) {
		release := make(chan struct{})
		f.before = func(device uint32) error {
			if device == 0 {
				<-release
			}
			return nil
		}
		f.start()
		f.setHW(1, retries, 1)
		f.Expect(fast, "mlx5_1 counter.rise "+retries+" 1 failure")
		f.Expect(sysfs.Timeout, "mlx5_0 source.blind counters 0")
		f.Expect(time.Minute)
		if got := f.takeRequests(0); got != 1 {
			f.T.Errorf("%d reads piled up", got)
		}
		close(release)
		f.Expect(time.Minute, "mlx5_0 source.blind counters 0 cleared")
	})
}

func TestABlindDeviceThatIsRemovedIsNotSeenAgain(t *testing.T) {
	onNode(t, 1, func(f *node) {
		f.Describe = func(e *event.Event) string { return e.Message }
		f.Devices[0].Transient = true
		f.source.dial = func() (kernel, error) { return nil, syscall.EIO }
		f.start()
		f.Expect(time.Second, "the counters source cannot see: input/output error planned")
		f.Devices = nil
		f.Publish()
		f.Expect(0, "the device was removed cleared")
	})
}

func TestEvidenceHasTheCardsRecentRisesMostTellingFirst(t *testing.T) {
	onNode(t, 2, func(f *node) {
		f.setHW(0, "out_of_sequence", 100)
		f.start()
		f.setHW(0, "out_of_sequence", 109)
		f.setPMA("symbol_error", 2)
		f.setHW(1, retries, 1)
		f.Sleep(recentPeriod)
		collect := func() []event.CounterChange {
			var evidence event.Evidence
			f.source.Collect(context.Background(), &event.Incident{Subject: f.Devices[0].Subject(1)}, &evidence)
			return evidence.Counters
		}
		want := []event.CounterChange{
			{Device: "mlx5_0", Port: 1, Name: "symbol_error", Rise: 2, Total: 2},
			{Device: "mlx5_0", Port: 1, Name: "out_of_sequence", Rise: 9, Total: 109},
		}
		if diff := cmp.Diff(want, collect()); diff != "" {
			f.T.Error(diff)
		}
		f.Sleep(recentPeriod)
		if old := collect(); old != nil {
			f.T.Errorf("old rises are still evidence: %v", old)
		}
	})
}

func TestValidateNamesTheKey(t *testing.T) {
	for want, cfg := range map[string]Config{
		"interval: 0s is too short; use 10ms or more": {},
		"slow_interval: 1s is shorter than interval; use 2s or more": {Interval: 2 * time.Second,
			SlowInterval: time.Second},
		`report: "../x" is not a counter; use a name that rdma statistic show prints`: {Interval: fast, SlowInterval: slow, Report: []string{"../x"}},
	} {
		if err := cfg.Validate(); err == nil || err.Error() != want {
			t.Errorf("got %v, want %s", err, want)
		}
	}
	if err := DefaultConfig().Validate(); err != nil {
		t.Error(err)
	}
}

func TestRetriesArePassedOnWithinOneInterval(t *testing.T) {
	onNode(t, 1, func(f *node) {
		got := make(chan qp.Retries, 10)
		f.source.OnRetries(func(_ uint32, _ int, retries qp.Retries) { got <- retries })
		f.start()
		f.setHW(0, "local_ack_timeout_err", 1)
		f.Sleep(fast)
		f.setHW(0, "rnr_nak_retry_err", 1)
		f.Sleep(10 * fast)
		if len(got) != 2 || <-got != qp.Retransmitted || <-got != qp.Refused {
			f.T.Error("want one call for the timeout, and then one for the refusal")
		}
	})
}
