package qps

import (
	"net/netip"
	"testing"
	"testing/synctest"
	"time"

	"github.com/google/go-cmp/cmp"
	"pgregory.net/rapid"

	"rdmad/event"
	"rdmad/internal/kernel/nldev"
	"rdmad/internal/qp"
	"rdmad/internal/testkit/testenv"
	"rdmad/inventory"
)

const (
	instant   = 10 * time.Millisecond
	tripwire  = counterInterval + instant
	nextSweep = 6 * time.Second
)

func TestRetriesExceededAreReportedInFullWithinTheTripwire(t *testing.T) {
	simulate(t, func(n *node) {
		n.ids = []nldev.CMID{{QPN: 19, Peer: netip.MustParseAddrPort("192.0.2.7:4420")}}
		n.start()
		n.connect(812, 19, 20)
		n.exhaustRetries(19)
		got := n.expect(tripwire, "lasting 19 pid 812 proof=counters scope=fabric")
		want := event.Event{
			Kind: event.QPError, Subject: n.device.Subject(1), Owner: *ownerFor(812), Lasting: true,
			QP:    event.QP{QPN: 19, QPType: "RC", QPState: "ERR", PeerQPN: 1019, Peer: "192.0.2.7:4420"},
			Proof: event.ProofCounters, Scope: event.ScopeFabric, Code: "max_retry_exceeded", Cause: event.CauseRetriesExceeded,
			Message: "queue pair (QP) 19 of u812.service (app, pid 812) failed: retries exceeded, as the peer did not answer",
		}
		if diff := cmp.Diff(want, got[0]); diff != "" {
			t.Error(diff)
		}
		n.expect(time.Minute)
		n.move(19, nldev.QPRTS, 0)
		n.expect(recheckLate+instant, "end 19")
	})
}

func TestEvidenceIsWeighed(t *testing.T) {
	disconnect := func(n *node) { n.change(func() { n.ids = []nldev.CMID{{QPN: 7, Disconnected: true}} }) }
	for name, test := range map[string]func(*node){
		"none at all": func(n *node) {
			n.failSilently(7)
			n.expect(nextSweep, "lasting 7 pid 1 proof= scope=")
		},
		"a counter does not prove a QP that was in error before": func(n *node) {
			n.tearDown(7)
			n.expect(nextSweep, "lasting 7 pid 1 proof= scope=")
			n.exhaustRetries(8)
			n.expect(nextSweep, "lasting 8 pid 2 proof=counters scope=fabric")
		},
		"a counter proves nothing on another port": func(n *node) {
			n.change(func() { n.qps[9] = nldev.QP{Number: 9, Port: 2, Type: nldev.QPTypeUD, State: nldev.QPSQE} })
			n.exhaustRetries(8)
			n.expect(tripwire, "lasting 8 pid 2 proof=counters scope=fabric", "lasting 9 pid 0 proof= scope=")
		},
		"a closed connection outweighs a counter": func(n *node) {
			n.tearDown(7)
			disconnect(n)
			n.exhaustRetries(8)
			n.expect(nextSweep, "lasting 8 pid 2 proof=counters scope=fabric")
		},
		"a later disconnect withdraws a report": func(n *node) {
			n.tearDown(7)
			n.expect(nextSweep, "lasting 7 pid 1 proof= scope=")
			disconnect(n)
			n.expect(time.Second, "end 7")
		},
		"a log line outweighs a closed connection": func(n *node) {
			n.failSilently(7)
			disconnect(n)
			n.log(7)
			got := n.expect(instant, "lasting 7 pid 1 proof=failed scope=")
			if want := "queue pair (QP) 7 of u1.service (app, pid 1) failed with the driver's code 10"; got[0].Message != want {
				n.t.Errorf("got %q, want %q", got[0].Message, want)
			}
		},
		"a named failure takes the rise for itself": func(n *node) {
			n.tearDown(7)
			n.exhaustRetries(8)
			n.log(8)
			n.expect(instant, "lasting 8 pid 2 proof=failed scope=fabric")
			n.expect(nextSweep, "lasting 7 pid 1 proof= scope=")
		},
		"probes prove a silent failure": func(n *node) {
			n.withProbes().expect(nextSweep)
			n.failSilently(7)
			n.expect(nextSweep, "lasting 7 pid 1 proof=failed scope=")
			n.tearDown(7)
			n.expect(time.Minute)
			n.destroy(7)
			n.expect(recheckLate+instant, "end 7")
		},
		"probes clear a teardown beside a failure": func(n *node) {
			n.withProbes().expect(nextSweep)
			n.tearDown(7)
			n.exhaustRetries(8)
			n.expect(time.Hour, "lasting 8 pid 2 proof=failed scope=fabric")
		},
		"a teardown ends with its connection": func(n *node) {
			n.withProbes().tearDown(7)
			n.expect(nextSweep)
			n.move(7, nldev.QPRTS, qp.Connected)
			n.failSilently(7)
			n.expect(nextSweep, "lasting 7 pid 1 proof=failed scope=")
		},
		"a teardown that is reconnected during the dump is none of the new connection's": func(n *node) {
			n.withProbes().tearDown(7)
			n.change(func() { n.afterDump = func() { n.move(7, nldev.QPRTS, qp.Connected) } })
			n.expect(time.Minute)
		},
		"a teardown that the driver refused is forgotten": func(n *node) {
			n.withProbes().move(7, nldev.QPRTS, qp.TornDown)
			n.expect(time.Minute)
			n.failSilently(7)
			n.expect(nextSweep, "lasting 7 pid 1 proof=failed scope=")
		},
		"probes prove nothing of what came before them": func(n *node) {
			n.tearDown(7)
			n.loseRecords()
			n.expect(time.Minute, "lasting 7 pid 1 proof= scope=")
		},
		"probes prove nothing once they have missed a move": func(n *node) {
			n.withProbes().expect(nextSweep)
			n.tearDown(7)
			n.loseRecords()
			n.expect(time.Minute, "lasting 7 pid 1 proof= scope=")
		},
		"a driver's word is a failure only before a teardown": func(n *node) {
			n.withProbes().expect(nextSweep)
			n.tearDown(7)
			n.move(7, nldev.QPErr, qp.Errored)
			n.move(8, nldev.QPErr, qp.Errored)
			n.tearDown(8)
			n.Flush(0)
			n.expect(instant, "lasting 8 pid 2 proof=failed scope=")
		},
		"word of a failure can come before its state": func(n *node) {
			n.log(7)
			n.expect(instant)
			n.failSilently(7)
			n.expect(tripwire, "lasting 7 pid 1 proof=failed scope=")
		},
		"a QP that works again has still failed": func(n *node) {
			n.log(7)
			n.expect(time.Minute, "brief 7 pid 1 candidates [] scope=", "end 7")
		},
		"a failure that is recovered before it is read is over": func(n *node) {
			n.withProbes().expect(nextSweep)
			n.move(7, nldev.QPErr, qp.Errored)
			n.move(7, nldev.QPReset, qp.TornDown)
			n.move(7, nldev.QPRTS, qp.Connected)
			n.expect(time.Minute, "brief 7 pid 1 candidates [] scope=", "end 7")
		},
		"so is one whose async event comes late": func(n *node) {
			n.withProbes().asyncEvent(7, qp.Failed, event.CauseFatal)
			n.expect(time.Minute, "brief 7 pid 1 candidates [] scope=", "end 7")
		},
		"an async event is told at once, and lasts if the state follows": func(n *node) {
			n.withProbes().expect(nextSweep)
			n.asyncEvent(7, qp.Failed, event.CauseFatal)
			n.expect(instant, "brief 7 pid 1 candidates [] scope=")
			n.failSilently(7)
			n.expect(time.Second, "lasting 7 pid 1 proof=failed scope=")
		},
		"late word of a recovery does not undo a teardown": func(n *node) {
			n.withProbes().expect(nextSweep)
			n.tearDown(7)
			n.pass(instant)
			n.ownerSays(7, qp.OwnerRecovered)
			n.expect(time.Minute)
		},
		"another process's QP of that number recovers nothing": func(n *node) {
			n.withProbes().expect(nextSweep)
			n.move(7, nldev.QPErr, qp.Errored)
			n.destroy(7)
			n.connect(3, 7)
			n.expect(time.Minute, "brief 7 pid 1 candidates [] scope=")
		},
		"a kernel QP belongs to the module that connected it": func(n *node) {
			n.change(func() {
				n.qps[9] = nldev.QP{Number: 9, Port: 1, Type: nldev.QPTypeRC, Creator: nldev.Creator{Kernel: "rdma_cm"}}
				n.ids = []nldev.CMID{{QPN: 9, Creator: nldev.Creator{Kernel: "nvme_rdma"}}}
			})
			n.exhaustRetries(9)
			if got := n.expect(tripwire, "lasting 9 pid 0 proof=counters scope=fabric"); got[0].Kernel != "nvme_rdma" {
				n.t.Errorf("the owner is %s", got[0].Who())
			}
		},
		"a QP that was never set up cannot fail": func(n *node) {
			n.change(func() { n.qps[9] = nldev.QP{Number: 9, Type: nldev.QPTypeRC, State: nldev.QPErr} })
			n.expect(time.Minute)
		},
		"a reused number is another QP": func(n *node) {
			n.exhaustRetries(7)
			n.expect(tripwire, "lasting 7 pid 1 proof=counters scope=fabric")
			n.connect(3, 7)
			n.tearDown(7)
			n.expect(time.Second, "end 7", "lasting 7 pid 3 proof= scope=")
		},
	} {
		t.Run(name, func(t *testing.T) {
			simulate(t, func(n *node) {
				n.connect(1, 7)
				n.connect(2, 8)
				n.start()
				test(n)
			})
		})
	}
}

func TestACleanIWARPCloseIsNoProof(t *testing.T) {
	simulate(t, func(n *node) {
		n.device.Ports[0].Transport = inventory.IWARP
		n.ids = []nldev.CMID{{QPN: 7, Disconnected: true}}
		n.withProbes().start()
		n.connect(1, 7)
		n.move(7, nldev.QPErr, qp.Errored)
		n.expect(time.Minute)
	})
}

func TestALingeringTeardownOutlastsARestart(t *testing.T) {
	simulate(t, func(n *node) {
		n.withProbes().start()
		n.connect(1, 7, 8)
		n.tearDown(7)
		n.tearDown(8)
		n.expect(2 * nextSweep)
		n.stop()
		n.connect(2, 8)
		n.failSilently(8)
		n.loseRecords()
		n.start()
		n.expect(time.Minute, "lasting 8 pid 2 proof= scope=")
	})
}

func TestTheJobThatDiesAtOnce(t *testing.T) {
	die := func(n *node) {
		n.exhaustRetries(7)
		n.destroy(7)
	}
	for name, test := range map[string]func(*node){
		"is a candidate without probes": func(n *node) {
			n.connect(1, 7)
			n.expect(nextSweep)
			die(n)
			got := n.expect(time.Minute, "brief 0 pid 0 candidates [1] scope=fabric")
			if want := "a queue pair (QP) failed: retries exceeded, as the peer did not answer; the owner may be u1.service (app, pid 1)"; got[0].Message != want {
				n.t.Errorf("got %q, want %q", got[0].Message, want)
			}
		},
		"is reported though nobody saw it": func(n *node) {
			n.connect(1, 7)
			die(n)
			n.expect(time.Second, "brief 0 pid 0 candidates [] scope=fabric")
		},
		"is named by the probes": func(n *node) {
			n.withProbes().connect(1, 7)
			n.destroy(8) // too early to be a suspect
			n.expect(nextSweep)
			die(n)
			n.expect(time.Minute, "brief 0 pid 1 candidates [] scope=fabric")
		},
		"is named if it disconnects and stays": func(n *node) {
			n.withProbes().connect(1, 7)
			n.exhaustRetries(7)
			n.tearDown(7)
			n.expect(time.Minute, "brief 0 pid 1 candidates [] scope=fabric")
		},
		"is not a bystander, if it resets its QP and stays": func(n *node) {
			n.withProbes().connect(1, 7)
			n.exhaustRetries(7)
			n.move(7, nldev.QPReset, qp.TornDown)
			n.destroy(8)
			n.expect(time.Minute, "brief 0 pid 0 candidates [1 2] scope=fabric")
		},
		"is one of two that closed": func(n *node) {
			n.withProbes().connect(1, 7)
			die(n)
			n.destroy(8)
			n.expect(time.Minute, "brief 0 pid 0 candidates [1 2] scope=fabric")
		},
		"is named once by its log line": func(n *node) {
			n.connect(1, 7)
			n.expect(nextSweep)
			die(n)
			n.log(7)
			n.expect(time.Minute, "brief 7 pid 1 candidates [] scope=fabric")
		},
		"keeps its owner when the log line is late": func(n *node) {
			n.withProbes().connect(1, 7)
			n.move(7, nldev.QPErr, qp.Errored)
			die(n)
			n.Flush(0)
			n.expect(instant, "brief 7 pid 1 candidates [] scope=fabric")
			n.log(7)
			n.expect(time.Minute, "brief 7 pid 1 candidates [] scope=fabric")
		},
		"is not hidden by another's failure": func(n *node) {
			n.withProbes().expect(nextSweep)
			n.connect(1, 7)
			die(n)
			n.exhaustRetries(8)
			n.expect(time.Minute, "lasting 8 pid 2 proof=failed scope=fabric", "brief 0 pid 0 candidates [1] scope=fabric")
		},
		"is no duplicate of a QP that is left": func(n *node) {
			n.withProbes().connect(1, 6, 7)
			n.exhaustRetries(6)
			die(n)
			n.expect(time.Minute, "lasting 6 pid 1 proof=failed scope=fabric")
		},
		"is not a QP that a dump skipped": func(n *node) {
			n.change(func() { n.skip = 8 })
			n.exhaustRetries(8)
			n.expect(time.Minute, "lasting 8 pid 2 proof=counters scope=fabric")
		},
	} {
		t.Run(name, func(t *testing.T) {
			simulate(t, func(n *node) {
				n.connect(2, 8)
				n.start()
				test(n)
			})
		})
	}
}

func TestAProcessThatStillWorksIsNotBlamedForADEVXFailure(t *testing.T) {
	simulate(t, func(n *node) {
		n.device.Driver = "mlx5"
		n.connectDEVX(2, 30, 0) // The probes have missed it.
		n.withProbes().start()
		n.connect(1, 7, 8)
		n.destroy(7)
		n.change(func() { n.unread++ })
		n.expect(time.Minute, "brief 0 pid 0 candidates [1] scope=fabric")
	})
}

// ownerSays passes on an owner's word that the kernel has borne out.
func (n *node) ownerSays(qpn uint32, kind qp.Kind) {
	reading, _ := n.directory().Find(n.t.Context(), &n.device, qpn)
	n.source.Observe(qp.Observation{
		Time: time.Now(), Kind: kind, Device: n.device.Index, QPN: qpn, Reading: &reading, Ending: qp.Recovered,
	})
}

func TestTheEndOfAFailureSaysWhichItWas(t *testing.T) {
	for want, end := range map[string]func(*node){
		"was recovered": func(n *node) {
			n.move(7, nldev.QPReset, qp.TornDown)
			n.move(7, nldev.QPRTS, qp.Connected)
		},
		"was reset by its owner": func(n *node) { n.move(7, nldev.QPReset, qp.TornDown) },
		"was closed":             func(n *node) { n.destroy(7) },
		"is gone, because its process exited": func(n *node) {
			n.change(func() { n.gone[1] = true })
			n.destroy(7)
		},
		"is gone, because its device was removed": func(n *node) { n.inv.Replace(nil, nil) },
	} {
		simulate(t, func(n *node) {
			n.withProbes().start()
			n.connect(1, 7)
			n.exhaustRetries(7)
			got := n.expect(tripwire, "lasting 7 pid 1 proof=failed scope=fabric")
			if e := got[0]; e.Peer != "198.51.100.2" || e.Port != 1 || e.Birth == 0 {
				t.Errorf("the failure lacks its peer, port or owner: %+v", e)
			}
			end(n)
			if got := n.expect(time.Second, "end 7")[0].Message; got != "queue pair (QP) 7 of u1.service (app, pid 1) "+want {
				t.Errorf("got %q, want it to end in %q", got, want)
			}
		})
	}
}

func TestAPeersBadRequestIsMarkedWhereTheEventTells(t *testing.T) {
	for driver, want := range map[string]event.Cause{"mlx5": event.CausePeerBadAccess, "bnxt_re": event.CauseRetriesExceeded} {
		simulate(t, func(n *node) {
			n.device.Driver = driver
			n.withProbes().start()
			n.connect(1, 7)
			n.failSilently(7)
			if driver == "bnxt_re" {
				n.change(func() { n.unread++ })
			}
			n.asyncEvent(7, qp.Failed, event.CausePeerBadAccess)
			n.pass(time.Second)
			got := n.sink.Take()
			if len(got) != 1 || got[0].Cause != want || got[0].ByPeer != (driver == "mlx5") {
				t.Errorf("%s: got %+v", driver, got)
			}
		})
	}
}

func TestQuickRecoveriesLeaveNothingOpen(t *testing.T) {
	simulate(t, func(n *node) {
		n.withProbes().start()
		n.connect(1, 7)
		for range 100 {
			n.pass(time.Microsecond)
			n.exhaustRetries(7)
			n.ownerSays(7, qp.OwnerFailed)
			n.expect(instant, "lasting 7 pid 1 proof=failed scope=fabric")
			n.tearDown(7)
			n.move(7, nldev.QPRTS, qp.Connected)
			n.pass(time.Microsecond)
			n.ownerSays(7, qp.OwnerRecovered)
			n.expect(instant, "end 7")
		}
		n.expect(time.Minute)
	})
}

// Whatever applications do, and however it is interleaved with the reads: no teardown
// is ever blamed, and in the end exactly the QPs that failed and still exist are open.
func TestReportsFollowTheTruth(t *testing.T) {
	type action struct {
		verb  string
		qpn   uint32
		pause time.Duration
	}
	actions := rapid.SliceOfN(rapid.Custom(func(t *rapid.T) action {
		return action{
			rapid.SampledFrom([]string{"connect", "connect", "fail", "exhaust", "tear down", "destroy"}).Draw(t, "verb"),
			rapid.Uint32Range(2, 5).Draw(t, "qpn"),
			rapid.SampledFrom([]time.Duration{0, time.Millisecond, 30 * time.Millisecond, 300 * time.Millisecond, nextSweep}).Draw(t, "pause"),
		}
	}), 1, 40)
	testenv.Seed(t)
	rapid.Check(t, func(rt *rapid.T) {
		script := actions.Draw(rt, "actions")
		driver := rapid.SampledFrom([]string{"hns", "mlx5"}).Draw(rt, "driver")
		unfixed := rapid.Bool().Draw(rt, "unfixed")
		failed, maybe := map[uint32]bool{}, map[uint32]bool{}
		guilty, open := map[int]bool{}, map[uint32]bool{}
		var events []event.Event
		synctest.Test(t, func(t *testing.T) {
			n := newNode(t)
			n.cost = 5 * time.Millisecond
			n.device.Driver, n.unfixed = driver, unfixed
			n.withProbes().start()
			for i, a := range script {
				switch q, exists := n.qps[a.qpn]; {
				case a.verb == "connect", a.verb == "destroy":
					if exists {
						n.destroy(a.qpn)
					}
					if a.verb == "connect" {
						n.connect(i+1, a.qpn)
					}
					failed[a.qpn], maybe[a.qpn] = false, false
				case !exists:
				case a.verb == "tear down":
					n.tearDown(a.qpn)
					failed[a.qpn] = false // It depends on whether a read came first.
				case q.State == nldev.QPRTS:
					n.failSilently(a.qpn)
					if a.verb == "exhaust" {
						n.exhaustRetries(a.qpn)
					}
					failed[a.qpn], maybe[a.qpn] = true, true
					guilty[q.TID] = true
				}
				n.pass(a.pause + time.Microsecond)
			}
			n.pass(2 * time.Minute)
			events = n.sink.Take()
		})
		for _, e := range events {
			if e.Lasting && e.Proof != "" && !guilty[e.PID] {
				rt.Errorf("an innocent process was blamed: %s", brief(&e))
			}
			if e.Lasting || e.Cleared {
				open[e.QPN] = e.Lasting
			}
		}
		for qpn := range uint32(6) {
			if (failed[qpn] && !open[qpn]) || (open[qpn] && !maybe[qpn]) {
				rt.Errorf("QP %d: failed is %v, and open is %v", qpn, failed[qpn], open[qpn])
			}
		}
	})
}

func TestALogLinesCodeIsNamedAsExplainTakesIt(t *testing.T) {
	for driver, name := range map[string]string{"rxe": "completion status", "mlx5": "vendor syndrome"} {
		simulate(t, func(n *node) {
			n.device.Driver = driver
			n.connect(1, 7)
			n.start()
			n.failSilently(7)
			n.log(7)
			got := n.expect(instant, "lasting 7 pid 1 proof=failed scope=")[0].Message
			if want := "queue pair (QP) 7 of u1.service (app, pid 1) failed with " + name + " 10"; got != want {
				t.Errorf("%s: got %q, want %q", driver, got, want)
			}
		})
	}
}
