package doctor

import (
	"slices"
	"testing"
	"testing/synctest"
	"time"

	"rdmad/inventory"
)

func TestTheCacheReadsOnlyWhileAskedAndRarely(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		r := newRig(t)
		r.roce(1)
		devices, err := r.host.Scanner.Discover(t.Context(), nil)
		r.must(err)
		var inv inventory.Inventory
		inv.Replace(devices, nil)
		cache := NewCache(r.host, &inv)
		go func() { _ = cache.Run(t.Context()) }()
		// expect asks twice, so that a read which the first call starts has ended.
		expect := func(when, want string) {
			t.Helper()
			cache.Settings()
			synctest.Wait()
			got := cache.Settings()
			if i := slices.IndexFunc(got, func(s Setting) bool { return s.Name == "mtu" }); i < 0 || got[i].Value != want {
				t.Errorf("%s the MTU is not %s: %+v", when, want, got)
			}
		}

		time.Sleep(time.Hour)
		if got := cache.Settings(); got != nil {
			t.Errorf("it read unasked: %+v", got)
		}
		expect("at first", "9000")
		r.Write("class/net/eth0/mtu", "1500")
		time.Sleep(maxAge / 2)
		expect("soon after", "9000")
		inv.Rest(devices[0].Card, time.Now().Add(maxAge+time.Second))
		time.Sleep(maxAge)
		expect("while the firmware resets", "9000")
		time.Sleep(maxAge + time.Second)
		expect("later", "1500")
	})
}
