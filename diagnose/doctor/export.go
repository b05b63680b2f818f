package doctor

import (
	"context"
	"slices"
	"sync"
	"time"

	"rdmad/internal/kernel/sysfs"
	"rdmad/internal/tick"
	"rdmad/inventory"
)

const (
	// maxAge is how old settings can be before a call of [Cache.Settings] has them read again.
	maxAge = 10 * time.Minute
	// minAge keeps a flapping port from having them read all the time.
	minAge = time.Minute
)

// A Setting is one value that should be the same on all nodes of a kind.
type Setting struct {
	// Machine is the node's product name.
	Machine string
	// Model, Device and Port are zero for a setting of the whole node.
	Model  string
	Device string
	Port   int

	Name, Value string
}

// A Cache holds a node's settings for the metrics. It reads them in the background, and only
// for as long as somebody asks for them.
type Cache struct {
	host  *Host
	inv   *inventory.Inventory
	stale tick.Signal
	guard sysfs.Guard

	mu       sync.Mutex
	settings []Setting
	readAt   time.Time
	// changed is closed once the devices are no longer those that were read.
	changed <-chan struct{}
}

// NewCache returns an empty cache of the settings of inv's devices.
func NewCache(h *Host, inv *inventory.Inventory) *Cache {
	return &Cache{host: h, inv: inv, stale: tick.NewSignal()}
}

// Refresh has the settings read again. It does not wait for that.
func (c *Cache) Refresh() { c.stale.Raise() }

// Settings returns what was last read, and refreshes that if it is out of date.
func (c *Cache) Settings() []Setting {
	c.mu.Lock()
	defer c.mu.Unlock()
	limit := maxAge
	select {
	case <-c.changed:
		limit = minAge
	default:
	}
	if time.Since(c.readAt) > limit {
		c.Refresh()
	}
	return c.settings
}

// Run reads the settings whenever they are due, until ctx ends.
func (c *Cache) Run(ctx context.Context) error {
	for {
		select {
		case <-ctx.Done():
			return nil
		case <-c.stale:
		}
		view, err := c.inv.WaitLoaded(ctx)
		if err != nil {
			return nil
		}
		settings := c.read(ctx, view.Devices)
		c.mu.Lock()
		c.settings = settings
		c.readAt = time.Now()
		c.changed = view.Changed
		c.mu.Unlock()
	}
}

func (c *Cache) read(ctx context.Context, devices []inventory.Device) []Setting {
	all := c.host.nodeSettings()
	for _, d := range devices {
		if d.Transient || d.Managed {
			continue
		}
		own, err := inventory.Query(ctx, c.inv, &c.guard, &d, func() ([]Setting, error) {
			return c.host.deviceSettings(&d), nil
		})
		if err != nil { // Only this goroutine writes c.settings.
			own = filter(c.settings, func(s Setting) bool { return s.Device == d.Name })
		}
		all = append(all, own...)
	}
	machine := c.host.sys().Value("class/dmi/id/product_name")
	for i := range all {
		all[i].Machine = machine
	}
	return slices.DeleteFunc(all, func(s Setting) bool { return s.Value == "" })
}

func (h *Host) nodeSettings() []Setting {
	return []Setting{
		{Name: "kernel", Value: h.kernelRelease()},
		{Name: "ib_core", Value: h.sys().Value("module/ib_core/srcversion")},
		{Name: "peer_memory", Value: h.peerMemoryModule()},
	}
}

// deviceSettings can hang in the driver.
func (h *Host) deviceSettings(d *inventory.Device) []Setting {
	var all []Setting
	for _, state := range d.Ports {
		if state.State != inventory.PortActive {
			continue
		}
		p := h.readPort(d, state)
		add := func(name, value string) {
			all = append(all, Setting{Model: p.model, Device: d.Name, Port: p.Number, Name: name, Value: value})
		}
		for _, s := range settings {
			add(s.name, s.of(p))
		}
		if d.PCI != "" {
			add("iommu", h.iommuDomain(d.PCI))
			add("acs_redirect", acsOf(p))
		}
		if p.Netdev != "" {
			for _, name := range []string{"arp_ignore", "arp_announce", "rp_filter"} {
				add(name, list([]int{h.sysctl(p.Netdev, name)}))
			}
		}
	}
	return all
}
