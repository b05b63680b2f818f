package inventory_test

import (
	"context"
	"testing"

	"github.com/google/go-cmp/cmp"

	"rdmad/internal/testkit/fakenode"
	"rdmad/inventory"
)

// switchdevNode has mlx5's order of ports: the host's physical function, the virtual
// functions, the subfunctions and the uplink.
func switchdevNode(t *testing.T) *fakenode.Node {
	n := fakenode.New(t)
	n.Add(fakenode.Device{Name: "d", PCI: pf0, Protocol: "roce"})
	n.AddSwitchNetdev(pf0, "en3f0pf0sf88", "pf0sf88")
	n.AddSwitchNetdev(pf0, "enp3s0f0_0", "pf0vf0")
	n.AddSwitchNetdev(pf0, "pf0vf1", "c1pf0vf1")
	n.AddSwitchNetdev(pf0, "p0", "p0")
	n.Link("bus/pci/devices/"+pf0+"/virtfn0", "bus/pci/devices/0000:3b:00.2")
	n.Write("bus/pci/devices/"+pf0+"/mlx5_core.sf.2/sfnum", "88")
	n.SetSwitchPorts("d", 12, map[int]string{2: "enp3s0f0_0", 3: "pf0vf1", 10: "en3f0pf0sf88", 12: "p0"})
	return n
}

func TestInSwitchdevModeThePortIsTheUplink(t *testing.T) {
	d := discover(t, switchdevNode(t))[0]
	ports := []inventory.Port{
		{Number: 12, Transport: inventory.RoCE, State: inventory.PortActive, Netdev: "p0", Rate: 400, Width: 4},
	}
	if diff := cmp.Diff(ports, d.Ports); diff != "" || !d.Switchdev {
		t.Errorf("switchdev = %v, ports:\n%s", d.Switchdev, diff)
	}
	representors := []inventory.Representor{
		{Port: 2, Netdev: "enp3s0f0_0", Function: "0000:3b:00.2"},
		{Port: 3, Netdev: "pf0vf1"},
		{Port: 10, Netdev: "en3f0pf0sf88", Function: "mlx5_core.sf.2"},
	}
	if diff := cmp.Diff(representors, d.Representors); diff != "" {
		t.Error(diff)
	}
}

func TestAnUplinkStandsForTheBondThatItsCardOffloads(t *testing.T) {
	n := switchdevNode(t)
	n.AddSwitchNetdev(pf1, "p1", "p1")
	n.Write("class/net/bond0/bonding/slaves", "p0 p1")
	n.Write("class/net/bond0/speed", "800000")
	n.Link("class/net/p0/master", "class/net/bond0")
	if p := discover(t, n)[0].Ports[0]; p.Netdev != "bond0" || p.Rate != 800 {
		t.Errorf("an offloaded bond: got %+v", p)
	}
	n.Write("bus/pci/devices/"+pf1+"/infiniband/mlx5_1/node_type", "1: CA")
	if p := discover(t, n)[0].Ports[0]; p.Netdev != "p0" {
		t.Errorf("a bond in software: got %+v", p)
	}
}

func TestASwitchsPortsAreListedOnlyWhenTheyChange(t *testing.T) {
	n := switchdevNode(t)
	s := scannerOf(n)
	lists := 0
	s.Netdevs = func(ctx context.Context, device uint32) (map[int]string, error) {
		lists++
		return n.Netdevs(ctx, device)
	}
	expect := func(wantRepresentors, wantLists int) {
		t.Helper()
		devices, err := s.Discover(t.Context(), nil)
		if err != nil || len(devices[0].Representors) != wantRepresentors || lists != wantLists {
			t.Fatalf("after %d lists: %+v, %v", lists, devices, err)
		}
	}
	expect(3, 1)
	expect(3, 1)

	// The interface comes first, and the port gets it a little later.
	n.AddSwitchNetdev(pf0, "enp3s0f0_2", "pf0vf2")
	expect(3, 2)
	n.SetSwitchPorts("d", 12, map[int]string{2: "enp3s0f0_0", 3: "pf0vf1", 4: "enp3s0f0_2", 10: "en3f0pf0sf88", 12: "p0"})
	expect(4, 3)
	expect(4, 3)

	// The card's other function has a device of its own.
	n.AddSwitchNetdev(pf1, "p1", "p1")
	expect(4, 4)
	expect(4, 5)
	expect(4, 5)
}
