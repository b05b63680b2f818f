package bundle

import (
	"bytes"
	"context"
	"fmt"
	"regexp"
	"slices"
	"strconv"
	"strings"
	"time"

	"rdmad/event"
	"rdmad/internal/kernel/sysfs"
)

// The files that go in, as patterns below their folders.
var (
	rootFiles = []string{
		"etc/os-release", "proc/version", "proc/uptime", "proc/sys/kernel/hostname", "proc/sys/kernel/tainted",
		"proc/modules", "proc/driver/nvidia/version", "proc/net/bonding/*",
	}
	sysFiles = []string{
		"class/dmi/id/sys_vendor", "class/dmi/id/product_name", "class/dmi/id/bios_version",
		"module/ib_core/*version", "module/ib_core/parameters/*", "module/nvidia_peermem/version",
	}
)

// writeFiles writes a line for each line of the files that can be read, as `grep .` does.
func writeFiles(w *bytes.Buffer, dir sysfs.Dir, patterns []string) {
	for _, pattern := range patterns {
		for _, file := range dir.Glob(pattern) {
			for line := range strings.Lines(file.Value("")) {
				fmt.Fprintf(w, "%s: %s\n", event.Printable(string(file)), event.Printable(strings.TrimSpace(line)))
			}
		}
	}
}

func (n *Node) writeSystem(_ context.Context, w *bytes.Buffer) error {
	fmt.Fprintf(w, "rdmad: %s\ntime: %s\n", n.Version, time.Now().Format(time.RFC3339))
	// Provisioning systems put passwords among the other parameters.
	relevant := regexp.MustCompile(`^(\w*iommu|pci|\w*hugepages|mlx\d|ib_|lockdown)`)
	parameters := slices.DeleteFunc(n.Host.Root.Fields("proc/cmdline"), func(p string) bool {
		return !relevant.MatchString(p)
	})
	fmt.Fprintf(w, "kernel parameters of interest: %s\n", strings.Join(parameters, " "))
	writeFiles(w, n.Host.Root, rootFiles)
	writeFiles(w, n.Host.Scanner.Sys, sysFiles)
	return nil
}

// writeKernelLog leaves out what programs wrote, and the kernel's lines that quote a command line.
func (n *Node) writeKernelLog(_ context.Context, w *bytes.Buffer) error {
	log, err := n.Host.KernelLog()
	if err != nil {
		return err
	}
	// Higher priorities have a facility, which the kernel's own messages do not.
	const highestOfKernel = 7
	// The kernel indents the parameters that it passes on to init, each on a line of its own.
	quotesCommand := regexp.MustCompile(`ommand line| audit: |^(\[[^]]*\])* {4,5}\S+(=|\n)`)
	for line := range strings.Lines(log) {
		level, message, _ := strings.Cut(strings.TrimPrefix(line, "<"), ">")
		priority, err := strconv.Atoi(level)
		if err == nil && priority <= highestOfKernel && !quotesCommand.MatchString(message) {
			w.WriteString(message)
		}
	}
	return nil
}
