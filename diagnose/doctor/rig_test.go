package doctor

import (
	"encoding/binary"
	"errors"
	"fmt"
	"net/netip"
	"os"
	"path"
	"strings"
	"sync"
	"testing"

	"rdmad/eventsrc/links"
	"rdmad/internal/kernel/dcb"
	"rdmad/internal/kernel/optics"
	"rdmad/internal/kernel/route"
	"rdmad/internal/testkit/fakenode"
	"rdmad/inventory"
)

// A rig is a machine whose sysfs, proc and dev share one folder. It is sound until a test breaks it.
type rig struct {
	*fakenode.Node
	t    testing.TB
	host *Host
	cfg  Config

	env    map[string]string
	log    string
	routes []route.Route
	// These are by interface.
	addresses map[string][]netip.Prefix
	dcb       map[string]dcb.Settings
	light     map[string]optics.Power
	// detour is the interface through which every address is routed, or "" if each has its own.
	detour string

	mu sync.Mutex
	// rising is a statistic of eth1 that rises with each read.
	rising string
	// step is by how much.
	step  uint64
	reads map[string]uint64
}

func newRig(t testing.TB) *rig {
	r := &rig{
		Node: fakenode.New(t), t: t, env: map[string]string{}, step: 1, reads: map[string]uint64{},
		addresses: map[string][]netip.Prefix{}, dcb: map[string]dcb.Settings{}, light: map[string]optics.Power{},
	}
	r.host = &Host{
		Root: r.Sys, Arch: "amd64",
		Scanner:    &inventory.Scanner{Sys: r.Sys, Registered: r.Registered, Netdevs: r.Netdevs, Query: r.Query},
		Getenv:     func(name string) string { return r.env[name] },
		KernelLog:  func() (string, error) { return r.log, nil },
		Addresses:  func(netdev string) []netip.Prefix { return r.addresses[netdev] },
		Routes:     func() ([]route.Route, error) { return r.routes, nil },
		Route:      r.route,
		DCB:        answerFrom(r.dcb),
		Light:      answerFrom(r.light),
		Pause:      func(string) (bool, error) { return false, nil },
		DownReason: func(string) (string, error) { return "no cable", nil },
		Statistics: r.statistics,
	}
	r.cfg = Config{Config: links.DefaultConfig(), RawBER: 1e-4}
	r.Write("proc/meminfo", "MemTotal:       1000000000 kB")
	r.Write("proc/sys/kernel/osrelease", "6.8.0-45-generic")
	r.process("self", "rdmad", 1000, "unlimited")
	r.Write("dev/kmsg", "")
	r.Write("kernel/btf/vmlinux", "")
	return r
}

func answerFrom[T any](answers map[string]T) func(string) (T, error) {
	return func(netdev string) (T, error) {
		answer, ok := answers[netdev]
		if !ok {
			return answer, errors.ErrUnsupported
		}
		return answer, nil
	}
}

func (r *rig) route(from, _ netip.Addr) (route.Route, error) {
	netdev := r.detour
	for name, addresses := range r.addresses {
		if netdev == "" && len(addresses) > 0 && addresses[0].Addr() == from {
			netdev = name
		}
	}
	return route.Route{Interfaces: []int{r.ifindex(netdev)}}, nil
}

func (r *rig) statistics(netdev string) (map[string]uint64, error) {
	r.mu.Lock()
	defer r.mu.Unlock()
	r.reads[netdev]++
	statistics := map[string]uint64{"rx_crc_errors_phy": 14, "rx_corrected_bits_phy": r.reads[netdev]}
	if netdev == "eth1" {
		statistics[r.rising] = r.reads[netdev] * r.step
	}
	return statistics, nil
}

func (r *rig) ifindex(netdev string) int { return number(r.Sys.Netdev(netdev), "ifindex") }

func (r *rig) must(err error) {
	r.t.Helper()
	if err != nil {
		r.t.Fatal(err)
	}
}

func (r *rig) chmod(name string, mode os.FileMode) { r.must(os.Chmod(string(r.Sys.Join(name)), mode)) }

func (r *rig) process(pid, program string, uid int, memlock string) {
	r.Write("proc/"+pid+"/comm", program)
	r.Write("proc/"+pid+"/status", fmt.Sprintf("PPid:\t1\nUid:\t%d\t%[1]d\t%[1]d\t%[1]d\nCapEff:\t0", uid))
	r.Write("proc/"+pid+"/limits", fmt.Sprintf("Max locked memory         %-20s %-20[1]s bytes", memlock))
}

// The places on PCIe of rail i. Its adapter and its GPU share a switch.
func rootPort(i int) string    { return fmt.Sprintf("devices/pci0000:00/0000:00:0%d.0", i) }
func upstream(i int) string    { return fmt.Sprintf("%s/0000:%d1:00.0", rootPort(i), i) }
func adapterPort(i int) string { return fmt.Sprintf("%s/0000:%d2:00.0", upstream(i), i) }
func gpuPort(i int) string     { return fmt.Sprintf("%s/0000:%d2:01.0", upstream(i), i) }
func adapter(i int) string     { return fmt.Sprintf("%s/0000:%d3:00.0", adapterPort(i), i) }

func (r *rig) pciDevice(dir, vendor, class string) {
	r.Write(dir+"/vendor", vendor)
	r.Write(dir+"/class", class)
	r.setLink(dir, "max", 32, 16)
	r.setLink(dir, "current", 32, 16)
	r.setACS(dir, 0)
	r.Link("bus/pci/devices/"+path.Base(dir), dir)
}

func (r *rig) setLink(dir, which string, speed, width int) {
	r.Write(dir+"/"+which+"_link_speed", fmt.Sprintf("%d.0 GT/s PCIe", speed))
	r.Write(dir+"/"+which+"_link_width", fmt.Sprint(width))
}

// slowSlot makes the link above dir as fast as its bridge allows, which is half of what dir can do.
func (r *rig) slowSlot(dir string) {
	r.setLink(path.Dir(dir), "max", 16, 16)
	r.setLink(dir, "current", 16, 16)
}

// setACS writes a configuration space in which ACS follows AER.
func (r *rig) setACS(dir string, control uint16) {
	config := make([]byte, 4096)
	binary.LittleEndian.PutUint32(config[0x100:], 0x148<<20|1<<16|0x01)
	binary.LittleEndian.PutUint32(config[0x148:], 1<<16|0x0d)
	binary.LittleEndian.PutUint16(config[0x148+4:], 0x5f)
	binary.LittleEndian.PutUint16(config[0x148+6:], control)
	r.Write(dir+"/config", string(config))
}

// add registers device i, on PCIe unless it has the driver "none".
func (r *rig) add(i int, d fakenode.Device) {
	if d.Driver != "none" {
		for _, bridge := range []string{rootPort(i), upstream(i), adapterPort(i)} {
			r.pciDevice(bridge, "0x1000", "0x060400")
		}
		r.pciDevice(adapter(i), "0x15b3", "0x020000")
		r.Write(adapter(i)+"/infiniband/"+d.Name, "")
		d.PCI = path.Base(adapter(i))
	}
	r.Add(d)
	r.addVerbsFile(i, d.Name)
}

func (r *rig) addVerbsFile(i int, device string) {
	r.Write(fmt.Sprintf("class/infiniband_verbs/uverbs%d/ibdev", i), device)
	r.deviceFile(fmt.Sprint("uverbs", i))
}

func (r *rig) deviceFile(name string) {
	r.Write("dev/infiniband/"+name, "")
	r.chmod("dev/infiniband/"+name, 0o666)
}

func (r *rig) addGPU(i int) {
	address := fmt.Sprintf("0000:%d4:00.0", i)
	r.pciDevice(gpuPort(i), "0x1000", "0x060400")
	r.pciDevice(gpuPort(i)+"/"+address, "0x10de", "0x030200")
	r.Link("bus/pci/drivers/nvidia/"+address, gpuPort(i)+"/"+address)
	r.Write("proc/driver/nvidia/version", "NVRM version: NVIDIA UNIX Open Kernel Module for x86_64  570.86.15")
}

func (r *rig) infiniband(rails int) {
	for i := range rails {
		r.add(i, fakenode.Device{Name: fmt.Sprint("mlx5_", i), Firmware: "28.41.1000"})
		r.Write(fmt.Sprintf("class/infiniband/mlx5_%d/ports/1/counters/link_downed", i), "255")
		r.addGPU(i)
	}
}

// roce adds lossless rails that share a subnet.
func (r *rig) roce(rails int) {
	for i := range rails {
		netdev := fmt.Sprint("eth", i)
		r.add(i, fakenode.Device{Name: fmt.Sprint("mlx5_", i), Netdev: netdev, Firmware: "28.41.1000"})
		r.addGPU(i)
		r.Write("class/net/"+netdev+"/mtu", "9000")
		r.setAddress(i, fmt.Sprintf("192.0.2.%d/24", i+1), 2)
		r.dcb[netdev] = dcb.Settings{PFC: []int{3}, DSCP: map[int]int{26: 3}}
		r.setECN(netdev, "roce_np", "1")
		r.setECN(netdev, "roce_rp", "1")
		light := optics.Light{Lanes: []float64{1e-3, 1e-3, 0, 1e-7}, LowAlarm: 1e-4, LowWarning: 2e-4, HighAlarm: 3e-3}
		r.light[netdev] = optics.Power{Received: light, Sent: light}
	}
	r.sysctl("all/arp_ignore", "1")
}

// addSecondPort gives adapter i its second function, as device i+4, with a cable and the kernel's defaults.
func (r *rig) addSecondPort(i int) {
	name, netdev := fmt.Sprint("mlx5_", i+4), fmt.Sprint("eth", i+4)
	function := strings.TrimSuffix(adapter(i), "0") + "1"
	r.pciDevice(function, "0x15b3", "0x020000")
	r.Add(fakenode.Device{Name: name, PCI: path.Base(function), Netdev: netdev, Firmware: "28.41.1000"})
	r.addVerbsFile(i+4, name)
	r.Write("class/net/"+netdev+"/mtu", "1500")
	r.setAddress(i+4, "fe80::1/64", 0)
	delete(r.addresses, netdev)
	r.dcb[netdev] = dcb.Settings{}
}

// disableRoCE leaves device i as mlx5 registers it with enable_roce off: with no GID table.
func (r *rig) disableRoCE(i int) {
	r.emptyGIDTable(i)
	r.Remove(fmt.Sprintf("class/infiniband/mlx5_%d/ports/1/gids", i))
}

// emptyGIDTable leaves only the PCI function to name device i's interface.
func (r *rig) emptyGIDTable(i int) {
	r.Remove(fmt.Sprintf("class/infiniband/mlx5_%d/ports/1/gid_attrs", i))
	r.Write(fmt.Sprintf("%s/net/eth%d/dev_port", adapter(i), i), "0")
}

// addIPoIB gives InfiniBand device i its interface, with an address unless that is empty.
func (r *rig) addIPoIB(i int, mtu, address string) {
	netdev := fmt.Sprint("ib", i)
	r.AddNetdev(netdev)
	r.Write(adapter(i)+"/net/"+netdev+"/dev_port", "0")
	r.Write("class/net/"+netdev+"/mtu", mtu)
	if address != "" {
		r.addresses[netdev] = []netip.Prefix{netip.MustParsePrefix(address)}
	}
}

// stack puts a new interface on top of another.
func (r *rig) stack(upper, lower string) {
	r.AddNetdev(upper)
	r.Link("class/net/"+lower+"/upper_"+upper, "class/net/"+upper)
}

func (r *rig) setDefaultRoute(netdev string) {
	r.routes = []route.Route{{Interfaces: []int{r.ifindex(netdev)}, Gateway: true, Default: true}}
}

func (r *rig) sysctl(name, value string) { r.Write("proc/sys/net/ipv4/conf/"+name, value) }

func (r *rig) setECN(netdev, role, value string) {
	r.Write("class/net/"+netdev+"/ecn/"+role+"/enable/3", value)
}

// setAddress fills a GID table as mlx5's is: a v1 and a v2 entry for the link-local address, and
// two for the given one at an index.
func (r *rig) setAddress(i int, address string, at int) {
	netdev, prefix := fmt.Sprint("eth", i), netip.MustParsePrefix(address)
	r.addresses[netdev] = []netip.Prefix{prefix}
	dir := fmt.Sprintf("class/infiniband/mlx5_%d/ports/1/", i)
	r.Remove(dir + "gid_attrs/types")
	for index := range max(8, at+2) {
		gid := netip.IPv6Unspecified()
		switch index {
		case 0, 1:
			gid = netip.MustParseAddr("fe80::1")
		case at, at + 1:
			gid = netip.AddrFrom16(prefix.Addr().As16())
		}
		r.Write(fmt.Sprint(dir, "gids/", index), gid.StringExpanded())
		if !gid.IsUnspecified() {
			r.Write(fmt.Sprint(dir, "gid_attrs/types/", index), []string{"IB/RoCE v1", "RoCE v2"}[index%2])
			r.Write(fmt.Sprint(dir, "gid_attrs/ndevs/", index), netdev)
		}
	}
}

func (r *rig) expect(x links.Expectation) { r.cfg.Expect = append(r.cfg.Expect, x) }

// faults runs the checks, and returns the warnings and failures as "STATUS CHECK DEVICE: MESSAGE".
func (r *rig) faults() []string {
	report, err := Run(r.t.Context(), r.host, r.cfg)
	r.must(err)
	var faults []string
	for _, f := range report.Checks {
		if f.Message == "" || strings.Contains(f.Message+f.Advice, "%!") || (isFault(f) && f.Advice == "") {
			r.t.Errorf("this does not explain itself: %+v", f)
		}
		if isFault(f) {
			faults = append(faults, fmt.Sprintf("%s %s %s: %s", f.Status, f.Check, f.Device, f.Message))
		}
	}
	return faults
}
