package main

import (
	"bufio"
	"cmp"
	"fmt"
	"io"
	"math/rand/v2"
	"os"
	"os/exec"
	"path/filepath"
	"regexp"
	"slices"
	"strings"
	"testing"
	"time"

	"rdmad/diagnose/applog"
	"rdmad/internal/klog"
	"rdmad/internal/testkit/testenv"
)

// writeSyslog writes a log of a busy node: one line in 50 is an RDMA driver's, and
// one in 20,000 a fault.
func writeSyslog(b *testing.B, path string, size int) {
	b.Helper()
	chatter := []string{
		"kernel: [%d.123456] docker0: port %d(veth1a2b3c4) entered forwarding state",
		`kernel: [%d.123456] audit: type=1400 audit(1798880000.123:%d): apparmor="STATUS" operation="profile_load"`,
		"kernel: [%d.123456] nvme nvme%d: I/O tag 5 (0005) QID 3 timeout, completion polled",
		"kernel: [%d.123456] NVRM: Xid (PCI:0000:65:00): %d, pid=4711, Graphics Exception",
		"systemd[1]: Started session-%d.scope - Session %d of User alice.",
		"sshd[%d]: Accepted publickey for alice from 192.0.2.7 port %d ssh2",
		"slurmd[%d]: launch task StepId=%d.0 request from UID:1000 GID:1000",
	}
	const (
		routine = "kernel: [%d.123456] mlx5_core 0000:3b:00.0: E-Switch: Disable: mode(LEGACY), nvfs(%d), active vports(0)"
		fault   = "kernel: [%d.123456] mlx5_core 0000:3b:00.0: poll_health:478:(pid %d): Fatal error 1 detected"
	)
	const header = "Jan  2 09:00:00 node1 "
	for i := range chatter {
		chatter[i] = header + chatter[i]
	}
	writeLog(b, path, size, chatter, header+routine, header+fault)
}

// writeJobLog writes the output of a training job, with faults as rare.
func writeJobLog(b *testing.B, path string, size int) {
	b.Helper()
	chatter := []string{
		"node1:%d:71 [0] NCCL INFO Channel 00/0 : 0[0] -> %d[0] [send] via NET/IB/0/GDRDMA",
		"[rank3]: step %d | loss 2.31%d | lr 3.0e-04 | grad norm 0.91 | tokens/s 41234",
		"2025-03-05 14:30:15,250 INFO trainer.py:%d saved a checkpoint to /data/run/ckpt-%d",
		`  File "/opt/run/train.py", line %d, in step%d`,
	}
	const (
		routine = "[rank3]: UserWarning: could not read sample %d of shard %d, skipping it"
		fault   = "node1:%d:71 [0] NCCL WARN NET/IB : Got completion with error 12, opcode 0, len %d, vendor err 129"
	)
	writeLog(b, path, size, chatter, routine, fault)
}

// writeLog takes formats for two numbers. One line in 50 is routine, and one in 20,000 a fault.
func writeLog(b *testing.B, path string, size int, chatter []string, routine, fault string) {
	b.Helper()
	file, err := os.Create(path)
	if err != nil {
		b.Fatal(err)
	}
	w, random := bufio.NewWriter(file), rand.New(rand.NewPCG(1, 2))
	for line, written := 0, 0; written < size; line++ {
		format := chatter[random.IntN(len(chatter))]
		if line%20000 == 0 {
			format = fault
		} else if line%50 == 0 {
			format = routine
		}
		n, _ := fmt.Fprintf(w, format+"\n", line/10, random.IntN(100)) // Flush reports errors.
		written += n
	}
	if err := cmp.Or(w.Flush(), file.Close()); err != nil {
		b.Fatal(err)
	}
}

// catalogueForGrep returns the catalogue's formats and the libraries' keywords as extended regular expressions.
func catalogueForGrep() string {
	verb := regexp.MustCompile(`%(\{\w+\})?[-#0-9.*]*[lhz]*[a-zA-Z]`)
	var expressions []string
	for _, p := range klog.Catalogue() {
		for _, format := range slices.Concat(p.Format, p.Also) {
			literals := verb.Split(strings.TrimSpace(format), -1)
			for i := range literals {
				literals[i] = regexp.QuoteMeta(literals[i])
			}
			expressions = append(expressions, strings.Join(literals, "[^ ]+"))
		}
	}
	for _, keyword := range applog.Keywords() {
		expressions = append(expressions, regexp.QuoteMeta(keyword))
	}
	return strings.Join(expressions, "\n")
}

func BenchmarkScanBesideGrep(b *testing.B) {
	b.Run("syslog", func(b *testing.B) { scanBesideGrep(b, writeSyslog, "mlx5_core") })
	b.Run("job", func(b *testing.B) { scanBesideGrep(b, writeJobLog, "NCCL WARN") })
}

func scanBesideGrep(b *testing.B, write func(b *testing.B, path string, size int), oneWord string) {
	log, grep := filepath.Join(b.TempDir(), "log"), testenv.Program(b, "grep")
	write(b, log, 1e9)
	timeGrep := func(args ...string) float64 {
		cmd, start := exec.Command(grep, append(args, "-c", log)...), time.Now()
		cmd.Env = []string{"LC_ALL=C"}
		if output, err := cmd.CombinedOutput(); err != nil {
			b.Fatalf("grep: %v: %s", err, output)
		}
		return time.Since(start).Seconds()
	}
	catalogue, word := timeGrep("-E", catalogueForGrep()), timeGrep("-F", oneWord)
	for b.Loop() {
		if status := execute(b.Context(), []string{"scan", "--config", os.DevNull, log}, nil, io.Discard, os.Stderr); status != 0 {
			b.Fatalf("scan exited with %d", status)
		}
	}
	ours := b.Elapsed().Seconds() / float64(b.N)
	b.ReportMetric(ours/catalogue, "of-grep-E")
	b.ReportMetric(ours/word, "of-grep-for-one-word")
}
