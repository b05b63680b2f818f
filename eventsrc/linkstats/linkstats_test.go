package linkstats

import (
	"math"
	"slices"
	"strconv"
	"strings"
	"syscall"
	"testing"
	"time"

	"rdmad/event"
	"rdmad/inventory"
	"rdmad/policy"
)

func TestEachDriversSignals(t *testing.T) {
	const lossy, weak, storm, paused = "port.bit_errors", "port.weak_signal", "port.pause_storm critical", "port.paused"
	for name, tt := range map[string]struct {
		names []string
		rates rates
		want  string
	}{
		"mlx5 symbol errors":     {mlx5Names, rates{"rx_pcs_symbol_err_phy": 0.2}, lossy},
		"mlx5 within the limit":  {mlx5Names, rates{"rx_pcs_symbol_err_phy": 0.09, "rx_corrected_bits_phy": 5e6}, ""},
		"mlx5 raw errors":        {mlx5Names, rates{"rx_corrected_bits_phy": 2e7}, weak},
		"mlx5 CRC errors":        {mlx5Names, rates{"rx_crc_errors_phy": 50}, "counter.rise rx_crc_errors_phy"},
		"mlx5 watchdog":          {mlx5Names, rates{"tx_pause_storm_error_events": 0.1}, storm},
		"mlx5 stalled":           {mlx5Names, rates{"tx_prio3_pause_duration": 1e6, "rx_bytes_phy": 1e9}, storm},
		"mlx5 paused":            {mlx5Names, rates{"rx_prio3_pause_duration": 1e6}, paused},
		"mlx5 in a heavy incast": {mlx5Names, rates{"rx_prio3_pause_duration": 0.998e6, "tx_prio3_bytes": lineBytes / 500}, ""},
		"mlx5 flooded by peers": {mlx5Names, rates{
			"tx_prio3_pause_duration": 0.99e6, "tx_prio3_pause": 1e5, "rx_prio3_bytes": lineBytes / 1000,
			"rx_prio3_discards": 1e5, "outbound_pci_stalled_wr_events": 1,
		}, ""},
		"mlx5 congested, with an unused priority in the same buffer": {
			append([]string{"rx_prio4_bytes", "tx_prio4_pause_duration"}, mlx5Names...),
			rates{"tx_prio3_pause_duration": 0.95e6, "tx_prio4_pause_duration": 0.95e6, "rx_prio3_bytes": lineBytes / 20}, "",
		},
		"bnxt lost blocks": {bnxtNames, rates{"rx_fec_uncorrectable_blocks": 0.05}, lossy},
		"bnxt storm":       {bnxtNames, rates{"pfc_pri3_tx_duration_us": 1e6}, storm},
		"bnxt paused":      {bnxtNames, rates{"pfc_pri3_rx_duration_us": 1e6}, paused},
		"ice lost blocks":  {iceNames, rates{fecUncorrectable: 0.05}, lossy},
		"ice paused":       {iceNames, rates{"rx_priority_3_xoff.nic": 6000}, paused},
		"ice stalled":      {iceNames, rates{"tx_priority_3_xoff.nic": 6000}, storm},
		"ice congested":    {iceNames, rates{"link_xoff_rx.nic": 1e5, "tx_bytes.nic": lineBytes / 10}, ""},
		"ice idle":         {iceNames, rates{"link_xoff_rx.nic": 10}, ""},
	} {
		t.Run(name, func(t *testing.T) {
			onNode(t, tt.names, func(f *node) {
				for _, name := range tt.names {
					f.add(name, 1e12) // Old totals are no news.
				}
				f.start()
				f.setRates(tt.rates)
				var want []string
				if tt.want != "" {
					want = append(want, tt.want)
				}
				f.Expect(interval, want...)
				f.ExpectLimits()
			})
		})
	}
}

func TestARuleCountsEachDriversCorruptedPackets(t *testing.T) {
	rules, err := policy.NewRules(nil, nil)
	if err != nil {
		t.Fatal(err)
	}
	for _, d := range newDrivers() {
		name := d.stats[slices.IndexFunc(d.stats, func(s stat) bool { return s.role == corrupted })].name
		counts := func(r policy.Rule) bool {
			return r.Name == "crc-errors" && strings.Contains(r.When.String(), strconv.Quote(name))
		}
		if !slices.ContainsFunc(rules.List(), counts) {
			t.Errorf("no rule counts %s", name)
		}
	}
}

func TestDescribe(t *testing.T) {
	for name, want := range map[string]string{
		"rx_pcs_symbol_err_phy":  "data was lost",
		"tx_pfc_ena_frames_pri3": "frames by which this port paused its switch",
		"rx_crc_errors.nic":      "arrived corrupted",
	} {
		if got := Describe(name); len(got) != 1 || !strings.Contains(got[0].Meaning, want) {
			t.Errorf("%s: %+v", name, got)
		}
	}
}

func TestOnlyLastingErrorsAreCritical(t *testing.T) {
	onNode(t, mlx5Names, func(f *node) {
		f.start()
		// One burst, which an early read sees and which touches two intervals.
		f.Sleep(interval - 20*time.Second)
		f.setRates(rates{"rx_pcs_symbol_err_phy": 1e6})
		f.Sleep(5 * time.Second)
		f.trip()
		f.Expect(30*time.Second, "port.bit_errors")
		f.setRates(nil)
		f.Expect(2*interval-15*time.Second, "port.bit_errors cleared")

		f.setRates(rates{"rx_pcs_symbol_err_phy": 1})
		f.Expect(2*interval, "port.bit_errors")
		f.Expect(interval, "port.bit_errors critical")
		f.start()
		f.Expect(2*interval, "port.bit_errors critical")
		f.setRates(nil)
		f.Expect(interval, "port.bit_errors cleared")
	})
}

func TestOneStallIsAWarning(t *testing.T) {
	onNode(t, mlx5Names, func(f *node) {
		f.start()
		f.add("tx_pause_storm_error_events", 1)
		f.Expect(interval, "port.pause_storm")
		f.Expect(interval, "port.pause_storm cleared")
	})
}

func TestAStormThatBeginsLateInAnIntervalIsConfirmedSoon(t *testing.T) {
	onNode(t, mlx5Names, func(f *node) {
		f.start()
		f.setRates(rates{"tx_prio3_bytes": lineBytes})
		f.Sleep(interval - 20*time.Second)
		f.setRates(rates{"rx_prio3_pause_duration": 1e6})
		f.Expect(29 * time.Second)
		f.Expect(time.Second, "port.paused")
		f.setState(inventory.PortDown)
		if events := f.Sink.Take(); len(events) != 1 || !strings.Contains(events[0].Message, "no longer measured") {
			t.Errorf("the link went down: %+v", events)
		}
	})
}

func TestWhatComesWithABounceOrAResetIsNoFault(t *testing.T) {
	for name, upset := range map[string]func(*node){
		"seen bounce": func(f *node) {
			f.setState(inventory.PortDown)
			f.setState(inventory.PortActive)
		},
		"the kernel's count": func(f *node) { f.Write(f.Root.Netdev("eth0").Join("carrier_changes"), 2) },
		"the driver's count": func(f *node) { f.add("link_down_events_phy", 1) },
		"restarted counters": func(f *node) { f.change(func() { clear(f.totals) }) },
		"reset": func(f *node) {
			f.source.OnEvent(&event.Event{Kind: event.DeviceReset, Subject: f.Devices[0].Subject(0)})
			f.Inventory.Rest(f.Devices[0].Card, time.Now().Add(10*time.Second))
		},
	} {
		// The link takes errors for two seconds, also just when it is read.
		for _, at := range []time.Duration{time.Minute, interval - time.Second} {
			t.Run(name+" at "+at.String(), func(t *testing.T) {
				onNode(t, mlx5Names, func(f *node) {
					f.add("rx_bytes_phy", 1e9)
					f.start()
					f.Sleep(at)
					f.setRates(rates{"rx_pcs_symbol_err_phy": 1e6, "rx_crc_errors_phy": 1e4, "tx_pause_storm_error_events": 9})
					upset(f)
					f.Sleep(2 * time.Second)
					f.setRates(nil)
					f.Expect(4*interval - at - 2*time.Second)
					f.setRates(rates{"rx_pcs_symbol_err_phy": 1})
					f.Expect(interval, "port.bit_errors")
				})
			})
		}
	}
}

func TestARestingCardIsNotRead(t *testing.T) {
	onNode(t, mlx5Names, func(f *node) {
		f.Inventory.Rest(f.Devices[0].Card, time.Now().Add(time.Hour))
		f.start()
		f.trip()
		f.Sleep(59 * time.Minute)
		if stats, module := f.reads(); stats+module > 0 {
			t.Errorf("%d and %d reads", stats, module)
		}
	})
}

func TestLightIsHeldAgainstTheModulesLimits(t *testing.T) {
	const period = 5 * interval
	onNode(t, mlx5Names, func(f *node) {
		f.receive(0.5, 0.5, 0.004, 0) // Two lanes of a breakout cable are dark.
		f.start()
		f.Expect(period)
		f.receive(0.5, 0.09)
		f.Expect(period, "port.weak_signal")
		f.receive(0.5, 0.105)
		f.Expect(period)
		f.change(func() { f.powerErr = syscall.EIO })
		f.Expect(period)
		f.ExpectLimits("mlx5_0: cannot read the optical power of eth0: input/output error")
		f.receive(0.5, 0.12)
		f.Expect(period, "port.weak_signal cleared")
		f.receive(2.1)
		f.Expect(period, "port.weak_signal")
	})
}

func TestWhatHasNothingToReadIsAskedOnce(t *testing.T) {
	onNode(t, nil, func(f *node) {
		f.start()
		f.Sleep(time.Hour)
		f.ExpectLimits("mlx5_0: " + errUnknownDriver.Error())
		if stats, module := f.reads(); stats != 1 || module != 1 {
			t.Errorf("%d and %d reads", stats, module)
		}
		f.Devices[0].Driver = "rxe"
		f.start()
		f.ExpectLimits()
	})
}

func TestABondsMembersAreJudgedApart(t *testing.T) {
	onNode(t, mlx5Names, func(f *node) {
		f.port().Netdev, f.only = "bond0", "eth1"
		f.Write(f.Root.Netdev("bond0").Join("bonding/slaves"), "eth0 eth1")
		for _, member := range []string{"eth0", "eth1"} {
			f.Write(f.Root.Netdev(member).Join("operstate"), "up")
			f.Write(f.Root.Netdev(member).Join("speed"), 50000)
		}
		f.start()
		f.setRates(rates{"rx_pcs_symbol_err_phy": 0.07})
		f.Expect(interval, "port.bit_errors eth1")
		f.Write(f.Root.Netdev("eth1").Join("operstate"), "down")
		f.Expect(interval, "port.bit_errors eth1 cleared")
	})
}

func (f *node) expectReading(want Reading) {
	f.T.Helper()
	want.Subject = f.Devices[0].Subject(1)
	if got := f.source.Readings(); !slices.Contains(got, want) {
		f.T.Errorf("no reading is %+v:\n%+v", want, got)
	}
}

func TestReadingsAndEvidence(t *testing.T) {
	onNode(t, mlx5Names, func(f *node) {
		f.start()
		f.setRates(rates{"rx_prio3_pause_duration": 1e4, "rx_corrected_bits_phy": 1e3, "rx_prio3_discards": 2})
		f.Sleep(interval)
		f.expectReading(Reading{Measure: BitErrorRatio, Detail: "raw", Value: 1e-8})
		f.expectReading(Reading{Measure: Discards, Detail: "3", Value: 360})
		var evidence event.Evidence
		f.source.Collect(t.Context(), &event.Incident{Subject: f.Devices[0].Subject(1)}, &evidence)
		want := event.CounterChange{Device: "mlx5_0", Port: 1, Name: "rx_prio3_discards", Rise: 360, Total: 360}
		if !slices.Contains(evidence.Counters, want) {
			t.Errorf("the evidence is %+v", evidence.Counters)
		}
	})
}

func TestInfiniBandGivesTrafficAndRawErrors(t *testing.T) {
	onNode(t, mlx5Names, func(f *node) {
		f.port().Transport = inventory.InfiniBand
		counters := f.Root.Port("mlx5_0", 1).Join("counters")
		f.Write(counters.Join("port_xmit_data"), 1000)
		f.Write(counters.Join("port_xmit_wait"), 77)
		f.start()
		f.expectReading(Reading{Measure: Congestion, Detail: "port_xmit_wait", Value: 77})

		f.Write(counters.Join("port_xmit_data"), 0)
		f.Write(counters.Join("port_xmit_wait"), uint32(math.MaxUint32))
		f.setRates(rates{"rx_corrected_bits_phy": 2e7, "rx_pcs_symbol_err_phy": 10})
		f.Expect(5*interval, "port.weak_signal")
		f.expectReading(Reading{Measure: Bytes, Direction: Sent, Value: 4000})
		if slices.ContainsFunc(f.source.Readings(), func(r Reading) bool { return r.Measure == Congestion }) {
			t.Error("a counter that is stuck at its maximum is given as congestion")
		}
	})
}

// An Ethernet port may cost what an InfiniBand port's link counters do, which it lacks.
func TestEndlessTripsCostFewFirmwareCommands(t *testing.T) {
	const seconds = 6 * 3600
	// A module's power takes five ranges of its memory, and mlx5 two commands for each.
	const ethernetStats, infinibandStats, module = 47, 33, 10
	for transport, budget := range map[inventory.Transport]float64{inventory.RoCE: 11.0 / 30, inventory.InfiniBand: 0.06} {
		onNode(t, mlx5Names, func(f *node) {
			f.port().Transport = transport
			f.receive(0.5)
			f.start()
			for range seconds / 10 {
				f.trip()
				f.Sleep(10 * time.Second)
			}
			stats, modules := f.reads()
			commands := ethernetStats*stats + module*modules
			if transport == inventory.InfiniBand {
				commands = infinibandStats*stats + len(infinibandFiles)*seconds/int(interval.Seconds())
			}
			perSecond := float64(commands) / seconds
			t.Logf("%s: %.3f firmware commands a second", transport, perSecond)
			if perSecond > budget {
				t.Errorf("%s: the budget is %.3f", transport, budget)
			}
		})
	}
}
