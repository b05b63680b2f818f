package inventory_test

import (
	"context"
	"testing"
	"testing/synctest"
	"time"

	"github.com/google/go-cmp/cmp"

	"rdmad/event"
	"rdmad/inventory"
)

func TestNameFillsInASubject(t *testing.T) {
	adapter := inventory.Device{ID: pf0, Name: "mlx5_0", PCI: pf0, Card: "0000:3b:00",
		Ports: []inventory.Port{{Number: 1, Netdev: "eth0"}}}
	software := inventory.Device{ID: "guid", Name: "rxe0", PCI: pf0, Ports: []inventory.Port{{Number: 1, Netdev: "eth0.7"}}}
	var inv inventory.Inventory
	inv.Replace([]inventory.Device{software, adapter}, []inventory.Device{{ID: pf1, Name: "mlx5_1", PCI: pf1}})

	tests := map[string]struct {
		subject, want event.Subject
		excluded      bool
	}{
		"by name":                         {subject: event.Subject{Device: "rxe0", Port: 1}, want: software.Subject(1)},
		"by netdev, which gives the port": {subject: event.Subject{Netdev: "eth0"}, want: adapter.Subject(1)},
		"by function, as its own device":  {subject: event.Subject{PCI: pf0}, want: adapter.Subject(0)},
		"by ID, over an old name": {subject: event.Subject{DeviceID: pf0, Device: "rxe0"},
			want: adapter.Subject(0)},
		"a gone device's name is not kept": {subject: event.Subject{DeviceID: "gone", Device: "mlx5_0"},
			want: event.Subject{DeviceID: "gone", Device: "mlx5_0"}},
		"the node itself": {},
		"an excluded device": {subject: event.Subject{PCI: pf1}, want: event.Subject{PCI: pf1},
			excluded: true},
	}
	for name, test := range tests {
		t.Run(name, func(t *testing.T) {
			if watched := inv.Name(&test.subject); watched == test.excluded {
				t.Errorf("watched = %v", watched)
			}
			if diff := cmp.Diff(test.want, test.subject); diff != "" {
				t.Error(diff)
			}
		})
	}
}

func TestViewTellsOfTheNextOne(t *testing.T) {
	var inv inventory.Inventory
	before := inv.View()
	inv.Replace(nil, nil)
	<-before.Changed
	if before.Loaded || !inv.View().Loaded {
		t.Error("the inventory is to be loaded by its first Replace")
	}
}

func TestACardRestsForAWhile(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		var inv inventory.Inventory
		onCard, other := &inventory.Device{ID: pf1, Card: "0000:3b:00"}, &inventory.Device{ID: "guid"}
		inv.Rest("0000:3b:00", time.Now().Add(time.Minute))
		if !inv.Resting(onCard) || inv.Resting(other) {
			t.Error("only the card's devices are to rest")
		}
		time.Sleep(time.Minute)
		if inv.Resting(onCard) {
			t.Error("the rest has not ended")
		}
	})
}

func TestCurrentFollowsARenameButNoNewRegistration(t *testing.T) {
	var inv inventory.Inventory
	d := inventory.Device{ID: "a", Name: "old", Index: 1}
	for index, want := range map[uint32]string{1: "new", 2: "old"} {
		inv.Replace([]inventory.Device{{ID: "a", Name: "new", Index: index}}, nil)
		if got := inv.Current(&d).Name; got != want {
			t.Errorf("with index %d, the name is %s, want %s", index, got, want)
		}
	}
}

func TestWaitLoadedWaitsForTheFirstListOnly(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		var inv inventory.Inventory
		brief, cancel := context.WithTimeout(t.Context(), time.Second)
		defer cancel()
		if _, err := inv.WaitLoaded(brief); err == nil {
			t.Error("an inventory that was never listed is loaded")
		}
		time.AfterFunc(time.Second, func() { inv.Replace([]inventory.Device{{Name: "mlx5_0"}}, nil) })
		for _, ctx := range []context.Context{t.Context(), brief} {
			if view, err := inv.WaitLoaded(ctx); err != nil || len(view.Devices) != 1 {
				t.Errorf("got %+v, %v", view, err)
			}
		}
	})
}
