package counters

import (
	"fmt"
	"testing"
	"time"

	"rdmad/event"
	"rdmad/internal/kernel/nldev"
	"rdmad/inventory"
)

func TestAVirtualFunctionIsReadFastOnlyWhileItIsInUse(t *testing.T) {
	onNode(t, 1, func(f *node) {
		f.Devices[0].Transient, f.counts = true, nldev.Counts{QPs: 2}
		f.start()
		f.Sleep(fast)
		f.expectRequests(time.Minute, 2)

		// A job that fails at once is seen when its context is.
		f.change(func() { f.counts.Contexts = 1 })
		f.setHW(0, retries, 1)
		f.Expect(dormantCheckPeriod, "mlx5_0 counter.rise "+retries+" 1 failure")
		f.setHW(0, retries, 2)
		f.Expect(fast, "mlx5_0 counter.rise "+retries+" 1 failure")

		f.change(func() { f.counts.Contexts = 0 })
		f.Sleep(alarmTime)
		f.expectRequests(time.Minute, 2)
		f.Devices = nil
		f.Publish()
		f.Expect(time.Minute)
	})
}

// switchdev gives the first device so many representors, from port 2 on.
func (f *node) switchdev(representors int) {
	d := &f.Devices[0]
	d.Switchdev = true
	d.Ports = []inventory.Port{{Number: 255, Transport: inventory.RoCE, State: inventory.PortActive, Netdev: "p0"}}
	f.write("mlx5_0/hw_counters/rx_icrc_encapsulated", 0)
	f.representors = map[int]map[string]uint64{}
	for n := range representors {
		d.Representors = append(d.Representors, inventory.Representor{
			Port: n + 2, Netdev: fmt.Sprint("pf0vf", n), Function: fmt.Sprint("0000:01:01.", n),
		})
		f.representors[n+2] = map[string]uint64{"vport_" + retries: 0, "vport_req_cqe_error": 0}
	}
}

func TestARepresentorShowsTheFailuresOfAFunctionThatIsElsewhere(t *testing.T) {
	onNode(t, 2, func(f *node) {
		f.switchdev(2)
		f.Devices[1].Transient, f.Devices[1].Function = true, f.Devices[0].Representors[1].Function
		f.Describe = func(e *event.Event) string { return fmt.Sprint(e.Where(), " ", e.Netdev, " ", e.Code) }
		fail := func(times uint64) {
			f.change(func() {
				for _, counters := range f.representors {
					counters["vport_"+retries], counters["vport_req_cqe_error"] = times, times
				}
			})
		}
		f.start()
		f.ExpectLimits()
		fail(1)
		f.Expect(time.Minute, "mlx5_0 port 2 pf0vf0 vport_"+retries)
		if got := f.takeObserved(); len(got) != 1 || got[0].Port != 2 || got[0].Cause != event.CauseRetriesExceeded {
			f.T.Errorf("observed %+v", got)
		}

		// The second function moves into a pod's namespace.
		f.Devices = f.Devices[:1]
		f.Publish()
		f.Expect(time.Second)
		fail(2)
		f.Expect(fast, "mlx5_0 port 2 pf0vf0 vport_"+retries, "mlx5_0 port 3 pf0vf1 vport_"+retries)
	})
}

func TestManyRepresentorsCostNoMoreThanFour(t *testing.T) {
	for _, representors := range []int{4, 64} {
		onNode(t, 1, func(f *node) {
			f.switchdev(representors)
			f.start()
			f.Sleep(5 * time.Second)
			f.expectRequests(time.Minute, 4*int(time.Minute/calm))
		})
	}
}

func TestFunctionsThatCannotBeSeenAreALimit(t *testing.T) {
	onNode(t, 1, func(f *node) {
		f.switchdev(3)
		clear(f.representors) // Older firmware has no counters for them.
		f.start()
		f.ExpectLimits("mlx5_0: a representor's hw_counters is missing, or has no known error counter")
	})
	onNode(t, 1, func(f *node) {
		function := f.Root.Function("0000:01:00.2")
		f.Link(f.Root.Function(f.Devices[0].PCI).Join("virtfn0"), function)
		f.start()
		f.ExpectLimits()
		f.Link(function.Join("driver"), f.Root.Join("bus/pci/drivers/vfio-pci"))
		f.Publish()
		f.ExpectLimits("mlx5_0: virtual functions that have no RDMA device in this network namespace are not watched")
	})
}
