package peers

import (
	"errors"
	"os"
	"path/filepath"
	"slices"
	"strings"
	"testing"
	"time"

	"rdmad/event"
	"rdmad/internal/kernel/mad"
	"rdmad/internal/kernel/nldev"
	"rdmad/internal/qp"
	"rdmad/inventory"
	"rdmad/peer"
)

func TestAStallNamesItsOwnerAndEndsWithItsFailure(t *testing.T) {
	onRail(t, Config{}, func(a, b *node) {
		connect(a, b, 20, trainer)
		b.set(func() { b.dead = true })
		a.retry(3 * time.Second)
		a.Expect(0, "qp.stalled peer_node 10.0.0.2 (node2), pid 100, 0 candidates")
		a.fail(20)
		a.fail(20)
		a.Expect(time.Second, "qp.verdict peer_node 10.0.0.2 (node2), pid 100, 0 candidates", "qp.stalled cleared")
	})
}

func TestAConnectionOutlastsRestarts(t *testing.T) {
	onRail(t, Config{}, func(a, b *node) {
		connect(a, b, 20, trainer)
		a.destroy(9) // The third node is now only a control.
		a.Start(a.Source)
		a.Start(a.Source)
		a.Sleep(2 * time.Second)
		b.set(func() { b.dead = true })
		a.retry(3 * time.Second)
		a.Expect(0, "qp.stalled peer_node 10.0.0.2 (node2), pid 100, 0 candidates")
		if !slices.Equal(a.tracked, []uint32{20}) {
			a.T.Errorf("the tracker was told of %v", a.tracked)
		}
	})
}

func TestAConnectionThatEndedWhileNobodyLookedIsNotRestored(t *testing.T) {
	for name, change := range map[string]func(*node){
		"destroyed":   func(n *node) { delete(n.qps, 20) },
		"failed":      func(n *node) { n.qps[20] = nldev.QP{State: nldev.QPErr, Peer: 20} },
		"reconnected": func(n *node) { n.qps[20] = nldev.QP{State: nldev.QPRTS, Peer: 21} },
		"rebooted":    func(n *node) { n.boot = "another" },
	} {
		onRail(t, Config{}, func(a, b *node) {
			connect(a, b, 20, trainer)
			connect(a, b, 22, trainer)
			a.Stop()
			a.set(func() { change(a) })
			a.Start(a.Source)
			a.Sleep(2 * time.Second)
			// QP 22 is unchanged. QP 9 was sleeper's, and readQP gives it to trainer.
			want := []uint32{22}
			if name == "rebooted" {
				want = nil
			}
			if !slices.Equal(a.tracked, want) {
				a.T.Errorf("%s: %v were restored, want %v", name, a.tracked, want)
			}
		})
	}
}

func TestAConnectionWhoseEndTheProbesMissedIsNotStalled(t *testing.T) {
	onRail(t, Config{}, func(a, b *node) {
		connect(a, b, 20, trainer)
		a.set(func() {
			delete(a.qps, 20)
			a.covered = time.Now()
		})
		a.destroy(21) // Losses come amid other records.
		a.Sleep(2 * sweepTime)
		b.set(func() { b.dead = true })
		a.Retried(0, 1, qp.Retransmitted)
		a.Expect(3 * time.Second)
	})
}

func TestAPortThatOpensLateGreetsItsPeers(t *testing.T) {
	onRail(t, Config{}, func(a, b *node) {
		a.set(func() { a.listenErr = mad.ErrNoFile })
		a.Start(a.Source)
		connect(a, b, 20, trainer)
		a.set(func() { a.listenErr = nil })
		a.Sleep(2 * reopenInterval)
		if got := a.Complete(0, 1, &qp.Path{PeerGID: b.addr}).PeerName; got != "node2" {
			a.T.Errorf("the peer's name is %q", got)
		}
	})
}

func TestAStallAmongSeveralOwnersNamesNone(t *testing.T) {
	onRail(t, Config{}, func(a, b *node) {
		connect(a, b, 20, trainer)
		connect(a, b, 21, sleeper)
		b.set(func() { b.dead = true })
		a.retry(3 * time.Second)
		a.Expect(0, "qp.stalled peer_node 10.0.0.2 (node2), pid 0, 2 candidates")
	})
}

func TestAProcessThatExitsAtItsErrorStillGetsAVerdict(t *testing.T) {
	onRail(t, Config{}, func(a, b *node) {
		connect(a, b, 20, trainer)
		b.destroy(20)
		a.retry(500 * time.Millisecond)
		a.destroy(20)
		a.fail(0)
		a.Expect(time.Second, "qp.verdict peer_process 10.0.0.2 (node2), pid 100, 0 candidates")
		a.Sleep(time.Minute)
		a.fail(0)
		a.Expect(time.Second, "qp.verdict unknown , pid 100, 0 candidates")
	})
}

func TestAPeerThatTimedOutAndExitedHasNotCrashed(t *testing.T) {
	onRail(t, Config{}, func(a, b *node) {
		connect(a, b, 21, trainer)
		b.destroy(21)
		b.fail(21)
		a.Sleep(time.Second)
		a.fail(21)
		a.Expect(time.Second, "qp.verdict unknown 10.0.0.2 (node2), pid 100, 0 candidates")
	})
}

func TestOnlyAKeyLetsAPeersProcessBeNamed(t *testing.T) {
	keyFile := filepath.Join(t.TempDir(), "key")
	if err := os.WriteFile(keyFile, []byte("0123456789abcdef\n"), 0o600); err != nil {
		t.Fatal(err)
	}
	for _, cfg := range []Config{{}, {KeyFile: keyFile}} {
		onRail(t, cfg, func(a, b *node) {
			connect(a, b, 20, trainer)
			b.destroy(20)
			a.Sleep(time.Second)
			a.fail(20)
			a.Sleep(time.Second)
			got := a.Sink.Take()
			if len(got) != 1 || got[0].Verdict != event.VerdictPeerProcess || strings.Contains(got[0].Message, "train") != (cfg != Config{}) {
				a.T.Errorf("with %+v, got %+v", cfg, got)
			}
		})
	}
}

func TestAKeyThatCannotBeUsedIsAnErrorThatQuotesNothing(t *testing.T) {
	if err := (Config{KeyFile: "s3cret"}).Validate(); err == nil || strings.Contains(err.Error(), "s3cret") {
		t.Errorf("Validate gave %v", err)
	}
	for _, path := range []string{filepath.Join(t.TempDir(), "s3cret"), os.DevNull} {
		if _, err := (Config{KeyFile: path}).key(); err == nil || strings.Contains(err.Error(), path) {
			t.Errorf("%s gave %v", path, err)
		}
	}
}

func TestStatusSaysWhatIsLostUntilAPortOpens(t *testing.T) {
	onRail(t, Config{}, func(a, _ *node) {
		a.Stop()
		a.set(func() { a.listenErr = mad.ErrNoFile })
		a.Devices = append(a.Devices, inventory.Device{Name: "efa_0", Index: 5, Ports: []inventory.Port{{Number: 1, Transport: inventory.EFA}}})
		a.Start(a.Source)
		a.ExpectLimits("efa_0: efa has no management datagrams, "+lost, "mlx5_0: the module ib_umad is not loaded, "+lost)
		if a.WillJudge(0, 1, event.CauseRetriesExceeded, nil) {
			a.T.Error("a failure would wait for a verdict that cannot come")
		}
		a.set(func() { a.listenErr = nil })
		a.Devices = a.Devices[:1]
		a.Sleep(2 * reopenInterval)
		a.Publish()
		a.ExpectLimits()
	})
}

func TestPortsAreLetGo(t *testing.T) {
	onRail(t, Config{}, func(a, b *node) {
		a.Devices = nil
		a.Publish()
		b.Stop()
		if _, err := b.Ping(a.T.Context(), peer.PingRequest{Count: 1}, true); !errors.Is(err, ErrNotRunning) {
			a.T.Errorf("Ping gave %v", err)
		}
		if a.conn != nil || b.conn != nil {
			a.T.Error("a port is still held")
		}
	})
}

func TestEachConnectionKnowsItsSourceGID(t *testing.T) {
	onRail(t, Config{}, func(a, b *node) {
		for _, index := range []uint8{5, 6} {
			path := &qp.Path{PeerQPN: 20, PeerGID: b.addr, SourceGIDIndex: index}
			a.observe(qp.Observation{Time: time.Now(), Kind: qp.Connected, Port: 1, QPN: uint32(index), Path: path})
			a.Sleep(time.Millisecond)
			if got, want := a.Complete(0, 1, path).SourceGID, a.readGID("", 1, index); got != want {
				t.Errorf("index %d is %v, want %v", index, got, want)
			}
		}
	})
}

func TestAProcessThatClosedItsOwnOtherEndIsNoVictim(t *testing.T) {
	for other, byPeer := range map[*event.Owner]bool{trainer: false, sleeper: true} {
		onRail(t, Config{}, func(a, _ *node) {
			for i, owner := range []*event.Owner{trainer, other} {
				qpn := uint32(20 + i)
				path := &qp.Path{PeerQPN: 41 - qpn, PeerGID: a.addr}
				a.observe(qp.Observation{Time: time.Now(), Kind: qp.Connected, Port: 1, QPN: qpn, Owner: owner, Path: path})
			}
			a.destroy(21)
			a.Sleep(time.Millisecond)
			a.fail(20)
			a.Sleep(time.Second)
			if got := a.Sink.Take(); len(got) != 1 || got[0].Verdict != event.VerdictPeerProcess || got[0].ByPeer != byPeer {
				a.T.Errorf("with the other end in %s, got %+v", other.Comm, got)
			}
		})
	}
}

func TestAPeerThatRefusedABadRequestIsNotBlamed(t *testing.T) {
	onRail(t, Config{}, func(a, b *node) {
		connect(a, b, 20, trainer)
		b.observe(qp.Observation{Time: time.Now(), Kind: qp.Failed, QPN: 20, Cause: event.CausePeerBadAccess})
		a.Sleep(time.Second)
		a.fail(20)
		a.Expect(time.Second, "qp.verdict unknown 10.0.0.2 (node2), pid 100, 0 candidates")
	})
}
