package peer

import (
	"cmp"
	"fmt"
	"slices"
	"strings"
	"testing"
	"time"

	"rdmad/event"
)

const (
	localLink   = event.VerdictLocalLink
	peerLink    = event.VerdictPeerLink
	peerNode    = event.VerdictPeerNode
	peerProcess = event.VerdictPeerProcess
	path        = event.VerdictPath
	undecidable = event.VerdictUnknown
)

// A scene is a flow from machine a to machine b on rail 0, with c and any others standing by.
type scene struct {
	*fabric
	a, b, c *machine
	flow    *flow
}

// newScene runs prepare before the machines meet.
func newScene(seed uint64, machines, rails int, prepare func(*scene)) *scene {
	f := newFabric(seed, machines, rails, func(f *fabric) {
		f.infiniBand = seed%2 == 1
		if seed%3 == 1 {
			f.key = []byte("a secret of the whole cluster")
		}
	})
	s := &scene{fabric: f, a: f.machines[0], b: f.machines[1], c: f.machines[len(f.machines)-1]}
	if prepare != nil {
		prepare(s)
	}
	f.acquaint()
	s.flow = f.connect(s.a.ports[0], s.b.ports[0])
	f.run(time.Second + time.Duration(f.random.IntN(100))*step)
	return s
}

// findings returns all that a says now.
func (s *scene) findings() []Finding {
	findings := slices.Clone(s.a.judged)
	for _, trouble := range s.a.node.Troubles() {
		findings = append(findings, trouble.Finding)
	}
	return findings
}

// A fault breaks the flow. Its verdicts are those that are true of it.
type fault struct {
	name     string
	verdicts []event.Verdict
	inject   func(*scene)
}

func is(verdicts ...event.Verdict) []event.Verdict { return verdicts }

func (m *machine) die() {
	m.node = nil
	for _, p := range m.ports {
		p.cut()
	}
}

var faults = []fault{
	{"local cut", is(localLink), func(s *scene) { s.a.ports[0].cut() }},
	{"local deaf", is(localLink), func(s *scene) { s.a.ports[0].lossIn = 1 }},
	{"local mute", is(localLink), func(s *scene) { s.a.ports[0].lossOut = 1 }},
	{"local down", is(localLink), func(s *scene) { s.a.view[0].Up = false }},
	{"local GID", is(localLink), func(s *scene) { s.a.view[0].Addrs = nil }},
	{"peer cut", is(peerLink), func(s *scene) { s.b.ports[0].cut() }},
	{"peer deaf", is(peerLink), func(s *scene) { s.b.ports[0].lossIn = 1 }},
	{"peer mute", is(peerLink), func(s *scene) { s.b.ports[0].lossOut = 1 }},
	{"peer down", is(peerLink), func(s *scene) { s.b.view[0].Up = false }},
	{"peer GID", is(peerLink), func(s *scene) { s.b.view[0].Addrs = nil }},
	{"peer dead", is(peerNode), func(s *scene) { s.b.die() }},
	{"peer process", is(peerProcess), func(s *scene) { s.flow.receiver.close(QPEnded) }},
	{"blocked", is(path), func(s *scene) { s.block(s.a.ports[0], s.b.ports[0], 1) }},
	{"small MTU", is(path), func(s *scene) { s.b.ports[0].smallMTU = true }},
}

// retryStyles are those of perftest on Soft-RoCE, of ibv_rc_pingpong, and of NCCL.
var retryStyles = []struct {
	timeout time.Duration
	retries int
}{{70 * time.Millisecond, -1}, {70 * time.Millisecond, 7}, {4300 * time.Millisecond, 7}}

func (s *scene) retryLike(style int) {
	s.flow.timeout, s.flow.retries = retryStyles[style].timeout, retryStyles[style].retries
}

func TestEverySingleFaultGetsItsVerdictInTime(t *testing.T) {
	for _, fault := range faults {
		t.Run(fault.name, func(t *testing.T) {
			for seed := range uint64(36) {
				s, style := newScene(seed, 3+int(seed%4), 2, nil), int(seed/12)
				s.retryLike(style)
				fault.inject(s)
				if !s.runUntil(time.Minute, func() bool { return len(s.findings()) > 0 }) {
					t.Fatalf("seed %d: no finding", seed)
				}
				limit := 2500 * time.Millisecond
				// Until its retransmission is lost too, a large packet may have been lost by chance.
				if fault.name == "small MTU" {
					limit += s.flow.timeout
				}
				if delay := s.now.Sub(s.flow.firstRetransmit); delay > limit {
					t.Errorf("seed %d: the verdict took %v", seed, delay)
				}
				// A QP that fails before the first pings may have met a short outage.
				tooQuick := fault.name == "small MTU" && style == 1
				s.runUntil(40*time.Second, func() bool {
					for _, got := range s.findings() {
						if got.Verdict != fault.verdicts[0] && (!tooQuick || got.Verdict != undecidable) {
							t.Fatalf("seed %d: got %+v", seed, got)
						}
					}
					return false
				})
				if failed := s.flow.sender.state == QPTimedOut; failed != (len(s.a.judged) == 1) {
					t.Errorf("seed %d: failed is %v, with the verdicts %+v", seed, failed, s.a.judged)
				}
			}
		})
	}
}

// A healthy fabric is silent, so a witness has had nothing to do for a long time.
func TestWitnessThatWasIdleCountsEveryAnswer(t *testing.T) {
	for _, fault := range faults {
		s := newScene(0, 3, 2, nil)
		s.run(time.Minute)
		for _, m := range s.machines {
			m.delay = TickInterval / 2
		}
		s.retryLike(0)
		fault.inject(s)
		s.runUntil(5*time.Second, func() bool { return len(s.findings()) > 0 })
		if got := s.findings(); len(got) != 1 || got[0].Verdict != fault.verdicts[0] || s.c.node.Stats().Repeated > 0 {
			t.Errorf("%s: got %+v, and the witness has %+v", fault.name, got, s.c.node.Stats())
		}
	}
}

func TestStallIsFoundBesideOtherTraffic(t *testing.T) {
	for _, fault := range faults {
		for style := range retryStyles {
			s := newScene(uint64(style), 4, 2, nil)
			s.connect(s.a.ports[0], s.c.ports[0]).retries = 0
			s.connect(s.a.ports[0], s.b.ports[0]).idle = true
			s.retryLike(style)
			s.flow.retries = -1
			s.run(time.Second)
			fault.inject(s)
			found := func() bool {
				return slices.ContainsFunc(s.a.node.Troubles(), func(got Trouble) bool {
					return got.Verdict == fault.verdicts[0] && slices.Contains(got.QPs, s.flow.sender.qp)
				})
			}
			if !s.runUntil(20*time.Second, found) {
				t.Errorf("%s, style %d: got %+v", fault.name, style, s.findings())
			}
		}
	}
}

// complications come on top of a fault, and may leave it undecidable.
var complications = []struct {
	name            string
	prepare, inject func(*scene)
}{
	{name: "none"},
	{name: "no daemon on the peer", prepare: func(s *scene) { s.b.node = nil }},
	{name: "no daemon on the control", prepare: func(s *scene) { s.c.node = nil }},
	{name: "no other daemon", prepare: func(s *scene) { s.b.node, s.c.node = nil, nil }},
	{name: "peer's daemon stopped", inject: func(s *scene) { s.b.node = nil }},
	{name: "peer's daemon restarted", inject: func(s *scene) { s.b.startDaemon() }},
	{name: "control dead", inject: func(s *scene) { s.c.die() }},
	{name: "control cut", inject: func(s *scene) { s.c.ports[0].cut() }},
	{name: "control lossy", inject: func(s *scene) { s.c.ports[0].lossIn = 0.3 }},
	{name: "control blocked", inject: func(s *scene) { s.block(s.a.ports[0], s.c.ports[0], 1) }},
	{name: "own other rail cut", inject: func(s *scene) { s.a.ports[len(s.a.ports)-1].cut() }},
	{name: "other rail blocked", inject: func(s *scene) { s.block(s.a.ports[1], s.b.ports[1], 1) }},
	{name: "busy peer", inject: func(s *scene) { s.b.delay = 300 * time.Millisecond }},
}

func TestNoMixOfFaultsGetsAWrongVerdict(t *testing.T) {
	var runs, decided int
	for seed := range uint64(len(faults) * len(complications) * 6) {
		fault := faults[seed/6%uint64(len(faults))]
		complication := complications[seed/6/uint64(len(faults))]
		s := newScene(seed, 3+int(seed%4), 2, complication.prepare)
		s.retryLike(s.random.IntN(len(retryStyles)))
		if complication.inject != nil {
			complication.inject(s)
		}
		fault.inject(s)
		allowed := append(is(undecidable), fault.verdicts...)
		// A port that reaches neither of its two peers, which reach each other, has lost its link.
		if fault.name == "blocked" && complication.name == "control blocked" && len(s.machines) == 3 {
			allowed = append(allowed, localLink)
		}
		healAt := s.now.Add(time.Duration(s.random.IntN(4000)) * step)
		var last Finding
		s.runUntil(45*time.Second, func() bool {
			if seed%5 == 0 && s.now.After(healAt) {
				s.heal()
			}
			for _, last = range s.findings() {
				if !slices.Contains(allowed, last.Verdict) {
					t.Errorf("seed %d, %s, %s: got %+v", seed, fault.name, complication.name, last)
					return true
				}
			}
			return false
		})
		runs++
		if cmp.Or(last.Verdict, undecidable) != undecidable {
			decided++
		}
	}
	t.Logf("%d of %d were decided", decided, runs)
	if decided < runs*3/4 {
		t.Errorf("only %d of %d were decided", decided, runs)
	}
}

func TestScantEvidenceDecidesOnlyWhatItCan(t *testing.T) {
	for _, tt := range []struct {
		name            string
		machines, rails int
		prepare, inject func(*scene)
		verdict         event.Verdict
		suspect, says   string
	}{
		{"two nodes", 2, 2, nil, func(s *scene) { s.b.ports[0].cut() }, undecidable, "", "answers on another rail"},
		{"whole rail", 6, 2, nil, func(s *scene) {
			for _, m := range s.machines {
				m.ports[0].cut()
			}
		}, undecidable, "", "may be theirs"},
		{"no daemon", 3, 2, func(s *scene) { s.b.node = nil }, func(s *scene) { s.b.die() }, undecidable, "10.0.0.2", "its link from its node"},
		{"never answered", 3, 2, func(s *scene) { s.b.die() }, func(*scene) {}, undecidable, "", "never has"},
		{"one rail", 3, 1, nil, func(s *scene) { s.b.die() }, peerNode, "node1", "only port"},
		{"one rail, own link", 5, 1, nil, func(s *scene) { s.a.ports[0].cut() }, localLink, "node0/10.0.0.1", "3 other peers"},
		{"process with no daemon", 3, 2, func(s *scene) { s.b.node = nil }, func(s *scene) { s.flow.receiver.close(QPEnded) }, undecidable, "", "no rdmad"},
	} {
		t.Run(tt.name, func(t *testing.T) {
			s := newScene(0, tt.machines, tt.rails, tt.prepare)
			tt.inject(s)
			s.run(5 * time.Second)
			got := s.findings()
			if len(got) != 1 || got[0].Verdict != tt.verdict || got[0].Suspect != tt.suspect || !strings.Contains(got[0].Evidence, tt.says) {
				t.Errorf("got %+v, want %s on %q, saying %q", got, tt.verdict, tt.suspect, tt.says)
			}
		})
	}
}

func TestLossIsMeasuredAndPlaced(t *testing.T) {
	for _, share := range []float64{0.05, 0.1, 0.3} {
		for _, fault := range []fault{
			{"local", is(localLink), func(s *scene) { s.a.ports[0].lossIn, s.a.ports[0].lossOut = share, share }},
			{"peer", is(peerLink), func(s *scene) { s.b.ports[0].lossIn, s.b.ports[0].lossOut = share, share }},
			{"path", is(path), func(s *scene) { s.block(s.a.ports[0], s.b.ports[0], share) }},
		} {
			t.Run(fmt.Sprint(fault.name, share), func(t *testing.T) {
				placed := 0
				for seed := range uint64(20) {
					s := newScene(seed, 3+int(seed%3), 2, nil)
					fault.inject(s)
					var got Trouble
					s.runUntil(30*time.Second, func() bool {
						for _, got = range s.a.node.Troubles() {
							if got.Verdict != fault.verdicts[0] && got.Verdict != undecidable {
								t.Fatalf("seed %d: got %+v", seed, got)
							}
						}
						return false
					})
					if want := 1 - (1-share)*(1-share); got.Symptom != Lossy || got.Loss < want/3 || got.Loss > want*2 {
						t.Errorf("seed %d: got %+v, want a loss of %.2f", seed, got, want)
					}
					if got.Verdict != undecidable {
						placed++
					}
					s.heal()
					if !s.runUntil(30*time.Second, func() bool { return len(s.findings()) == 0 }) {
						t.Errorf("seed %d: after the loss ended, %+v", seed, s.findings())
					}
				}
				if placed < 19 {
					t.Errorf("only %d of 20 were placed", placed)
				}
			})
		}
	}
}

func TestWhatIsNoFaultRaisesNothing(t *testing.T) {
	// Congestion makes a port retransmit now and then, while its QPs move on.
	congest := func(s *scene) { s.a.ports[0].retransmitted = true }
	for name, everySecond := range map[string]func(*scene){
		"congestion":             congest,
		"late peer":              func(s *scene) { s.b.delay = time.Second; congest(s) },
		"idle QP":                func(s *scene) { s.flow.idle = true; s.connect(s.a.ports[0], s.c.ports[0]); congest(s) },
		"slow receiver":          func(s *scene) { s.flow.slowReceiver = true; s.connect(s.a.ports[0], s.c.ports[0]); congest(s) },
		"idle QP to a dead peer": func(s *scene) { s.flow.idle = true; s.b.die() },
		"short outages": func(s *scene) {
			s.b.ports[0].cut()
			s.run(300 * time.Millisecond)
			s.heal()
			s.run(5 * time.Second)
		},
	} {
		t.Run(name, func(t *testing.T) {
			for seed := range uint64(6) {
				s := newScene(seed, 3, 2, nil)
				for range 20 {
					everySecond(s)
					if s.runUntil(time.Second, func() bool { return len(s.findings()) > 0 }) {
						t.Fatalf("seed %d: got %+v", seed, s.findings())
					}
				}
			}
		})
	}
}

func TestIdleQPThatOutlivesItsPeerIsNotStalledByCongestion(t *testing.T) {
	for seed := range uint64(6) {
		s := newScene(seed, 3, 2, nil)
		s.connect(s.a.ports[0], s.c.ports[0])
		s.flow.idle = true
		for second := range 30 {
			if second == 3 {
				s.flow.receiver.close(QPEnded)
			}
			s.a.ports[0].retransmitted = true
			if s.runUntil(time.Second, func() bool { return len(s.findings()) > 0 }) {
				t.Fatalf("seed %d: got %+v", seed, s.findings())
			}
		}
	}
}

func TestOneLostPacketIsNoSmallMTU(t *testing.T) {
	for seed := range uint64(6) {
		s := newScene(seed, 3, 2, nil)
		s.connect(s.a.ports[0], s.c.ports[0])
		s.retryLike(2)
		s.b.ports[0].smallMTU = true
		s.run(2 * step)
		s.heal()
		for range 20 {
			s.a.ports[0].retransmitted = true
			if s.runUntil(500*time.Millisecond, func() bool { return len(s.findings()) > 0 }) {
				t.Fatalf("seed %d: got %+v", seed, s.findings())
			}
		}
	}
}

// Each QP retransmits one timeout after its own loss, when the link has long been back.
func TestQPsThatWaitOutAFlapAreNotStalled(t *testing.T) {
	for seed := range uint64(10) {
		s := newScene(seed, 3, 2, nil)
		s.retryLike(2)
		s.b.ports[0].cut()
		for range 30 {
			s.connect(s.a.ports[0], s.b.ports[0]).timeout = s.flow.timeout
			s.run(100 * time.Millisecond)
		}
		s.heal()
		if s.runUntil(20*time.Second, func() bool { return len(s.findings()) > 0 }) {
			t.Errorf("seed %d: got %+v", seed, s.findings())
		}
	}
}

func TestEachOfManyQPsThatASmallMTUFailsGetsItsVerdict(t *testing.T) {
	s := newScene(0, 3, 2, nil)
	s.flow.close()
	for range 3 * maxAudits {
		fl := s.connect(s.a.ports[0], s.b.ports[0])
		fl.timeout, fl.retries = 500*time.Millisecond, 7
	}
	s.b.ports[0].smallMTU = true
	s.run(10 * time.Second)
	if len(s.a.judged) != 3*maxAudits || slices.ContainsFunc(s.a.judged, func(f Finding) bool { return f.Verdict != path }) {
		t.Errorf("got %+v", s.a.judged)
	}
}

func TestQPThatGoesIdleAfterRetransmissionsIsNotStalled(t *testing.T) {
	for seed := range uint64(40) {
		s := newScene(seed, 3, 2, func(s *scene) {
			if seed%4 == 0 {
				s.b.node = nil
			}
		})
		s.runUntil(time.Second+time.Duration(seed)*3*step, func() bool {
			s.a.ports[0].retransmitted = true
			return false
		})
		s.flow.idle = true
		if s.runUntil(30*time.Second, func() bool { return len(s.findings()) > 0 }) {
			t.Errorf("seed %d: got %+v", seed, s.findings())
		}
	}
}

func TestIdleQPIsNotStalledByAnothersFailure(t *testing.T) {
	s := newScene(0, 3, 2, nil)
	s.connect(s.a.ports[0], s.b.ports[0]).idle = true
	s.retryLike(1)
	s.b.die()
	if s.runUntil(time.Minute, func() bool { return len(s.a.node.Troubles()) > 0 }) {
		t.Errorf("got %+v", s.a.node.Troubles())
	}
}

func TestStallEndsWithItsFaultAndTheNodeGoesIdle(t *testing.T) {
	for _, fault := range faults {
		s := newScene(0, 3, 2, nil)
		fault.inject(s)
		s.run(5 * time.Second)
		s.heal()
		if s.flow.receiver.state != QPLive {
			s.flow.close()
		}
		s.run(time.Second)
		if got := s.findings(); len(got) > 0 {
			t.Errorf("%s: after the fault, %+v", fault.name, got)
		}
		if !s.runUntil(time.Minute, func() bool { return !s.a.node.Busy() }) {
			t.Errorf("%s: the node stays busy", fault.name)
		}
	}
}

func TestFailureAfterAnOutageHasItsVerdict(t *testing.T) {
	s := newScene(0, 3, 2, nil)
	s.retryLike(2)
	s.b.ports[0].cut()
	s.runUntil(time.Minute, func() bool { return s.flow.tries == 8 })
	s.flow.receiver.close(QPEnded) // The peer's application gives up first.
	s.run(time.Second)
	s.heal()
	s.run(10 * time.Second)
	if got := s.findings(); len(got) != 1 || got[0].Verdict != peerLink || got[0].Suspect != "node1/10.0.0.2" {
		t.Errorf("got %+v", got)
	}
}

func TestConnectionWithinOnePortIsJudgedWithNothingSent(t *testing.T) {
	for _, style := range []int{0, 1} {
		f := newFabric(0, 1, 1)
		a := f.machines[0]
		s := &scene{fabric: f, a: a, flow: f.connect(a.ports[0], a.ports[0])}
		s.retryLike(style)
		s.run(time.Second)
		s.flow.receiver.close(QPEnded)
		s.run(3 * time.Second)
		if got := s.findings(); len(got) != 1 || got[0].Verdict != peerProcess || a.sent != 0 {
			t.Errorf("got %+v, for %d datagrams", got, a.sent)
		}
	}
}
