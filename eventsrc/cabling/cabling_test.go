package cabling

import (
	"io"
	"strings"
	"sync/atomic"
	"syscall"
	"testing"
	"testing/synctest"
	"time"

	"rdmad/event"
	"rdmad/eventsrc/sourcetest"
	"rdmad/internal/kernel/lldp"
	"rdmad/internal/kernel/mad"
	"rdmad/internal/kernel/sysfs"
	"rdmad/inventory"
)

// A node is a fake machine with one RoCE port, on eth0. eth1 is spare.
type node struct {
	*sourcetest.Rig
	source *Source
	// frames has what arrives on each interface, by its index.
	frames     [3]chan lldp.Neighbour
	cableReads atomic.Int32
}

type fakeReceiver struct {
	frames <-chan lldp.Neighbour
	closed chan struct{}
}

func (r fakeReceiver) Receive() (lldp.Neighbour, error) {
	select {
	case n := <-r.frames:
		return n, nil
	case <-r.closed:
		return lldp.Neighbour{}, io.EOF
	}
}

func (r fakeReceiver) Close() error {
	close(r.closed)
	return nil
}

func onNode(t *testing.T, test func(*node)) {
	t.Helper()
	synctest.Test(t, func(t *testing.T) {
		f := &node{Rig: sourcetest.NewRig(t, 1, nil)}
		*f.port() = inventory.Port{Number: 1, Transport: inventory.RoCE, State: inventory.PortActive, Netdev: "eth0"}
		for i, netdev := range []string{"eth0", "eth1"} {
			f.Write(f.Root.Netdev(netdev).Join("ifindex"), i+1)
			f.Write(f.Root.Netdev(netdev).Join("operstate"), "up")
			f.frames[i+1] = make(chan lldp.Neighbour, 1000)
		}
		f.source = New(&f.Inventory)
		f.source.root = f.Root
		f.source.kernel = kernel{
			cardSerial: func(sysfs.Dir) (string, error) { return "MT1", nil },
			cableSerial: func(netdev string) (string, error) {
				f.cableReads.Add(1)
				return "cable-" + netdev, nil
			},
			downReason: func(netdev string) (string, error) {
				if f.Root.Netdev(netdev).OperUp() {
					return "", nil
				}
				return "no cable", nil
			},
			listen: func(index int) (receiver, error) { return fakeReceiver{f.frames[index], make(chan struct{})}, nil },
		}
		test(f)
	})
}

func (f *node) port() *inventory.Port { return &f.Devices[0].Ports[0] }

func (f *node) setState(state inventory.PortState) {
	operState := "up"
	if state == inventory.PortDown {
		operState = "down"
	}
	f.Write(f.Root.Netdev("eth0").Join("operstate"), operState)
	f.port().State = state
	f.Publish()
}

func (f *node) announce(index int, system, port string) {
	f.frames[index] <- lldp.Neighbour{System: system, Port: port}
	synctest.Wait()
}

// expect checks what an incident with that code is told.
func (f *node) expect(code string, want event.Link) {
	f.T.Helper()
	var evidence event.Evidence
	inc := event.Incident{Kind: event.PortDown, Subject: f.Devices[0].Subject(1), Code: code}
	f.source.Collect(f.T.Context(), &inc, &evidence)
	if evidence.Link == nil || *evidence.Link != want {
		f.T.Errorf("got %+v, want %+v", evidence.Link, want)
	}
}

func TestWhatWasLearntOutlastsTheLinkAndARestart(t *testing.T) {
	onNode(t, func(f *node) {
		f.Start(f.source)
		f.announce(1, "leaf3", "swp7")
		want := event.Link{Switch: "leaf3", SwitchPort: "swp7", CardSerial: "MT1", CableSerial: "cable-eth0"}
		f.expect("", want)
		f.setState(inventory.PortDown)
		f.Start(f.source)
		f.Sleep(time.Hour)
		want.DownReason = "no cable"
		f.expect("", want)
		f.ExpectLimits()
	})
}

func TestAnAlertThatIsAheadOfTheInventoryGetsItsReason(t *testing.T) {
	onNode(t, func(f *node) {
		f.Start(f.source)
		f.Write(f.Root.Netdev("eth0").Join("operstate"), "down")
		f.expect("", event.Link{CardSerial: "MT1", CableSerial: "cable-eth0", DownReason: "no cable"})
	})
}

func TestASwitchIsForgottenIfTheLinkReturnsWithoutIt(t *testing.T) {
	onNode(t, func(f *node) {
		f.Start(f.source)
		f.announce(1, "leaf3", "swp7")
		f.setState(inventory.PortDown)
		f.setState(inventory.PortActive)
		f.Sleep(silenceTimeout - time.Second)
		f.expect("", event.Link{Switch: "leaf3", SwitchPort: "swp7", CardSerial: "MT1", CableSerial: "cable-eth0"})
		f.Sleep(interval)
		f.expect("", event.Link{CardSerial: "MT1", CableSerial: "cable-eth0"})
	})
}

func TestAFloodOfOddNamesIsBounded(t *testing.T) {
	onNode(t, func(f *node) {
		f.Start(f.source)
		for range 1000 {
			f.announce(1, "\x1b[2J\n"+strings.Repeat("é", 200), "\xff")
		}
		f.Sleep(time.Minute)
		if taken := 1000 - len(f.frames[1]); taken > 40 {
			t.Errorf("%d frames were taken in a minute", taken)
		}
		name := `\x1b[2J\n` + strings.Repeat("é", 27)
		f.expect("", event.Link{Switch: name, SwitchPort: `\xff`, CardSerial: "MT1", CableSerial: "cable-eth0"})
	})
}

func TestFirmwareIsSpared(t *testing.T) {
	onNode(t, func(f *node) {
		f.Inventory.Rest(f.Devices[0].Card, time.Now().Add(30*time.Second))
		f.Start(f.source)
		if f.cableReads.Load() != 0 {
			t.Error("a resting card was read")
		}
		f.Sleep(time.Hour)
		for range 20 {
			f.setState(inventory.PortDown)
			f.Sleep(time.Second)
			f.setState(inventory.PortActive)
		}
		f.Sleep(time.Hour)
		if reads := f.cableReads.Load(); reads != 3 {
			t.Errorf("%d reads; want one after the rest, one during the bounces and one after them", reads)
		}
	})
}

func TestABondsIncidentNamesItsMemberOrWhatAllShare(t *testing.T) {
	onNode(t, func(f *node) {
		f.port().Netdev = "bond0"
		f.Write(f.Root.Netdev("bond0").Join("bonding/slaves"), "eth0 eth1")
		f.Start(f.source)
		f.announce(1, "leaf3", "swp7")
		f.announce(2, "leaf4", "swp7")
		f.Write(f.Root.Netdev("eth1").Join("operstate"), "down")
		f.expect("", event.Link{CardSerial: "MT1"})
		f.expect("eth1", event.Link{
			Switch: "leaf4", SwitchPort: "swp7", CardSerial: "MT1", CableSerial: "cable-eth1", DownReason: "no cable",
		})
	})
}

func TestAnInfiniBandSwitchIsAskedOnceEachTimeTheLinkComesUp(t *testing.T) {
	onNode(t, func(f *node) {
		var loaded atomic.Bool
		var asked atomic.Int32
		f.source.kernel.farEnd = func(string, int) (mad.FarEnd, error) {
			if !loaded.Load() {
				return mad.FarEnd{}, mad.ErrNoFile
			}
			return mad.FarEnd{Description: strings.Repeat("x", 64), GUID: 0xa1, Port: int(asked.Add(1))}, nil
		}
		f.port().Transport = inventory.InfiniBand
		f.Start(f.source)
		f.ExpectLimits("mlx5_0: alerts name no switch: " + mad.ErrNoFile.Error())
		loaded.Store(true)
		f.Sleep(time.Hour)
		f.ExpectLimits()
		f.setState(inventory.PortDown)
		want := event.Link{Switch: strings.Repeat("x", 45) + " 0x00000000000000a1", SwitchPort: "1", CardSerial: "MT1"}
		f.expect("", want)
		f.setState(inventory.PortInit)
		want.SwitchPort = "2"
		f.expect("", want)
	})
}

func TestTheSandboxIsALimit(t *testing.T) {
	onNode(t, func(f *node) {
		f.source.kernel.listen = func(int) (receiver, error) { return nil, syscall.EAFNOSUPPORT }
		f.Start(f.source)
		if limits, _ := f.Sink.IsReady(); len(limits) != 1 || !strings.Contains(limits[0], "CAP_NET_RAW") {
			t.Errorf("the limits are %q", limits)
		}
		f.expect("", event.Link{CardSerial: "MT1", CableSerial: "cable-eth0"})
	})
}
