package remedy

import (
	"context"
	"fmt"
	"os"
	"path/filepath"
	"strings"
	"testing"

	"golang.org/x/sys/unix"

	"rdmad/event"
	"rdmad/internal/kernel/devlink"
	"rdmad/internal/kernel/nldev"
	"rdmad/internal/kernel/sysfs"
	"rdmad/internal/qp"
	"rdmad/inventory"
)

// A fakeResources is a device whose file is uverbs3.
type fakeResources struct {
	contexts int
	qps      []nldev.QP
	dumps    int
}

func (f *fakeResources) Counts(context.Context, uint32) (nldev.Counts, error) {
	return nldev.Counts{QPs: len(f.qps), Contexts: f.contexts}, nil
}

func (f *fakeResources) Verbs(context.Context, uint32) (string, error) { return "uverbs3", nil }

func (f *fakeResources) List(context.Context, *inventory.Device) (list []qp.Reading, _ error) {
	f.dumps++
	for _, q := range f.qps {
		list = append(list, qp.Reading{QP: q})
	}
	return list, nil
}

// makeTree makes files below root. A content of "-> TARGET" makes a symbolic link.
func makeTree(t *testing.T, root string, files map[string]string) {
	t.Helper()
	for name, content := range files {
		path := filepath.Join(root, name)
		err := os.MkdirAll(filepath.Dir(path), 0o700)
		if err != nil {
			t.Fatal(err)
		}
		if target, ok := strings.CutPrefix(content, "-> "); ok {
			err = os.Symlink(target, path)
		} else {
			err = os.WriteFile(path, []byte(content), 0o600)
		}
		if err != nil {
			t.Fatal(err)
		}
	}
}

func TestAnotherProcesssContextMayHoldDEVXQPs(t *testing.T) {
	r := newRunner()
	r.ownFiles = t.TempDir()
	makeTree(t, r.ownFiles, map[string]string{"7": "-> /dev/infiniband/uverbs3", "8": "-> /dev/infiniband/uverbs4"})
	management := []nldev.QP{{Type: nldev.QPTypeGSI, State: nldev.QPRTS}}
	for name, tc := range map[string]struct {
		driver string
		kernel fakeResources
		work   string
		dumps  int
	}{
		"rdmad's own":   {"mlx5", fakeResources{contexts: 1, qps: management}, "", 1},
		"another's":     {"mlx5", fakeResources{contexts: 2, qps: management}, "other processes' contexts, 1 in all", 0},
		"no DEVX":       {"bnxt_re", fakeResources{contexts: 2, qps: management}, "", 1},
		"no QPs at all": {"efa", fakeResources{contexts: 2}, "", 0},
		"a kernel QP": {"mlx5", fakeResources{qps: []nldev.QP{{Type: nldev.QPTypeRC, State: nldev.QPRTS}}},
			"healthy", 1},
	} {
		work, err := r.findWork(t.Context(), &tc.kernel, &inventory.Device{Driver: tc.driver}, everyPort)
		if err != nil || (work == "") != (tc.work == "") || !strings.HasPrefix(work, tc.work) ||
			tc.kernel.dumps != tc.dumps {
			t.Errorf("%s: got %q and %v after %d dumps", name, work, err, tc.kernel.dumps)
		}
	}
}

const physical = "0000:3b:00.0"

// newCard returns a runner on a card with one virtual function, which has these files.
func newCard(t *testing.T, portState string, virtual map[string]string) *Runner {
	r := newRunner(inventory.Device{ID: physical, PCI: physical, Name: "mlx5_0", Ports: []inventory.Port{{Number: 1}}})
	r.sys = sysfs.Dir(t.TempDir())
	makeTree(t, string(r.sys.Function(physical)), map[string]string{"virtfn0": "-> ../0000:3b:00.2"})
	makeTree(t, string(r.sys.Function("0000:3b:00.2")), virtual)
	makeTree(t, string(r.sys.Port("mlx5_0", 1)), map[string]string{"state": portState})
	return r
}

func TestVirtualFunctionsOutOfSightAreInUse(t *testing.T) {
	for name, tc := range map[string]struct {
		files map[string]string
		words string
	}{
		"unbound":              {nil, ""},
		"on the host":          {map[string]string{"driver": "-> ../mlx5_core", "net/eth4/mtu": "1500"}, ""},
		"in a virtual machine": {map[string]string{"driver": "-> ../vfio-pci"}, "0000:3b:00.2 is in a virtual machine"},
		"in a pod":             {map[string]string{"driver": "-> ../mlx5_core"}, "or a container"},
	} {
		t.Run(name, func(t *testing.T) {
			r := newCard(t, "4: ACTIVE", tc.files)
			wantError(t, r.checkNoTenants(physical), tc.words)
			j := &job{Action: event.Action{Fault: event.Event{Subject: event.Subject{PCI: physical}}}}
			wantError(t, r.checkReload(t.Context(), j), "virtual functions, 1 in all")
		})
	}
}

func TestARecoveryThatReloadsSparesAWorkingFunction(t *testing.T) {
	firmware, queue := devlink.Reporter{Name: "fw_fatal"}, devlink.Reporter{Name: "tx", OnPort: true}
	for _, tc := range []struct {
		reporter  devlink.Reporter
		portState string
		force     bool
		words     string
	}{
		{firmware, "4: ACTIVE", false, "still works, and its recovery is a reload"},
		{firmware, "5: ACTIVE_DEFER", false, "still works, and its recovery is a reload"},
		{firmware, "4: ACTIVE", true, ""},
		{firmware, "1: DOWN", false, ""},
		{queue, "4: ACTIVE", false, ""},
	} {
		fault := event.Event{Subject: event.Subject{PCI: physical, DeviceID: physical}}
		j := &job{Action: event.Action{Fault: fault, Force: tc.force}}
		wantError(t, newCard(t, tc.portState, nil).checkRecovery(t.Context(), j, []devlink.Reporter{tc.reporter}),
			tc.words)
	}
}

func TestARecoveryThatGoesOnInTheBackgroundHasStarted(t *testing.T) {
	wantError(t, unlessStarted(fmt.Errorf("recover: %w", unix.EINPROGRESS)), "")
	wantError(t, unlessStarted(unix.ENODEV), "no such device")
}
