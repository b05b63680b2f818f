package e2e

import (
	"encoding/json"
	"fmt"
	"regexp"
	"slices"
	"strconv"
	"strings"
	"testing"
	"time"

	"rdmad/e2e/fabric"
	"rdmad/event"
	"rdmad/peer"
)

// TestFabric runs rdmad on three guests with two rails. Its subtests share one boot.
func TestFabric(t *testing.T) {
	if *kernels == "" {
		t.Skip("no guest boots without -kernels; see `make fabric`")
	}
	image := baseImage(t)
	files := stage(t, image)
	for kernel := range strings.SplitSeq(*kernels, ",") {
		t.Run(kernel, func(t *testing.T) {
			c := bootCluster(t, image, kernel, files)
			c.configure(t)
			for _, test := range []struct {
				name string
				run  func(*testing.T, *cluster)
			}{
				{"PingWithoutDaemons", testPingWithoutDaemons},
				{"Healthy", testHealthy},
				{"PingThroughDaemon", testPingThroughDaemon},
				{"OnePage", testOnePage},
				{"Perftest", testPerftest},
				{"Restart", testRestart},
				{"HostileMessages", testHostileMessages},
				{"Loss", testLoss},
				{"Latency", testLatency},
				{"Verdicts", testVerdicts},
				{"ProtectTells", testProtectTells},
				{"ProtectFailsPromptly", testProtectFailsPromptly},
				{"Protect", testProtect},
				{"ProtectSteadyLoss", testProtectSteadyLoss},
				{"OwnPort", testOwnPort},
				{"LettingGo", testLettingGo},
				{"ProtectLatency", testProtectLatency},
				{"ProtectOwnPort", testProtectOwnPort},
			} {
				t.Run(test.name, func(t *testing.T) {
					t.Cleanup(c.Heal)
					test.run(t, c)
				})
			}
		})
	}
}

// configure gives each node its key and nodeConfig.
func (c *cluster) configure(t *testing.T) {
	t.Helper()
	c.each(t, "mkdir -p /etc/rdmad; head -c 32 /etc/passwd >/etc/rdmad/key; cat >/etc/rdmad/rdmad.toml <<END\n"+nodeConfig+"END")
}

const nodeConfig = `
[peers]
key_file = "/etc/rdmad/key"
[metrics]
listen = "127.0.0.1:9878"
[[notifier]]
name = "lab"
type = "webhook"
url = "http://` + fabric.WebhookAddress + `/"
`

// startDaemons starts rdmad, with no state, on those of the nodes where it does not run.
// It then has each pair of nodes meet on rail 0.
func (c *cluster) startDaemons(t *testing.T, numbers ...int) {
	t.Helper()
	if len(numbers) == 0 {
		numbers = []int{1, 2, 3}
	}
	if !slices.ContainsFunc(numbers, func(number int) bool { return len(c.nodes[number].status().Sources) == 0 }) {
		return
	}
	c.each(t, fmt.Sprintf("case $(cat /mnt/node) in %v) systemctl is-active rdmad || rm -rf /var/lib/rdmad; systemctl start rdmad; esac",
		strings.ReplaceAll(fmt.Sprint(numbers), " ", "")))
	for _, number := range numbers {
		c.nodes[number].waitReady(t)
	}
	c.meet(t, numbers...)
}

// meet has each pair of nodes connect on rail 0, until the daemons on the given nodes have greeted.
func (c *cluster) meet(t *testing.T, numbers ...int) {
	t.Helper()
	var streams []*stream
	for i := 1; i <= 3; i++ {
		streams = append(streams, c.stream(t, c.nodes[i], c.nodes[i%3+1], 0, idle))
	}
	for _, number := range numbers {
		var sent float64
		eventually(t, "the greetings to end", func() bool {
			before := sent
			time.Sleep(500 * time.Millisecond)
			sent = c.nodes[number].metric(t, `rdmad_peer_sent_total{type="greeting"}`)
			return sent >= 2 && sent == before
		})
	}
	for _, s := range streams {
		s.stop(t)
	}
}

// metric returns the value of a series, or 0.
func (n *node) metric(t *testing.T, series string) float64 {
	t.Helper()
	page := call[[]byte](t, n, "Get", ":9878/metrics")
	match := regexp.MustCompile(`(?m)^` + regexp.QuoteMeta(series) + ` (\S+)`).FindSubmatch(page)
	if match == nil {
		return 0
	}
	value, err := strconv.ParseFloat(string(match[1]), 64)
	check(t, err)
	return value
}

func (n *node) forgetEvents(t *testing.T) {
	t.Helper()
	n.newEvents(t)
	n.events = nil
}

// waitEvent waits for an event since they were last forgotten.
func (n *node) waitEvent(t *testing.T, what string, match func(e *event.Event) bool) event.Event {
	t.Helper()
	i := -1
	found := within(time.Minute, func() bool {
		i = slices.IndexFunc(n.newEvents(t), func(e event.Event) bool { return !e.Cleared && match(&e) })
		return i >= 0
	})
	if !found {
		t.Fatalf("node%d has no event of %s, but these:\n%s", n.number, what, describeEvents(n.events))
	}
	return n.events[i]
}

func describeEvents(events []event.Event) string {
	var text strings.Builder
	for _, e := range events {
		fmt.Fprintf(&text, "%s %s %s %s\n", e.Time.Format("04:05.000"), e.Kind, e.Verdict, e.Headline())
	}
	return text.String()
}

// ping runs `rdmad ping --json`, as a user if that is not empty.
func (n *node) ping(t *testing.T, user, args string) (results []peer.PingResult, status int) {
	t.Helper()
	command := "rdmad ping --json " + args
	if user != "" {
		command = "setpriv --reuid " + user + " " + command
	}
	result := n.try(t, command)
	if err := json.Unmarshal([]byte(result.Output), &results); err != nil {
		t.Fatalf("%s printed %q", command, result.Output)
	}
	return results, result.Code
}

// answers sums results up as "rail0>198.51.100.2", with a "!" for no answer.
func answers(results []peer.PingResult) string {
	var words []string
	for _, r := range results {
		words = append(words, r.Device+">"+r.Address+strings.Repeat("!", 1-min(r.Answered, 1)))
	}
	return strings.Join(words, " ")
}

func testPingWithoutDaemons(t *testing.T, c *cluster) {
	n := c.nodes[1]
	n.sh(t, `printf '198.51.100.2 two\n203.0.113.2 two\n' >>/etc/hosts`)
	results, status := n.ping(t, "", "--count 3 two 203.0.113.3")
	if got := answers(results); status != 0 || got != "rail0>198.51.100.2 rail1>203.0.113.2 rail1>203.0.113.3" {
		t.Errorf("got %s, with status %d", got, status)
	}
	if r := results[0]; r.Sent != 3 || r.MinMicros <= 0 || r.MaxMicros < r.MeanMicros {
		t.Errorf("got %+v", r)
	}

	c.Break(fabric.Deaf(c.nodes[2].port(1))...)
	// Nobody has the third address, and no rail leads to the fourth.
	table := n.try(t, "rdmad ping two 198.51.100.3 198.51.100.9 198.18.0.2")
	want := regexp.MustCompile(`^PEER +rail0 +rail1\ntwo +\d+% lost, .* ms +no answer\n198.51.100.3 +\d+% lost.* ms +-\n` +
		`198.51.100.9 +no answer +-\n198.18.0.2 +no port has a route to it$`)
	if table.Code != 1 || !want.MatchString(table.Output) {
		t.Errorf("got status %d and\n%s", table.Code, table.Output)
	}
}

func testPingThroughDaemon(t *testing.T, c *cluster) {
	c.startDaemons(t)
	n := c.nodes[1]
	// Only a greeting has told of this name and its rails.
	results, status := n.ping(t, "65534", "node3")
	if got := answers(results); status != 0 || got != "rail0>198.51.100.3 rail1>203.0.113.3" {
		t.Errorf("got %s, with status %d", got, status)
	}
	flood := n.try(t, "setpriv --reuid 65534 rdmad ping --count 1000 node2 node3 198.51.100.9")
	if flood.Code != 1 || !strings.Contains(flood.Output, "you may send 4000") {
		t.Errorf("a flood gave %+v", flood)
	}

	s := c.stream(t, n, c.nodes[2], 0, idle)
	if got := n.listedQP(t, s.qpn); got.Peer != "198.51.100.2 (node2)" || got.SourceGID != "198.51.100.1" || got.MTU != 1024 {
		t.Errorf("rdmad qp lists %+v", got)
	}
}

// listedQP returns what `rdmad qp` says of a QP on rail 0, or the zero value.
func (n *node) listedQP(t *testing.T, qpn uint32) event.QP {
	t.Helper()
	var entries []event.QP
	check(t, json.Unmarshal([]byte(n.sh(t, "rdmad qp --json rail0")), &entries))
	for _, entry := range entries {
		if entry.QPN == qpn {
			return entry
		}
	}
	return event.QP{}
}

// testRestart breaks a connection that is older than the daemon.
func testRestart(t *testing.T, c *cluster) {
	c.startDaemons(t)
	n := c.nodes[1]
	s := c.stream(t, n, c.nodes[2], 0, hanging)
	named := func() bool { return n.listedQP(t, s.qpn).Peer == "198.51.100.2 (node2)" }
	eventually(t, "the peer to be named", named)
	n.sh(t, "systemctl restart rdmad")
	n.waitReady(t)
	eventually(t, "the peer to be named again", named)

	n.forgetEvents(t)
	c.Break(fabric.Deaf(c.nodes[2].port(0))...)
	e := n.waitEvent(t, "the stall", func(e *event.Event) bool { return e.Verdict == event.VerdictPeerLink })
	if e.PID != s.writer || e.Suspect != "node2/198.51.100.2" {
		t.Errorf("got %+v", e)
	}
}

func testHealthy(t *testing.T, c *cluster) {
	c.startDaemons(t)
	duration := 5 * time.Second
	if *long {
		duration = 10 * time.Minute
	}
	for i, n := range c.nodes[1:] {
		n.forgetEvents(t)
		c.stream(t, n, c.nodes[(i+1)%3+1], i%fabric.Rails, patient)
		if *long {
			n.start(t, "nice", "sh", "-c", "while :; do :; done")
		}
	}
	connections := 0
	for start := time.Now(); time.Since(start) < duration; connections++ {
		c.stream(t, c.nodes[connections%3+1], c.nodes[(connections+1+connections/3%2)%3+1], connections%fabric.Rails, patient).stop(t)
	}
	t.Logf("%d short connections", connections)
	for _, n := range c.nodes[1:] {
		sent := func(kind string) float64 { return n.metric(t, `rdmad_peer_sent_total{type="`+kind+`"}`) }
		greetings, others := sent("greeting"), sent("ping")+sent("message")
		t.Logf("node%d sent %v packets of RDMA and retransmitted %v times; rdmad sent %v greetings and %v other datagrams",
			n.number, n.counter(t, 0, "sent_pkts")+n.counter(t, 1, "sent_pkts"),
			n.counter(t, 0, "completer_retry_err")+n.counter(t, 1, "completer_retry_err"), greetings, others)
		raised := slices.ContainsFunc(n.newEvents(t), func(e event.Event) bool { return e.Severity > event.Info })
		if raised || others > 0 || greetings == 0 || greetings > 30 {
			t.Errorf("node%d has sent too much, or raised:\n%s", n.number, describeEvents(n.events))
		}
	}
}

// counter returns one of Soft-RoCE's counters.
func (n *node) counter(t *testing.T, rail int, name string) int {
	t.Helper()
	count, err := strconv.Atoi(call[string](t, n, "Read", fmt.Sprintf("/sys/class/infiniband/rail%d/ports/1/hw_counters/%s", rail, name)))
	check(t, err)
	return count
}

// testOnePage kills a node under three processes, whose QPs fail before the verdict is known.
func testOnePage(t *testing.T, c *cluster) {
	c.startDaemons(t)
	n, dead := c.nodes[1], c.nodes[2]
	for i := range 3 {
		c.stream(t, n, dead, i/2, retryStyle{timeout: 16, retries: 2, pauseMillis: 20})
	}
	call[[]byte](t, n, "Pages", fabric.None{})
	n.forgetEvents(t)
	c.Break(slices.Concat(fabric.Cut(dead.port(0)), fabric.Cut(dead.port(1)))...)

	var pages []event.Incident
	done := within(time.Minute, func() bool {
		var more []event.Incident
		check(t, json.Unmarshal(call[[]byte](t, n, "Pages", fabric.None{}), &more))
		pages = append(pages, more...)
		return slices.ContainsFunc(pages, func(inc event.Incident) bool { return inc.QPs == 3 })
	})
	if !done {
		t.Fatalf("no page tells of three QPs: %+v\n%s", pages, describeEvents(n.newEvents(t)))
	}
	first := pages[0]
	t.Log(first.Headline(), "\n", first.Advice)
	if first.Verdict != event.VerdictPeerNode || first.Suspect != "node2" || first.Scope != event.ScopeFabric ||
		!strings.HasSuffix(first.Peer, ".2 (node2)") || first.Advice != event.VerdictPeerNode.Info().Advice {
		t.Errorf("the first page is %+v", first)
	}
	for _, inc := range pages[1:] {
		if inc.ID != first.ID || inc.Change != event.ChangeUpdated {
			t.Errorf("a second page: %+v\n%s", inc, describeEvents(n.newEvents(t)))
		}
	}
	if n.metric(t, `rdmad_suspect{verdict="peer_node",suspect="node2",suspect_node="node2"}`) != 1 || n.status().Health != event.Healthy {
		t.Errorf("the metrics do not name the suspect, or the victim is not healthy: %+v", n.status())
	}
}

// testPerftest hangs a stock program, beside an idle one.
func testPerftest(t *testing.T, c *cluster) {
	c.startDaemons(t)
	n, other := c.nodes[3], c.nodes[1]
	c.stream(t, n, c.nodes[2], 0, idle)
	args := strings.Fields("nice -n 19 ib_write_bw -d rail0 -x 1 -s 1024 -t 1 -u 16 -F --run_infinitely")
	other.start(t, args...)
	eventually(t, "ib_write_bw to listen", func() bool { return strings.Contains(call[string](t, other, "Read", "/proc/net/tcp"), ":4853 ") })
	sent := func() int { return n.counter(t, 0, "sent_pkts") }
	before, pid := sent(), n.start(t, append(args, other.port(fabric.Rails).IP())...)
	eventually(t, "ib_write_bw to write", func() bool { return sent() > before+200 })

	n.forgetEvents(t)
	c.Break(fabric.Deaf(other.port(0))...)
	e := n.waitEvent(t, "the stall", func(e *event.Event) bool { return e.Kind == event.QPStalled && e.Verdict == event.VerdictPeerLink })
	t.Log(e.Headline())
	if e.PID != pid || e.Comm != "ib_write_bw" || e.Suspect != "node1/198.51.100.1" {
		t.Errorf("got %+v", e)
	}
	c.Heal()
	eventually(t, "the stall to end", func() bool {
		return slices.ContainsFunc(n.newEvents(t), func(e event.Event) bool { return e.Kind == event.QPStalled && e.Cleared })
	})
}

func testHostileMessages(t *testing.T, c *cluster) {
	c.startDaemons(t)
	n, hostile := c.nodes[1], c.nodes[3]
	dropped := func(reason string) float64 { return n.metric(t, `rdmad_peer_dropped_total{reason="`+reason+`"}`) }
	send := func(count int, payload func(i int) []byte) {
		messages := fabric.Messages{To: n.port(0)}
		for i := range count {
			messages.Payloads = append(messages.Payloads, payload(i))
		}
		call[fabric.None](t, hostile, "Send", messages)
	}
	// hello returns a request with a nonce, and with a tag that no key gives.
	hello := func(nonce int) []byte { return []byte{1, 1, byte(nonce >> 8), byte(nonce)} }

	c.stream(t, n, c.nodes[2], 0, hanging)
	n.forgetEvents(t)
	c.Break(fabric.Block(n.port(0), 2)...)
	send(300, func(i int) []byte { return []byte{byte(i % 3), 0x55, byte(i)} })
	send(300, hello)
	n.waitEvent(t, "the verdict", func(e *event.Event) bool { return e.Verdict == event.VerdictPath })
	expectOnly(t, n, event.VerdictPath)
	if dropped("malformed") == 0 || dropped("unauthenticated") == 0 {
		t.Error("the malformed and the wrongly keyed messages are not counted")
	}

	// Without the key such requests pass, and meet the other guards.
	c.Heal()
	n.sh(t, "sed -i 's/^key_file/#&/' /etc/rdmad/rdmad.toml; systemctl reload rdmad")
	t.Cleanup(func() { n.sh(t, "sed -i 's/^#key_file/key_file/' /etc/rdmad/rdmad.toml; systemctl stop rdmad") })
	eventually(t, "the reload", func() bool { return dropped("malformed") == 0 })
	n.waitReady(t)
	round := 0
	eventually(t, "repeats and a flood to be counted", func() bool {
		round++
		// That makes it a peer, with a peer's allowance, once the reloaded probes see it.
		c.stream(t, n, hostile, 0, idle)
		send(400, func(i int) []byte { return hello(round*400 + i/2) })
		return dropped("repeated") > 0 && dropped("rate_limited") > 0
	})
}

// expectOnly fails if a verdict since the events were last forgotten is another, and not unknown.
func expectOnly(t *testing.T, n *node, verdict event.Verdict) {
	t.Helper()
	for _, e := range n.newEvents(t) {
		if e.Verdict != "" && e.Verdict != verdict && e.Verdict != event.VerdictUnknown && !e.Cleared {
			t.Errorf("want %s, but got:\n%s", verdict, describeEvents(n.events))
			return
		}
	}
}

func testLoss(t *testing.T, c *cluster) {
	c.startDaemons(t)
	a, b := c.nodes[2], c.nodes[3]
	cases := []struct {
		verdict event.Verdict
		faults  []fabric.Fault
	}{
		{event.VerdictPeerLink, fabric.Lossy(b.port(0), 0, 0.1)},
		{event.VerdictLocalLink, fabric.Lossy(a.port(0), 0, 0.1)},
		{event.VerdictPath, fabric.Lossy(a.port(0), b.number, 0.1)},
	}
	if !*long {
		cases = cases[:1]
	}
	c.stream(t, a, b, 0, hanging)
	for i, tt := range cases {
		if i > 0 {
			eventually(t, "the loss to end", func() bool {
				return slices.ContainsFunc(a.newEvents(t), func(e event.Event) bool { return e.Kind == event.PathLossy && e.Cleared })
			})
		}
		a.forgetEvents(t)
		c.Break(tt.faults...)
		e := a.waitEvent(t, "loss", func(e *event.Event) bool { return e.Kind == event.PathLossy && e.Verdict == tt.verdict })
		t.Log(e.Headline())
		if e.Value < 8 || e.Value > 50 { // 19% of round trips fail.
			t.Errorf("got %+v", e)
		}
		expectOnly(t, a, tt.verdict)
		c.Heal()
	}
}

// testOwnPort takes a connection's GID away, and then its carrier.
func testOwnPort(t *testing.T, c *cluster) {
	c.startDaemons(t)
	n := c.nodes[3]
	isLocal := func(says string) func(*event.Event) bool {
		return func(e *event.Event) bool {
			return e.Verdict == event.VerdictLocalLink && strings.Contains(e.Message, says)
		}
	}
	c.stream(t, n, c.nodes[1], 0, hanging)
	n.forgetEvents(t)
	n.setCarrier(t, 0, "off")
	t.Log(n.waitEvent(t, "the port's loss", isLocal("this port is down")).Message)
	n.setCarrier(t, 0, "on")

	c.stream(t, n, c.nodes[1], 1, failing)
	n.sh(t, "ip addr del 203.0.113.3/24 dev fab1; ip addr add 203.0.113.33/24 dev fab1")
	defer n.sh(t, "ip addr flush dev fab1 scope global; ip addr add 203.0.113.3/24 dev fab1")
	e := n.waitEvent(t, "the GID's change", isLocal("GID"))
	t.Log(e.Message)
	if e.SourceGID != "203.0.113.3" {
		t.Errorf("got %+v", e)
	}
}

func testLettingGo(t *testing.T, c *cluster) {
	c.startDaemons(t)
	n := c.nodes[2]
	held := func(want string) func() bool {
		return func() bool { return n.try(t, "ls -l /proc/$(pidof rdmad)/fd | grep -c umad").Output == want }
	}
	eventually(t, "both ports to be held", held("2"))
	n.sh(t, "rdma link delete rail1")
	eventually(t, "the removed device to be let go", held("1"))
	n.sh(t, "rdma link add rail1 type rxe netdev fab1")
	eventually(t, "the new device to be held", held("2"))

	n.sh(t, "rdmad maintenance --for 10m")
	eventually(t, "maintenance to let go", held("0"))
	n.sh(t, "rmmod ib_umad; rdmad maintenance --end")
	eventually(t, "status to say what is lost", func() bool {
		return slices.ContainsFunc(n.status().Sources, func(s event.SourceStatus) bool {
			return s.Name == "peers" && strings.Contains(s.Detail, "rail0, rail1: the module ib_umad is not loaded")
		})
	})
}
