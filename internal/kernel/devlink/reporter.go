package devlink

import (
	"fmt"
	"path/filepath"
	"strings"

	"github.com/mdlayher/genetlink"
	"github.com/mdlayher/netlink"
	"golang.org/x/sys/unix"

	"rdmad/internal/kernel/sysfs"
)

// A Handle names a devlink device, as in pci/0000:3b:00.0.
type Handle struct {
	Bus, Device string
}

// PCI returns the handle of a PCI function.
func PCI(address string) Handle { return Handle{Bus: "pci", Device: address} }

func (h Handle) String() string { return h.Bus + "/" + h.Device }

// Function returns the address of the PCI function that h stands for, or "". Newer
// kernels give mlx5's Ethernet queues an auxiliary device below the function. A
// subfunction is not its parent.
func (h Handle) Function(root sysfs.Dir) string {
	if h.Bus == "pci" {
		return h.Device
	}
	path, err := filepath.EvalSymlinks(string(root.Join("bus", h.Bus, "devices", h.Device)))
	if err != nil || h.Bus != "auxiliary" || strings.Contains(path, ".sf.") {
		return ""
	}
	return filepath.Base(filepath.Dir(path))
}

func (h Handle) encode(e *netlink.AttributeEncoder) {
	e.String(unix.DEVLINK_ATTR_BUS_NAME, h.Bus)
	e.String(unix.DEVLINK_ATTR_DEV_NAME, h.Device)
}

// A Reporter is the state of one health reporter.
type Reporter struct {
	Handle Handle
	// Port is devlink's index of the reporter's port, if OnPort. It is no RDMA port number.
	Port   uint32
	OnPort bool
	Name   string

	InError bool
	// Errors counts from the driver's start.
	Errors uint64
	// Recoverable means that the driver has a recovery.
	Recoverable bool
	// AutoRecover means that the kernel runs the recovery unasked.
	AutoRecover bool
}

// Code tells a device's reporters apart, as in "fw_fatal" or "tx port 65535". It is the
// code of the reporter's devlink.error events.
func (r *Reporter) Code() string {
	if r.OnPort {
		return fmt.Sprintf("%s port %d", r.Name, r.Port)
	}
	return r.Name
}

// Fatal reports whether an error stops the whole adapter until it is recovered. bnxt's such
// reporter is "fw". One with no recovery, such as mlx5's "fw", stays in error for good and only warns.
func (r *Reporter) Fatal() bool { return r.Recoverable && (r.Name == "fw_fatal" || r.Name == "fw") }

func (r *Reporter) encode(e *netlink.AttributeEncoder) {
	r.Handle.encode(e)
	if r.OnPort {
		e.Uint32(unix.DEVLINK_ATTR_PORT_INDEX, r.Port)
	}
	e.String(unix.DEVLINK_ATTR_HEALTH_REPORTER_NAME, r.Name)
}

func parseReporters(messages []genetlink.Message) ([]Reporter, error) {
	reporters := make([]Reporter, len(messages))
	for i, m := range messages {
		if err := reporters[i].parse(m.Data); err != nil {
			return nil, fmt.Errorf("decode a devlink health reporter: %w", err)
		}
	}
	return reporters, nil
}

func (r *Reporter) parse(data []byte) error {
	d, err := netlink.NewAttributeDecoder(data)
	if err != nil {
		return err
	}
	for d.Next() {
		switch d.Type() {
		case unix.DEVLINK_ATTR_BUS_NAME:
			r.Handle.Bus = d.String()
		case unix.DEVLINK_ATTR_DEV_NAME:
			r.Handle.Device = d.String()
		case unix.DEVLINK_ATTR_PORT_INDEX:
			r.Port, r.OnPort = d.Uint32(), true
		case unix.DEVLINK_ATTR_HEALTH_REPORTER:
			d.Nested(r.parseState)
		}
	}
	return d.Err()
}

func (r *Reporter) parseState(d *netlink.AttributeDecoder) error {
	for d.Next() {
		switch d.Type() {
		case unix.DEVLINK_ATTR_HEALTH_REPORTER_NAME:
			r.Name = d.String()
		case unix.DEVLINK_ATTR_HEALTH_REPORTER_STATE:
			r.InError = d.Uint8() != 0
		case unix.DEVLINK_ATTR_HEALTH_REPORTER_ERR_COUNT:
			r.Errors = d.Uint64()
		case unix.DEVLINK_ATTR_HEALTH_REPORTER_AUTO_RECOVER:
			// The kernel sends it only for a reporter that has a recovery.
			r.Recoverable, r.AutoRecover = true, d.Uint8() != 0
		}
	}
	return nil
}
