package kmsg

import (
	"context"
	"fmt"
	"os"
	"slices"
	"strings"
	"sync"
	"testing"
	"testing/synctest"
	"time"

	"github.com/google/go-cmp/cmp"
	"golang.org/x/sys/unix"

	"rdmad/event"
	"rdmad/eventsrc/sourcetest"
	"rdmad/internal/klog"
	"rdmad/inventory"
)

const (
	fault   = "mlx5_core 0000:3b:00.0: poll_health:800:(pid 0): Fatal error 1 detected"
	generic = "e1000e 0000:01:00.0 nic0: NETDEV WATCHDOG: CPU: 1: transmit queue 0 timed out 5000 ms"
	// overrun stands for a read that the kernel answers with EPIPE.
	overrun = ""
)

func kernel(sequence int, text string) string {
	return fmt.Sprintf("3,%d,%d,-;%s\n SUBSYSTEM=pci\n", sequence, sequence, text)
}

type fakeRing struct {
	boot   string
	old    []string
	live   chan string
	closed chan struct{}
	once   sync.Once
}

func (r *fakeRing) bootID() string { return r.boot }

func (r *fakeRing) readOld() (klog.Record, error) {
	if len(r.old) == 0 {
		return klog.Record{}, errCaughtUp
	}
	data := r.old[0]
	r.old = r.old[1:]
	return parse([]byte(data), nil)
}

func (r *fakeRing) read() (klog.Record, error) {
	select {
	case data := <-r.live:
		if data == overrun {
			return klog.Record{}, errOverrun
		}
		return parse([]byte(data), nil)
	case <-r.closed:
		return klog.Record{}, os.ErrClosed
	}
}

func (r *fakeRing) Close() error {
	r.once.Do(func() { close(r.closed) })
	return nil
}

// A node is a source with its sink, which outlast runs.
type node struct {
	t      *testing.T
	source *Source
	sink   sourcetest.Sink
	inv    inventory.Inventory
	ring   *fakeRing
}

func newNode(t *testing.T) *node {
	matcher, err := klog.New(nil)
	if err != nil {
		t.Fatal(err)
	}
	n := &node{t: t}
	n.source = New(matcher, &n.inv)
	n.source.open = func() (ring, error) { return n.ring, nil }
	return n
}

// start runs the source until stop is called.
func (n *node) start(boot string, old ...string) (stop func()) {
	n.ring = &fakeRing{boot: boot, old: old, live: make(chan string), closed: make(chan struct{})}
	ctx, cancel := context.WithCancel(n.t.Context())
	done := make(chan error)
	go func() { done <- n.source.Run(ctx, &n.sink) }()
	synctest.Wait()
	return func() {
		cancel()
		if err := <-done; err != nil {
			n.t.Errorf("Run: %v", err)
		}
	}
}

func (n *node) log(records ...string) {
	for _, record := range records {
		n.ring.live <- record
	}
}

func (n *node) expect(want ...string) {
	n.t.Helper()
	synctest.Wait()
	var got []string
	for _, e := range n.sink.Take() {
		got = append(got, strings.TrimSpace(fmt.Sprintf("%s %s %s", e.Kind, e.Ref, map[bool]string{true: "backlog"}[e.Backlog])))
	}
	if diff := cmp.Diff(want, got); diff != "" {
		n.t.Errorf("events (-want +got):\n%s", diff)
	}
}

func (n *node) plugIn() {
	n.inv.Replace([]inventory.Device{{ID: "guid", Name: "rxe2", PCI: "0000:01:00.0", Card: "0000:01:00"}}, nil)
}

// inBubble runs test on a node with a fake clock.
func inBubble(t *testing.T, test func(*node)) {
	synctest.Test(t, func(t *testing.T) { test(newNode(t)) })
}

func TestOnlyTheKernelsRecordsCount(t *testing.T) {
	inBubble(t, func(n *node) {
		n.plugIn()
		defer n.start("a")()
		n.log("11,1,1,-;"+fault+"\n", kernel(2, "usb 1-1: new device"), kernel(3, fault))
		n.expect("firmware.error kmsg:a:3")
	})
}

func TestNoRecordIsReportedTwiceInOneBoot(t *testing.T) {
	inBubble(t, func(n *node) {
		n.plugIn()
		stop := n.start("a", kernel(0, fault))
		n.log(kernel(1, fault))
		n.expect("firmware.error kmsg:a:0 backlog", "firmware.error kmsg:a:1")
		stop()

		stop = n.start("a", kernel(0, fault), kernel(1, fault), kernel(2, fault))
		n.expect("firmware.error kmsg:a:2 backlog")
		stop()

		defer n.start("b", kernel(0, fault))()
		n.expect("firmware.error kmsg:b:0 backlog")
	})
}

func TestOnlyARetryThatKeepsFailingIsAFault(t *testing.T) {
	const (
		join   = "ib0: multicast join failed for ff12:401b:ffff::ffff:ffff, status -22"
		lustre = "LNetError: 901:0:(o2iblnd_cb.c:3400:kiblnd_cm_callback()) 192.0.2.9@o2ib: UNREACHABLE -110"
		nvme   = "nvme nvme0: rdma connection establishment failed (-104)"
	)
	for name, tt := range map[string]struct {
		line     string
		attempts int
		pause    time.Duration
		want     event.Kind
	}{
		"a join that keeps failing":     {join, 10, 16 * time.Second, event.ULPError},
		"a subnet manager that starts":  {join, 20, 3 * time.Second, event.DriverMessage},
		"Lustre's server out of reach":  {lustre, 5, time.Minute, event.ULPError},
		"a failure now and then":        {lustre, 10, time.Hour, event.DriverMessage},
		"what the storage source tells": {nvme, 30, 10 * time.Second, event.DriverMessage},
	} {
		t.Run(name, func(t *testing.T) {
			inBubble(t, func(n *node) {
				n.plugIn()
				defer n.start("a")()
				for i := range tt.attempts {
					n.log(kernel(i, tt.line))
					time.Sleep(tt.pause)
				}
				events := n.sink.Take()
				last := events[len(events)-1]
				if events[0].Severity != event.Info || last.Kind != tt.want || (last.Severity == event.Warning) != (tt.want == event.ULPError) {
					t.Errorf("got %+v, and at last %+v", events[0], last)
				}
			})
		})
	}
}

func TestOldRecordIsDatedByItsStamp(t *testing.T) {
	inBubble(t, func(n *node) {
		// The kernel's clock runs on in a bubble, so an age is known only between two readings of it.
		uptime := func() time.Duration {
			var now unix.Timespec
			if err := unix.ClockGettime(unix.CLOCK_MONOTONIC_RAW, &now); err != nil {
				n.t.Fatal(err)
			}
			return time.Duration(now.Nano())
		}
		n.plugIn()
		before := uptime()
		defer n.start("a", kernel(0, fault), "3,1,2000000,-;"+fault)()
		after := uptime()

		events := n.sink.Take()
		for i, stamp := range []time.Duration{0, 2 * time.Second} {
			if got := time.Since(events[i].Time); got < before-stamp || got > after-stamp {
				n.t.Errorf("the record of %v is %v old, want %v to %v", stamp, got, before-stamp, after-stamp)
			}
		}
	})
}

func TestOldRecordsWaitForTheInventory(t *testing.T) {
	inBubble(t, func(n *node) {
		defer n.start("a", kernel(0, generic))()
		if _, ready := n.sink.IsReady(); ready {
			t.Error("ready before the devices are known")
		}
		n.plugIn()
		n.expect("netdev.tx_timeout kmsg:a:0 backlog")
		if _, ready := n.sink.IsReady(); !ready {
			t.Error("not ready after the old records")
		}
	})
}

func TestDriversAreHeardWithoutAnInventoryAndDevicesLearntLater(t *testing.T) {
	inBubble(t, func(n *node) {
		defer n.start("a", kernel(0, fault), kernel(1, generic))()
		time.Sleep(inventoryWait)
		n.expect("firmware.error kmsg:a:0 backlog")
		n.plugIn()
		n.log(kernel(2, generic))
		n.expect("netdev.tx_timeout kmsg:a:2")
	})
}

func TestOverrunIsReportedOnceAndSurvived(t *testing.T) {
	inBubble(t, func(n *node) {
		n.plugIn()
		defer n.start("a")()
		n.log(overrun, overrun, kernel(900, fault))
		n.expect("source.overrun", "firmware.error kmsg:a:900")
	})
}

func TestFloodOfInfoHidesNoFault(t *testing.T) {
	inBubble(t, func(n *node) {
		n.plugIn()
		defer n.start("a")()
		for i := range 5 * infoBurst {
			n.log(kernel(i, "efa 0000:02:00.0: a request was bad"))
		}
		synctest.Wait()
		if got := len(n.sink.Take()); got != infoBurst {
			t.Errorf("%d info events, want %d", got, infoBurst)
		}
		n.log(kernel(5000, fault), kernel(5001, "mlx5_core 0000:3b:00.0: Sync Reset now."))
		n.expect("firmware.error kmsg:a:5000", "device.reset kmsg:a:5001")
	})
}

func TestWithoutPrivilegesTheErrorSaysWhatIsNeeded(t *testing.T) {
	n := newNode(t)
	n.source.open = func() (ring, error) { return nil, &os.PathError{Op: "open", Path: devicePath, Err: os.ErrPermission} }
	if err := n.source.Run(t.Context(), &n.sink); err == nil || !strings.Contains(err.Error(), "CAP_SYSLOG") {
		t.Errorf("got %v", err)
	}
}

func TestEvidenceIsTheAdaptersLinesAroundTheFault(t *testing.T) {
	inBubble(t, func(n *node) {
		n.plugIn()
		defer n.start("a")()
		n.log(kernel(0, "mlx5_core 0000:3b:00.0: long ago"))
		time.Sleep(2 * sameDeviceAge)
		n.log(kernel(1, "mlx5_core 0000:3b:00.1: just before"), kernel(2, "mlx5_core 0000:5e:00.0: another card"), kernel(3, "audit: private"))
		time.Sleep(time.Second)
		inc := event.Incident{Started: time.Now(), Subject: event.Subject{PCI: "0000:3b:00.0"}}
		for i := range 3 * event.MaxEvidence {
			n.log(kernel(4+i, fault))
		}
		synctest.Wait()

		var evidence event.Evidence
		n.source.Collect(t.Context(), &inc, &evidence)
		want := []string{"[0.000001] mlx5_core 0000:3b:00.1: just before", "[0.000004] " + fault}
		if len(evidence.Log) != event.MaxEvidence || !cmp.Equal(evidence.Log[:2], want) {
			t.Errorf("got %q", evidence.Log)
		}
	})
}

func TestEvidenceQuotesNoOtherDevicesLines(t *testing.T) {
	inBubble(t, func(n *node) {
		n.plugIn()
		defer n.start("a")()
		const (
			own      = "mlx5_core 0000:3b:00.0: its own"
			sibling  = "mlx5_core 0000:3b:00.1: its sibling's"
			removed  = "rxe7: qp#17 make_send_cqe: non-flush error status = 12"
			nameless = "nvme nvme0: rdma_resolve_addr failed (-19)."
		)
		n.log(kernel(0, own), kernel(1, sibling), kernel(2, removed), kernel(3, nameless))
		synctest.Wait()
		tests := []struct {
			kind    event.Kind
			subject event.Subject
			later   time.Duration
			want    []string
		}{
			{event.PortDown, event.Subject{PCI: "0000:3b:00.0"}, time.Minute, []string{own}},
			{event.PortDown, event.Subject{PCI: "0000:3b:00.0"}, time.Second, []string{own, sibling, nameless}},
			{event.FirmwareError, event.Subject{PCI: "0000:3b:00.0"}, time.Minute, []string{own, sibling}},
			{event.DeviceMissing, event.Subject{Device: "rxe7", DeviceID: "guid"}, time.Minute, []string{removed}},
			{event.ULPError, event.Subject{}, time.Second, []string{nameless}},
			{event.StoreFailed, event.Subject{}, time.Minute, nil},
		}
		for _, test := range tests {
			var evidence event.Evidence
			inc := event.Incident{Kind: test.kind, Subject: test.subject, Started: time.Now().Add(test.later)}
			n.source.Collect(t.Context(), &inc, &evidence)
			if !slices.EqualFunc(evidence.Log, test.want, strings.HasSuffix) {
				t.Errorf("%s after %v: got %q, want %q", test.kind, test.later, evidence.Log, test.want)
			}
		}
	})
}
