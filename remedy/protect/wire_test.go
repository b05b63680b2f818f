package protect

import (
	"encoding/binary"
	"strings"
	"testing"
	"testing/synctest"

	"rdmad/peer"
)

func TestMalformedUpdatesEndTheConnection(t *testing.T) {
	withNodes(t, func(t *testing.T, a, b *testNode) {
		for _, packet := range [][]byte{{wireVersion}, make([]byte, updateSize), make([]byte, updateSize+1)} {
			l, _ := connectPair(a, b)
			if !a.server.Protections(1)[7].Protected {
				t.Fatal("the QP is not protected to begin with")
			}
			_, _ = l.conn.Write(packet)
			synctest.Wait()
			if left := a.server.Protections(1); len(left) != 0 {
				t.Errorf("after %d bytes, these are left: %v", len(packet), left)
			}
		}
	})
}

func TestLayoutsAreThoseOfTheLibrary(t *testing.T) {
	got := [...]int{binary.Size(update{}), binary.Size(notice{}), binary.Size(envelope{})}
	if want := [...]int{updateSize, 56, len(peer.Parcel{})}; got != want {
		t.Errorf("got sizes %v, want %v", got, want)
	}
}

func FuzzUpdate(f *testing.F) {
	f.Add(append([]byte{wireVersion}, make([]byte, updateSize-1)...))
	f.Fuzz(func(t *testing.T, packet []byte) {
		if u, err := parseUpdate(packet); err == nil && strings.ContainsAny(u.reason()+u.device(), "\x00\n\x1b") {
			t.Errorf("control characters have passed: %q, %q", u.reason(), u.device())
		}
	})
}
