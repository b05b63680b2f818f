package doctor

import (
	"errors"
	"fmt"
	"io/fs"
	"os"
	"slices"
	"syscall"

	"rdmad/inventory"
)

// connectionManager is the device file of rdma_cm, which iWARP needs for every connection.
const connectionManager = "dev/infiniband/rdma_cm"

// verbsFiles returns the devices' files below the root, by device.
func (h *Host) verbsFiles() map[string]string {
	class := h.sys().Join("class/infiniband_verbs")
	files := map[string]string{}
	for _, name := range class.Names() {
		files[class.Join(name).Value("ibdev")] = "dev/infiniband/" + name
	}
	return files
}

func checkPermissions(n *node) []Finding {
	files := n.verbsFiles()
	var faults []Finding
	for _, d := range n.devices {
		if files[d.Name] == "" {
			faults = append(faults, Finding{
				Status: Fail, Device: d.Name, Message: "the device has no file for applications to open",
				Advice: "Run modprobe ib_uverbs, and install rdma-core to have it loaded at boot.",
			})
			continue
		}
		if fault, ok := n.checkDeviceFile(files[d.Name]); !ok {
			fault.Device = d.Name
			faults = append(faults, fault)
		}
	}

	// NCCL and MPI do without rdma_cm, so many sound nodes and containers lack it.
	needed := slices.ContainsFunc(n.rails(), func(p *port) bool { return p.Transport == inventory.IWARP })
	if !needed && !n.Root.Join(connectionManager).Exists() {
		return either(faults, pass("users can open the devices; programs that use rdma_cm lack /%s", connectionManager))
	}
	if fault, ok := n.checkDeviceFile(connectionManager); !ok {
		faults = append(faults, fault)
	}
	return either(faults, pass("users can open the device files"))
}

// checkDeviceFile tries a file as the caller, and judges by its mode for other users. Opening it
// makes no context on the adapter.
func (n *node) checkDeviceFile(name string) (fault Finding, ok bool) {
	const (
		group    = 0o060
		everyone = 0o006
	)
	failure := func(advice, format string, args ...any) (Finding, bool) {
		return Finding{Status: Fail, Message: "/" + name + " " + fmt.Sprintf(format, args...), Advice: advice}, false
	}
	path := string(n.Root.Join(name))
	info, err := os.Stat(path)
	switch {
	case errors.Is(err, fs.ErrNotExist) && n.inContainer():
		return failure("Give the container /dev/infiniband, with --device or a device plug-in.", "does not exist")
	case errors.Is(err, fs.ErrNotExist):
		return failure("Run modprobe -a ib_uverbs rdma_ucm, and then udevadm trigger.", "does not exist")
	case err != nil:
		return failure("Run chmod 755 /dev/infiniband.", "is out of reach: %v", errors.Unwrap(err))
	}
	mode, owner := info.Mode().Perm(), info.Sys().(*syscall.Stat_t)
	// A site may keep the devices to a group of its own, and a runtime to the container's user.
	shared := mode&everyone == everyone || (mode&group == group && owner.Gid != 0) || owner.Uid != 0
	if !shared {
		advice := fmt.Sprintf("Run chmod 666 /%s, and remove the udev rule that restricts it.", name)
		return failure(advice, "has mode %04o, so only root can open it", mode)
	}
	file, err := os.OpenFile(path, os.O_RDWR, 0)
	if err != nil {
		const advice = "Join the file's group, or allow the device in this container's or job's cgroup."
		return failure(advice, "cannot be opened by this user: %v", errors.Unwrap(err))
	}
	defer file.Close()
	return Finding{}, true
}
