//go:build amd64 || arm64

package probes

import (
	"net/netip"
	"os"
	"path/filepath"
	"testing"
	"time"
	"unsafe"

	"github.com/google/go-cmp/cmp"
	"github.com/google/go-cmp/cmp/cmpopts"

	"rdmad/event"
	"rdmad/internal/kernel/nldev"
	"rdmad/internal/kernel/sysfs"
	"rdmad/internal/qp"
	"rdmad/inventory"
)

const pci = "0000:3b:00.0"

var device = inventory.Device{ID: pci, Name: "mlx5_0", Driver: "mlx5", Index: 3, Ports: []inventory.Port{{Number: 1}}}

// A rig is a decoder on a node where only pid 10 still lives, under cgroup v1.
type rig struct {
	*decoder
	t            testing.TB
	observations []qp.Observation
	events       []event.Event
}

func newRig(t testing.TB) *rig {
	inv := new(inventory.Inventory)
	r := &rig{t: t}
	r.decoder = &decoder{
		observe:   func(o ...qp.Observation) { r.observations = append(r.observations, o...) },
		emit:      func(events ...event.Event) { r.events = append(r.events, events...) },
		inv:       inv,
		functions: functions{inv: inv, sys: sysfs.Dir(t.TempDir())},
		epoch:     time.Unix(1000, 0),
	}
	r.owners.cgroupPath = func(id uint64) string { return map[uint64]string{5: "/system.slice/storage.service"}[id] }
	r.owners.fromProc = func(pid int) event.Owner {
		if pid == 10 {
			return event.Owner{PID: pid, Birth: 250, Job: "77"}
		}
		return event.Owner{PID: pid}
	}
	r.add(device, pci)
	return r
}

// add registers a device on a function.
func (r *rig) add(d inventory.Device, function string) {
	r.t.Helper()
	dir := string(r.functions.sys.Join("class/infiniband", d.Name))
	if err := os.MkdirAll(dir, 0o755); err != nil {
		r.t.Fatal(err)
	}
	if err := os.Symlink("../../../"+function, filepath.Join(dir, "device")); err != nil {
		r.t.Fatal(err)
	}
	r.inv.Replace(append([]inventory.Device{d}, r.inv.View().Devices...), nil)
}

// send passes on records as one drain of the ring does.
func (r *rig) send(records ...bpfRecord) {
	for i := range records {
		r.decode(unsafe.Slice((*byte)(unsafe.Pointer(&records[i])), unsafe.Sizeof(records[i])))
	}
	r.flush()
}

func padded(s string) (b [24]byte) {
	copy(b[:], s)
	return b
}

var (
	recordedStorage = bpfOwner{Pid: 812, Uid: 1000, Birth: 2_509_000_000, Cgroup: 5, Name: padded("stored")}
	storage         = event.Owner{PID: 812, Comm: "stored", Birth: 250, UID: new(uint32(1000)), Unit: "storage.service"}
)

// verbsRecord returns a record of storage's QP 19.
func verbsRecord(kind bpfRecordKind, code bpfIbEventType) bpfRecord {
	return bpfRecord{
		Time: uint64(time.Minute), Kind: kind, Code: uint8(code),
		Device: 3, Port: 1, Number: 19, QpType: uint8(nldev.QPTypeRC), Owner: recordedStorage,
	}
}

func asyncEvent(code bpfIbEventType) bpfRecord {
	return verbsRecord(bpfRecordKindRECORD_ASYNC_EVENT, code)
}

func TestRecordsBecomeObservations(t *testing.T) {
	for record, want := range map[bpfRecord]qp.Observation{
		verbsRecord(bpfRecordKindRECORD_CONNECTED, 0):          {Kind: qp.Connected, Path: &qp.Path{}},
		verbsRecord(bpfRecordKindRECORD_TORN_DOWN, 0):          {Kind: qp.TornDown},
		verbsRecord(bpfRecordKindRECORD_ERRORED, 0):            {Kind: qp.Errored},
		verbsRecord(bpfRecordKindRECORD_DESTROYED, 0):          {Kind: qp.Destroyed},
		asyncEvent(bpfIbEventTypeIB_EVENT_QP_LAST_WQE_REACHED): {Kind: qp.Errored},
		verbsRecord(bpfRecordKindRECORD_ERRORED, bpfIbEventTypeIB_EVENT_QP_REQ_ERR): {
			Kind: qp.Errored, Cause: event.CausePeerInvalidRequest,
		},
		asyncEvent(bpfIbEventTypeIB_EVENT_QP_ACCESS_ERR): {
			Kind: qp.Failed, Cause: event.CausePeerBadAccess, Code: "IBV_EVENT_QP_ACCESS_ERR",
		},
	} {
		want.Time = time.Unix(1060, 0)
		want.Device = 3
		want.Port, want.QPN = 1, 19
		want.Type, want.Owner = nldev.QPTypeRC, &storage
		r := newRig(t)
		r.send(record)
		diff := cmp.Diff([]qp.Observation{want}, r.observations, cmpopts.EquateComparable(netip.Addr{}))
		if diff != "" || len(r.events) > 0 {
			t.Error(diff, r.events)
		}
	}
}

func TestPaths(t *testing.T) {
	address, gid := netip.MustParseAddr("192.0.2.7"), netip.MustParseAddr("fe80::2:c903:1:2")
	for recorded, want := range map[bpfQpPath]qp.Path{
		{PeerGid: address.As16(), PeerQpn: 7, SourceGidIndex: 3, TrafficClass: 106, Mtu: 3}: {
			PeerGID: address, PeerQPN: 7, SourceGIDIndex: 3, TrafficClass: 106, MTU: 1024,
		},
		{PeerGid: gid.As16(), PeerLid: 9, Mtu: 5}: {PeerGID: gid, PeerLID: 9, MTU: 4096},
		{PeerLid: 9, Mtu: 200}:                    {PeerLID: 9},
	} {
		if got := *pathOf(&recorded); got != want {
			t.Errorf("got %+v, want %+v", got, want)
		}
	}
}

func TestAFunctionsRecordsGoToItsDevice(t *testing.T) {
	r := newRig(t)
	expect := func(function string, want ...uint32) {
		t.Helper()
		r.observations = nil
		r.send(bpfRecord{Kind: bpfRecordKindRECORD_DESTROYED, Function: padded(function)})
		var got []uint32
		for _, o := range r.observations {
			got = append(got, o.Device)
			if o.Port != 1 || o.Owner != nil {
				t.Errorf("want the only port and no owner: %+v", o)
			}
		}
		if !cmp.Equal(got, want) {
			t.Errorf("a record of %s went to the devices %v, want %v", function, got, want)
		}
	}
	expect(pci, 3)
	expect("mlx5_core.sf.2")

	r.add(inventory.Device{Name: "mlx5_1", Driver: "mlx5", PCI: pci, Index: 4, Ports: device.Ports}, "mlx5_core.sf.2")
	r.add(inventory.Device{Name: "smi0", Driver: "mlx5", PCI: pci, Index: 5}, pci)
	r.add(inventory.Device{Name: "rxe0", Driver: "rxe", PCI: pci, Index: 1}, pci)
	expect("mlx5_core.sf.2", 4)
	expect(pci, 3)
}

func TestRecordsBecomeEvents(t *testing.T) {
	const who = "storage.service (stored, pid 812)"
	async := bpfRecordKindRECORD_ASYNC_EVENT
	for record, want := range map[bpfRecord][]event.Event{
		asyncEvent(bpfIbEventTypeIB_EVENT_PATH_MIG_ERR): {{
			Kind: event.QPError, Severity: event.Info, Subject: device.Subject(1), Owner: storage,
			Code:    "IBV_EVENT_PATH_MIG_ERR",
			Message: "queue pair (QP) 19 of " + who + " could not move to its alternate path",
		}},
		asyncEvent(bpfIbEventTypeIB_EVENT_CQ_ERR): {{
			Kind: event.CQError, Subject: device.Subject(1), Owner: storage,
			Code: "IBV_EVENT_CQ_ERR/19", Message: "completion queue (CQ) 19 of " + who + " overflowed or failed",
		}},
		asyncEvent(bpfIbEventTypeIB_EVENT_WQ_FATAL): {{
			Kind: event.SRQError, Subject: device.Subject(1), Owner: storage,
			Code: "IBV_EVENT_WQ_FATAL/19", Message: "a work queue (WQ) of " + who + " failed",
		}},
		{Kind: async, Code: uint8(bpfIbEventTypeIB_EVENT_SRQ_ERR), Function: padded(pci), Number: 8}: {{
			Kind: event.SRQError, Subject: device.Subject(1),
			Code: "IBV_EVENT_SRQ_ERR/8", Message: "shared receive queue (SRQ) 8 failed",
		}},
		{Kind: bpfRecordKindRECORD_FPGA_ERROR, Code: 2, Number: 66051, Function: padded("0000:3b:00.1")}: {{
			Kind: event.FPGAQPError, Subject: event.Subject{PCI: "0000:3b:00.1"}, QP: event.QP{QPN: 66051},
			Code: "RNR Expired", Message: "queue pair (QP) 66051 of the adapter's FPGA failed: RNR Expired",
		}},
		{Kind: async, Device: 4}: nil,
	} {
		r := newRig(t)
		r.send(record)
		if diff := cmp.Diff(want, r.events); diff != "" || len(r.observations) > 0 {
			t.Error(diff, r.observations)
		}
	}
}

func TestAnOverflowingCQIsReportedOnceASecond(t *testing.T) {
	r, record := newRig(t), asyncEvent(bpfIbEventTypeIB_EVENT_CQ_ERR)
	for range 3000 {
		r.send(record)
		record.Time += uint64(time.Millisecond)
	}
	if len(r.events) != 3 {
		t.Errorf("%d events in 3 s", len(r.events))
	}
}

func TestOwners(t *testing.T) {
	root, mpi := new(uint32(0)), padded("mpi")
	r := newRig(t)
	for title, test := range map[string]struct {
		recorded bpfOwner
		want     *event.Owner
	}{
		"nobody":     {},
		"the kernel": {bpfOwner{Name: padded("nvme_rdma")}, &event.Owner{Kernel: "nvme_rdma"}},
		"one that lives": {
			bpfOwner{Pid: 10, Birth: 2_500_000_000, Name: mpi},
			&event.Owner{PID: 10, Birth: 250, Comm: "mpi", UID: root, Job: "77"},
		},
		"a pid in reuse": {
			bpfOwner{Pid: 10, Birth: 1_000_000_000, Name: mpi},
			&event.Owner{PID: 10, Birth: 100, Comm: "mpi", UID: root},
		},
		"one that is gone": {recordedStorage, &storage},
	} {
		if diff := cmp.Diff(test.want, r.owners.of(&test.recorded)); diff != "" {
			t.Errorf("%s: %s", title, diff)
		}
	}
}

func TestProcIsNotReadUnderCgroupV2(t *testing.T) {
	r := newRig(t)
	r.owners.unified = true
	r.owners.fromProc = nil
	if diff := cmp.Diff(&storage, r.owners.of(&recordedStorage)); diff != "" {
		t.Error(diff)
	}
}

func TestACgroupPathCountsOnlyUpToItsRoot(t *testing.T) {
	var path bpfCgroupPath
	copy(path.Names[0][:], "storage.service")
	copy(path.Names[1][:], "system.slice")
	if got := path.String(); got != "/system.slice/storage.service" {
		t.Errorf("got %q", got)
	}
	for i := range path.Names {
		path.Names[i][0] = 'x'
	}
	if got := path.String(); got != "" {
		t.Errorf("a path with no root is %q", got)
	}
}

func TestALongDrainKeepsItsOrder(t *testing.T) {
	r := newRig(t)
	records := make([]bpfRecord, 2*batchSize+1)
	for i := range records {
		records[i] = verbsRecord(bpfRecordKindRECORD_DESTROYED, 0)
		records[i].Number = uint32(i)
	}
	r.send(records...)
	if len(r.observations) != len(records) {
		t.Fatalf("%d records gave %d observations", len(records), len(r.observations))
	}
	for i, o := range r.observations {
		if o.QPN != uint32(i) {
			t.Fatalf("observation %d is of QP %d", i, o.QPN)
		}
	}
}

func TestAnEventHoldsUpNoEarlierObservation(t *testing.T) {
	r := newRig(t)
	passedOn := -1
	r.emit = func(...event.Event) { passedOn = len(r.observations) }
	r.send(
		verbsRecord(bpfRecordKindRECORD_ASYNC_EVENT, bpfIbEventTypeIB_EVENT_QP_FATAL),
		verbsRecord(bpfRecordKindRECORD_ASYNC_EVENT, bpfIbEventTypeIB_EVENT_CQ_ERR),
	)
	if passedOn != 1 {
		t.Errorf("%d observations had been passed on when the event was emitted, want 1", passedOn)
	}
}

func BenchmarkDecodeStep(b *testing.B) {
	r, record := newRig(b), verbsRecord(bpfRecordKindRECORD_DESTROYED, 0)
	r.observe = func(...qp.Observation) {}
	b.ReportAllocs()
	for b.Loop() {
		r.send(record)
	}
}
