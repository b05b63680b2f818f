package doctor

import (
	"errors"
	"fmt"
	"os"
	"slices"
	"strings"

	"rdmad/internal/kernel/pci"
	"rdmad/internal/kernel/sysfs"
)

// A gpu is an accelerator that adapters can reach directly.
type gpu struct {
	address string
	// driver is nvidia or amdgpu.
	driver string
	// path is as [pci.Path].
	path []sysfs.Dir
}

// acceleratorClasses leave out VGA controllers, since most GPUs with a display have no GPUDirect RDMA.
var acceleratorClasses = []string{"0x030200", "0x038000", "0x120000"}

func (h *Host) readGPUs() []gpu {
	var gpus []gpu
	for _, driver := range []string{"nvidia", "amdgpu"} {
		for _, address := range h.sys().Join("bus/pci/drivers", driver).Names() {
			if function := h.sys().Function(address); slices.Contains(acceleratorClasses, function.Value("class")) {
				gpus = append(gpus, gpu{address, driver, pci.Path(function)})
			}
		}
	}
	return gpus
}

// adapters returns the active ports that hardware serves.
func (n *node) adapters() []*port {
	return filter(n.active, func(p *port) bool { return !p.device.Software() && p.device.PCI != "" })
}

// whyNoPeerToPeer says why ACS and the IOMMU are of no concern, or is empty.
func (n *node) whyNoPeerToPeer() string {
	switch {
	case len(n.gpus) == 0 || len(n.adapters()) == 0:
		return "the node has no GPU, or no active adapter"
	case n.virtual():
		return "in a virtual machine this is the hypervisor's to set"
	case n.Arch == "arm64":
		return "on Arm, GPU platforms such as Grace need their own settings"
	}
	return ""
}

// bridgesBetween returns the ports of the switches that traffic between two devices enters, or
// nothing if it must pass the root complex anyway.
func bridgesBetween(a, b []sysfs.Dir) []sysfs.Dir {
	var bridges []sysfs.Dir
	for _, pair := range [][2][]sysfs.Dir{{a, b}, {b, a}} {
		own, other := pair[0], pair[1]
		common := slices.IndexFunc(own, func(dir sysfs.Dir) bool { return slices.Contains(other, dir) })
		for i := 1; i < common; i += 2 {
			bridges = append(bridges, own[i])
		}
	}
	return bridges
}

func checkACS(n *node) []Finding {
	if reason := n.whyNoPeerToPeer(); reason != "" {
		return skip(reason)
	}
	var faults []Finding
	shared := false
	for _, p := range n.adapters() {
		path := pci.Path(n.sys().Function(p.device.PCI))
		var redirecting []string
		for _, g := range n.gpus {
			for _, bridge := range bridgesBetween(path, g.path) {
				shared = true
				redirects, err := pci.Redirects(bridge)
				if errors.Is(err, os.ErrPermission) {
					return skip("only root can read the PCIe switches' access controls")
				} else if err != nil {
					return skip(err.Error())
				}
				if redirects {
					redirecting = append(redirecting, pci.Address(bridge))
				}
			}
		}
		if len(redirecting) > 0 {
			const advice = "Disable ACS in the BIOS, or at each boot with setpci -s BRIDGE ECAP_ACS+6.w=0, " +
				"unless the node runs virtual machines."
			const format = "access control (ACS) on %s sends traffic with the GPU through the processor, " +
				"which slows or breaks it"
			faults = append(faults, p.finding(Warn, advice, format, distinct(redirecting)))
		}
	}
	if !shared {
		return skip("no adapter shares a PCIe switch with a GPU")
	}
	return either(faults, pass("no switch between a GPU and an adapter redirects their traffic"))
}

// acsOf tells whether the bridge above an adapter redirects, or is empty if that is unknown.
func acsOf(p *port) string {
	if len(p.links) == 0 || p.links[0].bridge == "" {
		return ""
	}
	redirects, err := pci.Redirects(p.links[0].bridge)
	if err != nil {
		return ""
	}
	return onOrOff(redirects)
}

// iommuDomain returns the kernel's word for how a function's addresses are treated, such as DMA-FQ
// or identity. It is "off" without an IOMMU, and empty if the kernel does not tell.
func (h *Host) iommuDomain(address string) string {
	group := h.sys().Function(address).Join("iommu_group")
	if !group.Exists() {
		return "off"
	}
	return group.Value("type")
}

func checkIOMMU(n *node) []Finding {
	if reason := n.whyNoPeerToPeer(); reason != "" {
		return skip(reason)
	}
	translating := filter(n.adapters(), func(p *port) bool { return strings.HasPrefix(n.iommuDomain(p.device.PCI), "DMA") })
	if len(translating) == 0 {
		return pass("no IOMMU translates the adapters' addresses")
	}
	return []Finding{{
		Status: Warn,
		Message: "the IOMMU translates the addresses of " + namesOf(translating) +
			", which slows or breaks direct access to GPUs",
		Advice: "Boot with iommu=pt, or disable the IOMMU in the BIOS.",
	}}
}

// peerMemoryModule returns the loaded module through which adapters reach GPU memory, or "none".
// It looks where NCCL and UCX do.
func (h *Host) peerMemoryModule() string {
	for _, name := range []string{"nvidia_peermem", "nv_peer_mem", "efa_nv_peermem"} {
		if h.sys().Join("module", name).Exists() {
			return name
		}
	}
	if clients := h.sys().Join("kernel/mm/memory_peers").Names(); len(clients) > 0 {
		return clients[0]
	}
	return "none"
}

func (h *Host) kernelRelease() string { return h.proc().Value("sys/kernel/osrelease") }

// hasDMABuf reports whether the RDMA core takes dma-buf memory: from Linux 5.12, and in RHEL 8's.
func (h *Host) hasDMABuf() bool {
	var major, minor int
	_, _ = fmt.Sscanf(h.kernelRelease(), "%d.%d", &major, &minor) // An unknown release counts as old.
	return slices.Compare([]int{major, minor}, []int{5, 12}) >= 0 || strings.Contains(h.kernelRelease(), ".el8")
}

// dmabufDrivers have reg_user_mr_dmabuf.
var dmabufDrivers = []string{"mlx5", "efa", "bnxt_re", "irdma", "ionic"}

func checkGPUMemory(n *node) []Finding {
	if len(n.gpus) == 0 || len(n.adapters()) == 0 {
		return skip("the node has no GPU, or no active adapter")
	}
	if module := n.peerMemoryModule(); module != "none" {
		return pass("GPU memory can be registered through %s", module)
	}
	// Amazon's own build of efa reaches NVIDIA's driver by itself.
	if slices.ContainsFunc(n.adapters(), func(p *port) bool {
		return n.sys().Function(p.device.PCI).Value("gdr") == "1" || n.sys().Function(p.device.PCI).Value("p2p") != ""
	}) {
		return pass("GPU memory can be registered through the adapter's driver")
	}
	var obstacle string
	switch version := n.proc().Value("driver/nvidia/version"); {
	case !n.hasDMABuf():
		obstacle = "dma-buf needs Linux 5.12"
	case !slices.ContainsFunc(n.adapters(), func(p *port) bool { return slices.Contains(dmabufDrivers, p.device.Driver) }):
		obstacle = "the adapters' driver takes no dma-buf"
	case n.gpus[0].driver == "nvidia" && version == "":
		return skip("NVIDIA's driver does not show its version here")
	case n.gpus[0].driver == "nvidia" && !strings.Contains(version, "Open Kernel Module"):
		obstacle = "dma-buf needs NVIDIA's open kernel modules"
	default:
		return pass("GPU memory can be registered through dma-buf")
	}
	return []Finding{{
		Status: Warn,
		Message: "GPU memory cannot be registered, so jobs copy through the host or fail: " +
			"no peer memory module is loaded, and " + obstacle,
		Advice: "Load the GPU vendor's peer memory module, as with modprobe nvidia-peermem, or meet the needs of dma-buf.",
	}}
}
