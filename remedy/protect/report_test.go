package protect

import (
	"strings"
	"testing"
	"testing/synctest"
	"time"

	"rdmad/event"
)

func (n *testNode) screen(e event.Event) (planned bool) {
	e.Device, e.Source = "rxe0", "qps"
	n.server.Screen(&e)
	return e.Planned
}

func (n *testNode) events() []event.Event {
	pass(2 * gatherTime)
	return n.sink.Take()
}

func failureOf(qpn uint32) event.Event {
	return event.Event{Kind: event.QPError, QP: event.QP{QPN: qpn}, Owner: ownerOf(ownerPID), Lasting: true}
}

func TestARecoveryIsToldAndPagesNobody(t *testing.T) {
	withNodes(t, func(t *testing.T, a, b *testNode) {
		la, _ := connectPair(a, b)
		if !a.screen(failureOf(7)) || a.screen(failureOf(8)) {
			t.Error("only the protected QP's failure must be planned")
		}
		la.expect("failed 7 0")
		la.send(7, statusRecovering, flagFailed|flagTimedOut, 1)
		a.screen(event.Event{Kind: event.QPVerdict, QP: event.QP{QPN: 7, Verdict: event.VerdictPath}})
		la.send(7, statusProtected, flagRecovered, 2)
		la.send(7, statusClosed, 0, 2)

		events := a.events()
		if len(events) != 1 {
			t.Fatalf("got %+v", events)
		}
		e := events[0]
		if e.Kind != event.QPRecovered || e.Severity != 0 || e.Job != "42" || e.Peer != "192.0.2.2" ||
			e.Verdict != event.VerdictPath || e.Value != 2.5 {
			t.Errorf("got %+v", e)
		}
		if stats := a.server.Stats(); stats != (Stats{Recovered: 1, Stalled: 2500 * time.Millisecond}) {
			t.Errorf("got %+v", stats)
		}
		if len(a.observations) != 1 || a.observations[0].Cause != event.CauseRetriesExceeded {
			t.Errorf("the tracker got %+v", a.observations)
		}
	})
}

func TestAFailureThatTheOwnerGetsPagesAfterAll(t *testing.T) {
	for name, end := range map[string]func(*library){
		"the library gives up": func(l *library) { l.send(7, statusFailed, 0, 1) },
		"the error passes":     func(l *library) { l.send(7, statusUnprotected, 0, 1) },
		"the process ends":     func(l *library) { _ = l.conn.Close() },
	} {
		t.Run(name, func(t *testing.T) {
			withNodes(t, func(t *testing.T, a, b *testNode) {
				la, _ := connectPair(a, b)
				a.screen(failureOf(7))
				end(la)
				events := a.events()
				if len(events) != 1 || events[0].Planned || !events[0].Lasting || strings.Contains(events[0].Message, "\x1b") {
					t.Errorf("got %+v", events)
				}
				if a.screen(failureOf(7)) {
					t.Error("a later report of the failure is planned")
				}
			})
		})
	}
}

func TestAFailureThatEndsWhileItWaitsIsNotLeftOpen(t *testing.T) {
	withNodes(t, func(t *testing.T, a, b *testNode) {
		la, _ := connectPair(a, b)
		failure := failureOf(7)
		a.screen(failure)
		_ = la.conn.Close()
		synctest.Wait()
		a.screen(failure.End())
		if events := a.events(); len(events) != 2 || !events[0].Lasting || !events[1].Cleared {
			t.Errorf("got %+v", events)
		}
	})
}

func TestAStallOfOthersIsNotScreened(t *testing.T) {
	withNodes(t, func(t *testing.T, a, b *testNode) {
		connectPair(a, b)
		stall := event.Event{Kind: event.QPStalled, QP: event.QP{QPN: 7}}
		if a.screen(stall) {
			t.Error("a stall that may be another process's is planned")
		}
		stall.Owner = ownerOf(ownerPID)
		if !a.screen(stall) {
			t.Error("the protected process's stall is not planned")
		}
	})
}

func TestOnlyAQPThatKeepsFailingIsAWarning(t *testing.T) {
	withNodes(t, func(t *testing.T, a, _ *testNode) {
		l := a.connect(ownerPID)
		for outage := 1; outage <= repeatLimit+1; outage++ {
			if outage > repeatLimit {
				pass(repeatWindow)
			}
			for qpn := range uint32(100) {
				l.send(qpn, statusProtected, flagRecovered, 0)
			}
			events := a.events()
			if len(events) != 1 || (events[0].Severity == event.Warning) != (outage == repeatLimit) {
				t.Errorf("outage %d: got %+v", outage, events)
			}
		}
	})
}
