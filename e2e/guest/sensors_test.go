//go:build guest

package guest

import (
	"encoding/binary"
	"errors"
	"maps"
	"os"
	"slices"
	"strconv"
	"strings"
	"testing"
	"time"

	"rdmad/e2e/lab"
	"rdmad/event"
	"rdmad/internal/kernel/optics"
	"rdmad/inventory"
)

// sensorsConfig reads often, and resolves at once.
const sensorsConfig = `
[thermal]
interval = "100ms"
[pcie]
interval = "200ms"
[[rule]]
name = "temperature.high"
settle = "1ms"
[[rule]]
name = "devlink.error"
settle = "1ms"
`

const sensorsLoggedWarning = "temp_warn:170:(pid 0): High temperature on sensors with bit set 0 1"

func TestTemperatureFollowsTheSensor(t *testing.T) {
	l := lab.New(t)
	hook := l.Webhook()
	d := l.Start(lab.WithoutProbes + sensorsConfig + hook.Config())

	l.Fault("temp 96000")
	inc := d.WaitIncident(event.TemperatureHigh, "rxe2")
	if inc.Severity != event.Warning || inc.Code != "chip" || inc.PCI != lab.PCI || inc.Scope != event.ScopeNode {
		t.Errorf("9 °C below the limit: %+v", inc)
	}
	l.Fault("temp 105000")
	d.WaitFor("the same incident, critical", func(now event.Incident) bool {
		return now.ID == inc.ID && now.Severity == event.Critical
	})

	// 94 °C is below the warning level, but within its hysteresis.
	l.Fault("temp 94000")
	d.Restart()
	time.Sleep(300 * time.Millisecond)
	if open := d.Status().Incidents; len(open) != 1 || open[0].ID != inc.ID {
		t.Errorf("within the hysteresis, after a restart: %+v", open)
	}
	l.Fault("temp 92000")
	d.WaitResolved(inc.ID)

	// The quiet period is ten minutes, so only the reading can resolve this in time.
	// It may do so before any status shows the incident.
	l.Fault("log " + sensorsLoggedWarning)
	hook.WaitFor("the logged warning to resolve", func(logged event.Incident) bool {
		return logged.ID == inc.ID && strings.Contains(logged.Message, "2 times") && logged.State == event.Resolved
	})
}

func TestDevlinkErrorLastsUntilItIsRecovered(t *testing.T) {
	l := lab.New(t)
	const recovery = "devlink health recover pci/" + lab.PCI + " reporter fw_fatal"
	l.Fault("health")
	l.Sh(recovery)
	d := l.Start(lab.WithoutProbes + sensorsConfig)
	d.ExpectQuiet(0)

	l.Fault("health")
	inc := d.WaitIncident(event.DevlinkError, "rxe2")
	if inc.Severity != event.Critical || inc.Code != "fw_fatal" {
		t.Errorf("got %+v", inc)
	}
	l.Sh(recovery)
	d.WaitResolved(inc.ID)
}

// sensorsInjectAER writes a struct aer_error_inj for function 0 of a device.
func sensorsInjectAER(t *testing.T, bus, device byte, uncorrectable, correctable uint32) {
	t.Helper()
	request := make([]byte, 32)
	request[0], request[1] = bus, device
	binary.NativeEndian.PutUint32(request[4:], uncorrectable)
	binary.NativeEndian.PutUint32(request[8:], correctable)
	if err := os.WriteFile("/dev/aer_inject", request, 0); err != nil {
		t.Fatal(err)
	}
}

func TestAERErrorsOfTheAdapterAndItsBridge(t *testing.T) {
	const badTLP, completionTimeout = 1 << 6, 1 << 14
	l := lab.New(t)
	l.Run("modprobe", "aer_inject")
	d := l.Start(lab.WithoutProbes + sensorsConfig + `
[[rule]]
name = "pcie-corrected-counted"
threshold = 2
`)
	sensorsInjectAER(t, 1, 0, 0, badTLP)
	e := d.WaitMessage("pcie", "the adapter reported 1 corrected PCIe error: BadTLP")
	if e.Device != "rxe2" || e.Value != 1 {
		t.Errorf("got %+v", e)
	}
	d.ExpectQuiet(0)

	sensorsInjectAER(t, 0, 1, 0, badTLP)
	d.WaitMessage("pcie", "the bridge above the adapter (0000:00:01.0) reported 1 corrected")
	d.WaitIncident(event.PCIeDegraded, "rxe2")

	// The driver resets the card a moment later. A link that is down has the next test rebuild it.
	defer l.Run("ip", "link", "set", "nic0", "down")
	sensorsInjectAER(t, 1, 0, completionTimeout, 0)
	d.WaitMessage("pcie", "non-fatal PCIe error: CmpltTO")
	if inc := d.WaitIncident(event.PCIeError, "rxe2"); inc.Severity != event.Warning {
		t.Errorf("got %+v", inc)
	}
	l.Eventually("the reset to end", func() bool { return strings.Contains(l.Run("dmesg"), "device recovery") })
}

func TestACounterRuleCountsOnlyNewErrors(t *testing.T) {
	l := lab.New(t)
	l.Run("qpfault", "rxe0", "retry", "0", "3")
	d := l.Start(`
[sources]
disabled = ["kmsg", "probes"]
[[rule]]
name = "retries"
when = 'kind == "counter.rise" && code == "retry_exceeded_err"'
raise = "counter.high"
threshold = 3
window = "1h"
`)
	d.ExpectQuiet(600 * time.Millisecond)

	l.Run("qpfault", "rxe0", "retry", "0", "3")
	inc := d.WaitFor("counter.high with its evidence",
		func(inc event.Incident) bool { return inc.Kind == event.CounterHigh && inc.Evidence != nil })
	if inc.Device != "rxe0" || inc.Port != 1 || !strings.Contains(inc.Message, "retry_exceeded_err rose by 3") {
		t.Errorf("got %+v", inc)
	}
	if !slices.ContainsFunc(inc.Evidence.Counters, func(c event.CounterChange) bool { return c.Name == "retry_exceeded_err" && c.Rise == 3 && c.Total >= 6 }) {
		t.Errorf("the evidence has the counters %+v", inc.Evidence.Counters)
	}
}

// No emulated card has a module, but the kernel checks a request before it asks the driver.
func TestTheKernelAcceptsAModuleRead(t *testing.T) {
	lab.New(t)
	if _, err := optics.Read("nic0"); !errors.Is(err, errors.ErrUnsupported) {
		t.Errorf("got %v, want the driver's refusal", err)
	}
}

// No emulated card has an embedded switch, but every device answers the request for its ports.
func TestTheKernelNamesEachPortsInterface(t *testing.T) {
	lab.New(t)
	scanner := inventory.NewScanner()
	devices, err := scanner.Discover(t.Context(), nil)
	if err != nil || len(devices) == 0 {
		t.Fatalf("got %v, %v", devices, err)
	}
	for _, d := range devices {
		want := map[int]string{1: d.Ports[0].Netdev}
		if got, err := scanner.Netdevs(t.Context(), d.Index); err != nil || !maps.Equal(got, want) {
			t.Errorf("%s: got %v, %v; want %v", d.Name, got, err, want)
		}
		// The driver makes 2.5 Gb/s of the emulated card's gigabit.
		if d.Name == "rxe2" && d.Ports[0].Rate != 1 {
			t.Errorf("rxe2 runs at %v Gb/s", d.Ports[0].Rate)
		}
	}
}

func TestAnOverheatedCardIsOneIncident(t *testing.T) {
	pairs := 20
	if lab.Long() {
		pairs = 1000
	}
	l := lab.New(t)
	l.AddressCard()
	hook := l.Webhook()
	d := l.Start(sensorsConfig + hook.Config())

	l.Fault("temp 108000")
	for _, function := range []string{"0", "1"} {
		l.Fault("raw mlx5_core 0000:01:00.%s: %s", function, sensorsLoggedWarning)
	}
	// Heat explains failed QPs only once it is critical.
	id := d.WaitFor("the critical reading", func(inc event.Incident) bool {
		return inc.Kind == event.TemperatureHigh && inc.Device == "rxe2" && inc.Severity == event.Critical
	}).ID
	job := l.Service("training.service", "qpfault", "rxe2", "retry", "600", strconv.Itoa(pairs))
	job.Pairs()
	d.WaitFor("every queue pair", func(inc event.Incident) bool { return inc.QPs >= pairs && len(inc.Processes) > 0 })
	l.Fault("raw mlx5_core %s: poll_health:1083:(pid 0): device's health compromised - reached miss count", lab.PCI)
	l.Fault("health")
	l.Fault("port rxe2 1 8")
	l.Run("ip", "link", "set", "nic0", "down")

	effects := []event.Kind{event.QPError, event.FirmwareError, event.DevlinkError, event.DeviceFatal, event.PortDown}
	inc := d.WaitFor("every consequence", func(inc event.Incident) bool {
		return !slices.ContainsFunc(effects, func(kind event.Kind) bool {
			return !slices.ContainsFunc(inc.Impact, func(i event.Impact) bool { return i.Kind == kind })
		})
	})
	if inc.ID != id || inc.Kind != event.TemperatureHigh || inc.Severity != event.Critical ||
		inc.Scope != event.ScopeNode ||
		inc.Processes[0].Unit != "training.service" || len(inc.Timeline) <= len(effects) {
		t.Errorf("got %+v", inc)
	}
	hook.Wait(event.TemperatureHigh, event.Firing)
	for _, other := range slices.Concat(d.Status().Incidents, hook.Received()) {
		if other.ID != id {
			t.Errorf("a second incident: %+v", other)
		}
	}
}

// The lines and events are those of mlx5's fw_reset.c, in its order.
func TestARequestedFirmwareResetRaisesNothing(t *testing.T) {
	l := lab.New(t)
	d := l.Start(lab.WithoutProbes)
	log := func(function, text string) { l.Fault("raw mlx5_core %s: %s:400:(pid 9): %s", lab.PCI, function, text) }

	log("mlx5_sync_reset_request_event", "PCI Sync FW Update Reset Ack. Device reset is expected.")
	d.WaitMessage("kmsg", "reset was requested")
	log("mlx5_sync_reset_now_event", "Sync Reset now. Device is going to reset.")
	l.Fault("port rxe2 1 8")
	d.WaitKind(event.DeviceFatal, "rxe2")
	l.Sh("ip link set nic0 down; rdma link delete rxe2")
	d.WaitKind(event.DeviceMissing, "rxe2")
	l.Sh("rdma link add rxe2 type rxe netdev nic0; ip link set nic0 up")
	l.WaitActive("rxe2")

	// Whatever stayed wrong would fire at the end of the grace.
	d.WaitKind(event.PortActive, "rxe2")
	l.Eventually("every effect of the reset to be over", func() bool {
		holds := map[event.ConditionKey]bool{}
		for _, e := range d.Events() {
			holds[e.ConditionKey()] = e.Severity > event.Info
		}
		return !slices.Contains(slices.Collect(maps.Values(holds)), true)
	})
	d.ExpectQuiet(0)
}
