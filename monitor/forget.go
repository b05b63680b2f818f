package monitor

import (
	"context"
	"encoding/json"
	"fmt"
	"slices"
	"strings"

	"rdmad/event"
	"rdmad/internal/store"
	"rdmad/policy"
)

// pendingForgetsKey holds, as JSON, the devices that an operator has forgotten while
// the sources were not running. It is stored with the sources' memory.
const pendingForgetsKey = policy.DaemonSource + "/forget"

// Forget makes a device's present state, or its absence, the new normal. During
// maintenance that is its state when maintenance ends.
func (m *Monitor) Forget(ctx context.Context, name string) error {
	return m.command(ctx, func() (event.Event, error) {
		device, known := m.resolveDevice(name)
		if !known {
			return event.Event{}, fmt.Errorf("no device or open incident is known as %q; rdmad status lists them", name)
		}
		unheard := m.sources.paused || m.sources.isStarting()
		if pending := m.pendingForgets(); unheard && !slices.Contains(pending, device) {
			m.setPendingForgets(append(pending, device))
		}
		return forgetEvent(device), nil
	})
}

func forgetEvent(device string) event.Event {
	return event.Event{Kind: event.OperatorForget, Subject: event.Subject{Device: device}}
}

// resolveDevice turns an operator's name for a device, or for one in an open incident, into
// one that the policy and every source know: as events spell it, and a GUID as its device's ID.
func (m *Monitor) resolveDevice(name string) (device string, known bool) {
	if name == "" {
		return "", false
	}
	var names, withGUID []string
	add := func(s event.Subject) { names = append(names, s.Device, s.PCI, s.DeviceID) }
	for _, d := range m.w.Inventory.View().Devices {
		add(d.Subject(0))
		if strings.EqualFold(d.GUID, name) {
			withGUID = append(withGUID, d.ID)
		}
	}
	for _, inc := range m.policy.Open() {
		for _, f := range inc.Faults {
			add(f.Subject)
		}
	}
	i := slices.IndexFunc(names, func(other string) bool { return strings.EqualFold(other, name) })
	switch {
	case slices.Contains(names, name):
		return name, true
	case i >= 0:
		return names[i], true
	case len(withGUID) == 1:
		return withGUID[0], true
	}
	return name, len(withGUID) > 0 // No one ID stands for devices that share a GUID.
}

func (m *Monitor) pendingForgets() []string {
	var devices []string
	_ = json.Unmarshal(m.memory.get(pendingForgetsKey), &devices) // With no record, none is pending.
	return devices
}

func (m *Monitor) setPendingForgets(devices []string) {
	if slices.Equal(devices, m.pendingForgets()) {
		return
	}
	var value []byte
	if len(devices) > 0 {
		value, _ = json.Marshal(devices) // Strings always encode.
	}
	m.memory.set(pendingForgetsKey, value)
	m.pending.batch.Put(store.Sources, pendingForgetsKey, value)
	m.commitNow()
}

// deliverForgets tells the sources that are about to run of the pending forgets.
func (m *Monitor) deliverForgets() {
	for _, device := range m.pendingForgets() {
		m.tellSubscribers(own(forgetEvent(device)))
	}
}
