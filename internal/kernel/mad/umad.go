package mad

import (
	"errors"
	"fmt"
	"os"
	"path/filepath"
	"unsafe"

	"golang.org/x/sys/unix"

	"rdmad/internal/kernel/sysfs"
)

// ErrNoFile means that a port has no umad file: it has no MADs, or ib_umad is not loaded.
var ErrNoFile = errors.New("the port has no management datagrams; load the module ib_umad")

// A registration is struct ib_user_mad_reg_req2.
type registration struct {
	id, qpn             uint32
	class, classVersion uint8
	_                   uint16
	flags               uint32
	methods             [2]uint64
	oui                 uint32
	_                   [4]uint8
}

// openAgent opens a port's umad file, and registers an agent that lasts until the file is closed.
func openAgent(device string, port int, r registration) (file *os.File, agent uint32, err error) {
	path, err := findFile(sysfs.Root, device, port)
	if err != nil {
		return nil, 0, err
	}
	fd, err := unix.Open(path, unix.O_RDWR|unix.O_NONBLOCK|unix.O_CLOEXEC, 0)
	if err != nil {
		return nil, 0, &os.PathError{Op: "open", Path: path, Err: err}
	}
	file = os.NewFile(uintptr(fd), path)
	const registerAgent2 = 0xc0281b04
	if _, _, errno := unix.Syscall(unix.SYS_IOCTL, uintptr(fd), registerAgent2, uintptr(unsafe.Pointer(&r))); errno != 0 {
		return nil, 0, errors.Join(fmt.Errorf("%s: register an agent: %w", path, errno), file.Close())
	}
	return file, r.id, nil
}

func findFile(root sysfs.Dir, device string, port int) (string, error) {
	for _, dir := range root.Glob("class/infiniband_mad/umad*") {
		number, _ := dir.Uint("port")
		if dir.Value("ibdev") == device && int(number) == port {
			return "/dev/infiniband/" + filepath.Base(string(dir)), nil
		}
	}
	return "", ErrNoFile
}
