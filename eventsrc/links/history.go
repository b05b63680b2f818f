package links

import (
	"encoding/json"
	"maps"
	"slices"
	"time"

	"rdmad/event"
	"rdmad/inventory"
)

const (
	// historyKey is where the history is remembered.
	historyKey = "devices"
	// maxForgets bounds the operators' forgets that are remembered.
	maxForgets = 256
)

// A history is what the source stores. It outlasts reboots.
type history struct {
	Devices []*baseline `json:"devices"`
	// Open holds the reported conditions, so that a later run can say how they ended.
	Open []finding `json:"open,omitempty"`
	// Forgets holds the operators' latest forgets, oldest first.
	Forgets []forget `json:"forgets,omitempty"`

	changed bool
}

// A forget is an operator's word that a device's faults up to Time no longer count.
type forget struct {
	Device Pattern   `json:"device"`
	Time   time.Time `json:"time"`
}

// A baseline is what one device has been able to do.
type baseline struct {
	// Device is as it was last seen, without its ports.
	Device inventory.Device `json:"device"`
	// Registration changes whenever the kernel registers the device.
	Registration string `json:"registration,omitempty"`
	// VerbsFile is a software device's entry in class/infiniband_verbs.
	VerbsFile string `json:"verbs_file,omitempty"`
	Passed    []pass `json:"passed,omitempty"`
	// BestRate is in Gb/s, by port.
	BestRate map[int]float64 `json:"best_rate,omitempty"`
	// NetdevRates is set once BestRate holds only netdevs' speeds for Ethernet ports.
	NetdevRates bool `json:"netdev_rates,omitempty"`
	// BestMemberRate is in Gb/s, by the name of a bond's member.
	BestMemberRate map[string]float64 `json:"best_member_rate,omitempty"`
	// InContainer lists the ports whose interfaces are in another network namespace.
	InContainer []int `json:"in_container,omitempty"`
}

// A check is something that can be wrong with a device.
type check struct {
	Kind event.Kind `json:"kind"`
	Port int        `json:"port,omitempty"`
	Code string     `json:"code,omitempty"`
}

// A pass records that a check has found all well.
type pass struct {
	check
	// Boot is the latest boot in which it did, or "" if that was before the device
	// or its link last had to come up.
	Boot string `json:"boot,omitempty"`
}

// parseHistory starts afresh if data is damaged: the present state is then normal.
func parseHistory(data []byte) *history {
	var h history
	if json.Unmarshal(data, &h) != nil || slices.Contains(h.Devices, nil) {
		return &history{}
	}
	return &h
}

// find returns the baseline of the device with that ID, or nil.
func (h *history) find(id string) *baseline {
	return h.findFunc(func(d *inventory.Device) bool { return d.ID == id })
}

func (h *history) findFunc(match func(*inventory.Device) bool) *baseline {
	for _, b := range h.Devices {
		if match(&b.Device) {
			return b
		}
	}
	return nil
}

// baselineOf returns d's baseline, which may be new. It follows a device that has
// another ID than before, unless the old one is present. If the baseline was made
// for another ID or GUID, that device is the predecessor.
func (h *history) baselineOf(d inventory.Device, present func(string) bool) (b *baseline, predecessor *inventory.Device) {
	b = h.find(d.ID)
	if b == nil {
		b = h.findFunc(func(old *inventory.Device) bool { return succeeds(&d, old) && !present(old.ID) })
	}
	if b == nil {
		b = &baseline{}
		h.Devices = append(h.Devices, b)
	}
	old := b.Device
	if old.ID != "" && (old.ID != d.ID || old.GUID != d.GUID) {
		predecessor = &old
	}
	d.Ports = nil
	d.Index = 0
	d.Firmware = ""
	d.Managed = false
	d.Representors = nil
	if old.Subject(0) != d.Subject(0) || old.GUID != d.GUID {
		b.Device = d
		h.changed = true
	}
	return b, predecessor
}

// register records a device's registration, and reports whether it had another before.
func (h *history) register(b *baseline, registration string) (again bool) {
	old := b.Registration
	if old == registration {
		return false
	}
	b.Registration = registration
	b.VerbsFile = ""
	h.changed = true
	return old != ""
}

// succeeds reports whether d is old under another ID: an adapter whose bus was
// renumbered, or a software device that was made again with a new GUID.
func succeeds(d, old *inventory.Device) bool {
	renumbered := d.GUID != "" && d.GUID == old.GUID
	madeAgain := !onBus(d) && !onBus(old) && d.Name == old.Name
	return renumbered || madeAgain
}

// onBus reports whether d is a PCI function's own device.
func onBus(d *inventory.Device) bool { return d.PCI != "" && !d.Software() }

// drop deletes the baselines of the devices that match.
func (h *history) drop(match func(*inventory.Device) bool) {
	before := len(h.Devices)
	h.Devices = slices.DeleteFunc(h.Devices, func(b *baseline) bool { return match(&b.Device) })
	if len(h.Devices) != before {
		h.changed = true
	}
}

// forget drops the baselines of the devices that match, and records when it did.
func (h *history) forget(devices Pattern) {
	// An event may name a device in another way than the operator did.
	names := []Pattern{devices}
	for _, b := range h.Devices {
		if devices.matches(&b.Device) {
			names = append(names, Pattern(b.Device.ID))
		}
	}
	for _, name := range names {
		h.Forgets = append(h.Forgets, forget{name, time.Now()})
	}
	h.Forgets = h.Forgets[max(len(h.Forgets)-maxForgets, 0):]
	h.drop(devices.matches)
	h.changed = true
}

// forgottenSince reports whether an operator has had s's device forgotten at or after t.
func (h *history) forgottenSince(s *event.Subject, t time.Time) bool {
	return slices.ContainsFunc(h.Forgets, func(f forget) bool {
		return !f.Time.Before(t) && f.Device.matches(deviceOf(s))
	})
}

// passed returns c's record, or nil if it has never found all well.
func (b *baseline) passed(c check) *pass {
	if i := slices.IndexFunc(b.Passed, func(p pass) bool { return p.check == c }); i >= 0 {
		return &b.Passed[i]
	}
	return nil
}

// wasUp reports whether a port has ever been active.
func (b *baseline) wasUp(port int) bool {
	return b.passed(check{Kind: event.PortDown, Port: port}) != nil
}

// codes lists the codes under which a port has passed one kind of check.
func (b *baseline) codes(kind event.Kind, port int) []string {
	var codes []string
	for _, p := range b.Passed {
		if p.Kind == kind && p.Port == port {
			codes = append(codes, p.Code)
		}
	}
	return codes
}

// comingUp marks the checks that match as having yet to pass again.
func (b *baseline) comingUp(match func(check) bool) {
	for i := range b.Passed {
		if match(b.Passed[i].check) {
			b.Passed[i].Boot = ""
		}
	}
}

// recordPass records that c found all well in this boot.
func (h *history) recordPass(b *baseline, c check, boot string) {
	switch p := b.passed(c); {
	case p == nil:
		b.Passed = append(b.Passed, pass{c, boot})
	case p.Boot != boot:
		p.Boot = boot
	default:
		return
	}
	h.changed = true
}

// retire deletes a check whose subject no longer exists.
func (h *history) retire(b *baseline, c check) {
	b.Passed = slices.DeleteFunc(b.Passed, func(p pass) bool { return p.check == c })
	if c.Kind == event.BondDegraded {
		delete(b.BestMemberRate, c.Code)
	}
	h.changed = true
}

// recordMove records that a port's interface has entered or left a container, which
// takes it down and strips its addresses. Its new owner may leave it so, and so the
// port counts as one that was never up.
func (h *history) recordMove(b *baseline, port int, inContainer bool) {
	b.InContainer = slices.DeleteFunc(b.InContainer, func(p int) bool { return p == port })
	if inContainer {
		b.InContainer = append(b.InContainer, port)
	}
	b.Passed = slices.DeleteFunc(b.Passed, func(p pass) bool { return p.Port == port })
	h.changed = true
}

// recordBest raises a rate in best, which may be nil, to rate.
func recordBest[K comparable](h *history, best *map[K]float64, key K, rate float64) {
	if rate <= (*best)[key] {
		return
	}
	if *best == nil {
		*best = map[K]float64{}
	}
	(*best)[key] = rate
	h.changed = true
}

// dropRoundedRates deletes the best rates of Ethernet ports that were stored as the
// RDMA core gives them. It rounds a speed up to one of InfiniBand's, such as 50 Gb/s
// to 100, which the link would then fall short of. mlx5 does so only below 10 Gb/s.
func (h *history) dropRoundedRates(b *baseline, d *inventory.Device) {
	if b.NetdevRates || len(d.Ports) == 0 {
		return
	}
	maps.DeleteFunc(b.BestRate, func(number int, rate float64) bool {
		p, _ := d.Port(number)
		exact := d.Driver == "mlx5" && rate >= 10
		return p.Ethernet() && !exact
	})
	b.NetdevRates = true
	h.changed = true
}
