//go:build amd64 || arm64

package probes

import (
	"fmt"
	"slices"
	"strings"
	"unsafe"

	"github.com/cilium/ebpf"
	"golang.org/x/sys/unix"
)

// sharedMaps is a collection with no programs. Its maps serve all groups, and outlast them.
type sharedMaps struct{ *ebpf.Collection }

func newMaps() (*sharedMaps, error) {
	spec, err := loadBpf()
	if err != nil {
		return nil, err
	}
	collection, err := ebpf.NewCollection(withPrograms(spec))
	if err != nil {
		return nil, err
	}
	return &sharedMaps{collection}, nil
}

// only is the key of a map with one entry.
const only uint32 = 0

// lost returns how many records have been dropped so far.
func (m *sharedMaps) lost() (uint64, error) {
	var state bpfState
	if err := m.Maps[bpfMapState].Lookup(only, unsafe.Pointer(&state)); err != nil {
		return 0, fmt.Errorf("read the probes' count of dropped records: %w", err)
	}
	return state.Lost, nil
}

func (m *sharedMaps) setAttached(attached bpfAttached) error {
	return m.Maps[bpfMapAttached].Put(only, attached)
}

// cgroupPath returns the path that a probe saw a cgroup at, or "".
func (m *sharedMaps) cgroupPath(id uint64) string {
	var path bpfCgroupPath
	if m.Maps[bpfMapCgroups].Lookup(id, unsafe.Pointer(&path)) != nil {
		return ""
	}
	return path.String()
}

// String returns "" for a path that is too deep to have been read up to its root.
// Taken for a whole one, it would let users pass for any unit.
func (p *bpfCgroupPath) String() string {
	var names []string
	for i := range p.Names {
		name := unix.ByteSliceToString(p.Names[i][:])
		if name == "" {
			slices.Reverse(names)
			return "/" + strings.Join(names, "/")
		}
		names = append(names, name)
	}
	return ""
}
