package links

import (
	"cmp"
	"fmt"
	"os"
	"slices"
	"strings"

	"rdmad/event"
	"rdmad/internal/kernel/sysfs"
	"rdmad/inventory"
)

// expectedCode marks a device.missing that stands for an [Expectation].
const expectedCode = "expected"

// findMissing returns the devices that the node had, or must have, and lacks.
func (w *watch) findMissing() []finding {
	var findings []finding
	present := w.present()
	// An absent device counts towards an expectation, so that it is reported once.
	counted := slices.Clone(present)
	for _, b := range w.history.Devices {
		if w.has(b.Device.ID) {
			continue
		}
		counted = append(counted, b.Device)
		if whereElse(w.scanner.Sys, b, present) != "" {
			continue
		}
		p := b.passed(check{Kind: event.DeviceMissing})
		seenInThisBoot := p != nil && p.Boot == w.boot.id
		e := event.Event{Kind: event.DeviceMissing, Subject: b.Device.Subject(0)}
		e.Message = whyMissing(w.scanner.Sys, &b.Device, seenInThisBoot)
		findings = append(findings, finding{Event: e, tentative: true, regression: seenInThisBoot})
	}
	for _, want := range w.cfg.Expect {
		have := 0
		for i := range counted {
			if want.Device.matches(&counted[i]) {
				have++
			}
		}
		if need := cmp.Or(want.Count, 1); have < need {
			findings = append(findings, finding{Event: expectedMissing(want.Device, have, need), tentative: true})
		}
	}
	return findings
}

func expectedMissing(device Pattern, have, need int) event.Event {
	e := event.Event{
		Kind: event.DeviceMissing, Code: expectedCode, Value: float64(have), Limit: float64(need),
		// The ID keeps the inventory from taking this for a device that is there.
		Subject: event.Subject{Device: string(device), DeviceID: "expected/" + string(device)},
		Message: "the configuration expects this device, and the node does not have it",
	}
	if need > 1 {
		e.Message = fmt.Sprintf("the configuration expects %d such devices, and the node has %d", need, have)
	}
	return e
}

func whyMissing(sys sysfs.Dir, d *inventory.Device, seenInThisBoot bool) string {
	message := "the device is gone"
	if !seenInThisBoot {
		message = "the device has not come back after the reboot"
	}
	switch function := sys.Function(d.PCI); {
	case !onBus(d):
		return message
	case !function.Exists():
		return message + ": its PCI function is not on the bus"
	case function.Link("driver") == "":
		return message + ": its PCI function is there, but has no driver"
	}
	return message + ": its PCI function is there, but the driver offers no RDMA device"
}

// whereElse returns where a device that is not among present is in use all the same,
// in words that follow "the device is". It returns "" for a device that is missing.
func whereElse(sys sysfs.Dir, b *baseline, present []inventory.Device) string {
	d := &b.Device
	switch {
	case inOtherNamespace(sys, b, present):
		return "in another network namespace"
	case !onBus(d):
		return ""
	case sys.Function(d.PCI).Link("driver") == "vfio-pci":
		return "bound to vfio-pci, for a virtual machine"
	case mergedIntoBond(sys, d, present):
		return "part of a bond, whose RDMA device serves the whole card"
	}
	return ""
}

func inOtherNamespace(sys sysfs.Dir, b *baseline, present []inventory.Device) bool {
	d := &b.Device
	if onBus(d) {
		// The folder stays, and looks empty, while its device is in another namespace.
		taken := slices.ContainsFunc(present, func(p inventory.Device) bool { return p.ID == d.PCI })
		return !taken && sys.Function(d.PCI).Join("infiniband").Exists()
	}
	// The verbs file still tells a device that has been renamed over there.
	for file, name := range verbsFiles(sys) {
		if (name == d.Name || file == b.VerbsFile) && !sys.Device(name).Exists() {
			return true
		}
	}
	return false
}

// mergedIntoBond reports whether d's function has given up its RDMA device. Bonding a
// card's functions leaves one for them all.
func mergedIntoBond(sys sysfs.Dir, d *inventory.Device, present []inventory.Device) bool {
	masters := sys.Function(d.PCI).Glob("net/*/master")
	return len(masters) > 0 && slices.ContainsFunc(present, func(p inventory.Device) bool {
		onBond := len(p.Ports) > 0 && p.Ports[0].Netdev == masters[0].Link("")
		return p.Card == d.Card && (onBond || strings.Contains(p.Name, "bond"))
	})
}

// verbsFiles maps each verbs file to its device's name. All network namespaces share them.
func verbsFiles(sys sysfs.Dir) map[string]string {
	class := sys.Join("class/infiniband_verbs")
	entries, _ := os.ReadDir(string(class))
	names := map[string]string{}
	for _, entry := range entries {
		if name, err := class.Join(entry.Name()).Text("ibdev"); err == nil {
			names[entry.Name()] = name
		}
	}
	return names
}

// recordVerbsFiles stores the verbs file of each software device that has none on record.
func (w *watch) recordVerbsFiles() {
	for _, d := range w.devices {
		if d.removed() || onBus(&d.Device) || d.baseline.VerbsFile != "" {
			continue
		}
		for file, name := range verbsFiles(w.scanner.Sys) {
			if name == d.Name {
				d.baseline.VerbsFile = file
				w.history.changed = true
			}
		}
	}
}
