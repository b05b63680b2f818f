package doctor

import (
	"context"
	"errors"
	"fmt"
	"net/netip"
	"os"
	"regexp"
	"slices"
	"strings"
	"testing"
	"testing/synctest"
	"time"

	"rdmad/eventsrc/links"
	"rdmad/internal/kernel/dcb"
	"rdmad/internal/kernel/optics"
	"rdmad/internal/kernel/route"
	"rdmad/internal/kernel/sysfs"
	"rdmad/internal/testkit/fakenode"
)

// A scenario changes a sound node. want has a regular expression for each fault, in order.
type scenario struct {
	name   string
	change func(*rig)
	want   []string
}

func play(t *testing.T, build func(*rig), scenarios []scenario) {
	for _, s := range scenarios {
		t.Run(s.name, func(t *testing.T) {
			synctest.Test(t, func(t *testing.T) {
				r := newRig(t)
				build(r)
				s.change(r)
				got := r.faults()
				if !slices.EqualFunc(got, s.want, func(fault, want string) bool { return regexp.MustCompile(want).MatchString(fault) }) {
					t.Errorf("got:\n%s\nwant:\n%s", strings.Join(got, "\n"), strings.Join(s.want, "\n"))
				}
			})
		})
	}
}

func faults(want ...string) []string { return want }

func TestSoundNodesPass(t *testing.T) {
	play(t, func(*rig) {}, []scenario{
		{"no RDMA device", func(r *rig) { r.process("self", "rdmad", 1000, "65536") }, nil},
		{"InfiniBand", func(r *rig) { r.infiniband(8) }, nil},
		{"RoCE", func(r *rig) { r.roce(8) }, nil},
		{"iWARP", func(r *rig) {
			r.add(0, fakenode.Device{Name: "cxgb4_0", Driver: "cxgb4", Protocol: "iw", Netdev: "eth0"})
			r.deviceFile("rdma_cm")
		}, nil},
		{"EFA in a virtual machine", func(r *rig) {
			r.Write("proc/cpuinfo", "flags\t\t: fpu hypervisor")
			r.add(0, fakenode.Device{Name: "efa_0", Driver: "efa", Protocol: "efa"})
			r.addGPU(0)
			r.setACS(adapterPort(0), 0x1d)
			r.setLink(upstream(0), "current", 2, 1)
			r.Write(adapter(0)+"/iommu_group/type", "DMA")
		}, nil},
		{"lossy RoCE at 1500 bytes with no GPU", func(r *rig) {
			r.roce(1)
			r.Remove("bus/pci/drivers/nvidia")
			r.Write("class/net/eth0/mtu", "1500")
			r.dcb["eth0"] = dcb.Settings{}
			r.Write(adapter(0)+"/iommu_group/type", "DMA-FQ")
		}, nil},
		{"a frontend of the rails' model", func(r *rig) {
			r.roce(3)
			r.setAddress(0, "198.51.100.1/24", 4)
			r.Write("class/net/eth0/mtu", "1500")
			r.dcb["eth0"] = dcb.Settings{}
			r.setDefaultRoute("eth0")
		}, nil},
		{"that frontend below a VLAN and a bridge", func(r *rig) {
			r.roce(3)
			r.setAddress(0, "198.51.100.1/24", 4)
			r.Write("class/net/eth0/mtu", "1500")
			r.stack("eth0.7", "eth0")
			r.stack("br0", "eth0.7")
			r.setDefaultRoute("br0")
		}, nil},
		{"that frontend with RoCE disabled", func(r *rig) {
			r.roce(3)
			r.disableRoCE(0)
			r.setDefaultRoute("eth0")
		}, nil},
		{"a cloud's InfiniBand function beside one for Ethernet alone", func(r *rig) {
			r.Write("proc/cpuinfo", "flags\t\t: fpu hypervisor")
			r.infiniband(1)
			r.add(1, fakenode.Device{Name: "mlx5_1", Netdev: "eth1"})
			r.disableRoCE(1)
		}, nil},
		{"a bond of two adapters, of which one stands by", func(r *rig) {
			r.roce(2)
			r.env["NCCL_IB_GID_INDEX"] = "3"
			r.emptyGIDTable(1)
			delete(r.addresses, "eth1")
			r.Write("class/net/eth1/bonding_slave/state", "backup")
		}, nil},
		{"second ports with a cable and no address", func(r *rig) {
			r.roce(2)
			r.env["NCCL_IB_GID_INDEX"] = "3"
			r.addSecondPort(0)
			r.addSecondPort(1)
		}, nil},
		{"one second port with a cable, and one with none", func(r *rig) {
			r.roce(2)
			r.addSecondPort(0)
			r.addSecondPort(1)
			r.SetPort("mlx5_5", 1, "1: DOWN", "")
		}, nil},
		{"IPoIB on one rail only", func(r *rig) {
			r.infiniband(3)
			r.addIPoIB(0, "2044", "192.0.2.1/24")
			r.addIPoIB(1, "4092", "")
			r.addIPoIB(2, "4092", "")
		}, nil},
		{"InfiniBand beside the board's own iWARP adapter", func(r *rig) {
			r.infiniband(2)
			r.add(2, fakenode.Device{Name: "irdma0", Driver: "i40e", Protocol: "iw", Netdev: "eth0"})
		}, nil},
		{"lossy RoCE that drops packets under load", func(r *rig) {
			r.roce(2)
			r.dcb["eth0"], r.dcb["eth1"] = dcb.Settings{}, dcb.Settings{}
			r.rising = "rx_discards_phy"
		}, nil},
		{"a container whose veth has the name of the host's interface", func(r *rig) {
			r.roce(1)
			r.Write(".dockerenv", "")
			r.Write("class/net/eth0/iflink", "77")
			r.Write("class/net/eth0/mtu", "1450")
			r.addresses["eth0"] = []netip.Prefix{netip.MustParsePrefix("10.244.0.7/24")}
		}, nil},
		{"Soft-RoCE on virtual interfaces of any speed", func(r *rig) {
			for i, speed := range []string{"10000", "1000"} {
				netdev := fmt.Sprint("eth", i)
				r.add(i, fakenode.Device{Name: fmt.Sprint("mlx5_", i), Driver: "none", Netdev: netdev})
				r.setAddress(i, fmt.Sprintf("10.0.%d.1/24", i), 2)
				r.Write("class/net/"+netdev+"/speed", speed)
			}
		}, nil},
		{"half of the ports have no cable", func(r *rig) {
			r.infiniband(2)
			r.SetPort("mlx5_1", 1, "1: DOWN", "10 Gb/sec (4X SDR)")
		}, nil},
		{"a container with one of the host's devices", func(r *rig) {
			r.infiniband(2)
			r.Write(".dockerenv", "")
			r.Remove("dev/infiniband/uverbs1")
			r.SetPort("mlx5_1", 1, "2: INIT", "")
		}, nil},
	})
}

func TestInfiniBandNode(t *testing.T) {
	const low, eighth = "8388608", "128000000000"
	root := func(r *rig) { r.Write("proc/self/status", "CapEff:\t000001ffffffffff") }
	proprietary := func(r *rig) { r.Write("proc/driver/nvidia/version", "NVRM version: NVIDIA UNIX x86_64 Kernel Module") }
	const mismatch = "<4>[ 9.0] nvidia_peermem: disagrees about version of symbol ib_register_peer_memory_client\n" +
		"<4>[ 9.0] nvidia_peermem: Unknown symbol ib_register_peer_memory_client (err -22)\n" +
		"<4>[ 9.0] zfs: Unknown symbol zlib_inflate (err -2)\n"
	play(t, func(r *rig) { r.infiniband(4) }, []scenario{
		{"too few devices", func(r *rig) { r.expect(links.Expectation{Device: "mlx5_*", Count: 8}) },
			faults(`fail devices mlx5_\*: .* 4 of the 8`)},
		{"an adapter without a device", func(r *rig) { r.pciDevice("devices/x/0000:99:00.0", "0x15b3", "0x020700") },
			faults("warn devices 0000:99:00.0")},
		{"a module for another core", func(r *rig) { r.log = mismatch }, faults("warn modules : nvidia_peermem does not load")},
		{"that module rebuilt", func(r *rig) {
			r.log = mismatch
			r.Write("module/nvidia_peermem/version", "570")
		}, nil},

		{"one rail down", func(r *rig) { r.SetPort("mlx5_1", 1, "1: DOWN", "") }, faults("warn ports mlx5_1")},
		{"one rail down and excluded", func(r *rig) {
			r.SetPort("mlx5_1", 1, "1: DOWN", "")
			r.cfg.Exclude = []links.Pattern{"mlx5_1"}
		}, nil},
		{"expected ports", func(r *rig) {
			r.SetPort("mlx5_1", 1, "1: DOWN", "")
			r.expect(links.Expectation{Device: "mlx5_1", Ports: []int{1, 2}})
			r.expect(links.Expectation{Device: "mlx5_2", Width: 8})
		}, faults("fail ports mlx5_1: .*to be up", "fail ports mlx5_2: .*4 of the 8 lanes", "fail ports mlx5_1: .*port 2")},
		{"no subnet manager", func(r *rig) { r.SetPort("mlx5_1", 1, "2: INIT", "") }, faults("fail ports mlx5_1: .*INIT")},
		{"IPoIB that cannot join its group", func(r *rig) {
			r.addIPoIB(1, "4092", "192.0.2.1/24")
			r.Write("class/net/ib1/carrier", "0")
		}, faults("warn ports mlx5_1: ib1 .*broadcast group")},
		{"IPoIB behind a strict filter, which verbs do without", func(r *rig) {
			r.addIPoIB(0, "2044", "192.0.2.1/24")
			r.addIPoIB(1, "2044", "192.0.2.2/24")
			r.detour = "ib0"
			r.sysctl("all/rp_filter", "1")
			r.sysctl("all/arp_ignore", "1")
		}, faults("warn routes mlx5_1: .*rp_filter")},
		{"an adapter that hangs", func(r *rig) { r.Hang("class/infiniband/mlx5_1/ports/1/state") },
			faults("fail ports mlx5_1: .*does not answer")},
		{"a slow rail", func(r *rig) { r.SetPort("mlx5_1", 1, "4: ACTIVE", "200 Gb/sec (2X NDR)") },
			faults("warn rate mlx5_1: .*200, but 400 on mlx5_0, mlx5_2, mlx5_3")},
		{"a slow rail that is meant", func(r *rig) {
			r.SetPort("mlx5_1", 1, "4: ACTIVE", "200 Gb/sec (2X NDR)")
			r.expect(links.Expectation{Device: "mlx5_1", Rate: 200})
		}, nil},
		{"odd firmware", func(r *rig) { r.add(4, fakenode.Device{Name: "mlx5_4", Firmware: "28.43.1014"}) },
			faults("warn firmware mlx5_4")},
		{"expected firmware", func(r *rig) {
			r.expect(links.Expectation{Device: "mlx5_*", Settings: links.Settings{Firmware: "28.4*"}})
			r.expect(links.Expectation{Device: "mlx5_1", Settings: links.Settings{Firmware: "28.43.*"}})
		}, faults("fail firmware mlx5_1")},

		{"a degraded link above the switch", func(r *rig) { r.setLink(upstream(1), "current", 32, 8) },
			faults("warn pcie mlx5_1: .*0000:11:00.0 and 0000:00:01.0 runs at 32 GT/s x8")},
		{"a slot too slow for the port", func(r *rig) { r.slowSlot(adapter(1)) }, faults("warn pcie mlx5_1: .*252 of the port's 400")},
		{"a slow slot that is enough", func(r *rig) {
			r.slowSlot(adapter(1))
			for i := range 4 {
				r.SetPort(fmt.Sprint("mlx5_", i), 1, "4: ACTIVE", "200 Gb/sec (4X HDR)")
			}
		}, nil},
		{"Socket Direct", func(r *rig) {
			for i := range 2 {
				r.slowSlot(adapter(i))
				r.Write(fmt.Sprintf("class/infiniband/mlx5_%d/sys_image_guid", i), "0002:c903:0000:0001")
			}
		}, nil},
		{"a slow uplink that the GPU's traffic does not take", func(r *rig) { r.slowSlot(upstream(1)) }, nil},
		{"a slow uplink", func(r *rig) {
			r.slowSlot(upstream(1))
			r.Remove("bus/pci/drivers/nvidia")
		}, faults("warn pcie mlx5_1: .*0000:11:00.0")},
		{"expected bandwidth", func(r *rig) { r.expect(links.Expectation{Device: "mlx5_1", Settings: links.Settings{PCIe: 800}}) },
			faults("fail pcie mlx5_1: .*504")},
		{"ACS above the GPU", func(r *rig) { r.setACS(gpuPort(1), 0x1d) }, faults("warn acs mlx5_1: .*0000:12:01.0")},
		{"ACS that redirects nothing between the two", func(r *rig) {
			r.setACS(rootPort(1), 0x1d)
			r.setACS(adapterPort(1), 0x11)
		}, nil},
		{"an IOMMU that translates", func(r *rig) {
			r.Write(adapter(0)+"/iommu_group/type", "identity")
			r.Write(adapter(1)+"/iommu_group/type", "DMA-FQ")
		}, faults("warn iommu : .* of mlx5_1,")},
		{"no way to GPU memory", proprietary, faults("warn gpu-memory : .*open kernel modules")},
		{"a kernel without dma-buf", func(r *rig) { r.Write("proc/sys/kernel/osrelease", "5.4.0-200-generic") },
			faults("warn gpu-memory : .*5.12")},
		{"peermem", func(r *rig) {
			proprietary(r)
			r.Write("module/nvidia_peermem/version", "535")
		}, nil},

		{"a device file is gone", func(r *rig) { r.Remove("dev/infiniband/uverbs1") }, faults("fail permissions mlx5_1")},
		{"no ib_uverbs", func(r *rig) { r.Remove("class/infiniband_verbs/uverbs1") }, faults("fail permissions mlx5_1")},
		{"a user's low limit", func(r *rig) { r.process("self", "rdmad", 1000, low) }, faults("fail memlock : .*8 MiB")},
		{"a user's middling limit", func(r *rig) { r.process("self", "rdmad", 1000, "1073741824") }, faults("warn memlock")},
		{"Debian's limit", func(r *rig) { r.process("self", "rdmad", 1000, eighth) }, nil},
		{"root's default limit", func(r *rig) {
			r.process("self", "rdmad", 0, low)
			root(r)
		}, nil},
		{"root of a user namespace", func(r *rig) {
			r.process("self", "rdmad", 0, low)
			root(r)
			r.Write("proc/self/uid_map", "0 1000 1")
		}, faults("fail memlock")},
		{"slurmd's limit", func(r *rig) { r.process("70", "slurmd", 0, "65536") }, faults("fail memlock : slurmd's .*64 KiB")},
		{"a user's program called slurmd", func(r *rig) { r.process("70", "slurmd", 1000, "65536") }, nil},
		{"Docker's default limit", func(r *rig) { r.process("70", "containerd", 0, low) }, nil},
		{"pods' limit", func(r *rig) {
			r.process("70", "containerd", 0, low)
			r.process("71", "kubelet", 0, low)
		}, faults("warn memlock : containerd")},
	})
}

func TestRoCENode(t *testing.T) {
	alone := func(r *rig) { r.cfg.Exclude = []links.Pattern{"mlx5_[02]"} }
	rising := func(name string) func(*rig) { return func(r *rig) { r.rising = name } }
	variable := func(name, value string) func(*rig) {
		return func(r *rig) {
			alone(r)
			r.env[name] = value
		}
	}
	setDCB := func(s dcb.Settings) func(*rig) {
		return func(r *rig) {
			alone(r)
			r.dcb["eth1"] = s
		}
	}
	play(t, func(r *rig) { r.roce(3) }, []scenario{
		{"a first port down, beside second ports with no cable", func(r *rig) {
			r.add(3, fakenode.Device{Name: "mlx5_3", Netdev: "eth3"})
			r.SetPort("mlx5_3", 1, "1: DOWN", "")
			for i := range 4 {
				r.addSecondPort(i)
				r.SetPort(fmt.Sprint("mlx5_", i+4), 1, "1: DOWN", "")
			}
		}, faults("warn ports mlx5_3")},
		{"a port with an address is down", func(r *rig) { r.SetPort("mlx5_1", 1, "1: DOWN", "") },
			faults(`fail ports mlx5_1: the port is down \(no cable\)`)},
		{"a bond's members", func(r *rig) {
			r.Write("class/net/eth1/bonding/slaves", "p0 p1")
			r.Write("class/net/p1/bonding_slave/mii_status", "down")
			r.dcb["p0"], r.dcb["p1"] = r.dcb["eth1"], dcb.Settings{}
		}, faults("warn ports mlx5_1: p1", "warn pfc mlx5_1: p0 and p1")},
		{"flaps", rising("link_down_events_phy"), faults("warn flaps mlx5_1")},
		{"flaps in the kernel log", func(r *rig) {
			r.Write("proc/uptime", "800.00 1.00")
			for _, stamp := range []int{250, 400, 500, 600} {
				r.log += fmt.Sprintf("<6>[%5d.000000] mlx5_core 0000:13:00.0 eth1: Link down\n", stamp)
			}
			r.log += strings.Repeat("<6>[  290.000000] mlx5_core 0000:03:00.0 eth0: Link down\n", 3)
		}, faults("warn flaps mlx5_1: eth1 lost its link 3 times")},
		{"flaps long ago", func(r *rig) {
			r.Write("proc/uptime", "9000.00 1.00")
			r.log = strings.Repeat("<3>[ 8000.000000] bnxt_en 0000:13:00.0 eth1: NIC Link is Down\n", 9)
		}, nil},
		{"raw errors", func(r *rig) { r.rising, r.step = "rx_corrected_bits_phy", 16e6 },
			faults("warn errors mlx5_1: .*is 0.0002, and")},
		{"a second's raw errors of bnxt", func(r *rig) { r.rising, r.step = "rx_corrected_bits", 16e6 }, nil},
		{"errors", rising("rx_fec_uncorrectable_blocks"), faults("warn errors mlx5_1")},
		{"discards", rising("rx_prio3_buf_discard"), faults("warn discards mlx5_1")},
		{"a pause storm", rising("tx_pause_storm_error_events"), faults("warn pause mlx5_1")},
		{"mere pauses", rising("tx_prio3_pause"), nil},
		{"PCIe stalls", rising("outbound_pci_stalled_wr_events"), faults("warn pcie-stalls mlx5_1")},
		{"ignored congestion notices", func(r *rig) {
			const counter = "class/infiniband/mlx5_1/ports/1/hw_counters/rp_cnp_ignored"
			r.Write(counter, "5")
			time.AfterFunc(sampleInterval/2, func() { r.Write(counter, "9") })
		}, faults("warn ecn mlx5_1: .*rose by 4")},
		{"weak light", func(r *rig) {
			r.light["eth1"] = optics.Power{Received: optics.Light{
				Lanes: []float64{1e-3, 1e-5, 1e-4}, LowAlarm: 1e-4, LowWarning: 2e-4, HighAlarm: 3e-3,
			}}
		}, faults("warn optics mlx5_1: .*-10.0 dBm on lane 3")},

		{"an odd MTU", func(r *rig) { r.Write("class/net/eth1/mtu", "1500") }, faults("warn mtu mlx5_1: .*1500, but 9000")},
		{"another model's MTU on the subnet", func(r *rig) {
			r.Write("class/infiniband/mlx5_1/board_id", "other")
			r.Write("class/net/eth1/mtu", "4200")
		}, faults("warn mtu mlx5_1")},
		{"a small MTU under GPUs", func(r *rig) {
			alone(r)
			r.Write("class/net/eth1/mtu", "4191")
		}, faults("warn mtu mlx5_1: .*2048 bytes")},
		{"an expected MTU", func(r *rig) {
			r.Write("class/net/eth1/mtu", "4200")
			r.expect(links.Expectation{Device: "mlx5_*", Settings: links.Settings{MTU: 9000}})
		}, faults("fail mtu mlx5_1")},

		{"a gap in the GID table", func(r *rig) { r.setAddress(1, "192.0.2.2/24", 40) }, faults("warn gids mlx5_1: .*41, but 3")},
		{"an address without a GID", func(r *rig) { r.addresses["eth1"][0] = netip.MustParsePrefix("192.0.2.9/24") },
			faults("fail gids mlx5_1: .*192.0.2.9")},
		{"only RoCE v1", func(r *rig) {
			r.Remove("class/infiniband/mlx5_1/ports/1/gid_attrs/types/1")
			r.Remove("class/infiniband/mlx5_1/ports/1/gid_attrs/types/3")
		}, faults("warn gids mlx5_1: .*only RoCE v1")},
		{"an empty GID table", func(r *rig) { r.emptyGIDTable(1) }, faults("fail gids mlx5_1")},
		{"a rail with RoCE disabled", func(r *rig) { r.disableRoCE(1) }, faults("warn ports mlx5_1: RoCE is disabled")},
		{"a rail that has lost its address", func(r *rig) {
			r.setAddress(1, "fe80::1/64", 0)
			delete(r.addresses, "eth1")
		}, faults("warn gids mlx5_1: .*none, but 3")},
		{"a container's GID index that is empty", func(r *rig) {
			variable("NCCL_IB_GID_INDEX", "5")(r)
			r.Remove("class/net")
		}, faults("fail gids mlx5_1: .*empty")},
		{"the right GID index", variable("NCCL_IB_GID_INDEX", "3"), nil},
		{"a v1 GID index", variable("NCCL_IB_GID_INDEX", "2"), faults("warn gids mlx5_1: .*RoCE v1")},
		{"an empty GID index in nccl.conf", func(r *rig) {
			alone(r)
			r.Write("etc/nccl.conf", "# NCCL_IB_GID_INDEX=3\nNCCL_IB_GID_INDEX=5")
		}, faults("fail gids mlx5_1: .*empty")},
		{"an expected GID index", func(r *rig) {
			r.expect(links.Expectation{Device: "mlx5_1", Settings: links.Settings{GIDIndex: new(1)}})
		}, faults("fail gids mlx5_1: .*fe80::1")},
		{"a container without the interfaces", func(r *rig) {
			r.Remove("class/net")
			for i := range 3 {
				r.Remove(fmt.Sprintf("class/infiniband/mlx5_%d/ports/1/gid_attrs", i))
			}
		}, faults("warn gids : .*no interface")},

		{"ARP for each other", func(r *rig) {
			r.sysctl("all/arp_ignore", "0")
			r.sysctl("eth0/arp_ignore", "2")
			r.sysctl("eth2/arp_filter", "1")
		}, faults("warn arp mlx5_1")},
		{"one route and a strict filter", func(r *rig) {
			r.detour = "eth0"
			r.sysctl("eth1/rp_filter", "1")
		}, faults("fail routes mlx5_1: .*rp_filter", "warn routes mlx5_2: .*arp_announce")},
		{"one route and a loose filter", func(r *rig) {
			r.detour = "eth0"
			r.sysctl("eth1/rp_filter", "1")
			r.sysctl("all/rp_filter", "2")
			r.sysctl("all/arp_announce", "2")
		}, nil},
		{"a rail without a gateway", func(r *rig) {
			r.routes = []route.Route{{Interfaces: []int{r.ifindex("eth0"), r.ifindex("eth2")}, Gateway: true, Default: true}}
		}, faults("warn routes mlx5_1: no route")},

		{"odd PFC", func(r *rig) { r.dcb["eth1"] = dcb.Settings{DSCP: map[int]int{26: 3}} }, faults("warn pfc mlx5_1: .*none, but 3")},
		{"expected PFC and trust", func(r *rig) {
			r.expect(links.Expectation{Device: "mlx5_1", Settings: links.Settings{PFC: []int{}, Trust: "pcp"}})
			r.expect(links.Expectation{Device: "mlx5_2", Settings: links.Settings{PFC: []int{3}, Trust: "dscp"}})
		}, faults("fail pfc mlx5_1: .*expects none", "fail pfc mlx5_1: .*expects pcp")},
		{"PFC without DSCP", setDCB(dcb.Settings{PFC: []int{3}}), faults("warn pfc mlx5_1: .*no VLAN")},
		{"PFC on a VLAN", func(r *rig) {
			setDCB(dcb.Settings{PFC: []int{3}})(r)
			r.Write("class/infiniband/mlx5_1/ports/1/gid_attrs/ndevs/3", "eth1.100")
		}, nil},
		{"a lossless traffic class", variable("NCCL_IB_TC", "106"), nil},
		{"a lossy traffic class", variable("NVSHMEM_IB_TRAFFIC_CLASS", "160"), faults("warn pfc mlx5_1: .*priority 5")},
		{"half of ECN", func(r *rig) {
			alone(r)
			r.setECN("eth1", "roce_rp", "0")
		}, faults("warn ecn mlx5_1: .*only one")},
		{"neither PFC nor ECN", func(r *rig) {
			setDCB(dcb.Settings{})(r)
			r.setECN("eth1", "roce_rp", "0")
		}, faults("warn ecn mlx5_1: .*neither")},
	})
}

func TestWhatCannotBeSeenIsSkippedAndSaid(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		r := newRig(t)
		r.infiniband(1)
		r.Write(adapterPort(0)+"/config", strings.Repeat("\x00", 63)) // As much as ordinary users get.
		r.Remove("kernel/btf")
		r.host.KernelLog = func() (string, error) { return "", os.ErrPermission }
		report, err := Run(t.Context(), r.host, r.cfg)
		r.must(err)
		for check, reason := range map[string]string{"acs": "only root", "modules": "only root", "visibility": "BTF"} {
			if !slices.ContainsFunc(report.Checks, func(f Finding) bool {
				return f.Check == check && f.Status == Skip && strings.Contains(f.Message, reason)
			}) {
				t.Errorf("%s does not say %q: %+v", check, reason, report.Checks)
			}
		}
	})
}

func TestTheReportSaysWhetherThereIsADevice(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		r := newRig(t)
		without, err := Run(t.Context(), r.host, r.cfg)
		r.must(err)
		r.infiniband(1)
		with, err := Run(t.Context(), r.host, r.cfg)
		r.must(err)
		if !without.NoDevice || with.NoDevice || len(without.Checks) != len(checks) {
			t.Errorf("got %+v, and with a device %+v", without, with)
		}
	})
}

func TestAReadThatHangsEndsWithTheContext(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		r := newRig(t)
		r.host.KernelLog = func() (string, error) {
			<-t.Context().Done()
			return "", nil
		}
		ctx, cancel := context.WithTimeout(t.Context(), time.Second)
		defer cancel()
		if _, err := Run(ctx, r.host, r.cfg); !errors.Is(err, context.DeadlineExceeded) {
			t.Errorf("got %v", err)
		}
	})
}

func TestTheManualHasEveryCheckAndSetting(t *testing.T) {
	manual := sysfs.Dir("../../docs").Value("doctor.md")
	var names []string
	for _, c := range checks {
		names = append(names, c.name)
	}
	for _, s := range settings {
		names = append(names, s.name)
	}
	for _, name := range names {
		if !strings.Contains(manual, "`"+name+"`") {
			t.Errorf("%s is not in the manual", name)
		}
	}
}

// BenchmarkEightAdapters includes the wait between the two samples of the counters.
func BenchmarkEightAdapters(b *testing.B) {
	r := newRig(b)
	r.roce(8)
	for pid := range 3000 {
		r.Write(fmt.Sprintf("proc/%d/comm", pid+2), "kworker")
	}
	for b.Loop() {
		if faults := r.faults(); faults != nil {
			b.Fatal(faults)
		}
	}
}
