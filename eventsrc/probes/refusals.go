//go:build amd64 || arm64

package probes

import (
	"fmt"
	"time"

	"golang.org/x/sys/unix"

	"rdmad/event"
	"rdmad/internal/qp"
)

// refusalInterval is how long one owner's refusals for one cause are left out of the history.
const refusalInterval = time.Minute

// A refusal is what a [event.VerbsFailed] says of a call.
type refusal struct {
	code string
	// text follows the owner's name.
	text string
}

// A refusalKey is what a refusal has in common with its repeats. It leaves out the
// pid, so that a job's many processes count as one.
type refusalKey struct {
	uid       uint32
	job       string
	unit      string
	container string
	device    string
	code      string
}

// exhausted gives the refusal for each of mlx5's commands that finds none of its resource left.
var exhausted = map[bpfMlx5Constants]refusal{
	bpfMlx5ConstantsMLX5CMD_OP_CREATE_MKEY: {"out_of_keys", "memory keys"},
	bpfMlx5ConstantsMLX5CMD_OP_CREATE_CQ:   {"out_of_cqs", "completion queues (CQs)"},
	bpfMlx5ConstantsMLX5CMD_OP_CREATE_QP:   {"out_of_qps", "queue pairs (QPs)"},
	bpfMlx5ConstantsMLX5CMD_OP_ALLOC_PD:    {"out_of_pds", "protection domains (PDs)"},
	bpfMlx5ConstantsMLX5CMD_OP_ALLOC_UAR:   {"out_of_doorbells", "doorbell pages (UARs)"},
}

// refusalOf explains a record's code and number, as bpf/refusals.h defines them.
func refusalOf(code bpfRefusal, number uint32) refusal {
	errno := unix.Errno(number)
	switch code {
	case bpfRefusalREFUSAL_LOCKED_MEMORY:
		const format = "could not register memory: its locked-memory limit (ulimit -l) is %d KiB"
		return refusal{"memlock", fmt.Sprintf(format, number)}
	case bpfRefusalREFUSAL_MEMORY:
		return memoryRefusal(errno)
	case bpfRefusalREFUSAL_DMABUF:
		return refusal{"dmabuf", fmt.Sprintf("could not register GPU memory through dma-buf: %v", errno)}
	case bpfRefusalREFUSAL_ADDRESS:
		return addressRefusal(errno)
	default:
		resource := exhausted[bpfMlx5Constants(number)]
		return refusal{resource.code, "was refused because the adapter has run out of " + resource.text}
	}
}

func memoryRefusal(errno unix.Errno) refusal {
	const failed = "could not register memory: "
	if errno == unix.EFAULT {
		return refusal{"bad_memory", failed + "it is GPU memory and nvidia-peermem is not loaded, " +
			"or it is unmapped or read-only"}
	}
	return refusal{"registration", failed + errno.Error()}
}

func addressRefusal(errno unix.Errno) refusal {
	const failed = "could not connect to a peer: "
	switch errno {
	case unix.ETIMEDOUT:
		// The kernel takes an IPv4 peer that it has no route to for one on the link.
		return refusal{"no_neighbour", failed + "the peer or its gateway does not answer ARP or neighbour discovery, " +
			"or no route leads to it from the interface of the chosen GID"}
	case unix.ENETUNREACH, unix.EHOSTUNREACH:
		return refusal{"no_route", failed + "there is no route to it from the interface of the chosen GID"}
	case unix.EINVAL:
		return refusal{"address", failed + "its address does not suit the chosen GID, as when only one is IPv4"}
	default:
		return refusal{"address", failed + errno.Error()}
	}
}

// decodeRefusal reports a refused call. Only the firmware's refusals tell of a device.
func (d *decoder) decodeRefusal(r *bpfRecord) {
	if int(r.Owner.Pid) == d.ownPID {
		return // It is a ping to a peer that has gone.
	}
	var subject event.Subject
	if bpfRefusal(r.Code) == bpfRefusalREFUSAL_EXHAUSTED {
		device, _ := d.inv.ByIndex(r.Device)
		subject = device.Subject(0)
	}
	d.reportRefusal(r, event.Event{Subject: subject}, refusalOf(bpfRefusal(r.Code), r.Number))
}

// checkMTU reports a connection whose packets do not fit its port. The kernel accepts
// it, and it fails at the first large message.
func (d *decoder) checkMTU(r *bpfRecord, path *qp.Path) {
	if path.PeerQPN == 0 {
		return // A datagram QP has the greatest MTU, whatever its port's.
	}
	port := d.mtus.of(r.Device, r.Port, r.Time)
	if port.mtu == 0 || int(path.MTU) <= port.mtu {
		return
	}
	const format = "connected queue pair (QP) %d with an MTU of %d, above its port's %d: larger messages will be lost"
	e := event.Event{
		Subject: port.subject, QP: event.QP{QPN: r.Number, PeerQPN: path.PeerQPN, Peer: path.Peer()},
		Value: float64(path.MTU), Limit: float64(port.mtu),
	}
	d.reportRefusal(r, e, refusal{"mtu", fmt.Sprintf(format, r.Number, path.MTU, port.mtu)})
}

// reportRefusal completes e and emits it, unless it is a repeat.
func (d *decoder) reportRefusal(r *bpfRecord, e event.Event, why refusal) {
	if owner := d.owners.of(&r.Owner); owner != nil {
		e.Owner = *owner
	}
	key := refusalKey{r.Owner.Uid, e.Job, e.Unit, e.Container, e.DeviceID, why.code}
	if last, ok := d.refused[key]; ok && time.Duration(r.Time-last) < refusalInterval {
		return
	}
	remember(&d.refused, key, r.Time)
	e.Kind = event.VerbsFailed
	e.Time = d.epoch.Add(time.Duration(r.Time))
	e.Code = why.code
	e.Message = e.Who() + " " + why.text
	d.report(&e)
}
