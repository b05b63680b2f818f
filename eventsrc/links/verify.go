package links

import (
	"context"
	"errors"
	"slices"
	"strings"
	"sync"

	"rdmad/event"
	"rdmad/eventsrc"
	"rdmad/internal/kernel/devlink"
	"rdmad/internal/kernel/sysfs"
	"rdmad/inventory"
)

// adapterFaults are the logged faults that last for as long as their device does not work.
var adapterFaults = []event.Kind{
	event.FirmwareError, event.FirmwareTimeout, event.FPGAError, event.FPGAQPError,
	event.DeviceFatal, event.DeviceProbeFailed, event.PCIeError, event.DriverError,
}

// Verify implements [eventsrc.Verifier]. Drivers log "recovery successful" on broken
// devices, so it goes by the device's state alone, unless an operator has had the
// device forgotten since.
func (s *Source) Verify(ctx context.Context, e event.Event) eventsrc.Validity {
	ofAdapter := slices.Contains(adapterFaults, e.Kind)
	if !ofAdapter && e.Kind != event.ModuleError && e.Kind != event.PortManagementQP {
		return eventsrc.Unknown
	}
	if _, err := s.inv.WaitLoaded(ctx); err != nil {
		return eventsrc.Unknown
	}
	h := s.savedHistory()
	d, present := s.inv.Find(e.Subject)
	switch {
	case h.forgottenSince(&e.Subject, e.Time):
		return eventsrc.Over
	case !present && ofAdapter && s.isLost(h, &e.Subject):
		return eventsrc.Holds
	case !present, e.Kind == event.PortManagementQP:
		return eventsrc.Unknown
	}
	d, err := s.scanner.Read(ctx, d)
	switch {
	case ctx.Err() != nil:
		return eventsrc.Unknown
	case e.Kind == event.ModuleError:
		return verifyModule(&d, h.find(d.ID), e.Port)
	case err != nil, strings.HasPrefix(d.Firmware, "65535."): // All ones: the card cannot be read.
		return eventsrc.Holds
	}
	return s.verifyAdapter(ctx, &d, h.find(d.ID))
}

// setSaved takes the history as it has just been stored. It is parsed when first needed.
func (s *Source) setSaved(data []byte) {
	s.saved.Store(new(sync.OnceValue(func() *history { return parseHistory(data) })))
}

// savedHistory returns the history as it was last stored. Callers must not change it.
func (s *Source) savedHistory() *history {
	if saved := s.saved.Load(); saved != nil {
		return (*saved)()
	}
	return &history{}
}

// isLost reports whether a function that has no RDMA device should have one.
func (s *Source) isLost(h *history, subject *event.Subject) bool {
	sys := s.scanner.Sys
	function := sys.Function(subject.PCI)
	if subject.PCI != "" && function.Exists() && function.Link("driver") == "" {
		return function.Link("physfn") == "" // A virtual function of this host may well be unbound.
	}
	b := h.findFunc(Pattern(subject.DeviceKey()).matches)
	return b != nil && whereElse(sys, b, s.inv.View().Devices) == ""
}

// verifyAdapter judges a device that answers a port query. That alone proves little,
// since a driver whose firmware has failed answers from memory. b may be nil.
func (s *Source) verifyAdapter(ctx context.Context, d *inventory.Device, b *baseline) eventsrc.Validity {
	if slices.ContainsFunc(d.Ports, func(p inventory.Port) bool { return hasLostLink(p, b) }) {
		return eventsrc.Holds
	}
	failed, err := s.firmwareHasFailed(ctx, d)
	hasLink := slices.ContainsFunc(d.Ports, func(p inventory.Port) bool { return p.State != inventory.PortDown })
	switch {
	case failed:
		return eventsrc.Holds
	case err != nil, !hasLink:
		return eventsrc.Unknown
	}
	return eventsrc.Over
}

// hasLostLink reports whether p is down, and has been up. b may be nil.
func hasLostLink(p inventory.Port, b *baseline) bool {
	return p.State == inventory.PortDown && b != nil && b.wasUp(p.Number)
}

// firmwareHasFailed reports whether a fatal devlink reporter of d's card is in error.
func (s *Source) firmwareHasFailed(ctx context.Context, d *inventory.Device) (bool, error) {
	if d.PCI == "" {
		return false, nil
	}
	// The list waits for any recovery. The guard keeps further lists from piling up behind it.
	reporters, err := sysfs.Read(ctx, &s.guard, "devlink", func() ([]devlink.Reporter, error) {
		return s.reporters(context.WithoutCancel(ctx))
	})
	if errors.Is(err, devlink.ErrNoDevlink) {
		return false, nil
	}
	return slices.ContainsFunc(reporters, func(r devlink.Reporter) bool {
		function := r.Handle.Function(s.scanner.Sys)
		return r.Fatal() && r.InError && event.Slot(function) == event.Slot(d.PCI)
	}), err
}

// verifyModule judges by one port, or by all if port is 0. b may be nil.
func verifyModule(d *inventory.Device, b *baseline, port int) eventsrc.Validity {
	validity := eventsrc.Over
	if len(d.Ports) == 0 {
		validity = eventsrc.Unknown
	}
	for _, p := range d.Ports {
		switch {
		case port != 0 && p.Number != port, p.State == inventory.PortActive:
		case hasLostLink(p, b):
			return eventsrc.Holds
		default:
			validity = eventsrc.Unknown
		}
	}
	return validity
}

// Collect implements [eventsrc.Collector].
func (s *Source) Collect(_ context.Context, inc *event.Incident, into *event.Evidence) {
	if d, ok := s.inv.Find(inc.Subject); ok {
		into.Firmware = d.Firmware
	}
}
