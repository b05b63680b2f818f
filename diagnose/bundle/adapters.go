package bundle

import (
	"bytes"
	"context"
	"errors"
	"fmt"
	"maps"
	"slices"

	"rdmad/event"
	"rdmad/internal/kernel/pci"
	"rdmad/internal/kernel/sysfs"
	"rdmad/inventory"
)

// The files that go in, as patterns below their folders.
var (
	deviceFiles = []string{"fw_ver", "board_id", "hca_type", "hw_rev", "node_*", "sys_image_guid", "hw_counters/*"}
	portFiles   = []string{
		"state", "phys_state", "rate", "link_layer", "lid", "sm_lid", "cap_mask", "pkeys/[0-3]",
		"gids/[0-7]", "gid_attrs/*/[0-7]", "counters/*", "hw_counters/*",
	}
	netdevFiles = []string{
		"address", "mtu", "speed", "operstate", "carrier_*_count", "mode", "statistics/*", "ecn/*/enable/*",
	}
	pciFiles = []string{
		"vendor", "device", "subsystem_*", "revision", "numa_node", "*_link_speed", "*_link_width", "aer_dev_*",
		"iommu_group/type",
	}
	functionFiles = []string{
		"vpd", "sriov_numvfs", "hwmon/*/temp*_input", "hwmon/*/temp*_label",
		"driver/module/*version", "driver/module/parameters/*",
	}
)

func (n *Node) writeAdapters(ctx context.Context, w *bytes.Buffer) error {
	devices, err := n.Host.Scanner.Discover(ctx, n.Doctor.Excludes)
	errs := []error{err}
	var guard sysfs.Guard
	for _, d := range devices {
		if d.Transient && len(devices) > maxDevices {
			continue
		}
		text, err := sysfs.Read(ctx, &guard, d.ID, func() ([]byte, error) { return n.describe(&d), nil })
		if err != nil {
			errs = append(errs, fmt.Errorf("%s: %w", d.Name, err))
		}
		w.Write(text)
	}
	return errors.Join(errs...)
}

// maxDevices is how many devices a node can have before its virtual functions are left out.
const maxDevices = 32

// describe can hang in the driver.
func (n *Node) describe(d *inventory.Device) []byte {
	sys := n.Host.Scanner.Sys
	var w bytes.Buffer
	writeFiles(&w, sys.Device(d.Name), deviceFiles)
	if d.PCI != "" {
		writeFiles(&w, sys.Function(d.PCI), functionFiles)
		for _, dir := range pci.Path(sys.Function(d.PCI)) {
			writeFiles(&w, dir, pciFiles)
		}
	}
	if d.Managed { // Reading its counters floods the kernel log.
		return w.Bytes()
	}
	for _, p := range d.Ports {
		writeFiles(&w, sys.Port(d.Name, p.Number), portFiles)
		if p.Netdev == "" {
			continue
		}
		for _, netdev := range append([]string{p.Netdev}, sys.Netdev(p.Netdev).Fields("bonding/slaves")...) {
			writeFiles(&w, sys.Netdev(netdev), netdevFiles)
			n.writeInterface(&w, netdev)
		}
	}
	return w.Bytes()
}

// writeInterface writes what an interface's driver tells by other ways than sysfs, as far as it does.
func (n *Node) writeInterface(w *bytes.Buffer, netdev string) {
	name := event.Printable(netdev)
	fmt.Fprintf(w, "%s addresses: %v\n", name, n.Host.Addresses(netdev))
	if settings, err := n.Host.DCB(netdev); err == nil {
		fmt.Fprintf(w, "%s DCB: %+v\n", name, settings)
	}
	if on, err := n.Host.Pause(netdev); err == nil {
		fmt.Fprintf(w, "%s pause: %t\n", name, on)
	}
	if power, err := n.Host.Light(netdev); err == nil {
		fmt.Fprintf(w, "%s optical power in watts: %+v\n", name, power)
	}
	statistics, _ := n.Host.Statistics(netdev)
	for _, counter := range slices.Sorted(maps.Keys(statistics)) {
		fmt.Fprintf(w, "%s ethtool %s: %d\n", name, event.Printable(counter), statistics[counter])
	}
}
