package e2e

import (
	"fmt"
	"math"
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
	for _, qps := range []int{10, 100, 1000} {
		t.Run(fmt.Sprint("Connect", qps), func(t *testing.T) { benchConnect(t, c, qps) })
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

// medianInterval returns the 95% confidence interval of the median, by the sign test.
func medianInterval(samples []float64) (low, high float64) {
	slices.Sort(samples)
	n := len(samples)
	outside := int((float64(n) - 1.96*math.Sqrt(float64(n))) / 2)
	return samples[outside-1], samples[n-outside]
}

// compareProtected takes samples without and with protection in turn, and prints them. It
// takes their ratios in pairs, which cancels a host's drift. Each goes first in half of the pairs.
func compareProtected(t *testing.T, unit string, sample func(t *testing.T, prefix string) float64) {
	t.Helper()
	var bare, guarded, ratios []float64
	pairs := 21
	if *long {
		pairs = 301
	}
	turns := []func(t *testing.T){
		func(t *testing.T) { bare = append(bare, sample(t, "")) },
		func(t *testing.T) { guarded = append(guarded, sample(t, protected)) },
	}
	for i := range pairs {
		for _, turn := range turns {
			t.Run("sample", turn)
		}
		if t.Failed() {
			return
		}
		ratios = append(ratios, guarded[i]/bare[i])
		slices.Reverse(turns)
	}
	low, high := medianInterval(ratios)
	t.Logf("bare: %s; protected: %s; ratio: %s, whose median is %.3f to %.3f with 95%% confidence",
		spread(bare, unit), spread(guarded, unit), spread(ratios, "times"), low, high)
}

// fixAddresses has programs load at the same addresses each time. Otherwise QEMU translates
// their code anew in every process, which takes longer than a few connections do.
func (c *cluster) fixAddresses(t *testing.T) {
	t.Helper()
	c.each(t, "sysctl kernel.randomize_va_space=0")
	t.Cleanup(func() { c.each(t, "sysctl kernel.randomize_va_space=2") })
}

// benchConnect times only the calls that make and move QPs, with nothing of a handshake.
func benchConnect(t *testing.T, c *cluster, qps int) {
	c.fixAddresses(t)
	compareProtected(t, "µs", func(t *testing.T, prefix string) float64 {
		x := c.startRounds(t, "pulse 128", qps, prefix, prefix) // That is the depth of perftest's send queue.
		var seconds float64
		_, err := fmt.Sscan(call[string](t, c.nodes[2], "Read", fmt.Sprint("/run/pulse.", x.port)), &seconds)
		check(t, err)
		return seconds * 1e6 / float64(qps)
	})
}

// cmtimeSetup matches the milliseconds that all connections took for a step of their setup.
var cmtimeSetup = regexp.MustCompile(`(?m)^(?:create id|resolve addr|resolve route|create qp|connect) *: *([\d.]+)`)

// benchConnectCM times whole connections through rdma_cm, with rdma-core's own benchmark.
func benchConnectCM(t *testing.T, c *cluster, connections int) {
	c.fixAddresses(t)
	host := c.nodes[1].port(protectRail).IP()
	compareProtected(t, "µs", func(t *testing.T, prefix string) float64 {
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
		return total * 1000 / float64(connections)
	})
}

// benchPerftest compares a column of a program's result, counting from 0.
func benchPerftest(t *testing.T, c *cluster, program string, column int, unit string) {
	result := regexp.MustCompile(fmt.Sprintf(`(?m)^(?:\s+[\d.]+){%d}\s+([\d.]+)`, column))
	compareProtected(t, unit, func(t *testing.T, prefix string) float64 {
		command := fmt.Sprintf("%s -d rail%d -x 1 -F -p {port} ", program, protectRail)
		_, client := c.startPair(t, prefix, command, command+c.nodes[1].port(fabric.Rails).IP())
		client.wait(t, time.Minute)
		match := result.FindStringSubmatch(client.output(t))
		if match == nil {
			t.Fatalf("it printed\n%s", client.tail(t))
		}
		value, err := strconv.ParseFloat(match[1], 64)
		check(t, err)
		return value
	})
}
