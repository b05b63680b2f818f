package monitor

import (
	"context"
	"errors"
	"runtime"
	"time"

	"go.uber.org/zap"

	"rdmad/event"
	"rdmad/internal/store"
	"rdmad/internal/times"
	"rdmad/policy"
)

// How long writes gather before they are committed. An action waits for nothing.
const (
	changeDelay  = 20 * time.Millisecond
	historyDelay = time.Second
	// applicationGap is the least time between two commits for applications' incidents.
	// A user's crash loop must not keep the disk and a core busy.
	applicationGap = 250 * time.Millisecond
	// diskTimeout is how long alerts and undos wait for a disk that hangs.
	diskTimeout = 5 * time.Second
)

// A commit is what waits for the next transaction.
type commit struct {
	batch   store.Batch
	changes []event.Incident
	actions []event.Action
	// statusChanged means that the summaries must be told of the node's state.
	statusChanged bool
	// due is when it is committed, or zero if there is nothing in it.
	due time.Time
}

// commitBy has the pending writes committed no later than at.
func (m *Monitor) commitBy(at time.Time) { m.pending.due = times.Earliest(m.pending.due, at) }

// commitNow has the pending writes committed at the end of this step.
func (m *Monitor) commitNow() { m.commitBy(time.Unix(1, 0)) }

// publish tells the local outputs of the policy's decisions, and queues them for the disk.
func (m *Monitor) publish(out policy.Output, now time.Time) {
	m.notify(out.Changes)
	for i := range out.Changes {
		if out.Changes[i].State == event.Resolved {
			m.pending.batch.LogIncident(&out.Changes[i])
		}
		due := now.Add(changeDelay)
		if out.Changes[i].OfApplication() {
			due = times.Latest(due, m.changesCommitted.Add(applicationGap))
		}
		m.commitBy(due)
	}
	for i := range out.Notices {
		for _, r := range m.w.Recorders {
			r.NotifyEvent(&out.Notices[i])
		}
		// A source must not dump the QPs of a device that rdmad is about to reload.
		if out.Notices[i].Kind == event.ActionStarted {
			m.tellSubscribers(&out.Notices[i])
		}
		m.commitBy(now.Add(changeDelay))
	}
	for i := range out.Events {
		m.pending.batch.LogEvent(&out.Events[i])
	}
	if len(out.Events) > 0 || m.policy.Unsaved() {
		m.commitBy(now.Add(historyDelay))
	}
	if len(out.Actions) > 0 {
		m.commitNow()
	}
	// A notice can be the end of a hold or of a drain.
	if len(out.Changes) > 0 || len(out.Notices) > 0 {
		m.pending.statusChanged = true
	}
	m.pending.changes = append(m.pending.changes, out.Changes...)
	m.pending.actions = append(m.pending.actions, out.Actions...)
}

// notify tells the local outputs of changes, and lets them write. They share the loop's
// one thread, and would otherwise wait for all that it does next, such as a commit.
func (m *Monitor) notify(changes []event.Incident) {
	for i := range changes {
		for _, n := range m.w.Notifiers {
			n.Notify(&changes[i])
		}
	}
	if len(changes) > 0 {
		runtime.Gosched()
	}
}

// commit stores the incidents' changes, their notifications and the sources'
// positions in one transaction. Remote alerts and actions wait for it.
func (m *Monitor) commit(ctx context.Context) {
	c := m.pending
	m.pending = commit{}
	if err := m.policy.Save(func(key string, value []byte) { c.batch.Put(store.Policy, key, value) }); err != nil {
		m.w.Log.Error("cannot encode the policy's state", zap.Error(err))
	}
	if len(c.changes)+len(c.actions) == 0 {
		m.w.Store.Commit(&c.batch, nil)
	} else {
		m.changesCommitted = time.Now()
		release, act := m.w.Outbox.Enqueue(&c.batch, c.changes), m.cfg.Act
		await := m.write(&c.batch)
		m.tasks.Go(func() {
			err := await()
			release()
			for _, a := range c.actions {
				m.tasks.Go(func() { m.act(ctx, act, a, err) })
			}
		})
	}
	close(m.recorded)
	m.recorded = make(chan struct{})
	for i := range c.changes {
		m.wantEvidence(&c.changes[i])
	}
	if c.statusChanged {
		m.statusChanged.Raise()
	}
}

// write hands the store a batch. await returns once that and all earlier batches are on
// the disk, or have failed, or diskTimeout has passed. It must be called off the loop.
func (m *Monitor) write(batch *store.Batch) (await func() error) {
	stored := make(chan error, 1)
	m.w.Store.Commit(batch, func(err error) { stored <- err })
	return func() error {
		select {
		case err := <-stored:
			return err
		case <-time.After(diskTimeout):
			return errors.New("the disk does not answer")
		}
	}
}

// act runs an action, unless it could not be recorded: budgets would not hold then.
// Undos always run. So does a cooperative action: it costs no budget, and refusing it
// would send its ladder on to a disruptive one.
func (m *Monitor) act(ctx context.Context, run func(context.Context, event.Action) event.Result, a event.Action, unrecorded error) {
	var result event.Result
	switch {
	case ctx.Err() != nil:
		return
	case unrecorded != nil && !a.Undo && !a.Name.Info().Cooperative:
		result = event.Result{Outcome: event.Refused, Detail: "it cannot be recorded: " + unrecorded.Error()}
	default:
		result = run(ctx, a)
	}
	// A step that was cut short has no result, and is taken again after the restart.
	if ctx.Err() == nil {
		_ = m.post(ctx, func() { m.policy.Finish(a.Ticket, result) })
	}
}

// StoreState is told that the store cannot be written or, with nil, that it can again.
func (m *Monitor) StoreState(err error) { m.Report(storeState(err)) }

func storeState(err error) event.Event {
	e := event.Event{Kind: event.StoreFailed, Code: "unwritable", Lasting: err != nil, Cleared: err == nil}
	if err != nil {
		e.Message = "the store cannot be written: " + err.Error()
	}
	return e
}
