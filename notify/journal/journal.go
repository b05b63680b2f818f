// Package journal writes incidents, events and rdmad's own log to journald, with
// native fields.
package journal

import (
	"context"
	"errors"
	"fmt"
	"strings"
	"syscall"
	"time"

	"github.com/cenkalti/backoff/v5"
	sd "github.com/coreos/go-systemd/v22/journal"

	"rdmad/event"
	"rdmad/internal/prose"
	"rdmad/notify/internal/describe"
	"rdmad/notify/internal/queue"
)

const (
	queueSize = 4096
	// maxValue bounds a field, in bytes, so that an entry fits one datagram.
	maxValue = 4096
	// retryInterval is the time between tries while journald's socket is gone.
	retryInterval = 250 * time.Millisecond
)

// An entry is one record of the journal.
type entry struct {
	message  string
	priority sd.Priority
	// kind is empty for rdmad's own log.
	kind   event.Kind
	fields describe.Fields
}

// A Journal writes behind its callers, so a stalled journald delays nothing.
type Journal struct {
	send func(message string, priority sd.Priority, fields map[string]string) error
	// queue holds functions that format an entry, so that callers do not wait for that.
	queue *queue.Queue[func() entry]
}

// New returns a writer to this host's journal.
func New() *Journal {
	return &Journal{send: sd.Send, queue: queue.New[func() entry](queueSize)}
}

// Attached reports whether the standard error goes to the journal, as a service's does.
func Attached() bool {
	attached, _ := sd.StderrIsJournalStream() // An error means that it does not.
	return attached
}

// Notify queues an incident's change. It never blocks.
func (j *Journal) Notify(change *event.Incident) {
	inc := *change
	j.queue.PushFault(inc.OfApplication(), func() entry {
		fields := describe.Incident(&inc)
		fields.Set("incident", inc.ID)
		fields.Set("change", string(inc.Change))
		fields.SetNumber("revision", inc.Revision)
		priority, label := priorityOf(inc.Severity), inc.Severity.String()
		if inc.Change == event.ChangeUpdated || inc.Change == event.ChangeResolved {
			priority, label = sd.PriNotice, string(inc.Change)
		}
		return entry{fmt.Sprintf("%s: %s: %s", label, inc.Kind, describe.Change(&inc)), priority, inc.Kind, fields}
	})
}

// NotifyEvent queues an event that belongs on record, such as an action's result
// or an operator's command. It never blocks.
func (j *Journal) NotifyEvent(happened *event.Event) {
	e := *happened
	j.queue.PushFault(e.OfApplication(), func() entry {
		return entry{fmt.Sprintf("%s: %s", e.Kind, e.Headline()), priorityOf(e.Severity), e.Kind, describe.Event(&e)}
	})
}

func priorityOf(severity event.Severity) sd.Priority {
	switch severity {
	case event.Critical:
		return sd.PriCrit
	case event.Warning:
		return sd.PriWarning
	}
	return sd.PriNotice
}

// Dropped counts the entries that did not reach the journal.
func (j *Journal) Dropped() uint64 { return j.queue.Dropped() }

// Run writes until ctx ends, and then gives what is left a second. It should
// outlive all that logs.
func (j *Journal) Run(ctx context.Context) error {
	j.queue.Run(ctx, func(render func() entry) error { return j.write(ctx, render()) }, loss)
	return nil
}

// write sends one entry, and waits for a journald that is being restarted.
func (j *Journal) write(ctx context.Context, e entry) error {
	fields := map[string]string{"SYSLOG_IDENTIFIER": "rdmad"}
	if e.kind != "" {
		fields["MESSAGE_ID"] = e.kind.MessageID()
	}
	for name, value := range e.fields {
		fields[fieldName(name)] = prose.Clip(value, maxValue)
	}
	_, err := backoff.Retry(ctx, func() (struct{}, error) {
		err := j.send(prose.Clip(e.message, maxValue), e.priority, fields)
		if err != nil && !errors.Is(err, syscall.ENOENT) && !errors.Is(err, syscall.ECONNREFUSED) {
			err = backoff.Permanent(err)
		}
		return struct{}{}, err
	}, backoff.WithBackOff(backoff.NewConstantBackOff(retryInterval)), backoff.WithMaxElapsedTime(0))
	return err
}

// fieldName turns a key into a name that journald accepts.
func fieldName(key string) string {
	const maxName = 64
	name := "RDMAD_" + strings.Map(func(r rune) rune {
		if ('A' <= r && r <= 'Z') || ('0' <= r && r <= '9') {
			return r
		}
		return '_'
	}, strings.ToUpper(key))
	return name[:min(len(name), maxName)]
}

func loss(count uint64) func() entry {
	return func() entry {
		return entry{
			message: fmt.Sprintf("%d entries were dropped while journald did not take them; ", count) +
				"rdmad events has the history",
			priority: sd.PriWarning,
			fields:   describe.Fields{"dropped": fmt.Sprint(count)},
		}
	}
}
