package peers

import (
	"slices"
	"testing"
	"time"

	"pgregory.net/rapid"

	"rdmad/internal/kernel/mad"
	"rdmad/internal/qp"
	"rdmad/internal/testkit/testenv"
	"rdmad/peer"
)

func TestChurnKeepsTheTableBounded(t *testing.T) {
	cs := newConnections()
	id, now := peer.PortID{Port: 1}, time.Now()
	var all []*connection
	for qpn := range uint32(3 * maxEnded) {
		all = append(all, cs.add(id, &qp.Observation{QPN: qpn, Path: &qp.Path{PeerLID: uint16(1 + qpn%3)}}))
	}
	for _, c := range all[1:] {
		cs.end(c, peer.QPEnded, now)
	}
	cs.forgetOld(now)
	if len(cs.live)+len(cs.ended) != maxEnded+1 || cs.countLive(id) != 1 {
		t.Errorf("%d connections are kept, and %d live", len(cs.live)+len(cs.ended), cs.countLive(id))
	}
	cs.forgetOld(now.Add(2 * endedMemory))
	left := cs.liveTo(id, mad.Addr{LID: 1})
	if len(cs.live)+len(cs.ended) != 1 || len(cs.byRemote) != 1 || len(left) != 1 || left[0] != all[0].QP {
		t.Errorf("%d connections to %d peers are kept, and %+v live", len(cs.live)+len(cs.ended), len(cs.byRemote), left)
	}
}

func TestAQPsLatestConnectionIsFoundUntilItIsForgotten(t *testing.T) {
	testenv.Seed(t)
	rapid.Check(t, func(t *rapid.T) {
		cs := newConnections()
		id := peer.PortID{Device: 1, Port: 1}
		now := time.Now()
		numbers := rapid.Uint32Range(1, 4)
		// latest and ended model cs. Each connection has a peer number of its own.
		latest, ended := map[uint32]uint32{}, map[uint32]time.Time{}
		var serial uint32
		end := func(qpn uint32) {
			if c := cs.live[qpKey{id.Device, qpn}]; c != nil {
				cs.end(c, peer.QPEnded, now)
				ended[qpn] = now
			}
		}
		t.Repeat(map[string]func(*rapid.T){
			"connect": func(t *rapid.T) {
				qpn := numbers.Draw(t, "qpn")
				end(qpn)
				serial++
				path := &qp.Path{PeerQPN: serial, PeerLID: rapid.Uint16Range(1, 2).Draw(t, "lid")}
				c := cs.add(id, &qp.Observation{Device: id.Device, QPN: qpn, Path: path})
				latest[qpn] = serial
				delete(ended, qpn)
				if !slices.Contains(cs.liveTo(id, mad.Addr{LID: path.PeerLID}), c.QP) {
					t.Fatal("the connection is not among its peer's")
				}
			},
			"end": func(t *rapid.T) { end(numbers.Draw(t, "qpn")) },
			"wait": func(*rapid.T) {
				now = now.Add(endedMemory * 2 / 3)
				cs.forgetOld(now)
			},
			"find": func(t *rapid.T) {
				qpn := numbers.Draw(t, "qpn")
				var got, want uint32
				if at, over := ended[qpn]; !over || now.Sub(at) <= endedMemory {
					want = latest[qpn]
				}
				if c := cs.find(id.Device, qpn); c != nil {
					got = c.PeerNumber
				}
				if got != want {
					t.Fatalf("found connection %d, want %d", got, want)
				}
			},
		})
	})
}
