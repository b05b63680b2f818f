package main

import (
	"fmt"
	"os"
	"strings"
	"testing"
)

// expectWords fails unless out has each of want, and none of those that start with "!".
// Line breaks do not matter.
func expectWords(t *testing.T, out string, want ...string) {
	t.Helper()
	flat := strings.Join(strings.Fields(out), " ")
	for _, words := range want {
		if words, unwanted := strings.CutPrefix(words, "!"); strings.Contains(flat, words) == unwanted {
			t.Errorf("%q is there: %t\n%s", words, unwanted, out)
		}
	}
}

func ncclError(second int, host, peer string, status int) string {
	return fmt.Sprintf("[2024-03-05 14:30:%02d] %s:70:71 [0] net_ib.cc:9 NCCL WARN NET/IB: Got completion from peer "+
		"%s<4000> with status=%d opcode=0 len=0 vendor err 129\n", second, host, peer, status)
}

func TestScanDiagnoses(t *testing.T) {
	const (
		card    = "mlx5_core 0000:3b:00.0: "
		stall   = card + "TX timeout detected\n"
		address = "n3:70:70 [0] NCCL INFO Bootstrap : Using eth0:192.0.2.3<0>\n"
		unnamed = "[1.0] infiniband mlx5_0: Couldn't open port 1\n"
		named   = "[9.0] mlx5_core 0000:3b:00.0 mlx5_0: Couldn't start port\n"
	)
	for name, tt := range map[string]struct {
		log  string
		want []string
	}{
		"ranks point at a silent host": {
			address + ncclError(1, "n4", "192.0.2.1", 5) + ncclError(9, "n1", "192.0.2.3", 12) + ncclError(7, "n2", "192.0.2.3", 12),
			[]string{"2 faults", "The job First: a work request failed: transport retry", "(line 4, on n2", "Suspect: n3,",
				"The errors of n1, n2 point at it", "no RDMA error under that name"},
		},
		"the suspect failed first": {
			ncclError(9, "n1", "n3.example.org", 11) + ncclError(9, "n2", "n3.example.org", 11) + ncclError(8, "n3", "n1", 4),
			[]string{"First: a work request failed: local protection", "Suspect: n3,", "It reported: a work request failed: local"},
		},
		"the suspect's kernel failed": {
			ncclError(9, "n1", "n3", 12) + "Mar  5 14:30:01 n3 kernel: " + stall,
			[]string{"Suspect: n3,", "Its kernel's log has netdev.tx_timeout"},
		},
		"two ranks blame each other": {
			ncclError(1, "n1", "n2", 12) + ncclError(1, "n2", "n1", 12), []string{"none stands out"},
		},
		"a healthy job":     {address, []string{"no RDMA fault in 1 line, of which 1"}},
		"a job without IB":  {"n1:1:1 [0] NCCL INFO NET/IB : No device found.", []string{"no RDMA fault", "may be using TCP"}},
		"a minor finding":   {"[1.0] " + card + "Port module event: module 0, Cable unplugged", []string{"no RDMA fault", "Left out: 1 minor finding"}},
		"no log":            {"name,price\ntea,3\n", []string{"Diagnosis: unknown", "!no RDMA fault"}},
		"no input":          {"", []string{"is empty", "!no RDMA fault"}},
		"an unknown prefix": {"[1.0] start\nx|y|" + stall, []string{"The first is line 2", "!no RDMA fault"}},
		"a line too long":   {"[1.0] start\n" + strings.Repeat("x", 70000), []string{"skipped 1 line", "!no RDMA fault"}},
		"a fault that returns": {
			"[1.0] " + stall + "[2.0] " + stall + "[200.0] " + stall + "[5000.0] " + stall + "[200000.0] " + stall,
			[]string{"1 fault", ", 4 times First:", "(line 1) > mlx5_core", "Last: line 5", "!Then:"},
		},
		"the cause follows the alarm": {
			"[1.0] " + card + "poll_health:1:(pid 0): device's health compromised - reached miss count\n" +
				"[1.1] " + card + "print_health_info:1:(pid 0): synd 0x7: irisc not responding\n",
			[]string{"1 fault", "irisc not responding (line 2)"},
		},
		"a device's address comes later": {unnamed + named, []string{"1 fault", "card 0000:3b:00", "!times"}},
		"one device and one address": {
			"[1.0] infiniband mlx5_0: f:1:(pid 1): async reg mr failed. status -5\n[1.1] " + card + "f:1:(pid 0): Fatal error 1 detected\n",
			[]string{"1 fault", "card 0000:3b:00"},
		},
		"a device may be on either card": {
			unnamed + "[1.1] " + stall + "[1.2] mlx5_core 0000:5e:00.0: TX timeout detected", []string{"3 faults", "management_qp on mlx5_0"},
		},
		"a narrow slot": {
			card + "63.008 Gb/s available PCIe bandwidth, limited by 8.0 GT/s PCIe x8 link at 0000:3a:00.0 " +
				"(capable of 252.048 Gb/s with 16.0 GT/s PCIe x16 link)",
			[]string{"WARNING pcie.degraded"},
		},
	} {
		t.Run(name, func(t *testing.T) {
			out, stderr, status := rdmad(t, "", tt.log, "scan", "-")
			if status != 0 {
				t.Errorf("exited with %d: %s", status, stderr)
			}
			expectWords(t, out, tt.want...)
		})
	}
}

func TestScanReadsSeveralFilesAsOneJob(t *testing.T) {
	t.Chdir(t.TempDir())
	for name, log := range map[string]string{
		"a.log": ncclError(9, "n1", "n3", 12), "b.log": ncclError(2, "n2", "n3", 12), "dmesg": overheating,
	} {
		if err := os.WriteFile(name, []byte(log), 0o600); err != nil {
			t.Fatal(err)
		}
	}
	out, stderr, status := rdmad(t, "", "", "scan", "a.log", "gone.log", "b.log", "dmesg")
	expectWords(t, out, "2 faults in 5 lines", "(b.log:1, on n2", "Suspect: n3", "card 0000:c7:00 in dmesg", "Not read: open gone.log")
	if status != 1 || !strings.Contains(stderr, "gone.log") {
		t.Errorf("exited with %d: %s", status, stderr)
	}
	out, _, _ = rdmad(t, "", "", "scan", "--json", "a.log", "b.log")
	expectWords(t, out, `"kind":"qp.error"`, `"code":"IBV_WC_RETRY_EXC_ERR"`, `"peer":"n3"`, `"host":"n2","file":"b.log"`)
}
