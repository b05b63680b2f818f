// Package cabling learns what each port's cable joins, while the link is up: the serial
// numbers of card and cable, and the switch and port at the other end. It keeps that in the
// inventory, so that no alert waits for it, and adds why a link is down once one has fired.
package cabling

import (
	"context"

	"rdmad/event"
	"rdmad/eventsrc"
	"rdmad/internal/kernel/ethtool"
	"rdmad/internal/kernel/lldp"
	"rdmad/internal/kernel/mad"
	"rdmad/internal/kernel/optics"
	"rdmad/internal/kernel/sysfs"
	"rdmad/internal/kernel/vpd"
	"rdmad/inventory"
)

// A receiver is an [lldp.Conn].
type receiver interface {
	Receive() (lldp.Neighbour, error)
	Close() error
}

// A kernel answers for cards and interfaces. All calls but listen can hang in the driver.
type kernel struct {
	cardSerial  func(function sysfs.Dir) (string, error)
	cableSerial func(netdev string) (string, error)
	downReason  func(netdev string) (string, error)
	farEnd      func(device string, port int) (mad.FarEnd, error)
	listen      func(index int) (receiver, error)
}

// A Source watches the cables of every adapter. It reports no events.
type Source struct {
	inv    *inventory.Inventory
	root   sysfs.Dir
	kernel kernel
	guard  sysfs.Guard
}

// New returns the source.
func New(inv *inventory.Inventory) *Source {
	frames := lldp.NewListener()
	return &Source{inv: inv, root: sysfs.Root, kernel: kernel{
		cardSerial:  vpd.Serial,
		cableSerial: optics.ReadSerial,
		downReason:  readDownReason,
		farEnd:      mad.AskFarEnd,
		listen:      func(index int) (receiver, error) { return frames.Listen(index) },
	}}
}

func readDownReason(netdev string) (string, error) {
	conn, err := ethtool.Dial()
	if err != nil {
		return "", err
	}
	defer conn.Close()
	return conn.DownReason(netdev)
}

// Name implements [eventsrc.Source].
func (*Source) Name() string { return "cabling" }

// Run implements [eventsrc.Source].
func (s *Source) Run(ctx context.Context, sink eventsrc.Sink) error {
	limits := &eventsrc.Limits{Sink: sink}
	watch := func(ctx context.Context, d inventory.Device, ready func()) error {
		// A virtual function's cable is its parent's, and EFA has none to show.
		if d.Transient || d.Managed || d.Driver == "efa" {
			return nil
		}
		defer limits.Set(&d)
		return newWatcher(s, sink, d).run(ctx, limits, ready)
	}
	return eventsrc.PerDevice(ctx, s.inv, s.Name(), sink, limits.Ready, watch)
}

// Collect implements [eventsrc.Collector]: it describes the link of a port's incident.
func (s *Source) Collect(ctx context.Context, inc *event.Incident, into *event.Evidence) {
	d, found := s.inv.Find(inc.Subject)
	if !found || !inc.Kind.IsAboutLink() {
		return
	}
	cables := s.inv.CablesOf(&inc.Subject, inc.Code)
	for i := range cables {
		netdev := cables[i].Netdev
		// The inventory may not show the port as down yet. A driver gives no reason for a link that is up.
		if port, _ := d.Port(cables[i].Port); port.HasEthtool(netdev) {
			// The incident is whole without a reason.
			cables[i].DownReason, _ = s.query(ctx, &d, func() (string, error) { return s.kernel.downReason(netdev) })
		}
	}
	into.Link = inventory.CommonLink(cables)
}

func (s *Source) query(ctx context.Context, d *inventory.Device, read func() (string, error)) (string, error) {
	return inventory.Query(ctx, s.inv, &s.guard, d, read)
}
