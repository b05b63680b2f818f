package cabling

import (
	"context"
	"encoding/json"
	"errors"
	"fmt"
	"io/fs"
	"slices"
	"strconv"
	"strings"
	"syscall"
	"time"

	"rdmad/event"
	"rdmad/eventsrc"
	"rdmad/internal/kernel/mad"
	"rdmad/internal/kernel/sysfs"
	"rdmad/internal/tick"
	"rdmad/inventory"
)

const (
	// interval is how often the watcher looks for changes that the inventory does not
	// announce, as among a bond's members. That asks no firmware.
	interval = time.Minute
	// silenceTimeout is how long a link may be up with no word from its neighbour before
	// the name is dropped: the cable may lead elsewhere now.
	silenceTimeout = 10 * time.Minute
)

// A cable is the state of one of a port's links.
type cable struct {
	inventory.Cable
	port inventory.Port
	// upSince is zero while the link is down.
	upSince time.Time
	// carrierChanges is the kernel's count of the times that the link went down or came up.
	carrierChanges uint64
	// confirmed means that the neighbour has named itself since the link came up.
	confirmed bool
	// asked is when the cable was last read. It is read once each time that it comes up.
	asked    time.Time
	listener listener
	// farEndErr says why the other end of an InfiniBand cable could not be asked.
	farEndErr error
}

// A watcher watches one registration of a device.
type watcher struct {
	source *Source
	sink   eventsrc.Sink
	device inventory.Device
	heard  chan announcement
	cables []*cable
	// published is what the inventory and the store have.
	published []inventory.Cable

	cardSerial string
	cardAsked  bool
}

// newWatcher starts from what was stored, since a port that is down cannot be asked.
func newWatcher(s *Source, sink eventsrc.Sink, d inventory.Device) *watcher {
	w := &watcher{source: s, sink: sink, device: d, heard: make(chan announcement)}
	if json.Unmarshal(sink.Recall(d.ID), &w.published) != nil {
		w.published = nil
	}
	if len(w.published) > 0 {
		w.cardSerial = w.published[0].CardSerial
	}
	return w
}

func (w *watcher) run(ctx context.Context, limits *eventsrc.Limits, ready func()) error {
	defer func() {
		w.keepCables(nil)
		// A device that was removed may be back already, with another watcher.
		if !eventsrc.Removed(ctx) {
			w.source.inv.SetCables(w.device.ID, nil)
		}
	}()
	for first := true; ; first = false {
		changed := w.source.inv.View().Changed
		w.followCables(ctx)
		w.publish()
		if first {
			ready()
		}
		w.askCables(ctx)
		w.askCard(ctx)
		w.publish()
		limits.Set(&w.device, w.limits()...)

		select {
		case <-ctx.Done():
			return ctx.Err()
		case <-changed:
		case <-time.After(tick.Until(interval)):
		case a := <-w.heard:
			w.followCables(ctx) // The frame can come before the inventory shows the link as up.
			a.cable.setNeighbour(a.System, a.Port)
		}
	}
}

func (c *cable) setNeighbour(system, port string) {
	c.Switch, c.SwitchPort = event.Label(system), event.Label(port)
	c.confirmed = true
}

// followCables takes the device's present ports and their states.
func (w *watcher) followCables(ctx context.Context) {
	s := w.source
	w.device = s.inv.Current(&w.device)
	var cables []*cable
	for _, p := range w.device.Ports {
		for _, netdev := range inventory.PhysicalNetdevs(s.root, p) {
			c := w.find(p.Number, netdev)
			c.port = p
			w.followState(c)
			w.followInterface(ctx, c)
			cables = append(cables, c)
		}
	}
	w.keepCables(cables)
}

// find returns the cable of an interface, which is new if there is none.
func (w *watcher) find(port int, netdev string) *cable {
	for _, c := range w.cables {
		if c.Port == port && c.Netdev == netdev {
			return c
		}
	}
	c := &cable{Cable: inventory.Cable{Port: port, Netdev: netdev}, listener: listener{stop: func() {}}}
	for _, stored := range w.published {
		if stored.Port == port && stored.Netdev == netdev {
			c.Link = stored.Link
		}
	}
	return c
}

// keepCables replaces the cables, and stops listening on the others.
func (w *watcher) keepCables(cables []*cable) {
	for _, c := range w.cables {
		if !slices.Contains(cables, c) {
			c.listener.stop()
		}
	}
	w.cables = cables
}

func (w *watcher) followState(c *cable) {
	changes, _ := w.source.root.Netdev(c.Netdev).Uint("carrier_changes") // With no interface it stays 0.
	bounced := changes != c.carrierChanges
	c.carrierChanges = changes
	switch {
	case !w.isUp(c):
		c.upSince = time.Time{}
	case c.upSince.IsZero(), bounced:
		c.upSince, c.confirmed = time.Now(), false
	case !c.confirmed && time.Since(c.upSince) >= silenceTimeout:
		c.Switch, c.SwitchPort = "", ""
	}
}

// isUp reports whether c's interface has a link.
func (w *watcher) isUp(c *cable) bool {
	if c.Netdev == c.port.Netdev {
		return c.port.State != inventory.PortDown && c.port.State != inventory.PortUnknown
	}
	return w.source.root.Netdev(c.Netdev).OperUp()
}

// followInterface listens on c's interface, also while it is down: a switch announces
// itself as soon as a link is up.
func (w *watcher) followInterface(ctx context.Context, c *cable) {
	index, err := w.source.root.Netdev(c.Netdev).Uint("ifindex")
	if err == nil && c.port.HasEthtool(c.Netdev) && int(index) != c.listener.index {
		c.listener.stop()
		c.listener = w.listen(ctx, c, int(index))
	}
}

// askCables reads the cables that have come up. One that keeps bouncing is read once in
// each interval.
func (w *watcher) askCables(ctx context.Context) {
	for _, c := range w.cables {
		due := !c.upSince.IsZero() && c.asked.Before(c.upSince) && tick.Due(c.asked, time.Now(), interval)
		switch {
		case !due:
		case c.port.HasEthtool(c.Netdev):
			w.askSerial(ctx, c)
		case c.port.Transport == inventory.InfiniBand && w.device.Protocol != "opa": // Omni-Path has other packets.
			w.askFarEnd(ctx, c)
		}
	}
}

func (w *watcher) askSerial(ctx context.Context, c *cable) {
	netdev := c.Netdev
	serial, err := w.source.query(ctx, &w.device, func() (string, error) { return w.source.kernel.cableSerial(netdev) })
	if wasAnswered(ctx, err) {
		c.asked, c.CableSerial = time.Now(), event.Label(serial)
	}
}

func (w *watcher) askFarEnd(ctx context.Context, c *cable) {
	s := w.source
	device, port := w.device.Name, c.Port
	end, err := inventory.Query(ctx, s.inv, &s.guard, &w.device, func() (mad.FarEnd, error) {
		return s.kernel.farEnd(device, port)
	})
	if !wasAnswered(ctx, err) {
		return
	}
	c.farEndErr = err
	if errors.Is(err, mad.ErrNoFile) {
		return // Nothing was sent, and ib_umad may yet be loaded.
	}
	c.asked = time.Now()
	if err == nil {
		c.setNeighbour(switchName(end), strconv.Itoa(end.Port))
	}
}

// switchName adds the GUID to a description, since unmanaged switches all have the same.
func switchName(end mad.FarEnd) string {
	const room = 45 // What the GUID leaves of a label.
	description := event.Label(end.Description)
	description = strings.ToValidUTF8(description[:min(len(description), room)], "")
	return strings.TrimSpace(fmt.Sprintf("%s 0x%016x", description, end.GUID))
}

func (w *watcher) askCard(ctx context.Context) {
	if w.cardAsked || w.device.PCI == "" {
		return
	}
	function := w.source.root.Function(w.device.PCI)
	serial, err := w.source.query(ctx, &w.device, func() (string, error) { return w.source.kernel.cardSerial(function) })
	if wasAnswered(ctx, err) {
		w.cardAsked, w.cardSerial = true, event.Label(serial)
	}
}

// wasAnswered reports whether the driver answered a query, if only with a refusal. Drivers
// log those, so it is not repeated.
func wasAnswered(ctx context.Context, err error) bool {
	return ctx.Err() == nil && !errors.Is(err, inventory.ErrResting) && !errors.Is(err, sysfs.ErrHung)
}

// publish hands what is known to the inventory, and to the store if it has changed.
func (w *watcher) publish() {
	var now []inventory.Cable
	known := false
	for _, c := range w.cables {
		c.CardSerial = w.cardSerial
		now = append(now, c.Cable)
		known = known || c.Link != (event.Link{})
	}
	w.source.inv.SetCables(w.device.ID, now)
	if !known {
		now = nil
	}
	if slices.Equal(now, w.published) {
		return
	}
	w.published = now
	var stored []byte
	if known {
		stored, _ = json.Marshal(now) // Strings and numbers always encode.
	}
	w.sink.Remember(w.device.ID, stored)
}

func (w *watcher) limits() []string {
	for _, c := range w.cables {
		switch err := c.listener.err; {
		case errors.Is(err, fs.ErrPermission), errors.Is(err, syscall.EAFNOSUPPORT):
			return []string{"alerts name no switch, because LLDP needs CAP_NET_RAW, " +
				"or the socket that the shipped unit's ExecStartPre opens"}
		case err != nil:
			return []string{"cannot listen for LLDP on " + c.Netdev + ": " + err.Error()}
		case c.farEndErr != nil:
			return []string{"alerts name no switch: " + c.farEndErr.Error()}
		}
	}
	return nil
}
