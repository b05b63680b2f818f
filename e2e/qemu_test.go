package e2e

import (
	"context"
	"os"
	"os/exec"
	"path/filepath"
	"strings"
	"syscall"
	"testing"
)

// A result is what a guest leaves behind.
type result struct {
	// output is the test binary's, and console the kernel's.
	output, console []byte
	// status is the test binary's exit status. It is empty if the tests never ended.
	status string
}

// boot runs the guest tests on one kernel. image/boot.sh is the guest's side of it.
func boot(t *testing.T, image, kernel, files, skip string, args []string) result {
	t.Helper()
	if _, err := os.Stat(image + "/vmlinuz-" + kernel); err != nil {
		t.Fatalf("the guest has no kernel %q; use 6.1 or 6.12", kernel)
	}
	job := t.TempDir()
	command(t, "cp", "-al", files+"/.", job)
	check(t, os.WriteFile(job+"/args", []byte(strings.Join(args, "\n")), 0o644))
	check(t, os.WriteFile(job+"/skip", []byte(skip), 0o644))

	defer lock(t, guestLock()).Close()
	t.Logf("booting; follow %s/output", job)

	ctx, cancel := context.WithTimeout(t.Context(), *limit)
	defer cancel()
	// The card's bridge comes first, since tests know it as 0000:00:01.0.
	own := []string{
		"-smp", "2", "-m", "2G",
		"-device", "pcie-root-port,id=rp0,chassis=1",
		// The card is wired to an empty hub: the guest reaches nothing outside itself.
		"-netdev", "hubport,id=wire,hubid=0",
		"-device", "e1000e,bus=rp0,netdev=wire,romfile=",
		"-virtfs", "local,path=" + repository + ",mount_tag=source,security_model=none,readonly=on",
	}
	qemu := exec.CommandContext(ctx, "qemu-system-x86_64", append(own, machineArgs(image, kernel, job)...)...)
	qemu.SysProcAttr = &syscall.SysProcAttr{Pdeathsig: syscall.SIGKILL}
	if output, err := qemu.CombinedOutput(); err != nil {
		t.Errorf("QEMU, with a limit of %s: %v\n%s", *limit, err, output)
	}

	// A guest that died early has written only some of these.
	output, _ := os.ReadFile(job + "/output")
	console, _ := os.ReadFile(job + "/console")
	status, _ := os.ReadFile(job + "/status")
	return result{output: output, console: console, status: strings.TrimSpace(string(status))}
}

// guestLock is the file by which guests take turns: two at once would starve each other.
func guestLock() string { return filepath.Join(os.TempDir(), "rdmad-guest.lock") }

// machineArgs returns QEMU's arguments for a guest that runs job/boot.sh.
func machineArgs(image, kernel, job string) []string {
	return []string{
		"-machine", "q35,accel=tcg", "-nodefaults", "-display", "none",
		// QEMU 7.2 can leave garbage in the flags after cmpxchg16b. If an interrupt then comes, the kernel crashes.
		"-cpu", "max,cx16=off",
		"-serial", "file:" + job + "/console",
		"-kernel", image + "/vmlinuz-" + kernel,
		"-initrd", image + "/initrd-" + kernel,
		// With the TSC, reading the clock is no system call, as on a real node.
		"-append", "root=/dev/vda rw console=ttyS0 loglevel=3 systemd.show_status=0 net.ifnames=0 panic=-1 " +
			"mitigations=off tsc=reliable clocksource=tsc no_timer_check systemd.unit=guest-tests.service rdmad.guest",
		"-drive", "file=" + image + "/root.img,if=virtio,format=raw,snapshot=on",
		"-virtfs", "local,path=" + job + ",mount_tag=job,security_model=none",
	}
}
