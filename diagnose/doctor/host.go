package doctor

import (
	"context"
	"net"
	"net/netip"
	"os"
	"runtime"
	"slices"
	"strings"

	"golang.org/x/sys/unix"

	"rdmad/internal/kernel/dcb"
	"rdmad/internal/kernel/ethtool"
	"rdmad/internal/kernel/nldev"
	"rdmad/internal/kernel/optics"
	"rdmad/internal/kernel/route"
	"rdmad/internal/kernel/sysfs"
	"rdmad/inventory"
)

// A Host is every way in which the checks read a machine.
type Host struct {
	// Root holds proc, dev, run and etc.
	Root sysfs.Dir
	// Scanner lists the devices, and has the root of sysfs.
	Scanner *inventory.Scanner
	// Arch is as GOARCH.
	Arch string

	Getenv     func(name string) string
	KernelLog  func() (string, error)
	Addresses  func(netdev string) []netip.Prefix
	Routes     func() ([]route.Route, error)
	Route      func(from, to netip.Addr) (route.Route, error)
	DCB        func(netdev string) (dcb.Settings, error)
	Pause      func(netdev string) (bool, error)
	DownReason func(netdev string) (string, error)
	Light      func(netdev string) (optics.Power, error)
	Statistics func(netdev string) (map[string]uint64, error)
}

// ThisHost returns the machine that rdmad runs on.
func ThisHost() *Host {
	scanner := inventory.NewScanner()
	byNetlink := scanner.Registered
	scanner.Registered = func(ctx context.Context) ([]nldev.Device, error) {
		devices, err := byNetlink(ctx)
		if err != nil && ctx.Err() == nil { // A container's sandbox may forbid RDMA netlink.
			return registeredInSysfs(scanner.Sys), nil
		}
		return devices, err
	}
	return &Host{
		Root: "/", Scanner: scanner, Arch: runtime.GOARCH,
		Getenv: os.Getenv, KernelLog: kernelLog, Addresses: addressesOf,
		Routes: route.List, Route: route.Lookup,
		DCB: dcb.Read, Pause: byEthtool((*ethtool.Conn).Pause), DownReason: byEthtool((*ethtool.Conn).DownReason),
		Statistics: ethtool.Stats, Light: optics.ReadPower,
	}
}

// byEthtool gives each request a connection of its own, so that one that hangs holds up no other.
func byEthtool[T any](request func(*ethtool.Conn, string) (T, error)) func(string) (T, error) {
	return func(netdev string) (answer T, err error) {
		conn, err := ethtool.Dial()
		if err != nil {
			return answer, err
		}
		defer conn.Close()
		return request(conn, netdev)
	}
}

func registeredInSysfs(sys sysfs.Dir) []nldev.Device {
	var devices []nldev.Device
	for i, name := range sys.Join("class/infiniband").Names() {
		d := nldev.Device{Name: name, Index: uint32(i), Firmware: sys.Device(name).Value("fw_ver")}
		switch {
		case strings.HasSuffix(sys.Device(name).Value("node_type"), "RNIC"):
			d.Protocol = "iw"
		case sys.Port(name, 1).Value("link_layer") == "Ethernet":
			d.Protocol = "roce"
		}
		devices = append(devices, d)
	}
	return devices
}

func kernelLog() (string, error) {
	size, err := unix.Klogctl(unix.SYSLOG_ACTION_SIZE_BUFFER, nil)
	if err != nil {
		return "", err
	}
	// The text is longer than the ring, which stores stamps apart.
	log := make([]byte, 2*size)
	n, err := unix.Klogctl(unix.SYSLOG_ACTION_READ_ALL, log)
	if err != nil {
		return "", err
	}
	return string(log[:n]), nil
}

// addressesOf returns no address for an interface that has gone meanwhile.
func addressesOf(netdev string) []netip.Prefix {
	link, err := net.InterfaceByName(netdev)
	if err != nil {
		return nil
	}
	addresses, _ := link.Addrs()
	var prefixes []netip.Prefix
	for _, address := range addresses {
		if prefix, err := netip.ParsePrefix(address.String()); err == nil && !prefix.Addr().IsLinkLocalUnicast() {
			prefixes = append(prefixes, prefix)
		}
	}
	return prefixes
}

func (h *Host) sys() sysfs.Dir  { return h.Scanner.Sys }
func (h *Host) proc() sysfs.Dir { return h.Root.Join("proc") }

// inContainer goes by the marks that container runtimes leave.
func (h *Host) inContainer() bool {
	marks := []string{".dockerenv", "run/.containerenv", "run/systemd/container", ".singularity.d"}
	return h.Getenv("container") != "" || h.Getenv("KUBERNETES_SERVICE_HOST") != "" ||
		slices.ContainsFunc(marks, func(mark string) bool { return h.Root.Join(mark).Exists() })
}

// virtual reports whether this is a virtual machine, whose PCI bridges and IOMMU are the
// hypervisor's business.
func (h *Host) virtual() bool {
	cpuinfo, err := os.Open(string(h.proc().Join("cpuinfo")))
	if err != nil {
		return false
	}
	defer cpuinfo.Close()
	firstCPU := make([]byte, 4096) // Reading on would wake every processor.
	n, _ := cpuinfo.Read(firstCPU)
	return slices.Contains(strings.Fields(string(firstCPU[:n])), "hypervisor")
}

// jobVariable returns what a job that is started from here would have for a variable.
func (h *Host) jobVariable(name string) string {
	if value := h.Getenv(name); value != "" {
		return value
	}
	return strings.TrimSpace(valueAfter(h.Root.Value("etc/nccl.conf"), name+"="))
}

// number returns the number in a file, or 0 if it cannot be read.
func number(dir sysfs.Dir, name string) int {
	n, _ := dir.Uint(name)
	return int(n)
}

// valueAfter returns the rest of the first line that begins with a key.
func valueAfter(content, key string) string {
	for line := range strings.Lines(content) {
		if value, ok := strings.CutPrefix(line, key); ok {
			return strings.TrimSpace(value)
		}
	}
	return ""
}
