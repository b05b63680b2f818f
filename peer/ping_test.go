package peer

import (
	"testing"

	"rdmad/internal/kernel/mad"
)

func TestAPeerThatNoRailReachesGetsAdvice(t *testing.T) {
	infiniband := []*pingPort{{Port: Port{Addrs: mad.Table{{Addr: mad.Addr{LID: 7}}}}}}
	name := Target{Name: "node2", Addrs: []string{"198.18.0.2"}}
	for _, c := range []struct {
		ports  []*pingPort
		target Target
		want   string
	}{
		{nil, name, "no port has a route to it; give its address on a rail"},
		{nil, Target{Name: "node2"}, "that name has no known address; give its address on a rail"},
		{nil, Target{Name: "198.18.0.2", Addrs: name.Addrs}, "no port has a route to it"},
		{infiniband, name, "no port has a route to it; on InfiniBand, give its LID"},
	} {
		if got := whyNoRail(c.ports, c.target, false); got != c.want {
			t.Errorf("%+v: got %q, want %q", c.target, got, c.want)
		}
	}
}
