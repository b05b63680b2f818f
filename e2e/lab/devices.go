package lab

import (
	"fmt"
	"net"
	"os"
	"path/filepath"
	"slices"
	"strings"
	"syscall"

	"golang.org/x/sys/unix"
)

// PCI is the address of the card under rxe2.
const PCI = "0000:01:00.0"

// A rig is a set of devices that is rebuilt as a whole, when a test has touched it.
// Merely bringing a link up again would leave the port's management QP in error.
type rig struct {
	devices, netdevs []string
	// build makes the devices from whatever is left. MAC addresses are fixed,
	// because node GUIDs derive from them.
	build string
}

var rigs = []rig{
	{
		devices: []string{"rxe0", "rxe1"},
		netdevs: []string{"veth0", "veth1"},
		build: `
			[ ! -e /sys/class/net/veth0 ] || ip link delete veth0
			ip -batch - <<-END
				link add veth0 address 02:00:00:00:00:01 type veth peer name veth1 address 02:00:00:00:00:02
				addr add 192.0.2.1/24 dev veth0
				addr add 192.0.2.2/24 dev veth1
				link set veth0 up
				link set veth1 up
			END
			rdma link add rxe0 type rxe netdev veth0
			rdma link add rxe1 type rxe netdev veth1`,
	},
	{
		devices: []string{"rxe2"},
		netdevs: []string{"nic0"},
		build: `
			card=/sys/bus/pci/devices/` + PCI + `
			[ -e $card ] || echo 1 >/sys/bus/pci/rescan
			[ -e $card/driver ] || echo ` + PCI + ` >/sys/bus/pci/drivers_probe
			cd $card/net
			[ -e nic0 ] || ip link set * down name nic0
			ip -batch - <<-END
				addr flush dev nic0 scope global
				link set nic0 nomaster mtu 1500 up
			END
			until [ "$(cat nic0/operstate)" = up ]; do sleep 0.1; done
			rdma link add rxe2 type rxe netdev nic0`,
	},
}

// built holds each rig's fingerprint from when it was last built.
var built = make([]string, len(rigs))

// fingerprint changes when a device is replaced, or a link is bounced or set up anew.
func (r *rig) fingerprint() string {
	var parts []any
	for _, device := range r.devices {
		var stat syscall.Stat_t
		err := syscall.Stat("/sys/class/infiniband/"+device, &stat)
		parts = append(parts, stat.Ino, err)
	}
	for _, netdev := range r.netdevs {
		link, err := net.InterfaceByName(netdev)
		if err != nil {
			return err.Error()
		}
		addrs, _ := link.Addrs()
		addrs = slices.DeleteFunc(addrs, func(a net.Addr) bool { return strings.HasPrefix(a.String(), "fe80:") })
		bounces, _ := os.ReadFile("/sys/class/net/" + netdev + "/carrier_changes")
		parts = append(parts, link.Index, link.MTU, link.Flags&net.FlagUp, addrs, bounces)
	}
	return fmt.Sprint(parts...)
}

// restoreDevices removes the devices that tests added, and rebuilds the rigs that they touched.
func (l *Lab) restoreDevices() {
	l.t.Helper()
	var touched []int
	intact, netdevs := []string{}, []string{"lo"}
	for i, r := range rigs {
		netdevs = append(netdevs, r.netdevs...)
		if r.fingerprint() == built[i] {
			intact = append(intact, r.devices...)
		} else {
			touched = append(touched, i)
		}
	}
	for _, device := range l.list("/sys/class/infiniband/*") {
		if !slices.Contains(intact, device) {
			l.Try("rdma", "link", "delete", device) // It may be going already, with its netdev.
		}
	}
	for _, netdev := range l.list("/sys/devices/virtual/net/*") {
		if !slices.Contains(netdevs, netdev) {
			l.Try("ip", "link", "delete", netdev) // It may have gone with its peer.
		}
	}
	for _, i := range touched {
		l.Sh(rigs[i].build)
	}
	for _, i := range touched {
		for _, device := range rigs[i].devices {
			l.WaitActive(device)
		}
		built[i] = rigs[i].fingerprint()
	}
	l.Fault("reset")
}

// WaitActive waits until the device's port is ACTIVE.
func (l *Lab) WaitActive(device string) {
	l.t.Helper()
	l.Eventually(device+" to be ACTIVE", func() bool {
		state, _ := os.ReadFile("/sys/class/infiniband/" + device + "/ports/1/state")
		return strings.Contains(string(state), "ACTIVE")
	})
}

// DeviceIndex returns the kernel's number for an RDMA device.
func (l *Lab) DeviceIndex(device string) (index uint32) {
	l.t.Helper()
	_, err := fmt.Sscanf(l.Run("rdma", "dev", "show", device), "%d:", &index)
	l.check(err)
	return index
}

// AddressCard gives rxe2 the GID that qpfault needs.
func (l *Lab) AddressCard() {
	l.t.Helper()
	l.Run("ip", "address", "add", "198.51.100.1/24", "dev", "nic0")
	l.t.Cleanup(func() { l.Try("ip", "address", "delete", "198.51.100.1/24", "dev", "nic0") }) // The card may be gone.
	l.Eventually("the GID", func() bool {
		return strings.HasSuffix(l.ReadFile("/sys/class/infiniband/rxe2/ports/1/gids/1"), "ffff:c633:6401")
	})
}

// Fault injects a fault through e2e/image/faultlab.c, which lists the commands.
func (l *Lab) Fault(format string, args ...any) {
	l.t.Helper()
	l.check(os.WriteFile("/sys/module/faultlab/parameters/do", fmt.Appendf(nil, format+"\n", args...), 0))
}

// clearKernelLog hides earlier tests' records from rdmad, as `dmesg -C` does.
func (l *Lab) clearKernelLog() {
	l.t.Helper()
	_, err := unix.Klogctl(unix.SYSLOG_ACTION_CLEAR, nil)
	l.check(err)
}

// list returns the last elements of the paths that match pattern.
func (l *Lab) list(pattern string) []string {
	l.t.Helper()
	paths, err := filepath.Glob(pattern)
	l.check(err)
	for i := range paths {
		paths[i] = filepath.Base(paths[i])
	}
	return paths
}
