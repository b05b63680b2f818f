package health

import (
	"fmt"
	"time"

	"rdmad/event"
	"rdmad/internal/kernel/devlink"
	"rdmad/inventory"
)

const (
	// recoveryGrace is how long the kernel gets to recover a minor reporter, such as a
	// queue's. One that it recovers in time is an occurrence, not a condition.
	recoveryGrace = time.Second
	// reloadGrace is how long a fatal reporter may stay in error after its RDMA device has
	// come back. A recovery registers the device just before it ends.
	reloadGrace = 10 * time.Second
)

// A reporter is what is known of one devlink health reporter.
type reporter struct {
	devlink.Reporter
	// function is the reporter's PCI function.
	function string
	// about is the RDMA device that was last seen on the function.
	about event.Subject
	// announced means that the kernel announced the reporter after the running list began,
	// so that the list may be older.
	announced bool

	// unreported counts the errors that no event has reported yet.
	unreported uint64
	// since is when the first of them came.
	since time.Time

	// registration is the index of the function's RDMA device, or nil if it has none.
	registration *uint32
	// reloaded is when that device registered, if that was after the present error.
	reloaded time.Time
}

// stuck reports whether the reporter is in an error that can end. One with no recovery
// stays in error for good, so its state means nothing.
func (r *reporter) stuck() bool { return r.InError && r.Recoverable }

// recovering reports whether the kernel may still recover a minor error by itself.
func (r *reporter) recovering() bool {
	return r.stuck() && r.unreported > 0 && r.AutoRecover && !r.Fatal() && time.Since(r.since) < recoveryGrace
}

// outlived reports whether the adapter works again though the reporter is still in error,
// as mlx5's is after devlink dev reload.
func (r *reporter) outlived() bool {
	return !r.reloaded.IsZero() && time.Since(r.reloaded) >= reloadGrace
}

// take records a new state, with the number of new errors in it.
func (r *reporter) take(state devlink.Reporter, rise uint64) {
	if r.unreported == 0 && !r.stuck() {
		r.since = time.Now()
	}
	r.Reporter = state
	r.unreported += rise
	if rise > 0 || !r.stuck() {
		r.reloaded = time.Time{}
	}
}

// seeDevice records the RDMA device on the reporter's function.
func (r *reporter) seeDevice(d *inventory.Device, duringError bool) {
	r.about = d.Subject(0)
	if r.registration != nil && *r.registration == d.Index {
		return
	}
	r.registration = &d.Index
	if duringError {
		r.reloaded = time.Now()
	}
}

func (r *reporter) condition() event.Event {
	e := r.event("is in error and has not recovered")
	switch {
	case !r.Fatal():
	case r.outlived():
		e = r.event("is still in error, though the adapter was reloaded and is back. " +
			"It will not recover from another error by itself until devlink health recover is run")
	default:
		e.Severity = event.Critical
	}
	e.Lasting = true
	return e
}

func (r *reporter) occurrence() event.Event {
	what := "counted an error"
	if r.unreported > 1 {
		what = fmt.Sprintf("counted %d errors", r.unreported)
	}
	if r.Recoverable {
		what += ", and has recovered"
	}
	return r.event(what)
}

func (r *reporter) event(what string) event.Event {
	return event.Event{
		Kind: event.DevlinkError, Severity: event.Warning, Subject: r.about, Code: r.Code(), Value: float64(r.Errors),
		Message: fmt.Sprintf("the devlink health reporter %s %s", r.Code(), what),
	}
}
