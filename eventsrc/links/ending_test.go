package links

import (
	"slices"
	"testing"
	"time"

	"rdmad/event"
	"rdmad/internal/testkit/fakenode"
)

func TestEndOfAConditionSaysWhatHappened(t *testing.T) {
	setPort := func(state, rate string) func(*rig) { return func(r *rig) { r.SetPort("ib0", 1, state, rate) } }
	add := func(d fakenode.Device) func(*rig) { return func(r *rig) { r.Add(d) } }
	var (
		portDown = setPort(down, ndr)
		slow     = setPort(active, "200 Gb/sec (4X HDR)")
		noSM     = setPort("2: INIT", ndr)
		remove   = func(r *rig) { r.Unregister("ib0") }
	)
	tests := map[string]struct {
		kind        event.Kind
		fault, then func(*rig)
		want        string
	}{
		"the link returns":     {event.PortDown, portDown, setPort(active, ndr), "is up again"},
		"only the link does":   {event.PortDown, portDown, noSM, "waits for a subnet manager"},
		"the port is removed":  {event.PortDown, portDown, remove, "was removed"},
		"the link goes too":    {event.PortNoSM, noSM, portDown, "has lost its link"},
		"the rate returns":     {event.PortDegraded, slow, setPort(active, ndr), "back at full speed"},
		"the slow link fails":  {event.PortDegraded, slow, portDown, "has lost its link"},
		"the card returns":     {event.DeviceMissing, remove, add(ib0), "the device is back"},
		"the card is replaced": {event.DeviceMissing, remove, add(fakenode.Device{Name: "ib0", PCI: pf0, GUID: 9}), "another device"},
		"the bus is renumbered": {
			event.DeviceMissing, remove, add(fakenode.Device{Name: "ib7", PCI: "0000:3c:00.0", GUID: ib0.GUID}), "back as ib7",
		},
		"a virtual machine has it": {event.DeviceMissing, remove, func(r *rig) { r.AddFunction(pf0, "vfio-pci") }, "vfio-pci"},
		"its new name is excluded": {event.PortDown, portDown, func(r *rig) { r.Rename("ib0", "spare0") }, "now excludes"},
	}
	for name, test := range tests {
		for when, restart := range map[string]bool{"while running": false, "while stopped": true} {
			t.Run(name+" "+when, func(t *testing.T) {
				scenario(t, func(r *rig) {
					r.cfg.Exclude = []Pattern{"spare*"}
					r.start()
					test.fault(r)
					r.skip(time.Minute)
					test.then(r)
					if restart {
						r.run()
					}
					events := r.skip(time.Minute)
					i := slices.IndexFunc(events, func(e event.Event) bool { return e.Cleared && e.Kind == test.kind })
					if i < 0 {
						r.t.Fatalf("it did not end: %q", describe(events))
					}
					r.wantMessage(events[i], test.want)
				}, ib0, ib1)
			})
		}
	}
}

func TestNewConfigurationIsNoRepair(t *testing.T) {
	scenario(t, func(r *rig) {
		r.cfg.Expect = []Expectation{{Device: "ib1", Ports: []int{1}}, {Device: "ib9"}}
		r.SetPort("ib1", 1, down, ndr)
		r.start("+port.down ib1", "+device.missing ib9 expected")
		r.SetPort("ib0", 1, down, ndr)
		r.announce("+port.down ib0")

		r.cfg.Expect = nil
		r.cfg.Exclude = []Pattern{"ib0"}
		ends := r.start("-device.missing ib9 expected", "-port.down ib0", "-port.down ib1")
		r.wantMessage(ends[0], "no longer expects")
		r.wantMessage(ends[1], "now excludes")
		r.wantMessage(ends[2], "still down")
	}, ib0, ib1)
}

func TestForgetFromMaintenancePrecedesTheFirstReport(t *testing.T) {
	scenario(t, func(r *rig) {
		r.start()
		r.Unregister("ib0")
		r.announce("device.removed ib0", "+device.missing ib0")
		r.run(forgetEvent("ib0"))
		r.wantMessage(r.after(time.Hour, "-device.missing ib0")[0], "forget")
	}, ib0)
}
