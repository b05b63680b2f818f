package e2e

import (
	"flag"
	"fmt"
	"maps"
	"regexp"
	"slices"
	"strings"
	"testing"
	"time"

	"rdmad/e2e/fabric"
	"rdmad/internal/testkit/testenv"
)

var withPrograms = flag.Bool("programs", false, "run TestPrograms, whose downloads fill 1.2 GB")

// libfabric finds no device unless this name resolves.
const nameLocalhost = "echo 127.0.0.1 localhost >>/etc/hosts"

// TestPrograms runs other people's programs under rdmad protect.
func TestPrograms(t *testing.T) {
	if *kernels == "" || !*withPrograms {
		t.Skip("it needs -kernels and -programs; see `make programs`")
	}
	image := baseImage(t)
	files := stage(t, image)
	stagePrograms(t, image, files)
	for kernel := range strings.SplitSeq(*kernels, ",") {
		t.Run(kernel, func(t *testing.T) {
			c := bootCluster(t, image, kernel, files)
			c.configure(t)
			c.each(t, nameLocalhost)
			c.startDaemons(t, 1, 2)
			for _, p := range programs(c) {
				t.Run(p.name, func(t *testing.T) {
					if p.kernel != "" && p.kernel != kernel {
						t.Skip("only on Linux", p.kernel)
					}
					if t.Run("Control", func(t *testing.T) { p.testControl(t, c) }) {
						t.Run("Protected", func(t *testing.T) { p.testProtected(t, c) })
					}
				})
			}
			t.Run("NCCLRestart", func(t *testing.T) { benchNCCL(t, c) })
			t.Run("Pyverbs", func(t *testing.T) { testPyverbs(t, c) })
		})
	}
}

// stagePrograms adds them to the guest's files. NCCL is too large to copy into each guest, and stays in /mnt.
func stagePrograms(t *testing.T, image, files string) {
	t.Helper()
	testenv.Program(t, "micromamba")
	const download, build = "e2e/programs/download.sh", "e2e/programs/build.sh"
	downloads := cached(t, "downloads", []string{download}, func(dir string) { command(t, download, dir) })
	sources := append(glob(t, "e2e/programs/*"), "e2e/cmd/meet.h", "e2e/cmd/must.h", "e2e/image/base.sh")
	built := cached(t, "others", sources, func(dir string) { command(t, build, image+"/root", downloads, dir) })
	command(t, "cp", "-a", built+"/.", files+"/root")
	command(t, "cp", "-a", downloads+"/nccl/lib", files+"/nccl")
}

// A program is a server on node 1 and a client on node 2, which run until they fail.
type program struct {
	name string
	// kernel is the only one that it runs on, or empty.
	kernel string
	// command takes the arguments that tell the two ends apart.
	command, server, client string
	// qps is the number of QPs at each end, if that is more than one.
	qps int
	// progress matches a line that the client prints only while its data gets through.
	progress string
	// failure matches what one of the two prints when it gets a transport error.
	failure string
}

func programs(c *cluster) []program {
	device := fmt.Sprint("rail", protectRail)
	host, railHost := c.nodes[1].port(fabric.Rails).IP(), c.nodes[1].port(protectRail).IP()
	perftest := func(name string) program {
		return program{
			name: name, command: name + " -x 1 -F -s 4096 -t 16 --run_infinitely -D 1 -p {port} -d " + device, client: host,
			progress: `^ 4096 +[1-9]`, failure: `Completion with error`,
		}
	}
	ucx := func(test, options string) program {
		return program{
			name: "UCX_" + test, command: "ucx_perftest -p {port}",
			client:   fmt.Sprintf("%s -x rc_verbs -d %s:1 -w 10 -n 1000000000 -t %s %s", host, device, test, options),
			progress: `^(\[thread 0\])? +[1-9]`, failure: `retry counter exceeded`,
		}
	}
	// Soft-RoCE of Linux 6.12 loses the shared receive of a SEND that is cut amid its packets.
	longMessages := ucx("am_bw", "-D bcopy -s 8000")
	longMessages.name += "_long"
	longMessages.kernel = "6.1"
	return []program{
		// NCCL looks libibverbs up by itself, so retries.c does not reach it.
		{
			name: "NCCL", qps: 2, client: host, progress: `^round`, failure: `IBV_WC_RETRY_EXC_ERR`,
			command: "env NCCL_DEBUG=WARN NCCL_IB_TIMEOUT=16 NCCL_IB_RETRY_CNT=4 NCCL_IB_GID_INDEX=1 NCCL_SOCKET_IFNAME=mgmt " +
				"NCCL_IB_HCA=" + device + " nccl /mnt/nccl/libnccl.so.2 {port}",
		},
		{name: "Gloo", command: "gloo " + device + " {port}", client: host, progress: `^round`, failure: `status == IBV_WC_SUCCESS`},
		ucx("am_bw", "-D bcopy -s 512"),
		longMessages,
		ucx("put_bw", "-D zcopy -s 16384"),
		{
			name: "rping", command: "rping -v -V -S 2000 -p {port}", server: "-s", client: "-c -a " + railHost,
			progress: `^ping data`, failure: `cq completion failed status 12`,
		},
		// It prints a line for each size of message, and checks the data.
		{
			name: "libfabric", command: fmt.Sprintf("env FI_VERBS_IFACE=fab%d fi_pingpong -p verbs -e msg -c -S all -I 100 -d %s", protectRail, device),
			server: "-B {port}", client: "-P {port} " + host, progress: `^[0-9]`, failure: `cq_readerr`,
		},
		perftest("ib_write_bw"),
		perftest("ib_read_bw"),
		perftest("ib_send_bw"),
	}
}

// A programRun is the two ends of a program.
type programRun struct {
	*program
	serverJob, clientJob job
}

// start returns once data gets through.
func (p *program) start(t *testing.T, c *cluster, prefix string) *programRun {
	t.Helper()
	t.Cleanup(c.Heal)
	prefix = "LD_PRELOAD=/usr/local/lib/retries.so " + prefix + " stdbuf -oL " + p.command
	r := &programRun{program: p}
	r.serverJob, r.clientJob = c.startPair(t, prefix, p.server, p.client)
	r.waitProgress(t, c, 1)
	return r
}

func (r *programRun) describe(t *testing.T, c *cluster) string {
	t.Helper()
	return fmt.Sprintf("server:\n%s\nclient:\n%s\n%s", r.serverJob.tail(t), r.clientJob.tail(t), c.describeQPs(t))
}

// waitProgress waits for so many more lines of progress.
func (r *programRun) waitProgress(t *testing.T, c *cluster, lines int) {
	t.Helper()
	goal := r.clientJob.countLines(t, r.progress) + lines
	ended := func() bool { return r.serverJob.status(t) != "" || r.clientJob.status(t) != "" }
	if !within(40*time.Second, func() bool { return ended() || r.clientJob.countLines(t, r.progress) >= goal }) || ended() {
		t.Fatalf("no data gets through\n%s", r.describe(t, c))
	}
}

func (p *program) testProtected(t *testing.T, c *cluster) {
	r := p.start(t, c, protected)
	c.waitProtected(t, max(1, p.qps))
	for i, faults := range []func(fabric.Port) []fabric.Fault{fabric.Cut, fabric.Deaf, fabric.Mute} {
		before := c.nodes[2].metric(t, recoveredSeries)
		c.Break(faults(c.nodes[1+i%2].port(protectRail))...)
		c.waitHeld(t)
		c.Heal()
		// The first line may tell of the time before the outage.
		r.waitProgress(t, c, 2)
		eventually(t, "the recovery", func() bool { return c.nodes[2].metric(t, recoveredSeries) > before })
	}
}

func (p *program) testControl(t *testing.T, c *cluster) {
	r := p.start(t, c, "")
	c.Break(fabric.Cut(c.nodes[1].port(protectRail))...)
	if !within(40*time.Second, func() bool { return r.serverJob.countLines(t, p.failure)+r.clientJob.countLines(t, p.failure) > 0 }) {
		t.Errorf("it does not fail\n%s", r.describe(t, c))
	}
}

// benchNCCL compares a recovery with a start of the program, each up to the end of a round.
func benchNCCL(t *testing.T, c *cluster) {
	all := programs(c)
	p := &all[slices.IndexFunc(all, func(p program) bool { return p.name == "NCCL" })]
	began := time.Now()
	r := p.start(t, c, protected)
	start := time.Since(began)
	c.waitProtected(t, p.qps)
	var delays []float64
	for range 5 {
		c.Break(fabric.Cut(c.nodes[1].port(protectRail))...)
		c.waitHeld(t)
		time.Sleep(time.Second)
		before := r.clientJob.output(t)
		c.Heal()
		healed := time.Now()
		if !soonWithin(2*time.Minute, func() bool { return r.clientJob.output(t) != before }) {
			t.Fatalf("no data gets through\n%s", r.describe(t, c))
		}
		delays = append(delays, time.Since(healed).Seconds()*1000)
		r.waitProgress(t, c, 1)
	}
	t.Logf("a start took %s, and from the path's return it was a %s", start.Round(time.Millisecond), spread(delays, "ms"))
}

var pyverbsResult = regexp.MustCompile(`(?ms)^test_\w+ \(([\w.]+)\).*? \.\.\. .*?\b(ok|skipped|FAIL|ERROR)\b`)

// testPyverbs runs rdma-core's own tests with the library on one node, and without it on another.
func testPyverbs(t *testing.T, c *cluster) {
	const suite = "python3 /usr/share/doc/rdma-core/tests/run_tests.py -v --dev rail0 --gid 1"
	jobs := []job{c.startJob(t, c.nodes[1], protected+" "+suite), c.startJob(t, c.nodes[2], suite)}
	var results []map[string]string
	for _, j := range jobs {
		j.wait(t, 5*time.Minute)
		byTest := map[string]string{}
		for _, match := range pyverbsResult.FindAllStringSubmatch(j.output(t), -1) {
			byTest[match[1]] = match[2]
		}
		results = append(results, byTest)
	}
	with, without := results[0], results[1]
	// It expects completions without waiting for them, so it fails now and then, also without the library.
	delete(without, "tests.test_cq.CQTest.test_resize_cq")
	counts := map[string]int{}
	for _, name := range slices.Sorted(maps.Keys(without)) {
		counts[without[name]]++
		if with[name] != without[name] {
			t.Errorf("%s: %q with the library, and %q without", name, with[name], without[name])
		}
	}
	t.Logf("without the library: %v", counts)
	if t.Failed() || counts["ok"] < 50 {
		t.Errorf("with the library:\n%s\nwithout:\n%s", jobs[0].output(t), jobs[1].tail(t))
	}
}
