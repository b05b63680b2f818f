// Package inventory knows what is what: device, port, PCI function and netdev;
// process, unit, job and pod.
package inventory

import (
	"cmp"
	"context"
	"slices"
	"sync"
	"time"

	"rdmad/event"
)

// An Inventory holds the node's watched devices. One source replaces them, and
// anyone may read. The zero value is empty and ready for use.
type Inventory struct {
	mu       sync.Mutex
	devices  []Device
	excluded []Device
	loaded   bool
	// changed is the channel of the views handed out since the last Replace, or nil.
	changed chan struct{}
	// resting says, by card, until when its firmware is left alone.
	resting map[string]time.Time
	// cables is by device ID.
	cables map[string][]Cable
}

// Replace sets the devices to watch, and those that the operator excluded.
func (inv *Inventory) Replace(devices, excluded []Device) {
	inv.mu.Lock()
	defer inv.mu.Unlock()
	inv.devices, inv.excluded = devices, excluded
	inv.loaded = true
	if inv.changed != nil {
		close(inv.changed)
		inv.changed = nil
	}
}

// A View is the inventory at one time.
type View struct {
	Devices []Device
	// Loaded is false until the devices have been listed once.
	Loaded bool
	// Changed is closed when there is a newer view.
	Changed <-chan struct{}
}

// View returns the present devices, which callers must not change.
func (inv *Inventory) View() View {
	inv.mu.Lock()
	defer inv.mu.Unlock()
	if inv.changed == nil {
		inv.changed = make(chan struct{})
	}
	return View{Devices: inv.devices, Loaded: inv.loaded, Changed: inv.changed}
}

// WaitLoaded returns the present devices, once they have been listed. It fails only if ctx ends first.
func (inv *Inventory) WaitLoaded(ctx context.Context) (View, error) {
	view := inv.View()
	if view.Loaded {
		return view, nil
	}
	select {
	case <-view.Changed:
		return inv.View(), nil
	case <-ctx.Done():
		return view, ctx.Err()
	}
}

// Find returns the watched device that s names.
func (inv *Inventory) Find(s event.Subject) (Device, bool) {
	inv.mu.Lock()
	defer inv.mu.Unlock()
	d, _ := find(inv.devices, &s)
	if d == nil {
		return Device{}, false
	}
	return *d, true
}

// ByIndex returns the watched device to which the kernel has given that index.
func (inv *Inventory) ByIndex(index uint32) (Device, bool) {
	inv.mu.Lock()
	defer inv.mu.Unlock()
	for i := range inv.devices {
		if inv.devices[i].Index == index {
			return inv.devices[i], true
		}
	}
	return Device{}, false
}

// HasFunction reports whether a watched or excluded device sits on the virtual function or
// subfunction of that name.
func (inv *Inventory) HasFunction(name string) bool {
	inv.mu.Lock()
	defer inv.mu.Unlock()
	sitsThere := func(d Device) bool { return name != "" && d.Function == name }
	return slices.ContainsFunc(inv.devices, sitsThere) || slices.ContainsFunc(inv.excluded, sitsThere)
}

// Current returns d's registration as it is now, or d itself if that has ended.
func (inv *Inventory) Current(d *Device) Device {
	if now, ok := inv.ByIndex(d.Index); ok {
		return now
	}
	return *d
}

// Name fills in what s lacks, and reports whether rdmad should care: it is false
// for an excluded device. A subject that matches no device stays as it is.
func (inv *Inventory) Name(s *event.Subject) (watched bool) {
	inv.mu.Lock()
	defer inv.mu.Unlock()
	d, port := find(inv.devices, s)
	if d == nil {
		d, _ = find(inv.excluded, s)
		return d == nil
	}
	named := d.Subject(cmp.Or(s.Port, port))
	named.Netdev = cmp.Or(s.Netdev, named.Netdev)
	*s = named
	return true
}

// find returns the device that s names best. It also returns the port, if s names the
// port's netdev.
func find(devices []Device, s *event.Subject) (best *Device, port int) {
	bestMatch := noMatch
	for i := range devices {
		if m := matchOf(&devices[i], s); m > bestMatch {
			best, bestMatch = &devices[i], m
		}
	}
	if best == nil {
		return nil, 0
	}
	return best, best.portOf(s.Netdev)
}

// A match is how surely a subject names a device. Greater is surer.
type match uint8

const (
	noMatch match = iota
	sharedFunction
	ownFunction
	sameNetdev
	sameName
	sameID
)

func matchOf(d *Device, s *event.Subject) match {
	switch {
	case s.DeviceID != "" && d.ID == s.DeviceID:
		return sameID
	case s.DeviceID != "", s.PCI != "" && d.PCI != s.PCI:
		return noMatch
	case d.Name == s.Device:
		return sameName
	case d.portOf(s.Netdev) != 0:
		return sameNetdev
	case s.PCI == "":
		return noMatch
	case d.ID == s.PCI:
		return ownFunction
	}
	return sharedFunction
}
