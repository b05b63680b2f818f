package peer

import (
	"testing"
	"time"

	"rdmad/internal/kernel/mad"
)

func TestRelay(t *testing.T) {
	const unanswered, taken = -1, 7
	for _, c := range []struct {
		name    string
		prepare func(from, to *machine, r *Relay)
		want    int
	}{
		{"a daemon takes it", func(_, _ *machine, _ *Relay) {}, taken},
		{"no daemon runs", func(_, to *machine, _ *Relay) { to.node = nil }, 0},
		{"the path is cut", func(_, to *machine, _ *Relay) { to.ports[0].cut() }, unanswered},
		{"the source address is gone", func(_, _ *machine, r *Relay) { r.Source = r.Source.Next() }, unanswered},
		{"the keys differ", func(from, _ *machine, _ *Relay) { from.node.seal = newSeal([]byte("key")) }, unanswered},
	} {
		t.Run(c.name, func(t *testing.T) {
			f := newFabric(1, 2, 1)
			from, to := f.machines[0], f.machines[1]
			source := from.ports[0]
			r := Relay{Port: source.id(), Route: to.ports[0].route(), Source: source.addr.GID, Parcel: Parcel{0: 1, 63: 2}}
			to.node.deliver = func(_ PortID, sender mad.Addr, parcel Parcel) Receipt {
				if sender != source.addr || parcel != r.Parcel {
					t.Errorf("got %v from %v", parcel, sender)
				}
				return taken
			}
			c.prepare(from, to, &r)
			got := unanswered
			from.node.Relay(f.now, &r, func(receipt Receipt) { got = int(receipt) })
			f.run(time.Second)
			if got != c.want {
				t.Errorf("got receipt %d, want %d", got, c.want)
			}
		})
	}
}

func TestRelayToItsOwnPortNeedsNoFabric(t *testing.T) {
	const taken = 7
	f := newFabric(1, 1, 1)
	m := f.machines[0]
	own := m.ports[0]
	own.cut()
	m.node.deliver = func(_ PortID, sender mad.Addr, _ Parcel) Receipt {
		if sender != own.addr {
			t.Errorf("got a parcel from %v", sender)
		}
		return taken
	}
	var got Receipt
	m.node.Relay(f.now, &Relay{Port: own.id(), Route: own.route(), Source: own.addr.GID}, func(receipt Receipt) { got = receipt })
	if got != taken {
		t.Errorf("got receipt %d, want %d", got, taken)
	}
}
