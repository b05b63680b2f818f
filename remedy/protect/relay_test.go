package protect

import (
	"net/netip"
	"testing"
	"testing/synctest"
	"time"

	"rdmad/internal/kernel/mad"
	"rdmad/peer"
)

func TestAStatementReachesTheOtherEndOnce(t *testing.T) {
	withNodes(t, func(_ *testing.T, a, b *testNode) {
		la, lb := connectPair(a, b)
		la.send(7, statusRecovering, flagSend, 1)
		pass(time.Minute)
		lb.expect("statement 5007 1")
		la.expect("")
	})
}

func TestAProcessSpeaksOnlyForItsOwnQPs(t *testing.T) {
	withNodes(t, func(t *testing.T, a, b *testNode) {
		la, lb := connectPair(a, b)
		stranger := a.connect(otherPID)
		stranger.send(7, statusRecovering, flagSend, 1)
		stranger.expect("refused 7 1")
		stranger.send(7, statusClosed, 0, 0)
		lb.expect("")
		if !a.server.Protections(1)[7].Protected {
			t.Error("another process has ended the protection")
		}

		// The thread that made the QP has ended.
		a.edit(func() { a.owners[7] = 0 })
		pass(2 * verifyInterval)
		la.send(7, statusRecovering, flagSend, 2)
		lb.expect("statement 5007 2")

		// The number has passed to another process.
		a.edit(func() { a.owners[7] = otherPID })
		pass(2 * verifyInterval)
		la.send(7, statusRecovering, flagSend, 3)
		la.expect("refused 7 3")
		lb.expect("")
	})
}

func TestAProcessThatCannotBeSeenOwnsNoQP(t *testing.T) {
	withNodes(t, func(_ *testing.T, a, _ *testNode) {
		a.edit(func() { a.owners[7], a.owners[8] = unseenPID, 0 })
		unseen := a.connect(unseenPID)
		unseen.send(7, statusRecovering, flagSend, 1)
		unseen.expect("refused 7 1")

		// The kernel gives 0 for a caller in another PID namespace, and names no owner for its QPs.
		outside := a.connect(0)
		outside.send(8, statusRecovering, flagSend, 1)
		outside.expect("refused 8 1")
	})
}

func TestAPeerSpeaksOnlyToTheQPThatIsConnectedToIt(t *testing.T) {
	withNodes(t, func(t *testing.T, a, b *testNode) {
		_, lb := connectPair(a, b)
		stranger := netip.MustParseAddr("192.0.2.9")
		for _, c := range []struct {
			name     string
			from     netip.Addr
			envelope envelope
			want     peer.Receipt
		}{
			{"another address", stranger, envelope{From: 7, To: 5007, Source: stranger.As16()}, receiptAbsent},
			{"another QP", a.addr, envelope{From: 8, To: 5007, Source: a.addr.As16()}, receiptAbsent},
			{"no such QP", a.addr, envelope{From: 7, To: 5008, Source: a.addr.As16()}, receiptAbsent},
			{"a GID that has moved", stranger, envelope{From: 7, To: 5007, Source: a.addr.As16()}, receiptUnsure},
		} {
			if got := b.server.Deliver(testPort, mad.Addr{GID: c.from}, c.envelope.parcel()); got != c.want {
				t.Errorf("%s: got receipt %d, want %d", c.name, got, c.want)
			}
		}
		lb.expect("")
	})
}

func TestAPeerIsAbsentOnceItsProcessEndsButNotOverARestart(t *testing.T) {
	withNodes(t, func(_ *testing.T, a, b *testNode) {
		la, _ := connectPair(a, b)
		b.stop()
		la.send(7, statusRecovering, flagSend, 1)
		la.expect("")
		b.start()
		pass(reconnectGrace / 2)
		la.send(7, statusRecovering, flagSend, 1)
		la.expect("")

		lb := b.connect(ownerPID)
		lb.send(5007, statusProtected, 0, 0)
		pass(reconnectGrace)
		lb.expect("statement 5007 1")
		_ = lb.conn.Close()
		synctest.Wait()
		la.send(7, statusRecovering, flagSend, 1)
		la.expect("absent 7 1")
	})
}

func TestManyQPsWaitForThePathAsOne(t *testing.T) {
	const qps, seconds = 1000, 20
	withNodes(t, func(t *testing.T, a, b *testNode) {
		la, lb := a.connect(ownerPID), b.connect(ownerPID)
		for qpn := range uint32(qps) {
			lb.send(peerOffset+qpn, statusProtected, 0, 0)
		}
		a.edit(func() { a.cut = true })
		for qpn := range uint32(qps) {
			la.send(qpn, statusRecovering, flagSend, 1)
		}
		pass(seconds * time.Second)
		a.edit(func() {
			if a.sent > seconds*int(time.Second/minProbeInterval) {
				t.Errorf("%d datagrams went to a silent peer in %d s", a.sent, seconds)
			}
			a.cut = false
		})
		pass(maxProbeInterval + sendTick + qps*100*time.Microsecond)
		if got := len(lb.take()); got != qps {
			t.Errorf("%d statements have arrived, want %d", got, qps)
		}
	})
}

func TestAPeersStatementEndsThePauseBetweenTries(t *testing.T) {
	withNodes(t, func(_ *testing.T, a, b *testNode) {
		la, lb := connectPair(a, b)
		a.edit(func() { a.cut = true })
		la.send(7, statusRecovering, flagSend, 1)
		pass(silenceLimit + sendTick/4)
		a.edit(func() { a.cut = false })
		lb.send(5007, statusRecovering, flagSend, 2)
		lb.expect("statement 5007 1")
	})
}

func TestAStatementThatIsNotRepeatedIsGivenUp(t *testing.T) {
	withNodes(t, func(_ *testing.T, a, b *testNode) {
		la, lb := connectPair(a, b)
		a.edit(func() { a.cut = true })
		la.send(7, statusFailed, flagSend, 1)
		pass(2 * statementLifetime)
		a.edit(func() { a.cut = false })
		pass(time.Second)
		lb.expect("")
	})
}

func TestStatementsOutlastAFullQueueOfNotices(t *testing.T) {
	const qps = 1000
	for _, s := range []status{statusProtected, statusRecovering, statusFailed} {
		withNodes(t, func(t *testing.T, a, b *testNode) {
			la, lb := a.connect(ownerPID), b.connectBusy(ownerPID)
			for qpn := range uint32(qps) {
				lb.send(peerOffset+qpn, statusRecovering, 0, 0)
			}
			for qpn := range uint32(qps) {
				la.send(qpn, s, flagSend, 1)
			}
			pass(time.Second)
			go lb.read()
			pass(time.Second / 2)
			if got := len(lb.take()); got != qps {
				t.Errorf("status %d: %d statements have arrived, want %d", s, got, qps)
			}
		})
	}
}

func TestAnUnsurePeerIsAskedSlowlyAndNotForEver(t *testing.T) {
	const qps = 1000
	withNodes(t, func(t *testing.T, a, b *testNode) {
		b.stop()
		la := a.connect(ownerPID)
		for qpn := range uint32(qps) {
			la.send(qpn, statusProtected, flagSend, 1)
		}
		pass(statementLifetime + time.Second)
		a.edit(func() {
			if most := qps + window*int(statementLifetime/retryInterval); a.sent <= qps || a.sent > most {
				t.Errorf("%d datagrams were sent, want over %d and at most %d", a.sent, qps, most)
			}
			a.sent = 0
		})
		pass(time.Minute)
		a.edit(func() {
			if a.sent > 0 {
				t.Errorf("%d datagrams were sent after the statements' lifetime", a.sent)
			}
		})
	})
}

func TestUnsureStatementsHoldUpNoOthers(t *testing.T) {
	withNodes(t, func(_ *testing.T, a, b *testNode) {
		la, lb := connectPair(a, b)
		busy := b.connectBusy(ownerPID)
		for qpn := uint32(100); qpn < 1100; qpn++ {
			busy.send(peerOffset+qpn, statusProtected, 0, 0)
			synctest.Wait()
			la.send(qpn, statusRecovering, flagSend, 1)
		}
		pass(time.Second)
		la.send(7, statusRecovering, flagSend, 1)
		lb.expect("statement 5007 1")
	})
}

func TestABusyLibraryLearnsOfEveryAbsentPeer(t *testing.T) {
	const qps = 1000
	withNodes(t, func(t *testing.T, a, _ *testNode) {
		la := a.connectBusy(ownerPID)
		for qpn := range uint32(qps) {
			la.send(qpn, statusRecovering, flagSend, 1)
		}
		pass(time.Second)
		go la.read()
		pass(time.Second / 2)
		if got := len(la.take()); got != qps {
			t.Errorf("%d notices have arrived, want %d", got, qps)
		}
	})
}

func TestAPeerIsNotAbsentWhileItsQPWaitsToBeVerified(t *testing.T) {
	const others = readBurst + 2*readRate*uint32(reconnectGrace/time.Second)
	withNodes(t, func(_ *testing.T, a, b *testNode) {
		b.stop()
		b.start()
		la, lb := a.connect(ownerPID), b.connect(ownerPID)
		la.send(7, statusRecovering, flagSend, 1)
		la.send(8, statusRecovering, flagSend, 1)
		for i := range others {
			lb.send(2*peerOffset+i, statusProtected, 0, 0)
		}
		lb.send(5007, statusProtected, 0, 0)
		pass(2 * retryInterval)
		la.expect("")
		lb.expect("statement 5007 1")
		pass(graceLull)
		la.expect("absent 8 1")
	})
}

func TestAUserCannotKeepTheGraceOpen(t *testing.T) {
	withNodes(t, func(_ *testing.T, a, b *testNode) {
		b.stop()
		b.start()
		la, lb := a.connect(ownerPID), b.connect(ownerPID)
		la.send(7, statusRecovering, flagSend, 1)
		for i := range uint32(maxGrace / time.Second) {
			la.expect("")
			lb.send(2*peerOffset+i, statusProtected, 0, 0)
			pass(time.Second - 10*time.Millisecond)
		}
		pass(2 * retryInterval)
		la.expect("absent 7 1")
	})
}

func TestAStatementReachesAQPOfTheSameNode(t *testing.T) {
	withNodes(t, func(_ *testing.T, a, _ *testNode) {
		a.other = a
		first, second := connectPair(a, a)
		first.send(7, statusRecovering, flagSend, 1)
		second.expect("statement 5007 1")
		second.send(5007, statusRecovering, flagSend, 2)
		first.expect("statement 7 2")
	})
}

func TestAQPThatIsConnectedToItselfGetsItsOwnStatementOnce(t *testing.T) {
	withNodes(t, func(_ *testing.T, a, _ *testNode) {
		a.other = a
		l := a.connect(ownerPID)
		l.offset = 0
		l.send(7, statusRecovering, flagSend, 1)
		pass(time.Minute)
		l.expect("statement 7 1")
	})
}
