//go:build amd64 || arm64

package probes

import (
	"cmp"
	"fmt"
	"net/netip"
	"os"
	"time"
	"unsafe"

	"golang.org/x/sys/unix"

	"rdmad/event"
	"rdmad/internal/kernel/nldev"
	"rdmad/internal/kernel/sysfs"
	"rdmad/internal/qp"
	"rdmad/inventory"
)

// steps gives the observation for each kind of record that needs no more decoding.
var steps = [...]qp.Kind{
	bpfRecordKindRECORD_CREATED:     qp.Created,
	bpfRecordKindRECORD_INITIALIZED: qp.Initialized,
	bpfRecordKindRECORD_TORN_DOWN:   qp.TornDown,
	bpfRecordKindRECORD_DESTROYED:   qp.Destroyed,
}

// qpEvents are the async events that tell of a QP's state.
var qpEvents = map[bpfIbEventType]struct {
	kind  qp.Kind
	cause event.Cause
	// code is the event's name in libibverbs.
	code string
}{
	bpfIbEventTypeIB_EVENT_QP_FATAL:            {qp.Failed, event.CauseFatal, "IBV_EVENT_QP_FATAL"},
	bpfIbEventTypeIB_EVENT_QP_REQ_ERR:          {qp.Failed, event.CausePeerInvalidRequest, "IBV_EVENT_QP_REQ_ERR"},
	bpfIbEventTypeIB_EVENT_QP_ACCESS_ERR:       {qp.Failed, event.CausePeerBadAccess, "IBV_EVENT_QP_ACCESS_ERR"},
	bpfIbEventTypeIB_EVENT_QP_LAST_WQE_REACHED: {kind: qp.Errored},
}

// queueEvents are the async events that the source reports itself.
var queueEvents = map[bpfIbEventType]struct {
	kind event.Kind
	// code is the event's name in libibverbs.
	code string
	// format takes the queue's number, and " of OWNER" or nothing.
	format string
}{
	bpfIbEventTypeIB_EVENT_PATH_MIG_ERR: {
		event.QPError, "IBV_EVENT_PATH_MIG_ERR", "queue pair (QP) %d%s could not move to its alternate path",
	},
	bpfIbEventTypeIB_EVENT_CQ_ERR:   {event.CQError, "IBV_EVENT_CQ_ERR", "completion queue (CQ) %d%s overflowed or failed"},
	bpfIbEventTypeIB_EVENT_SRQ_ERR:  {event.SRQError, "IBV_EVENT_SRQ_ERR", "shared receive queue (SRQ) %d%s failed"},
	bpfIbEventTypeIB_EVENT_WQ_FATAL: {event.SRQError, "IBV_EVENT_WQ_FATAL", "a work queue (WQ)%[2]s failed"},
}

// fpgaSyndromes are in the words of the driver's log line.
var fpgaSyndromes = map[uint8]string{0: "Null Syndrome", 1: "Retry Counter Expired", 2: "RNR Expired"}

const (
	// repeatInterval is how long an event's repeats are dropped. An overflowing CQ raises
	// one for every completion.
	repeatInterval = time.Second
	// cacheSize bounds the owners and the events that a decoder remembers.
	cacheSize = 256
	// batchSize is the most observations that are passed on at a time.
	batchSize = 64
)

// A decoder turns records into observations and events.
type decoder struct {
	observe qp.Observer
	emit    func(...event.Event)
	// batch holds the observations that flush has yet to pass on.
	batch []qp.Observation

	inv       *inventory.Inventory
	owners    owners
	functions functions
	mtus      portMTUs
	ownPID    int
	// epoch is the zero of the kernel's monotonic clock.
	epoch time.Time
	// emitted holds when each event was last passed on, on the kernel's clock.
	emitted map[eventKey]uint64
	// refused holds the same for refusals.
	refused map[refusalKey]uint64
}

// An eventKey is what an event has in common with its repeats.
type eventKey struct {
	kind     bpfRecordKind
	code     uint8
	device   uint32
	function functionName
	number   uint32
}

// newDecoder returns a decoder for this node. The caller sets observe and emit.
func newDecoder(inv *inventory.Inventory, cgroupPath func(id uint64) string) (*decoder, error) {
	var now unix.Timespec
	if err := unix.ClockGettime(unix.CLOCK_MONOTONIC, &now); err != nil {
		return nil, err
	}
	epoch := time.Now().Add(-time.Duration(now.Nano()))
	_, err := os.Stat(string(sysfs.Root.Join("fs/cgroup/cgroup.controllers")))
	return &decoder{
		inv:       inv,
		owners:    owners{fromProc: inventory.OwnerOf, cgroupPath: cgroupPath, unified: err == nil},
		functions: functions{inv: inv, sys: sysfs.Root},
		mtus:      portMTUs{inv: inv, sys: sysfs.Root},
		ownPID:    os.Getpid(),
		epoch:     epoch,
	}, nil
}

// decode passes on what a record says, unless its device is not watched. An observation
// may wait for the next flush.
func (d *decoder) decode(raw []byte) {
	var r bpfRecord
	copy(unsafe.Slice((*byte)(unsafe.Pointer(&r)), unsafe.Sizeof(r)), raw)
	if r.Kind == bpfRecordKindRECORD_FPGA_ERROR {
		d.reportFPGAError(&r)
		return
	}
	if r.Function[0] != 0 && !d.locate(&r) {
		return
	}
	switch r.Kind {
	case bpfRecordKindRECORD_ASYNC_EVENT:
		d.decodeAsyncEvent(&r)
	case bpfRecordKindRECORD_REFUSED:
		d.decodeRefusal(&r)
	case bpfRecordKindRECORD_CONNECTED:
		o := d.addObservation(&r, qp.Connected)
		d.checkMTU(&r, o.Path)
	case bpfRecordKindRECORD_ERRORED:
		o := d.addObservation(&r, qp.Errored)
		o.Cause = qpEvents[bpfIbEventType(r.Code)].cause // The code is the event that an adapter would raise.
	default:
		d.addObservation(&r, steps[r.Kind])
	}
	if len(d.batch) == batchSize {
		d.flush()
	}
}

// flush passes on the observations so far.
func (d *decoder) flush() {
	if len(d.batch) > 0 {
		d.observe(d.batch...)
		d.batch = d.batch[:0]
	}
}

// report emits an event. That waits for the loop, so the observations before it go first.
func (d *decoder) report(e *event.Event) {
	d.flush()
	d.emit(*e)
}

func (d *decoder) decodeAsyncEvent(r *bpfRecord) {
	meaning, ok := qpEvents[bpfIbEventType(r.Code)]
	if !ok {
		d.reportQueueEvent(r)
		return
	}
	o := d.addObservation(r, meaning.kind)
	o.Cause = meaning.cause
	o.Code = meaning.code
}

// locate gives a record of mlx5's the device, in place of its function, and the port if
// there is only one. It reports whether the function has a watched device.
func (d *decoder) locate(r *bpfRecord) bool {
	device := d.functions.device(r.Function)
	if device == nil {
		return false
	}
	r.Function = functionName{}
	r.Device = device.Index
	if len(device.Ports) == 1 {
		r.Port = uint32(device.Ports[0].Number)
	}
	return true
}

// addObservation adds r to the batch, and returns the observation for its caller to complete.
func (d *decoder) addObservation(r *bpfRecord, kind qp.Kind) *qp.Observation {
	d.batch = append(d.batch, qp.Observation{
		Time:      d.epoch.Add(time.Duration(r.Time)),
		Kind:      kind,
		Device:    r.Device,
		Port:      int(r.Port),
		QPN:       r.Number,
		Type:      nldev.QPType(r.QpType),
		Owner:     d.owners.of(&r.Owner),
		PKeyIndex: r.PkeyIndex,
	})
	o := &d.batch[len(d.batch)-1]
	if kind == qp.Connected {
		o.Path = pathOf(&r.Path)
	}
	if r.Devx {
		o.Traits |= qp.DEVX
	}
	if r.Uncounted {
		o.Traits |= qp.Uncounted
	}
	if r.HasSrq {
		o.Traits |= qp.SharedReceiveQueue
	}
	return o
}

// mtus gives the bytes for each value of the kernel's enum ib_mtu, which mlx5's firmware shares.
var mtus = [...]uint16{1: 256, 512, 1024, 2048, 4096}

func pathOf(recorded *bpfQpPath) *qp.Path {
	path := &qp.Path{
		PeerQPN:        recorded.PeerQpn,
		PeerLID:        recorded.PeerLid,
		SourceGIDIndex: recorded.SourceGidIndex,
		TrafficClass:   recorded.TrafficClass,
		ServiceLevel:   recorded.ServiceLevel,
	}
	if gid := netip.AddrFrom16(recorded.PeerGid); !gid.IsUnspecified() {
		path.PeerGID = gid.Unmap()
	}
	if int(recorded.Mtu) < len(mtus) {
		path.MTU = mtus[recorded.Mtu]
	}
	return path
}

func (d *decoder) reportQueueEvent(r *bpfRecord) {
	meaning, known := queueEvents[bpfIbEventType(r.Code)]
	if !known || d.isRepeat(r) {
		return
	}
	device, watched := d.inv.ByIndex(r.Device)
	if !watched {
		return
	}
	e := event.Event{Kind: meaning.kind, Code: meaning.code, Subject: device.Subject(int(r.Port))}
	var whose string
	if owner := d.owners.of(&r.Owner); owner != nil {
		e.Owner = *owner
		whose = " of " + e.Who()
	}
	e.Message = fmt.Sprintf(meaning.format, r.Number, whose)
	if e.Kind == event.QPError {
		e.Severity = event.Info // The QP goes on working.
	} else {
		e.Code += fmt.Sprintf("/%d", r.Number) // Two owners' queues must not pass for one condition.
	}
	d.report(&e)
}

func (d *decoder) reportFPGAError(r *bpfRecord) {
	if d.isRepeat(r) {
		return
	}
	syndrome := cmp.Or(fpgaSyndromes[r.Code], "Unknown")
	d.report(&event.Event{
		Kind:    event.FPGAQPError,
		Code:    syndrome,
		Subject: event.Subject{PCI: unix.ByteSliceToString(r.Function[:])},
		QP:      event.QP{QPN: r.Number},
		Message: fmt.Sprintf("queue pair (QP) %d of the adapter's FPGA failed: %s", r.Number, syndrome),
	})
}

// isRepeat reports whether r's event was passed on within repeatInterval, and otherwise notes its time.
func (d *decoder) isRepeat(r *bpfRecord) bool {
	key := eventKey{r.Kind, r.Code, r.Device, r.Function, r.Number}
	if last, ok := d.emitted[key]; ok && time.Duration(r.Time-last) < repeatInterval {
		return true
	}
	remember(&d.emitted, key, r.Time)
	return false
}

// remember adds to a cache, which starts afresh when it is full.
func remember[K comparable, V any](cache *map[K]V, key K, value V) {
	if *cache == nil || len(*cache) == cacheSize {
		*cache = map[K]V{}
	}
	(*cache)[key] = value
}
