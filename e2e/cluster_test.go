package e2e

import (
	"bufio"
	"encoding/json"
	"fmt"
	"net"
	"net/rpc"
	"os"
	"os/exec"
	"path/filepath"
	"strconv"
	"strings"
	"sync"
	"syscall"
	"testing"
	"time"

	"rdmad/e2e/fabric"
	"rdmad/e2e/lab"
	"rdmad/event"
)

// A cluster is three guests on a switch. Node N is nodeN, with the devices rail0 and rail1.
type cluster struct {
	*fabric.Switch
	// nodes[0] is unused, so that the index is the node's number.
	nodes [4]*node
	// tcpPort is the last one that a stream took.
	tcpPort int
}

// A node is one guest. Its methods end the test on an error.
type node struct {
	number int
	job    string
	agent  *rpc.Client
	// events are those that rdmad has recorded since the test last cleared them.
	events []event.Event
}

// bootCluster boots the guests, and stops them when the test ends.
func bootCluster(t *testing.T, image, kernel, files string) *cluster {
	t.Helper()
	if _, err := os.Stat(image + "/vmlinuz-" + kernel); err != nil {
		t.Fatalf("the guest has no kernel %q; use 6.1 or 6.12", kernel)
	}
	turn := lock(t, guestLock())
	t.Cleanup(func() { _ = turn.Close() })
	dir, err := os.MkdirTemp("", "fabric") // The path of a socket must be short.
	check(t, err)
	t.Cleanup(func() { _ = os.RemoveAll(dir) })
	c := &cluster{tcpPort: 20000}
	c.Switch, err = fabric.NewSwitch(dir, len(c.nodes)-1)
	check(t, err)
	t.Cleanup(func() { _ = c.Close() })

	var listeners []*net.UnixListener
	for number := 1; number < len(c.nodes); number++ {
		n := &node{number: number, job: filepath.Join(dir, strconv.Itoa(number))}
		c.nodes[number] = n
		command(t, "cp", "-al", files, n.job)
		command(t, "cp", "--remove-destination", "e2e/image/node.sh", n.job+"/boot.sh")
		check(t, os.Remove(n.job+"/root/usr/local/bin/guest.test"))
		check(t, os.WriteFile(n.job+"/node", []byte(strconv.Itoa(number)), 0o644))
		listener, err := net.ListenUnix("unix", &net.UnixAddr{Name: n.job + ".agent"})
		check(t, err)
		defer listener.Close()
		listeners = append(listeners, listener)
		c.startQEMU(t, n, image, kernel)
	}
	for i, listener := range listeners {
		check(t, listener.SetDeadline(time.Now().Add(time.Minute)))
		conn, err := listener.Accept()
		check(t, err)
		c.nodes[i+1].agent = rpc.NewClient(conn)
		t.Cleanup(func() { _ = conn.Close() })
	}
	// What is sent before an agent has opened its port may be lost.
	for _, n := range c.nodes[1:] {
		eventuallyWithin(t, 4*time.Minute, "the guests to boot", func() bool {
			output, _ := os.ReadFile(n.job + "/output")
			return strings.Contains(string(output), "the agent is ready")
		})
	}
	return c
}

func (c *cluster) startQEMU(t *testing.T, n *node, image, kernel string) {
	t.Helper()
	// Unless a second CPU is possible, QEMU leaves out the guest's memory barriers, and a card can hang for good.
	args := append(machineArgs(image, kernel, n.job), "-smp", "1,maxcpus=2", "-m", "1G",
		"-monitor", "unix:"+n.job+".monitor,server,nowait",
		"-chardev", "socket,id=agent,path="+n.job+".agent",
		"-device", "virtio-serial-pci", "-device", "virtserialport,chardev=agent")
	for network := range fabric.Networks {
		p := n.port(network)
		args = append(args,
			"-netdev", fmt.Sprintf("dgram,id=net%d,local.type=unix,local.path=%s,remote.type=unix,remote.path=%s",
				network, c.CardPath(p), c.PortPath(p)),
			"-device", fmt.Sprintf("virtio-net-pci,netdev=net%d,mac=%s,romfile=", network, p.MAC()))
	}
	qemu := exec.Command("qemu-system-x86_64", args...)
	qemu.SysProcAttr = &syscall.SysProcAttr{Pdeathsig: syscall.SIGKILL}
	qemu.Stderr = os.Stderr
	check(t, qemu.Start())
	t.Cleanup(func() {
		_ = qemu.Process.Kill()
		_ = qemu.Wait()
		if t.Failed() {
			output, _ := os.ReadFile(n.job + "/output")
			console, _ := os.ReadFile(n.job + "/console")
			t.Logf("node%d printed:\n%s\nconsole:\n%s", n.number, output, console)
		}
	})
}

// each runs a script on all nodes at once.
func (c *cluster) each(t *testing.T, script string) {
	t.Helper()
	var all sync.WaitGroup
	for _, n := range c.nodes[1:] {
		all.Go(func() {
			var result fabric.Result
			if err := n.agent.Call("Agent.Shell", script, &result); err != nil || result.Code != 0 {
				t.Errorf("node%d: %s: %v %+v", n.number, script, err, result)
			}
		})
	}
	all.Wait()
}

func eventually(t *testing.T, what string, done func() bool) {
	t.Helper()
	eventuallyWithin(t, 40*time.Second, what, done)
}

func eventuallyWithin(t *testing.T, limit time.Duration, what string, done func() bool) {
	t.Helper()
	if !within(limit, done) {
		t.Fatalf("gave up after %s waiting for %s", limit, what)
	}
}

// within reports whether done becomes true in time.
func within(limit time.Duration, done func() bool) bool {
	for start := time.Now(); !done(); time.Sleep(100 * time.Millisecond) {
		if time.Since(start) > limit {
			return false
		}
	}
	return true
}

func (n *node) port(network int) fabric.Port { return fabric.Port{Node: n.number, Network: network} }

func call[Result, Args any](t *testing.T, n *node, method string, args Args) (result Result) {
	t.Helper()
	select {
	case done := <-n.agent.Go("Agent."+method, args, &result, nil).Done:
		if done.Error != nil {
			t.Fatalf("node%d: %s: %v", n.number, method, done.Error)
		}
	case <-time.After(2 * time.Minute):
		t.Fatalf("node%d does not answer %s %v", n.number, method, args)
	}
	return result
}

// try runs a script that may exit with any status.
func (n *node) try(t *testing.T, script string) fabric.Result {
	t.Helper()
	return call[fabric.Result](t, n, "Shell", script)
}

func (n *node) sh(t *testing.T, script string) string {
	t.Helper()
	result := n.try(t, script)
	if result.Code != 0 {
		t.Fatalf("node%d: %s: exit status %d\n%s", n.number, script, result.Code, result.Output)
	}
	return result.Output
}

// start starts a program that ends with the test.
func (n *node) start(t *testing.T, args ...string) (pid int) {
	t.Helper()
	pid = call[int](t, n, "Start", args)
	t.Cleanup(func() { n.kill(t, pid) })
	return pid
}

func (n *node) kill(t *testing.T, pid int) {
	t.Helper()
	call[fabric.None](t, n, "Kill", pid)
}

// setCarrier pulls or plugs a card's cable.
func (n *node) setCarrier(t *testing.T, network int, state string) {
	t.Helper()
	monitor, err := net.Dial("unix", n.job+".monitor")
	check(t, err)
	defer monitor.Close()
	fmt.Fprintf(monitor, "set_link net%d %s\n", network, state)
	answer := bufio.NewReader(monitor)
	for range 2 { // A prompt comes before the command, and another after it.
		_, err := answer.ReadString(')')
		check(t, err)
	}
}

// status returns the zero value if rdmad does not answer.
func (n *node) status() (status lab.Status) {
	var text []byte
	if n.agent.Call("Agent.Status", fabric.None{}, &text) == nil {
		_ = json.Unmarshal(text, &status)
	}
	return status
}

// waitReady waits until rdmad's sources have started, and then follows its events.
func (n *node) waitReady(t *testing.T) {
	t.Helper()
	eventually(t, "rdmad's sources to start", func() bool { return n.status().Ready() })
	n.newEvents(t)
}

// newEvents adds the latest events to n.events, and returns that.
func (n *node) newEvents(t *testing.T) []event.Event {
	t.Helper()
	var events []event.Event
	check(t, json.Unmarshal(call[[]byte](t, n, "Events", fabric.None{}), &events))
	n.events = append(n.events, events...)
	return n.events
}

// A retryStyle is the timeout and the retry count of a stream's QP, and the pause between its writes.
type retryStyle struct{ timeout, retries, pauseMillis int }

// A timeout of 16 is 0.27 s, since a guest can be held up for longer than the usual 67 ms.
// NCCL's, of 20, is 4.3 s.
var (
	hanging = retryStyle{timeout: 16, retries: 7, pauseMillis: 20}
	failing = retryStyle{timeout: 16, retries: 4, pauseMillis: 20}
	patient = retryStyle{timeout: 20, retries: 7, pauseMillis: 5}
	idle    = retryStyle{timeout: 20, retries: 7}
)

func (s retryStyle) interval() time.Duration { return 4096 * time.Nanosecond << s.timeout }

// A stream is cmd/stream.c between two nodes.
type stream struct {
	from, to       *node
	writer, target int
	qpn            uint32
}

// stream returns once the first write has arrived.
func (c *cluster) stream(t *testing.T, from, to *node, rail int, style retryStyle) *stream {
	t.Helper()
	c.tcpPort++
	args := fmt.Sprintf("stream rail%d %d", rail, c.tcpPort)
	s := &stream{from: from, to: to, target: to.start(t, strings.Fields(args)...)}
	args += fmt.Sprintf(" %s %d %d %d", to.port(fabric.Rails).IP(), style.timeout, style.retries, style.pauseMillis)
	s.writer = from.start(t, strings.Fields(args)...)
	eventually(t, "the stream to start", func() bool {
		_, err := fmt.Sscan(call[string](t, from, "Read", "/run/stream."+strconv.Itoa(s.writer)), &s.qpn)
		return err == nil
	})
	return s
}

func (s *stream) stop(t *testing.T) {
	t.Helper()
	s.from.kill(t, s.writer)
	s.to.kill(t, s.target)
}
