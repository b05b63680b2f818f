// Package pci reads PCI Express links and access controls from sysfs.
package pci

import (
	"encoding/binary"
	"fmt"
	"io"
	"os"
	"path/filepath"
	"slices"
	"strconv"
	"strings"

	"rdmad/internal/kernel/sysfs"
)

// A Mode is a link's speed, in GT/s, and its number of lanes. Each is 0 if unknown.
type Mode struct {
	Speed float64
	Width int
}

func (m Mode) String() string { return fmt.Sprintf("%g GT/s x%d", m.Speed, m.Width) }

// Known reports whether both the speed and the width are.
func (m Mode) Known() bool { return m.Speed > 0 && m.Width > 0 }

// Gbps returns the bandwidth in one direction after line coding, as the kernel logs it.
func (m Mode) Gbps() float64 {
	coding := 1.0
	switch {
	case m.Speed < 8:
		coding = 8.0 / 10
	case m.Speed < 64:
		coding = 128.0 / 130
	}
	return m.Speed * coding * float64(m.Width)
}

// Current returns how a device's link runs. It can hang in the kernel.
func Current(device sysfs.Dir) Mode { return readMode(device, "current") }

// Max returns the best that a device supports. It can hang in the kernel.
func Max(device sysfs.Dir) Mode { return readMode(device, "max") }

// Best returns the best that both ends of a link support.
func Best(device, bridge sysfs.Dir) Mode {
	own, slot := Max(device), Max(bridge)
	return Mode{min(own.Speed, slot.Speed), min(own.Width, slot.Width)}
}

func readMode(dir sysfs.Dir, which string) Mode {
	// What cannot be read is unknown.
	speed := dir.Value(which + "_link_speed")
	width := dir.Value(which + "_link_width")
	return ParseMode(speed, width)
}

// ParseMode takes a speed such as "16.0 GT/s PCIe" or "Unknown". A virtual function
// has a width of 0 or 255, and a card that does not answer one of 63.
func ParseMode(speed, width string) (m Mode) {
	number, _, _ := strings.Cut(speed, " GT/s")
	if n, err := strconv.ParseFloat(number, 64); err == nil && n > 0 && n < 1e4 {
		m.Speed = n
	}
	if n, err := strconv.Atoi(width); err == nil && n > 0 && n <= 32 {
		m.Width = n
	}
	return m
}

// Vendor returns a device's vendor id, or "" if dir is no PCI device.
func Vendor(dir sysfs.Dir) string {
	vendor := dir.Value("vendor")
	return vendor
}

// hypervisors are the vendors of emulated bridges: QEMU, VMware, Microsoft, Amazon and Google.
var hypervisors = []string{"0x1b36", "0x15ad", "0x1414", "0x1d0f", "0x1ae0"}

// Emulated reports whether a bridge is a hypervisor's, whose abilities say nothing of the real slot.
func Emulated(bridge sysfs.Dir) bool { return slices.Contains(hypervisors, Vendor(bridge)) }

// Path returns a function and then the bridges above it, up to its root port. Entries 0 and
// 1 are the ends of a link, as are 2 and 3; entries 1 and 2 are ports of one switch.
func Path(function sysfs.Dir) []sysfs.Dir {
	resolved, err := filepath.EvalSymlinks(string(function))
	if err != nil {
		return nil
	}
	var path []sysfs.Dir
	for dir := sysfs.Dir(resolved); Vendor(dir) != ""; dir = dir.Join("..") {
		path = append(path, dir)
	}
	return path
}

// Address returns the address of the device in dir.
func Address(dir sysfs.Dir) string { return filepath.Base(string(dir)) }

// From linux/pci_regs.h.
const (
	// publicConfigLen is as much of the configuration space as ordinary users can read.
	publicConfigLen = 64
	extendedStart   = 0x100
	extendedEnd     = 0x1000
	capabilityACS   = 0x0d
	acsControl      = 6
	// acsRedirects are PCI_ACS_RR, PCI_ACS_CR and PCI_ACS_EC, as in pci_bridge_has_acs_redir.
	acsRedirects = 0x04 | 0x08 | 0x20
)

// Redirects reports whether a bridge's access control services (ACS) send traffic between the
// devices below it up to the root complex. Without CAP_SYS_ADMIN it fails with [os.ErrPermission].
func Redirects(bridge sysfs.Dir) (bool, error) {
	config, err := os.Open(string(bridge.Join("config")))
	if err != nil {
		return false, err
	}
	defer config.Close()
	var b [8]byte
	if _, err := config.ReadAt(b[:], publicConfigLen); err == io.EOF {
		return false, os.ErrPermission
	}
	// A device that does not answer can have a list that never ends.
	offset := int64(extendedStart)
	for range (extendedEnd - extendedStart) / len(b) {
		if _, err := config.ReadAt(b[:], offset); err == io.EOF {
			break // It has no extended capabilities.
		} else if err != nil {
			return false, err
		}
		header := binary.LittleEndian.Uint32(b[:])
		if header&0xffff == capabilityACS {
			return binary.LittleEndian.Uint16(b[acsControl:])&acsRedirects != 0, nil
		}
		offset = int64(header >> 20 &^ 3)
		if offset < extendedStart {
			break
		}
	}
	return false, nil
}
