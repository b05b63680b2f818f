//go:build guest

package guest

import (
	"encoding/json"
	"slices"
	"strings"
	"testing"
	"time"

	"rdmad/diagnose/doctor"
	"rdmad/e2e/lab"
	"rdmad/event"
)

// expectDoctor runs doctor after a prefix of shell, and compares its exit status and its faults,
// each as "STATUS CHECK DEVICE".
func expectDoctor(t *testing.T, l *lab.Lab, prefix string, status int, want ...string) {
	t.Helper()
	result := l.Try("sh", "-c", prefix+" rdmad doctor --json")
	var report doctor.Report
	if err := json.Unmarshal([]byte(result.Stdout), &report); err != nil {
		t.Fatalf("%s: %v: %+v", prefix, err, result)
	}
	var got []string
	for _, f := range report.Checks {
		if f.Status == doctor.Warn || f.Status == doctor.Fail {
			got = append(got, strings.TrimSpace(string(f.Status)+" "+f.Check+" "+f.Device))
		}
	}
	if result.Code != status || !slices.Equal(got, want) {
		t.Errorf("%s: status %d with %q, want %d with %q:\n%s", prefix, result.Code, got, status, want, result.Stdout)
	}
}

func TestDoctorFindsWhatIsSetWrong(t *testing.T) {
	const nobody = "setpriv --reuid=65534 --regid=65534 --clear-groups"
	l := lab.New(t)
	t.Log(l.Run("rdmad", "doctor"))
	expectDoctor(t, l, "prlimit --memlock=unlimited "+nobody, 0)
	expectDoctor(t, l, "prlimit --memlock=65536 "+nobody, 2, "fail memlock")
	expectDoctor(t, l, "NCCL_IB_GID_INDEX=7", 2, "fail gids rxe0", "fail gids rxe1")

	file := "/dev/infiniband/$(basename $(dirname $(grep -l rxe0 /sys/class/infiniband_verbs/*/ibdev)))"
	undo := "chmod 666 " + file + "; ip link set veth1 mtu 1500"
	t.Cleanup(func() { l.Sh(undo) })
	l.Fault("raw nvidia_peermem: Unknown symbol ib_register_peer_memory_client (err -22)")
	expectDoctor(t, l, "", 1, "warn modules")
	l.Run("rdmad", "doctor", "--format", "slurm") // A warning drains no node.
	l.Sh("chmod 600 " + file + "; ip link set veth1 mtu 1000")
	slurmd := l.Service("slurmd.service", "sleep", "600")
	expectDoctor(t, l, "", 2, "warn modules", "warn mtu rxe1", "fail permissions rxe0", "fail memlock")
	slurmd.Kill()
	l.Sh(undo + "; dmesg -C")

	// Two rails on one subnet, with the kernel's defaults but for a strict filter.
	t.Cleanup(func() { l.Try("sh", "-c", "ip rule del table 77; ip link del rail0; ip link del rail1") })
	l.Sh(`for i in 0 1; do
		ip link add rail$i type dummy
		ip addr add 198.51.100.1$i/24 dev rail$i
		ip link set rail$i up
		rdma link add rail$i type rxe netdev rail$i
	done
	sysctl -q net.ipv4.conf.rail1.rp_filter=1`)
	l.WaitActive("rail0")
	l.WaitActive("rail1")
	expectDoctor(t, l, "", 2, "warn arp rail0", "warn arp rail1", "fail routes rail1")
	l.Sh(`sysctl -q net.ipv4.conf.rail0.arp_ignore=1 net.ipv4.conf.rail1.arp_ignore=1
		ip route add 198.51.100.0/24 dev rail1 table 77
		ip rule add from 198.51.100.11 table 77`)
	expectDoctor(t, l, "", 0)
}

func TestDropInsReachTheDaemonTheDoctorAndTheBundle(t *testing.T) {
	l := lab.New(t)
	config := "[metrics]\nlisten = '127.0.0.1:9878'\n" + lab.WithoutProbes
	d := l.Start(config)
	waitMetric(l, `device="rxe0",port="1",setting="mtu",value="1500"} 1`)

	l.WriteFile("/etc/rdmad/rdmad.d/site.toml", `
		labels.token = "PLANTED"
		[[devices.expect]]
		device = "rxe2"
		mtu = 9000
		[[devices.expect]]
		device = "rxe9"`)
	d.Reload(config)
	d.WaitKind(event.DeviceMissing, "rxe9")
	expectDoctor(t, l, "", 2, "fail devices rxe9", "fail mtu rxe2")

	l.WriteFile("/etc/rdmad/rdmad.d/typo.toml", "daemon.grace = 30")
	d.Reload(config)
	if inc := d.WaitIncident(event.ConfigRejected, ""); !strings.Contains(inc.Message, "rdmad.d/typo.toml") {
		t.Errorf("the file is not named: %s", inc.Message)
	}

	archive := t.TempDir() + "/support.tar.gz"
	l.Run("rdmad", "bundle", archive)
	text := l.Run("tar", "-xzOf", archive)
	for _, want := range []string{"rxe2/ports/1/state: 4: ACTIVE", "nic0 ethtool rx_packets", "nic0 pause", `"device.missing"`} {
		if !strings.Contains(text, want) {
			t.Errorf("the bundle lacks %q", want)
		}
	}
	if strings.Contains(text, "PLANTED") {
		t.Error("the bundle has a secret")
	}
}

// BenchmarkDoctor runs on eight devices. Soft-RoCE has no counters to wait for.
func BenchmarkDoctor(b *testing.B) {
	l := lab.New(b)
	b.Cleanup(func() { l.Try("sh", "-c", "for i in 3 4 5 6 7; do ip link del rail$i; done") })
	l.Sh(`for i in 3 4 5 6 7; do
		ip link add rail$i type dummy
		ip addr add 10.0.$i.1/24 dev rail$i
		ip link set rail$i up
		rdma link add rail$i type rxe netdev rail$i
	done`)
	l.WaitActive("rail7")
	var times []time.Duration
	for range 5 {
		began := time.Now()
		l.Run("rdmad", "doctor")
		times = append(times, time.Since(began))
	}
	b.ReportMetric(median(times).Seconds(), "median-s")
}
