package e2e

import (
	"fmt"
	"math/rand/v2"
	"regexp"
	"slices"
	"strconv"
	"testing"
	"time"

	"rdmad/e2e/fabric"
)

// testProtectLatency has the benchmarks of rdmad protect.
func testProtectLatency(t *testing.T, c *cluster) {
	if *bench == "" {
		t.Skip("it is a benchmark; see `make bench`")
	}
	c.startDaemons(t)
	for _, size := range []struct{ qps, outages int }{{1, 11}, {10, 5}, {100, 3}, {1000, 1}} {
		t.Run(fmt.Sprint("Resume", size.qps), func(t *testing.T) { benchResume(t, c, size.qps, size.outages) })
	}
	// 128 is the depth of perftest's send queue, and less than NCCL's and UCX's.
	for _, size := range []struct{ qps, depth int }{{100, 128}, {1000, 128}, {1000, 1}} {
		t.Run(fmt.Sprintf("Connect%dx%d", size.qps, size.depth), func(t *testing.T) { benchConnect(t, c, size.qps, size.depth) })
	}
	for _, connections := range []int{10, 200} {
		t.Run(fmt.Sprint("ConnectCM", connections), func(t *testing.T) { benchConnectCM(t, c, connections) })
	}
	t.Run("Bandwidth", func(t *testing.T) { benchPerftest(t, c, "ib_write_bw -s 4096 -t 16 -n 1000", 3, "MB/s") })
	t.Run("Delay", func(t *testing.T) { benchPerftest(t, c, "ib_write_lat -s 64 -n 200", 4, "µs") })
}

// spread describes samples by their median and their range.
func spread(samples []float64, unit string) string {
	slices.Sort(samples)
	return fmt.Sprintf("median %.5g %s (%.5g to %.5g)", samples[len(samples)/2], unit, samples[0], samples[len(samples)-1])
}

// benchResume measures from the path's return until a WRITE has completed on every QP, all of which had failed.
func benchResume(t *testing.T, c *cluster, qps, outages int) {
	t.Cleanup(c.Heal)
	x := c.startRounds(t, "pulse 1", qps, protected, protected)
	c.waitProtected(t, qps)
	random := rand.New(rand.NewPCG(1, 2))
	var delays []float64
	for round := 1; round <= outages; round++ {
		c.Break(fabric.Cut(c.nodes[1].port(protectRail))...)
		x.setLimit(t, round)
		eventuallyWithin(t, 2*time.Minute, "all QPs to fail", func() bool { return c.nodes[2].countQPs(t, isRecovering) == qps })
		time.Sleep(time.Duration(500+random.IntN(500)) * time.Millisecond)
		c.Heal()
		healed := time.Now()
		x.reach(t, 2, round)
		delays = append(delays, time.Since(healed).Seconds()*1000)
	}
	t.Logf("%d QPs: %s", qps, spread(delays, "ms"))
}

// alternate takes samples with and without protection in turn.
func alternate(t *testing.T, sample func(t *testing.T, prefix string)) {
	t.Helper()
	for range 11 {
		for _, prefix := range []string{"", protected} {
			t.Run(prefix, func(t *testing.T) { sample(t, prefix) })
		}
	}
}

// benchConnect times only the calls that make and move QPs, with nothing of a handshake.
func benchConnect(t *testing.T, c *cluster, qps, depth int) {
	wall, thread := map[string][]float64{}, map[string][]float64{}
	alternate(t, func(t *testing.T, prefix string) {
		x := c.startRounds(t, fmt.Sprint("pulse ", depth), qps, prefix, prefix)
		var byClock, ofThread float64
		_, err := fmt.Sscan(call[string](t, c.nodes[2], "Read", fmt.Sprint("/run/pulse.", x.port)), &byClock, &ofThread)
		check(t, err)
		wall[prefix] = append(wall[prefix], byClock*1e6/float64(qps))
		thread[prefix] = append(thread[prefix], ofThread*1e6/float64(qps))
	})
	t.Logf("a QP by the clock: bare %s, protected %s", spread(wall[""], "µs"), spread(wall[protected], "µs"))
	t.Logf("in the thread's time: bare %s, protected %s", spread(thread[""], "µs"), spread(thread[protected], "µs"))
}

// cmtimeSetup matches the milliseconds that all connections took for a step of their setup.
var cmtimeSetup = regexp.MustCompile(`(?m)^(?:create id|resolve addr|resolve route|create qp|connect) *: *([\d.]+)`)

// benchConnectCM times whole connections through rdma_cm, with rdma-core's own benchmark.
func benchConnectCM(t *testing.T, c *cluster, connections int) {
	samples := map[string][]float64{}
	host := c.nodes[1].port(protectRail).IP()
	alternate(t, func(t *testing.T, prefix string) {
		_, client := c.startPair(t, prefix+" cmtime -p {port}", "-b "+host, fmt.Sprintf("-s %s -c %d", host, connections))
		client.wait(t, time.Minute)
		steps := cmtimeSetup.FindAllStringSubmatch(client.output(t), -1)
		if len(steps) != 5 {
			t.Fatalf("it printed\n%s", client.tail(t))
		}
		var total float64
		for _, step := range steps {
			millis, err := strconv.ParseFloat(step[1], 64)
			check(t, err)
			total += millis
		}
		samples[prefix] = append(samples[prefix], total*1000/float64(connections))
	})
	if !t.Failed() {
		t.Logf("a connection: bare %s, protected %s", spread(samples[""], "µs"), spread(samples[protected], "µs"))
	}
}

// benchPerftest compares a column of a program's result, counting from 0.
func benchPerftest(t *testing.T, c *cluster, program string, column int, unit string) {
	result := regexp.MustCompile(fmt.Sprintf(`(?m)^(?:\s+[\d.]+){%d}\s+([\d.]+)`, column))
	samples := map[string][]float64{}
	alternate(t, func(t *testing.T, prefix string) {
		command := fmt.Sprintf("%s -d rail%d -x 1 -F -p {port} ", program, protectRail)
		_, client := c.startPair(t, prefix, command, command+c.nodes[1].port(fabric.Rails).IP())
		client.wait(t, time.Minute)
		match := result.FindStringSubmatch(client.output(t))
		if match == nil {
			t.Fatalf("it printed\n%s", client.tail(t))
		}
		value, err := strconv.ParseFloat(match[1], 64)
		check(t, err)
		samples[prefix] = append(samples[prefix], value)
	})
	if !t.Failed() {
		t.Logf("%s: bare %s, protected %s", program, spread(samples[""], unit), spread(samples[protected], unit))
	}
}
