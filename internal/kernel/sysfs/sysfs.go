// Package sysfs reads sysfs, where a read can fail or hang in a driver.
package sysfs

import (
	"context"
	"errors"
	"fmt"
	"os"
	"path/filepath"
	"strconv"
	"strings"
	"sync"
	"time"
)

// A Dir is a folder of sysfs, or of a test's imitation.
type Dir string

// Root is the real sysfs.
const Root Dir = "/sys"

// Join returns the folder or file below d.
func (d Dir) Join(names ...string) Dir {
	return Dir(filepath.Join(string(d), filepath.Join(names...)))
}

// Device returns the folder of an RDMA device, given the root.
func (d Dir) Device(name string) Dir { return d.Join("class/infiniband", name) }

// Port returns the folder of an RDMA device's port, given the root.
func (d Dir) Port(device string, port int) Dir {
	return d.Device(device).Join("ports", strconv.Itoa(port))
}

// Function returns the folder of a PCI function, given the root.
func (d Dir) Function(pci string) Dir { return d.Join("bus/pci/devices", pci) }

// Netdev returns the folder of a network interface, given the root.
func (d Dir) Netdev(name string) Dir { return d.Join("class/net", name) }

// Exists reports whether there is such a folder or file.
func (d Dir) Exists() bool {
	_, err := os.Stat(string(d))
	return err == nil
}

// Names returns what is in the folder, sorted. One that cannot be read is empty.
func (d Dir) Names() []string {
	entries, _ := os.ReadDir(string(d))
	var names []string
	for _, entry := range entries {
		names = append(names, entry.Name())
	}
	return names
}

// Glob returns what is below d and matches a pattern of [filepath.Match], sorted. A malformed
// pattern matches nothing.
func (d Dir) Glob(pattern string) []Dir {
	paths, _ := filepath.Glob(string(d.Join(pattern)))
	var found []Dir
	for _, path := range paths {
		found = append(found, Dir(path))
	}
	return found
}

// Fields returns the words in a file. One that cannot be read has none.
func (d Dir) Fields(name string) []string { return strings.Fields(d.Value(name)) }

// Value is [Dir.Text] for a file that may be missing, or that its driver may refuse to
// read. It is then "".
func (d Dir) Value(name string) string {
	text, _ := d.Text(name)
	return text
}

// OperUp reports whether the network interface whose folder is d can pass packets.
func (d Dir) OperUp() bool { return d.Value("operstate") == "up" }

// Text returns a file's content without the space around it.
func (d Dir) Text(name string) (string, error) {
	b, err := os.ReadFile(string(d.Join(name)))
	return strings.TrimSpace(string(b)), err
}

// Uint returns the number in a file, in decimal or with a 0x prefix.
func (d Dir) Uint(name string) (uint64, error) {
	text, err := d.Text(name)
	if err != nil {
		return 0, err
	}
	n, err := strconv.ParseUint(text, 0, 64)
	if err != nil {
		return 0, fmt.Errorf("read %s: %w", d.Join(name), err)
	}
	return n, nil
}

// Link returns the last element of a symbolic link's target, or "" if there is none.
func (d Dir) Link(name string) string {
	target, err := os.Readlink(string(d.Join(name)))
	if err != nil {
		return ""
	}
	return filepath.Base(target)
}

// ErrHung means that a read has not returned in time.
var ErrHung = errors.New("a read from the driver hangs")

// Timeout is how long a read may take before it counts as hung.
const Timeout = 5 * time.Second

// A Guard keeps reads that hang from holding up their caller or piling up. The
// zero value is ready for use, and must outlive restarts of its caller.
type Guard struct {
	mu sync.Mutex
	// hung counts the reads that have timed out and not returned, by key.
	hung map[string]int
}

// Read returns what read returns, unless that takes longer than [Timeout] or ctx
// ends. While a read hangs, others with the same key fail at once. As read may be
// left running, it must share no variables with its caller.
func Read[T any](ctx context.Context, g *Guard, key string, read func() (T, error)) (T, error) {
	type result struct {
		value T
		err   error
	}
	var zero T
	if g.count(key, 0) > 0 {
		return zero, ErrHung
	}
	done := make(chan result, 1)
	go func() {
		value, err := read()
		done <- result{value, err}
	}()
	timeout := time.NewTimer(Timeout)
	defer timeout.Stop()
	select {
	case r := <-done:
		return r.value, r.err
	case <-ctx.Done():
		return zero, ctx.Err()
	case <-timeout.C:
		g.count(key, 1)
		go func() {
			<-done
			g.count(key, -1)
		}()
		return zero, ErrHung
	}
}

// count changes and returns the number of reads that hang under key.
func (g *Guard) count(key string, change int) int {
	g.mu.Lock()
	defer g.mu.Unlock()
	n := g.hung[key] + change
	switch {
	case n == 0:
		delete(g.hung, key)
	case g.hung == nil:
		g.hung = map[string]int{key: n}
	default:
		g.hung[key] = n
	}
	return n
}
