package daemon

import (
	"context"
	"slices"

	"rdmad/daemon/config"
	"rdmad/eventsrc"
	"rdmad/eventsrc/cabling"
	"rdmad/eventsrc/counters"
	"rdmad/eventsrc/health"
	"rdmad/eventsrc/jobs"
	"rdmad/eventsrc/kmsg"
	"rdmad/eventsrc/links"
	"rdmad/eventsrc/linkstats"
	"rdmad/eventsrc/pcie"
	"rdmad/eventsrc/peers"
	"rdmad/eventsrc/probes"
	"rdmad/eventsrc/qps"
	"rdmad/eventsrc/storage"
	"rdmad/eventsrc/thermal"
	"rdmad/eventsrc/uverbs"
	"rdmad/internal/qp"
	"rdmad/inventory"
	"rdmad/remedy/owners"
	"rdmad/remedy/protect"
)

// sources are those of one configuration.
type sources struct {
	all []eventsrc.Source
	// instant are those that can find a fault in one reading. The others see only what happens while they run.
	instant []eventsrc.Source
	qps     *qps.Source
	peers   *peers.Source
	// The metrics show the readings of these.
	counters  *counters.Source
	thermal   *thermal.Source
	linkStats *linkstats.Source
}

// applications are the sources that serve applications. They outlast a reload.
type applications struct {
	owners  *owners.Server
	protect *protect.Server
}

// newSources makes the sources that are not disabled. Apps may be nil.
func newSources(cfg *config.Config, inv *inventory.Inventory, apps *applications, mode qps.Mode) *sources {
	s := &sources{counters: counters.New(cfg.Counters, inv), thermal: thermal.New(cfg.Thermal, inv)}
	s.linkStats = linkstats.New(cfg.LinkStats, inv)
	devices, kernel := links.New(cfg.Devices, inv), probes.New(inv)
	disabled := func(src eventsrc.Source) bool { return slices.Contains(cfg.Sources.Disabled, src.Name()) }
	tracking := qps.Options{Mode: mode, Probes: kernel, CounterInterval: cfg.Counters.CalmInterval()}
	switch {
	case slices.Contains(cfg.Sources.Disabled, qps.Name):
		tracking.Mode = qps.NamedOnly // The probes' and the owners' reports still need the tracker.
	case !disabled(s.counters):
		tracking.Counters = s.counters
	}
	talking := peers.Options{
		Node: cfg.Delivery().Node, Probes: kernel, ReadQP: qps.Directory{}.Find, ListQPs: s.listQPs,
		Track: func(o ...qp.Observation) { s.qps.Observe(o...) },
	}
	if apps != nil {
		talking.Deliver = apps.protect.Deliver
	}
	s.peers = peers.New(cfg.Peers, inv, talking)
	s.counters.OnRetries(s.peers.Retried)
	tracking.Peers = s.peers
	s.qps = qps.New(cfg.QPs, inv, tracking)
	users := jobs.New(inv)
	kernel.Subscribe(users.Observe)
	log, devlink := kmsg.New(cfg.Matcher(), inv), health.New(inv)
	bus, disks := pcie.New(cfg.PCIe, inv), storage.New(inv)
	s.instant = []eventsrc.Source{devices, log, s.qps, s.thermal, devlink, bus, disks}
	s.all = []eventsrc.Source{
		devices,
		uverbs.New(inv, devices),
		log,
		s.qps,
		kernel,
		s.counters,
		s.linkStats,
		cabling.New(inv),
		s.thermal,
		devlink,
		bus,
		disks,
		users,
		s.peers,
	}
	if apps != nil {
		s.all = append(s.all, apps.owners, apps.protect)
	}
	unwanted := func(src eventsrc.Source) bool { return src != s.qps && disabled(src) }
	s.all = slices.DeleteFunc(s.all, unwanted)
	s.instant = slices.DeleteFunc(s.instant, unwanted)
	return s
}

func (s *sources) listQPs(ctx context.Context, device uint32) (list []qp.Info, complete bool) {
	snapshot, _ := s.qps.Snapshot(ctx, device) // With an error it is empty, and not complete.
	return snapshot.QPs, snapshot.Complete
}
