// Package qp holds the state of every queue pair (QP), and decides which have failed.
// It has no clock, no goroutine and no I/O: sources give it observations.
package qp

import (
	"context"
	"net/netip"
	"strconv"
	"time"

	"rdmad/event"
	"rdmad/internal/kernel/nldev"
)

// An Observation is one fact that a source learnt about a QP. A source leaves at zero
// what it does not know. Two probes may report the same step, which does no harm.
type Observation struct {
	// Time is when it happened, or for CounterRose when the counter was read.
	Time time.Time
	Kind Kind
	// Device is the kernel's index of the device.
	Device uint32
	Port   int
	QPN    uint32
	// Type is not known if it is zero, except for QP 0.
	Type nldev.QPType
	// Traits add to those of earlier observations of the same QP.
	Traits Traits
	// Owner may be shared, and is never changed.
	Owner *event.Owner
	// Path goes with Connected and Recalled.
	Path *Path
	// PKeyIndex goes with Initialized, which the probes may leave out if it is 0.
	PKeyIndex uint16

	// Cause goes with Failed and CounterRose, and with Errored if the driver tells it.
	Cause event.Cause
	// Code names the evidence: an async event, a counter or a syndrome.
	Code string
	// Count is the rise of CounterRose.
	Count int
	// Logged means that Failed comes from a log line, which is an event of its own.
	Logged bool
	// Scope is where a log pattern puts the fault.
	Scope event.Scope

	// Reading goes with OwnerFailed. It shows the QP in error, and as the owner's.
	Reading *Reading
	// Ending goes with OwnerRecovered, and Replacement with the ending Replaced.
	Ending      Ending
	Replacement uint32
}

// A Kind says what was observed. Probes see a step as it begins, before the state changes.
type Kind uint8

// The kinds of observation.
const (
	// Created is the creation of a QP. Whatever had its number before is gone.
	Created Kind = iota + 1
	// Initialized is the move from RESET to INIT, which chooses the port and the counter set.
	Initialized
	// Connected is the move to RTR, which a QP makes once per connection.
	Connected
	// TornDown is a move to ERR or RESET that software asked for.
	TornDown
	// Errored is the adapter's word that the QP is in ERR, such as the async event
	// "last WQE reached". It follows a teardown as well as a failure.
	Errored
	// Failed is an async event or a log line that says that the QP has failed.
	Failed
	// Destroyed is the destruction of a QP.
	Destroyed
	// CounterRose is a rise in a counter of failed QPs. It names no QP, and its port
	// is 0 if the counter covers the whole device.
	CounterRose
	// OwnerFailed is the owner's own word that the QP has failed.
	OwnerFailed
	// OwnerRecovered is the owner's own word that the QP works again or is gone,
	// which a reading has borne out.
	OwnerRecovered
	// Recalled gives the path of a connection from before rdmad's sources last started.
	Recalled
)

// Traits are the properties of a QP that decide which signs its failure gives.
type Traits uint8

// The traits.
const (
	// DEVX marks a QP that was made through mlx5's DEVX interface. Netlink cannot see it.
	DEVX Traits = 1 << iota
	// Uncounted marks a QP whose errors are in none of its port's counters.
	Uncounted
	// SharedReceiveQueue marks a QP that raises "last WQE reached" when it enters ERR.
	SharedReceiveQueue
)

// Has reports whether t includes all of the given traits.
func (t Traits) Has(traits Traits) bool { return t&traits == traits }

// A Path is where a connected QP sends, as its owner set it at the move to RTR.
type Path struct {
	PeerQPN uint32 `json:"peer_qpn"`
	// PeerGID is invalid on InfiniBand without a global route header. An IPv4-mapped
	// GID is held as its IPv4 address.
	PeerGID netip.Addr `json:"peer_gid,omitzero"`
	// PeerLID is 0 on RoCE.
	PeerLID uint16 `json:"peer_lid,omitempty"`
	// SourceGIDIndex and TrafficClass mean something only if PeerGID is valid.
	SourceGIDIndex uint8 `json:"source_gid_index"`
	TrafficClass   uint8 `json:"traffic_class"`
	// ServiceLevel chooses the virtual lane, or on RoCE the priority.
	ServiceLevel uint8 `json:"service_level"`
	// MTU is in bytes.
	MTU uint16 `json:"mtu"`

	// PeerName and SourceGID are set only by [Peers.Complete].
	PeerName  string     `json:"peer_name,omitempty"`
	SourceGID netip.Addr `json:"source_gid,omitzero"`
}

// Peer returns the other end's IP address, GID or LID, or "" if p has none.
func (p *Path) Peer() string {
	switch {
	case p == nil:
		return ""
	case p.PeerGID.IsValid():
		return p.PeerGID.Unmap().String()
	case p.PeerLID != 0:
		return strconv.Itoa(int(p.PeerLID))
	}
	return ""
}

// An Observer takes observations, and keeps only copies of them. It does not block, and is
// safe for concurrent use.
type Observer func(...Observation)

// Probes is a source that sees each step in a QP's life.
type Probes interface {
	// Subscribe has every observation passed to observe, in order. It is called once,
	// before the source runs. Errored and Failed arrive at once, and so does the first
	// observation after a quiet second. The others may wait a second, or until a Flush.
	Subscribe(observe Observer)
	// Flush returns once all observations so far have been passed on. It tells how
	// the probes cover the device with that index.
	Flush(device uint32) Coverage
}

// Coverage says what the probes see of one device. The zero value means nothing.
type Coverage struct {
	// Since is the time from which no connection, teardown or destruction has been
	// missed. A lost record moves it to the present.
	Since time.Time
	// Firmware means that mlx5's firmware commands are probed, so that what is done
	// through DEVX is seen too.
	Firmware bool
}

// Counters is a source that reads the counters of failed QPs.
type Counters interface {
	// Subscribe has each rise passed to observe, once, as CounterRose. It is called
	// once, before the source runs.
	Subscribe(observe Observer)
	// Refresh reads a device's counters of failed QPs now, and returns once their rises
	// have been passed on. It gives up on a device that is slow or must be left alone.
	Refresh(ctx context.Context, device uint32)
	// SetVacant says whether a device is known to have no QP that can fail. Its caller
	// takes that back at the first connection. It does not block.
	SetVacant(device uint32, vacant bool)
}
