// Package outbox decides what one receiver is sent, and in which order. It does no
// I/O and has no clock: callers pass the time, and save what has changed.
package outbox

import (
	"cmp"
	"encoding/json"
	"errors"
	"maps"
	"slices"
	"time"

	"rdmad/event"
	"rdmad/notify/internal/receiver"
)

// Rules are what an outbox knows of its receiver.
type Rules struct {
	Node   string
	Labels receiver.Labels
	// Wants selects incidents. Once selected, one is followed to its end.
	Wants func(*event.Incident) bool
	// Burst new warnings may be sent in each Period, and as many critical incidents.
	// The node and the applications each have this allowance.
	Burst  int
	Period time.Duration
	// Repeat is the time between reminders, or 0 for none.
	Repeat time.Duration
	// Lease means that an alert ends unless it is repeated, even if acknowledged or silenced.
	Lease bool
	// MinFiring is how long a leased alert must fire for the receiver to notify anyone.
	// Its end waits for that.
	MinFiring time.Duration
	// Cascade is how long after its delivery an alert also stands for further faults of
	// its incident, unless it is acknowledged or the severity rises.
	Cascade time.Duration
	// Updates means that every change is sent, not only those worth a person's time.
	Updates bool
	// Labeller is set if the receiver knows alerts by their labels.
	Labeller receiver.Labeller
}

// An Outbox is not safe for concurrent use.
type Outbox struct {
	rules   Rules
	entries map[string]*entry
	// order is the place at the back of the queue.
	order uint64
	// dirty holds the ids whose entries have changed or gone since the last save.
	dirty map[string]bool

	node         *lane
	applications *lane
	// summarised counts the incidents that went into summaries.
	summarised uint64
}

// New returns an empty outbox. It needs [Outbox.Reset] before any change.
func New() *Outbox {
	return &Outbox{
		entries:      map[string]*entry{},
		dirty:        map[string]bool{},
		node:         newLane(event.ScopeNode),
		applications: newLane(event.ScopeApplication),
	}
}

// Restore takes back an entry that [Outbox.Save] gave out before a restart.
func (o *Outbox) Restore(saved []byte, now time.Time) error {
	e := &entry{sent: now}
	if err := json.Unmarshal(saved, e); err != nil {
		return err
	}
	if e.Firing == nil {
		return errors.New("the entry has no incident")
	}
	// An attempt is not recorded before it is made.
	e.Tried = e.Tried || e.Unsent != ""
	e.Alert.tried = true
	switch {
	case e.Alert.Delivered.After(now): // The clock was set back.
		e.Alert.Delivered = now
	case e.Alert.Delivered.IsZero() && e.Told && e.Unsent == "": // The time is optional.
		e.Alert.Delivered = e.Firing.Started
	}
	o.entries[e.Firing.ID] = e
	o.order = max(o.order, e.Order)
	if e.Storm != nil && e.Resolved == nil {
		o.laneOf(e.Firing).storm = e
	}
	return nil
}

// Save calls write for each entry that has changed, with nil for one that is gone.
func (o *Outbox) Save(write func(id string, saved []byte)) error {
	var errs []error
	for id := range o.dirty {
		if e := o.entries[id]; e == nil {
			write(id, nil)
		} else if saved, err := json.Marshal(e); err == nil {
			write(id, saved)
		} else {
			errs = append(errs, err)
		}
	}
	clear(o.dirty)
	return errors.Join(errs...)
}

// Discard empties the outbox, and returns how many incidents it had not seen to their end.
func (o *Outbox) Discard() int {
	n := o.count(func(e *entry) bool { return e.Resolves == 0 })
	for id := range o.entries {
		o.remove(id)
	}
	for _, l := range o.lanes() {
		l.storm = nil
		clear(l.summarised)
	}
	return n
}

// Reset sets the rules, and reconciles the outbox with the incidents that are open:
// what the receiver lacks is queued, and what is over is resolved.
func (o *Outbox) Reset(rules Rules, open map[string]*event.Incident, now time.Time) {
	if rules.Burst != o.rules.Burst || rules.Period != o.rules.Period {
		for _, l := range o.lanes() {
			l.setRate(rules.Burst, rules.Period)
		}
	}
	restarted := o.rules.Wants == nil
	o.rules = rules

	for id, e := range o.entries {
		e.rejections = 0
		e.shorten = false
		if rules.Lease && e.Resolves == 0 { // Its labels may have changed, or its lease run out.
			e.sent = time.Time{}
			o.relabel(e)
			o.dirty[id] = true
		}
		switch {
		case e.Resolved != nil:
		case e.Storm == nil && open[id] == nil:
			o.resolve(e, Resolved(e.Firing, "rdmad has lost track of this incident", now))
		case !e.Told:
			e.recordChange(event.ChangeFired)
		}
	}
	for _, inc := range slices.SortedFunc(maps.Values(open), oldestFirst) {
		switch e, l := o.entries[inc.ID], o.laneOf(inc); {
		case e == nil && restarted && l.storm != nil && o.wants(inc):
			l.summarised[inc.ID] = inc // The summary has counted it already.
		case e == nil, e.Resolved != nil, e.Firing.Revision < inc.Revision:
			o.Offer(inc, now)
		}
	}
}

func oldestFirst(a, b *event.Incident) int {
	return cmp.Or(a.Started.Compare(b.Started), cmp.Compare(a.ID, b.ID))
}

// Resolved returns the end of an incident that the policy does not end.
func Resolved(firing *event.Incident, resolution string, now time.Time) *event.Incident {
	inc := *firing
	inc.State = event.Resolved
	inc.Change = event.ChangeResolved
	inc.Resolution = resolution
	inc.Updated, inc.Resolved = now, now
	inc.Revision++
	return &inc
}

// wants reports whether inc is worth a first message.
func (o *Outbox) wants(inc *event.Incident) bool {
	return inc.State != event.Resolved && !inc.Silenced && !inc.AwaitsVerdict && o.rules.Wants(inc)
}

// Offer takes an incident's change, which it keeps.
func (o *Outbox) Offer(inc *event.Incident, now time.Time) {
	switch e := o.entries[inc.ID]; {
	case e == nil:
		o.offerNew(inc, now)
	case e.Resolved != nil && o.wants(inc):
		o.reopen(e, inc)
	case e.Resolved != nil: // It has reopened as something that this receiver does not get.
	case inc.State == event.Resolved:
		o.resolve(e, inc)
	default:
		o.update(e, inc, now)
	}
}

// offerNew takes an incident that the receiver knows at most from a summary.
func (o *Outbox) offerNew(inc *event.Incident, now time.Time) {
	l := o.laneOf(inc)
	known := l.summarised[inc.ID]
	for _, other := range o.lanes() {
		delete(other.summarised, inc.ID)
	}
	switch {
	case !o.wants(inc):
	case known != nil && !escalates(known, inc):
		l.summarised[inc.ID] = inc
	case o.admit(l, inc, now):
		o.add(inc)
	default:
		o.summarise(l, inc, known, now)
	}
}

func escalates(previous, inc *event.Incident) bool {
	newRevision := inc.Revision != previous.Revision
	return inc.Severity > previous.Severity || (newRevision && inc.Change == event.ChangeEscalated)
}

func (o *Outbox) add(inc *event.Incident) *entry {
	e := &entry{Order: o.last(), Node: o.rules.Node, Firing: inc}
	e.recordChange(event.ChangeFired)
	o.label(e, inc)
	o.entries[inc.ID] = e
	o.dirty[inc.ID] = true
	return e
}

// reopen takes back a resolve, which the receiver may or may not have had.
func (o *Outbox) reopen(e *entry, inc *event.Incident) {
	if e.Resolves > 0 {
		e.Aliases = nil // Those alerts have ended.
	}
	e.Firing, e.Resolved = inc, nil
	e.Repeats, e.Resolves = 0, 0
	e.recordChange(event.ChangeFired)
	o.raiseAlert(e, inc)
	o.dirty[inc.ID] = true
}

func (o *Outbox) update(e *entry, inc *event.Incident, now time.Time) {
	previous := e.Firing
	escalated := escalates(previous, inc)
	switch {
	case escalated:
		e.recordChange(event.ChangeEscalated)
	case o.rules.Updates, inc.Acked && !previous.Acked:
		e.recordChange(event.ChangeUpdated)
	}
	e.Alert.Acked = e.Alert.Acked || previous.Acked
	e.Repeats = 0
	o.dirty[inc.ID] = true

	if inc.Silenced {
		// A lease is renewed during a silence, and must bring no change.
		frozen := *previous
		frozen.Silenced = true
		e.Firing = &frozen
		return
	}
	e.Firing = inc
	if previous.Silenced && e.Unsent != "" && e.Unsent != event.ChangeUpdated {
		escalated = true // It happened during the silence.
	}
	rose := inc.Severity > previous.Severity
	isNew := rose || (escalated && !e.Alert.absorbs(&o.rules, now))
	// An incident is followed to its end, but what the receiver does not take pages nobody.
	if isNew && o.wants(inc) {
		o.raiseAlert(e, previous)
	} else {
		o.relabel(e)
	}
}

func (o *Outbox) resolve(e *entry, inc *event.Incident) {
	if e.Firing.Silenced && !e.Tried {
		o.remove(inc.ID)
		return
	}
	if e.Unsent == event.ChangeUpdated {
		e.Unsent = "" // The resolve says it all.
	}
	e.Resolved = inc
	e.rejections = 0
	o.dirty[inc.ID] = true
}

func (o *Outbox) remove(id string) {
	delete(o.entries, id)
	o.dirty[id] = true
}

// AwaitCommit keeps back all that has changed since the last save, until the returned
// function is called, once.
func (o *Outbox) AwaitCommit() (committed func()) {
	var waiting []*entry
	for id := range o.dirty {
		if e := o.entries[id]; e != nil {
			e.uncommitted++
			waiting = append(waiting, e)
		}
	}
	return func() {
		for _, e := range waiting {
			e.uncommitted--
		}
	}
}

func (o *Outbox) count(match func(*entry) bool) int {
	n := 0
	for _, e := range o.entries {
		if match(e) {
			n++
		}
	}
	return n
}

// Pending counts the incidents of which something waits to be sent.
func (o *Outbox) Pending() int { return o.count((*entry).pending) }

// Urgent reports whether a critical change waits to be sent.
func (o *Outbox) Urgent() bool { return o.count((*entry).urgent) > 0 }

// HasRejected reports whether a message waits that the receiver has rejected.
func (o *Outbox) HasRejected() bool {
	return o.count(func(e *entry) bool { return e.rejected && e.pending() }) > 0
}

// Summarised counts the incidents that went into summaries.
func (o *Outbox) Summarised() uint64 { return o.summarised }
