package links

import (
	"testing"
	"time"

	"rdmad/event"
	"rdmad/eventsrc"
	"rdmad/internal/kernel/devlink"
	"rdmad/internal/testkit/fakenode"
)

func inError(pci, reporter string) func(*rig) {
	return func(r *rig) {
		r.reporters = []devlink.Reporter{{Handle: devlink.PCI(pci), Name: reporter, InError: true, Recoverable: true}}
	}
}

func TestForgetEndsOnlyTheLoggedFaultsFromBeforeIt(t *testing.T) {
	scenario(t, func(r *rig) {
		inError(pf0, "fw_fatal")(r)
		r.start()
		expect := func(kind event.Kind, loggedAt time.Time, want eventsrc.Validity) {
			r.t.Helper()
			e := event.Event{Kind: kind, Time: loggedAt, Subject: event.Subject{PCI: pf0, DeviceID: pf0}}
			if got := r.source.Verify(r.t.Context(), e); got != want {
				r.t.Errorf("%s: validity = %v, want %v", kind, got, want)
			}
		}
		before := time.Now()
		expect(event.FirmwareError, before, eventsrc.Holds)
		r.forget("ib0")
		r.after(time.Second)
		r.start()
		expect(event.FirmwareError, before, eventsrc.Over)
		expect(event.PortManagementQP, before, eventsrc.Over)
		expect(event.FirmwareError, time.Now(), eventsrc.Holds)
	}, ib0)
}

func TestVerifierGoesByTheDevicesState(t *testing.T) {
	const stranger = "0000:5e:00.0"
	unchanged := func(*rig) {}
	portDown := func(r *rig) { r.SetPort("ib0", 1, down, ndr) }
	tests := map[string]struct {
		kind   event.Kind
		pci    string
		change func(*rig)
		want   eventsrc.Validity
	}{
		"it answers":                        {event.FirmwareError, pf0, unchanged, eventsrc.Over},
		"it answers, but has lost its link": {event.DeviceFatal, pf0, portDown, eventsrc.Holds},
		"it answers, and never had a link":  {event.FirmwareError, pf1, unchanged, eventsrc.Unknown},
		"its fatal reporter is in error":    {event.FirmwareError, pf0, inError(pf0, "fw_fatal"), eventsrc.Holds},
		"its sibling's fatal reporter is":   {event.FirmwareError, pf0, inError(pf1, "fw_fatal"), eventsrc.Holds},
		"another card's fatal reporter is":  {event.FirmwareError, pf0, inError(stranger, "fw_fatal"), eventsrc.Over},
		"a queue's reporter is in error":    {event.FirmwareError, pf0, inError(pf0, "tx"), eventsrc.Over},
		"bnxt's fatal reporter is in error": {event.FirmwareError, pf0, inError(pf0, "fw"), eventsrc.Holds},
		"a reporter with no recovery is": {event.FirmwareError, pf0, func(r *rig) {
			r.reporters = []devlink.Reporter{{Handle: devlink.PCI(pf0), Name: "fw_fatal", InError: true}}
		}, eventsrc.Over},
		"it does not answer": {event.FirmwareTimeout, pf0, func(r *rig) {
			r.Remove("class/infiniband/ib0/ports/1/state")
		}, eventsrc.Holds},
		"it reads as all ones": {event.PCIeError, pf0, func(r *rig) {
			r.Unregister("ib0")
			r.Add(fakenode.Device{Name: "ib0", PCI: pf0, Firmware: "65535.65535.65535"})
		}, eventsrc.Holds},
		"the function lost its device": {event.FPGAError, pf0, func(r *rig) { r.Unregister("ib0") }, eventsrc.Holds},
		"the device is in another namespace": {event.FPGAError, pf0, func(r *rig) {
			r.Unregister("ib0")
			r.Write("bus/pci/devices/"+pf0+"/infiniband/hidden", "")
		}, eventsrc.Unknown},
		"the function has no driver": {event.DeviceProbeFailed, stranger, func(r *rig) {
			r.Write("bus/pci/devices/"+stranger+"/vendor", "0x15b3")
		}, eventsrc.Holds},
		"a virtual function has no driver": {event.FirmwareTimeout, stranger, func(r *rig) {
			r.Link("bus/pci/devices/"+stranger+"/physfn", "bus/pci/devices/"+pf0)
		}, eventsrc.Unknown},
		"the function never had a device": {event.DriverError, stranger, func(r *rig) { r.AddFunction(stranger, "ice") }, eventsrc.Unknown},
		"there is no such function":       {event.FirmwareError, stranger, unchanged, eventsrc.Unknown},
		"the line names nothing":          {event.FirmwareError, "", unchanged, eventsrc.Unknown},
		"heat is for others to judge":     {event.TemperatureHigh, pf0, unchanged, eventsrc.Unknown},
		"the module's port is active":     {event.ModuleError, pf0, unchanged, eventsrc.Over},
		"the module's port went down":     {event.ModuleError, pf0, portDown, eventsrc.Holds},
		"the module's port was never up":  {event.ModuleError, pf1, unchanged, eventsrc.Unknown},
	}
	for name, test := range tests {
		t.Run(name, func(t *testing.T) {
			scenario(t, func(r *rig) {
				r.SetPort("ib1", 1, down, ndr)
				r.start()
				r.stop()
				test.change(r)
				// Lines from before the start are asked about before the first reading is over.
				r.run()
				if got := r.source.Verify(r.t.Context(), event.Event{Kind: test.kind, Subject: event.Subject{PCI: test.pci}}); got != test.want {
					r.t.Errorf("validity = %v, want %v", got, test.want)
				}
			}, ib0, ib1)
		})
	}
}

func TestEvidenceHasTheFirmwareVersion(t *testing.T) {
	scenario(t, func(r *rig) {
		r.start()
		var inc event.Incident
		var evidence event.Evidence
		inc.PCI = pf0
		r.source.Collect(r.t.Context(), &inc, &evidence)
		if evidence.Firmware != ib0.Firmware {
			t.Errorf("firmware = %q", evidence.Firmware)
		}
	}, ib0)
}
