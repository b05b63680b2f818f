package peer

import (
	"testing"
	"time"

	"rdmad/internal/kernel/mad"
)

func TestHealthyFabricCarriesOnlyGreetings(t *testing.T) {
	s := newScene(0, 5, 2, func(s *scene) { s.c.node = nil })
	for range 600 {
		a, b := s.random.IntN(5), 1+s.random.IntN(4)
		fl := s.connect(s.machines[a].ports[0], s.machines[(a+b)%5].ports[0])
		s.run(time.Second)
		fl.close()
	}
	// Three daemons get a hello, an answer and a ping on the other rail. The node with no
	// daemon gets a hello each minute at most.
	if got := s.a.node.Stats(); got.Greetings > 3*3+11 || got != (Stats{Greetings: got.Greetings}) {
		t.Errorf("got %+v", got)
	}
}

func TestDaemonThatStartsLaterIsGreetedAgain(t *testing.T) {
	s := newScene(0, 3, 2, func(s *scene) { s.b.node = nil })
	s.b.startDaemon()
	s.connect(s.a.ports[0], s.b.ports[0])
	s.run(time.Second)
	if got := s.a.nameOf(s.b); got != "node1" {
		t.Errorf("the peer's name is %q", got)
	}
}

func TestTableOfPeersIsBounded(t *testing.T) {
	s := newScene(1, 3, 1, nil)
	for lid := range uint16(3 * maxRemotes) {
		s.a.node.Connected(s.now, s.a.ports[0].id(), mad.Route{Remote: mad.Addr{LID: 100 + lid}})
	}
	p := s.a.node.ports[0]
	if len(p.byAddr) != maxRemotes || p.byAddr[s.flow.sender.qp.Route.Remote] == nil {
		t.Errorf("the table has %d peers, or has lost the connected one", len(p.byAddr))
	}
}
