//go:build guest

package guest

import (
	"fmt"
	"os/exec"
	"runtime"
	"slices"
	"strconv"
	"strings"
	"testing"
	"time"

	"golang.org/x/sys/unix"

	"rdmad/e2e/lab"
	"rdmad/internal/kernel/nldev"
)

// floodLog logs lines that concern nobody, in bursts that do not overrun the ring.
func floodLog(l *lab.Lab) (lines int) {
	const bursts, length = 40, 500
	for i := range bursts {
		l.Fault("flood %d %s", length, []string{
			"docker0: port 3(veth1a2b3c4) entered forwarding state",
			`audit: type=1400 audit(1798880000.123:45): apparmor="STATUS" operation="profile_load" pid=812`,
			"EXT4-fs (nvme0n1p2): mounted filesystem with ordered data mode. Quota mode: none.",
			"NVRM: GPU at PCI:0000:65:00: GPU-0a1b2c3d",
		}[i%4])
		time.Sleep(150 * time.Millisecond)
	}
	return bursts * length
}

func BenchmarkIrrelevantLogLine(b *testing.B) {
	l := lab.New(b)
	perLine := func(c *contender) float64 {
		defer c.stop()
		lines, start := 0, time.Now()
		busy := c.during(func() { lines = floodLog(l) })
		idle := c.during(func() { time.Sleep(time.Since(start)) })
		return 1000 * millis(busy.cpu-idle.cpu) / float64(lines)
	}
	const what = "CPU per irrelevant log line"
	// One flood's cost varies by a quarter, so the two take turns.
	var ours, least []float64
	for range 5 {
		ours = append(ours, perLine(contendRdmad(b, "")))
		least = append(least, perLine(contend(b, "leastkmsg", "Fatal error")))
	}
	compare(what, "µs", median(ours), "least reader", median(least), 2)
	state("The same, by round", "%.1f; least reader: %.1f", ours, least)
	if peer := contendPeer(b); peer != nil {
		compare(what, "µs", median(ours), "node-problem-detector", perLine(peer), 1.0/3)
	}
}

func BenchmarkResidentMemory(b *testing.B) {
	const rest = 30 * time.Second
	l, peer := lab.New(b), contendPeer(b)
	daemon := contendRdmad(b, "")
	time.Sleep(rest)
	idle := daemon.memory("VmRSS")
	state("Resident memory, idle", "%.1f MiB, of which %.1f MiB is not backed by a file", idle, daemon.memory("RssAnon"))
	if peer != nil {
		compare("Resident memory, idle", "MiB", idle, "node-problem-detector", peer.memory("VmRSS"), 0.5)
		compare("The same, not backed by a file", "MiB", daemon.memory("RssAnon"), "node-problem-detector", peer.memory("RssAnon"), 0.5)
		peer.stop()
	}

	app := contend(b, "qpfault", "rxe0", "access", "600", "5000")
	app.await("ready")
	floodLog(l)
	for card := range 200 {
		breakCard(l, card)
	}
	l.Eventually("rdmad to count the QPs", func() bool { return strings.Contains(l.Run("rdmad", "status"), "10000 queue pairs") })
	app.stop()
	time.Sleep(rest)
	compare("Resident memory 30 s after a storm", "MiB", daemon.memory("VmRSS"), "idle", idle, 1.5)
	state("Resident memory at its highest", "%.1f MiB", daemon.memory("VmHWM"))
}

func BenchmarkIdleWithNoQPs(b *testing.B) {
	const settle, watch = 15 * time.Second, time.Minute
	lab.New(b)
	daemon := contendRdmad(b, "")
	time.Sleep(settle)
	idle := daemon.during(func() { time.Sleep(watch) })
	compare("Idle CPU with no QPs in use", "ms/s", millis(idle.cpu)/watch.Seconds(), "goal", 2, 1)
	state("Thread wake-ups meanwhile", "%.1f a second", float64(idle.wakeups)/watch.Seconds())
}

func BenchmarkTenThousandHealthyQPs(b *testing.B) {
	const dumps, watch = 5, 2 * time.Minute
	l := lab.New(b)
	healthyQPs(b, "rxe0", 10000)
	var theirUser, theirSystem time.Duration
	for range dumps {
		dump := exec.Command("rdma", "res", "show", "qp")
		if err := dump.Run(); err != nil {
			b.Fatal(err)
		}
		theirUser, theirSystem = theirUser+dump.ProcessState.UserTime()/dumps, theirSystem+dump.ProcessState.SystemTime()/dumps
	}

	dump := dumper(b, l)
	runtime.GC()
	before := userTime(b)
	for range 4 * dumps {
		dump()
	}
	compare("User CPU of a dump of 10,000 QPs", "ms", millis(userTime(b)-before)/(4*dumps), "rdma res show qp", millis(theirUser), 0.25)

	idle := contendRdmad(b, "").during(func() { time.Sleep(watch) })
	compare("Idle CPU with 10,000 healthy QPs", "ms/s", millis(idle.cpu)/watch.Seconds(), "rdma res show qp each second", millis(theirUser+theirSystem), 1.0/40)
}

// dumper returns a function that times the daemon's dump of rxe0's 10,000 QPs. It runs
// in this process, where its cost can be told from all else.
func dumper(b *testing.B, l *lab.Lab) func() time.Duration {
	b.Helper()
	var index uint32
	if _, err := fmt.Sscanf(l.Run("rdma", "dev", "show", "rxe0"), "%d:", &index); err != nil {
		b.Fatal(err)
	}
	conn := new(nldev.Conn)
	b.Cleanup(func() { _ = conn.Close() })
	return func() time.Duration {
		start, seen := time.Now(), 0
		if err := conn.QPs(b.Context(), index, func(nldev.QP) error { seen++; return nil }); err != nil || seen < 10000 {
			b.Fatalf("the dump had %d QPs (%v)", seen, err)
		}
		return time.Since(start)
	}
}

func userTime(b *testing.B) time.Duration {
	b.Helper()
	var usage unix.Rusage
	if err := unix.Getrusage(unix.RUSAGE_SELF, &usage); err != nil {
		b.Fatal(err)
	}
	return time.Duration(usage.Utime.Nano())
}

func BenchmarkEightBusyAdapters(b *testing.B) {
	const adapters, qps, watch = 8, 16, time.Minute
	l := lab.New(b)
	l.Run("ip", "address", "add", "203.0.113.1/32", "dev", "nic0")
	for _, device := range append(moreDevices(l, adapters-3), "rxe0", "rxe1", "rxe2") {
		healthyQPs(b, device, qps)
	}
	daemon := contendRdmad(b, "")
	idle := daemon.during(func() { time.Sleep(watch) })
	state("Idle with 8 adapters of 16 QPs", "%.2f ms of CPU and %.0f thread wake-ups a second", millis(idle.cpu)/watch.Seconds(), float64(idle.wakeups)/watch.Seconds())

	// Each call that reaches the driver counts as the most firmware commands that it
	// takes on mlx5. Soft-RoCE has no link counters, of which rdmad reads 11 in 30 s.
	var commands float64
	trace := l.Run("bpftrace", "-q", "-e", fmt.Sprintf(`
		kprobe:rxe_ib_get_hw_stats /pid == %[1]d/ { @commands += 3 }
		kprobe:rxe_query_port, kprobe:rxe_query_qp, kprobe:sensor_read /pid == %[1]d/ { @commands += 1 }
		interval:s:%.0[2]f { exit() }`, daemon.cmd.Process.Pid, watch.Seconds()))
	if _, err := fmt.Sscanf(trace, "@commands: %f", &commands); err != nil {
		b.Fatalf("bpftrace printed %q: %v", trace, err)
	}
	compare("Firmware commands a port", "/s", commands/watch.Seconds()/adapters+11.0/30, "12 counters and the state each second", 13, 0.5)
}

func BenchmarkApplicationsBesideRdmad(b *testing.B) {
	l := lab.New(b)
	bandwidth := func() float64 {
		args := []string{"-d", "rxe0", "-x", "1", "-F", "-n", "2000", "--output=bandwidth"}
		server := contend(b, "ib_write_bw", args...)
		defer server.stop()
		l.Eventually("ib_write_bw to listen", func() bool { return l.Run("ss", "-Hltn", "sport = 18515") != "" })
		fields := strings.Fields(l.Run("ib_write_bw", append(args, "192.0.2.1")...))
		rate, err := strconv.ParseFloat(fields[len(fields)-1], 64)
		if err != nil {
			b.Fatal(err)
		}
		return rate
	}
	var with, without []float64
	for range 7 {
		without = append(without, bandwidth())
		daemon := contendRdmad(b, "")
		with = append(with, bandwidth())
		daemon.stop()
	}
	spread := func(rates []float64) string {
		return fmt.Sprintf("%.1f (%.1f to %.1f)", median(rates), slices.Min(rates), slices.Max(rates))
	}
	state("ib_write_bw, in MB/s", "%s with rdmad, %s without", spread(with), spread(without))
}

// churnedQPs is a batch of BenchmarkQPCreation. It is long enough for the daemon to be woken
// twice for the probes' records, so that no batch escapes that cost.
const churnedQPs = 1000

// churn returns the milliseconds that a QP's life takes, in each of some batches.
func churn(b *testing.B) []float64 {
	b.Helper()
	times := make([]float64, 3)
	for i := range times {
		app := contend(b, "qpfault", "rxe0", "churn", "0", strconv.Itoa(churnedQPs/2))
		times[i] = 1000 * app.await("churned").value("seconds") / churnedQPs
		app.stop()
	}
	return times
}

// gauge returns how many times longer a QP's life takes than a CQ's, which passes no probe.
// That leaves out what runs on the other CPU, and most of a busy host's noise.
func gauge(b *testing.B) float64 {
	b.Helper()
	return contend(b, "qpfault", "rxe0", "gauge", "0", "500").await("gauged").value("ratio")
}

// compareChurn prints what a QP's life takes beside the program that start starts. Each round
// is set against the rounds without it just before and after, which cancels a host's drift.
// A round counts by its fastest batch, since a busy host only ever adds time.
func compareChurn(b *testing.B, what string, start func() *contender) {
	b.Helper()
	rounds := 5
	if lab.Long() {
		rounds = 21
	}
	var baselines, ratios, gauged, cpuShares []float64
	before, gaugeBefore := slices.Min(churn(b)), gauge(b)
	for range rounds {
		c := start()
		var times []float64
		used := c.during(func() { times = churn(b) })
		gaugeBeside := gauge(b)
		c.stop()
		after, gaugeAfter := slices.Min(churn(b)), gauge(b)

		baseline := (before + after) / 2
		baselines = append(baselines, baseline)
		ratios = append(ratios, slices.Min(times)/baseline)
		gauged = append(gauged, 2*gaugeBeside/(gaugeBefore+gaugeAfter))
		cpuShares = append(cpuShares, millis(used.cpu)/float64(len(times)*churnedQPs)/median(times))
		before, gaugeBefore = after, gaugeAfter
	}
	what = "Creating, connecting and destroying a QP, " + what
	slices.Sort(ratios)
	if spread := ratios[3*rounds/4] - ratios[rounds/4]; spread > 0.05 {
		state(what, "no result: the host is too busy, as the middle half of the rounds spans %.2f", spread)
	} else {
		alone := median(baselines)
		compare(what, "ms", median(ratios)*alone, "alone", alone, 1.05)
	}
	state("The same, by round", "%.3f", ratios)
	state("The same, gauged by a CQ's life", "%.3f, of %.3f", median(gauged), slices.Sorted(slices.Values(gauged)))
	state("The program's own CPU meanwhile", "%.1f%% of the application's", 100*median(cpuShares))
}

func BenchmarkQPCreation(b *testing.B) {
	l := lab.New(b)
	b.Run("rdmad", func(b *testing.B) {
		compareChurn(b, "with rdmad", func() *contender { return contendRdmad(b, "") })
	})
	b.Run("programs", func(b *testing.B) {
		contendRdmad(b, "")
		l.Sh("sysctl kernel.bpf_stats_enabled=1")
		defer l.Sh("sysctl kernel.bpf_stats_enabled=0")
		churn(b)
		state("rdmad's programs, by the kernel's own count", "%s", l.Sh(`bpftool -j prog show | jq -j '.[] |
			select((.name // "" | startswith("rdmad")) and .run_cnt > 0) |
			"\(.name): \(.run_cnt) runs of \(.run_time_ns / .run_cnt | floor) ns; "'`))
	})
	if !lab.Long() {
		return
	}
	b.Run("unprobed", func(b *testing.B) {
		compareChurn(b, "without probes", func() *contender { return contendRdmad(b, lab.WithoutProbes) })
	})
	b.Run("empty", func(b *testing.B) {
		compareChurn(b, "with empty probes and no rdmad", func() *contender {
			const probes = `kprobe:_ib_modify_qp, kprobe:ib_destroy_qp_user, kretprobe:rdma_addr_find_l2_eth_by_grh {}
				interval:s:1 { print("attached") }`
			c := contend(b, "bpftrace", "-q", "-e", probes)
			c.await("attached")
			return c
		})
	})
}
