package qp

import (
	"cmp"
	"time"

	"rdmad/event"
	"rdmad/internal/kernel/nldev"
	"rdmad/internal/times"
)

// A probe sees a teardown, and a driver logs a failure, up to this long before a
// reading shows it.
const (
	teardownLag = 10 * time.Second
	failureLag  = 200 * time.Millisecond
)

// An Adapter says how a device's evidence is to be weighed.
type Adapter struct {
	// HasDEVX means that software can make and move QPs without passing the RDMA core.
	HasDEVX bool
	// ErrorsOnClose means that a QP enters ERR unasked when its peer closes cleanly,
	// as on iWARP.
	ErrorsOnClose bool
	// VagueEvents means that the type of an async event does not tell the cause.
	VagueEvents bool
	// CodeName says what the code in the driver's log lines is, such as "completion status".
	CodeName string
	// CounterDelay is how long before a rise is read its failure can have happened.
	CounterDelay time.Duration
	// SlowCounters means that a rise can be far older than CounterDelay, and so names no owner.
	SlowCounters bool
}

// A Tracker holds the QPs of one registration of a device, except the management QPs.
// It is not safe for concurrent use.
//
// Its user gives it observations, reads the QPs that [Tracker.Unread] names, gives it
// the observations that came meanwhile, and then calls [Tracker.Weigh] and [Tracker.Flush].
type Tracker struct {
	adapter  Adapter
	coverage Coverage
	// emptyAt is when the device last had no user's QP.
	emptyAt time.Time

	records map[uint32]*record
	// reported holds the records that are reported as lasting.
	reported map[uint32]*record
	// lastFailure holds the failures that have just ended, for log lines that come late.
	lastFailure map[uint32]*record
	// destroyed holds when QPs were destroyed lately, for the async events that come late.
	destroyed map[uint32]time.Time
	// unread holds the port of each QP that should be read, or 0 if that is not known.
	unread map[uint32]int
	// unweighed holds the records that a reading has shown in error since the last Weigh.
	unweighed map[*record]struct{}
	// pending holds the records that Flush must consider, the oldest first.
	pending     []*record
	attribution attribution
	pruned      time.Time
	// spares are the records of QPs that were destroyed in good health, kept for new QPs.
	// Collecting them as garbage would be most of the cost of short connections.
	spares []*record
}

const maxSpares = 256

// A record is one connection of one QP. A QP that leaves its error gets a new record.
type record struct {
	Info
	// known is when the tracker learnt of the connection.
	known time.Time
	// working is the last time at which the QP is known to have been out of error.
	working time.Time
	// reading is the kernel's last word on it, from readAt.
	reading nldev.QP
	readAt  time.Time
	// episode is nil unless the state is in error.
	*episode
}

// An episode is the evidence about one stay of a QP in error.
type episode struct {
	began, ended time.Time
	ending       Ending
	// replacement is the QP that took its place, if the ending is Replaced.
	replacement uint32
	cause       event.Cause
	code        string
	// codeName says what code is, if that is known.
	codeName string
	// scope is where a log pattern puts the fault, whatever the cause.
	scope event.Scope
	// peer is the address that the connection manager has for the other end.
	peer string
	// announced means that the adapter has raised an async event for it.
	announced bool
	// countedBy is the last time at which a counter can have risen for it. It is zero
	// until the counters have been read.
	countedBy time.Time
	// counted means that a rise has been put down to it.
	counted bool
	report  report
	// queued means that the record is in Tracker.pending.
	queued bool
}

// A report is how an episode has been reported so far.
type report uint8

const (
	unreported report = iota
	reportedBrief
	reportedLasting
	reportedOver
)

// NewTracker returns a tracker with no QPs.
func NewTracker(adapter Adapter) *Tracker {
	return &Tracker{
		adapter:     adapter,
		records:     map[uint32]*record{},
		reported:    map[uint32]*record{},
		lastFailure: map[uint32]*record{},
		destroyed:   map[uint32]time.Time{},
		unread:      map[uint32]int{},
		unweighed:   map[*record]struct{}{},
		attribution: newAttribution(adapter.CounterDelay),
	}
}

// Adapt tells the tracker that the adapter has changed.
func (t *Tracker) Adapt(adapter Adapter) { t.adapter = adapter }

// Cover tells the tracker what the probes see of the device now.
func (t *Tracker) Cover(c Coverage) { t.coverage = c }

// Empty tells the tracker that no process used the device at the given time. From then
// on the probes see the creation of every DEVX QP.
func (t *Tracker) Empty(at time.Time) { t.emptyAt = at }

// covers reports whether the probes have missed nothing since the given time.
func (t *Tracker) covers(at time.Time) bool {
	return !t.coverage.Since.IsZero() && at.After(t.coverage.Since)
}

// SeesAllDEVX reports whether the tracker holds every DEVX QP that the device has.
func (t *Tracker) SeesAllDEVX() bool {
	return !t.adapter.HasDEVX || (t.coverage.Firmware && t.covers(t.emptyAt))
}

// Vacant reports whether the tracker holds no QP but those that the kernel keeps on every
// device, such as IPoIB's.
func (t *Tracker) Vacant() bool {
	for _, r := range t.records {
		isKernels := r.Owner != nil && r.Owner.Kernel != ""
		if !isKernels || r.Type == nldev.QPTypeRC {
			return false
		}
	}
	return true
}

// wouldSeeTeardown reports whether an error of r with no teardown before it proves a failure.
func (t *Tracker) wouldSeeTeardown(r *record) bool {
	if t.adapter.ErrorsOnClose || (t.adapter.HasDEVX && !t.coverage.Firmware) {
		return false
	}
	return t.covers(r.working)
}

// Observe takes in one observation. They must come in the order of time.
func (t *Tracker) Observe(o *Observation) {
	switch o.Kind {
	case CounterRose:
		t.attribution.addRise(o)
	case Created:
		t.created(o)
	case Initialized:
		t.initialized(o)
	case Connected:
		t.connected(o)
	case TornDown:
		t.tearDown(t.recordOf(o), o.Time)
	case Errored:
		t.errored(o)
	case Failed:
		t.failed(o)
	case Destroyed:
		t.destroy(o)
	case OwnerFailed:
		t.Read(o.Reading, o.Time)
		t.raise(t.recordOf(o), StateFailed, o.Time)
	case OwnerRecovered:
		t.ownerRecovered(o)
	case Recalled:
		t.recordOf(o)
	}
}

// recordOf returns the record of the QP that o names, with what o adds to it. A QP
// that is met in the middle of its life is taken to be connected.
func (t *Tracker) recordOf(o *Observation) *record {
	r := t.records[o.QPN]
	if r == nil {
		r = t.newRecord()
		*r = record{Info: Info{QPN: o.QPN, State: StateHealthy}, known: o.Time}
		t.records[o.QPN] = r
	}
	r.Port = cmp.Or(o.Port, r.Port)
	r.Type = cmp.Or(r.Type, o.Type)
	r.Path = cmp.Or(o.Path, r.Path)
	r.Traits |= o.Traits
	r.PKeyIndex = cmp.Or(o.PKeyIndex, r.PKeyIndex)
	if !r.hasOwner() && isKnown(o.Owner) {
		r.Owner = o.Owner
	}
	return r
}

func (t *Tracker) newRecord() *record {
	last := len(t.spares) - 1
	if last < 0 {
		return new(record)
	}
	r := t.spares[last]
	t.spares = t.spares[:last]
	return r
}

// hasOwner reports whether r's owner is known in full.
func (r *record) hasOwner() bool {
	return r.Owner != nil && (r.Owner.Kernel != "" || r.Owner.Birth != 0)
}

func (t *Tracker) created(o *Observation) {
	if old := t.records[o.QPN]; old != nil && old.known.Before(o.Time) && old.State != StateIdle {
		t.remove(old, o.Time)
	}
	r := t.recordOf(o)
	if r.readAt.IsZero() && r.State == StateHealthy {
		r.State = StateIdle
	}
	r.working = times.Latest(r.working, o.Time)
}

func (t *Tracker) initialized(o *Observation) {
	if old := t.records[o.QPN]; old != nil && t.missedEnd(old, o.Time) {
		t.remove(old, o.Time)
	}
	if r := t.recordOf(o); !r.State.InError() {
		r.working = times.Latest(r.working, o.Time)
	}
}

// missedEnd reports whether r, whose QP is set up anew at the given time, is an earlier
// connection of which the probes missed the end.
func (t *Tracker) missedEnd(r *record, at time.Time) bool {
	return r.State == StateHealthy && !t.covers(r.working) && r.known.Before(at)
}

func (t *Tracker) connected(o *Observation) {
	r := t.records[o.QPN]
	switch {
	case r == nil:
	case r.State.InError() && isOther(r.Owner, o.Owner):
		t.remove(r, o.Time)
	case r.State.InError():
		t.end(r, Recovered, o.Time)
	case t.missedEnd(r, o.Time):
		t.remove(r, o.Time)
	}
	r = t.recordOf(o)
	r.State = StateHealthy
	r.working = times.Latest(r.working, o.Time)
}

// isOther reports whether a and b are both known, and differ.
func isOther(a, b *event.Owner) bool {
	return isKnown(a) && isKnown(b) && keyOf(a) != keyOf(b)
}

func (t *Tracker) tearDown(r *record, at time.Time) {
	if r.State == StateIdle {
		return
	}
	t.recordClosing(r, at)
	t.raise(r, StateTornDown, at)
	if r.report == reportedLasting {
		t.requestRead(r) // A move to RESET ends the failure, and a move to ERR does not.
	}
}

func (t *Tracker) destroy(o *Observation) {
	r := t.recordOf(o)
	t.remove(r, o.Time)
	if r.episode == nil && len(t.spares) < maxSpares { // Only an episode leaves references to a record.
		t.spares = append(t.spares, r)
	}
	if t.coverage.Firmware {
		t.destroyed[o.QPN] = o.Time
	}
}

func (t *Tracker) errored(o *Observation) {
	if _, destroyed := t.destroyed[o.QPN]; destroyed && t.records[o.QPN] == nil {
		return
	}
	r := t.recordOf(o)
	// The event comes as the state changes, so its teardown would have come just before.
	unasked := t.coverage.Firmware && t.covers(o.Time.Add(-teardownLag))
	switch {
	case r.State == StateTornDown, r.State == StateIdle:
		return
	case r.State.InError():
		t.explain(r, o.Cause, o.Code)
		return
	case o.Cause != "", unasked, t.wouldSeeTeardown(r):
		t.raise(r, StateFailed, o.Time)
		t.explain(r, o.Cause, o.Code)
	case r.Traits.Has(DEVX):
		t.raise(r, StateSuspect, o.Time)
	}
	t.requestRead(r)
}

func (t *Tracker) failed(o *Observation) {
	r := t.recordOf(o)
	// A log line can come after its QP is gone or recovered, and so can an event with no owner.
	late := r.episode == nil && (o.Logged || r.Owner == nil)
	t.raise(r, StateFailed, o.Time)
	if earlier := t.lastFailure[o.QPN]; earlier != nil && late && o.Time.Sub(earlier.ended) < t.attribution.delay {
		r.continueFrom(earlier)
	}
	r.announced = r.announced || !o.Logged
	r.scope = cmp.Or(r.scope, o.Scope)
	if o.Logged || !t.adapter.VagueEvents {
		t.explain(r, o.Cause, o.Code)
	}
	if o.Logged && r.code == o.Code {
		r.codeName = t.adapter.CodeName
	}
	t.requestRead(r)
}

// continueFrom makes r another report of a failure that has ended already. A log
// line opens the condition again, so it must get the same owner and the same end.
func (r *record) continueFrom(earlier *record) {
	r.Port = cmp.Or(r.Port, earlier.Port)
	r.Type = cmp.Or(r.Type, earlier.Type)
	r.Owner = cmp.Or(r.Owner, earlier.Owner)
	r.cause = earlier.cause
	r.code = earlier.code
	r.counted = true
	if earlier.report == reportedOver {
		r.report = reportedLasting
	}
}

func (t *Tracker) ownerRecovered(o *Observation) {
	r := t.records[o.QPN]
	if r == nil || !r.State.InError() || r.State == StateTornDown || r.began.After(o.Time) {
		return // Other evidence has ended that failure already.
	}
	r.replacement = o.Replacement
	next := t.end(r, o.Ending, o.Time)
	t.requestRead(next)
}

// raise adds evidence that r is in error.
func (t *Tracker) raise(r *record, state State, at time.Time) {
	if r.episode == nil {
		r.episode = &episode{began: at}
	}
	if state > r.State {
		r.State = state
		t.enqueue(r)
	}
	if r.State != StateTornDown {
		t.attribution.add(r)
	}
}

// explain gives r a cause and a code. The first of each stands.
func (t *Tracker) explain(r *record, cause event.Cause, code string) {
	if (r.cause == "" && cause != "") || (r.code == "" && code != "") {
		r.cause = cmp.Or(r.cause, cause)
		r.code = cmp.Or(r.code, code)
		t.enqueue(r)
	}
}

func (t *Tracker) enqueue(r *record) {
	if !r.queued {
		r.queued = true
		t.pending = append(t.pending, r)
	}
}

func (t *Tracker) requestRead(r *record) {
	if !r.Traits.Has(DEVX) {
		t.unread[r.QPN] = r.Port
	}
}

// recordClosing remembers that r's owner ended a connection, as it would after a failure.
func (t *Tracker) recordClosing(r *record, at time.Time) {
	if (r.State == StateHealthy || r.State == StateSuspect) && !r.Traits.Has(Uncounted) {
		t.attribution.addClosing(at, r.Port, r.Owner)
	}
}

// end ends r's episode, and returns the record with which the QP carries on.
func (t *Tracker) end(r *record, ending Ending, at time.Time) *record {
	r.ending = ending
	r.ended = at
	t.enqueue(r)
	if r.State == StateFailed {
		t.lastFailure[r.QPN] = r
	}
	delete(t.unweighed, r)
	next := &record{Info: r.Info, known: at}
	next.State = StateHealthy
	t.records[r.QPN] = next
	return next
}

// remove forgets a QP that is gone.
func (t *Tracker) remove(r *record, at time.Time) {
	t.recordClosing(r, at)
	if r.State.InError() {
		t.end(r, Closed, at)
	}
	delete(t.records, r.QPN)
	delete(t.unread, r.QPN)
}
