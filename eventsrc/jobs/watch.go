package jobs

import (
	"context"
	"encoding/json"
	"maps"
	"slices"
	"time"

	"rdmad/event"
	"rdmad/eventsrc"
	"rdmad/internal/kernel/nldev"
	"rdmad/inventory"
)

// A use is one job's use of one device.
type use struct {
	Subject  event.Subject `json:"subject"`
	Owner    event.Owner   `json:"owner"`
	LastSeen time.Time     `json:"-"`
	// Attached is set between the use's two events.
	Attached    bool `json:"attached"`
	Attachments int  `json:"attachments"`
}

type useKey struct{ deviceID, job string }

type pdKey struct{ device, number uint32 }

// A watch is one run of the source.
type watch struct {
	*Source
	sink eventsrc.Sink
	uses map[useKey]*use
	// owners holds the owner of each PD in use. It spares reading /proc at each poll,
	// and outlasts the thread that made the PD.
	owners map[pdKey]event.Owner
	// events holds what the present poll has found.
	events []event.Event
}

func newWatch(s *Source, sink eventsrc.Sink) *watch {
	w := &watch{Source: s, sink: sink, uses: map[useKey]*use{}}
	var stored []use
	_ = json.Unmarshal(sink.Recall(usesKey), &stored) // With none, running jobs attach again.
	for _, u := range stored {
		u.LastSeen = time.Now().Add(-pollGap) // For all that is known, it ran until now.
		w.uses[useKey{u.Subject.DeviceID, u.Owner.Job}] = &u
	}
	return w
}

func (w *watch) poll(ctx context.Context) {
	var conn nldev.Conn
	defer conn.Close() // A socket that is kept would stop ib_core from being unloaded.
	hinted := w.takeHints()
	now := time.Now()
	owners := map[pdKey]event.Owner{}
	// listed holds the IDs of the devices whose users are known.
	listed := map[string]bool{}
	for _, d := range w.inv.View().Devices {
		for key, h := range hinted {
			if key.device == d.Index {
				w.see(&d, h.owner, h.at)
			}
		}
		err := w.listPDs(&conn, ctx, d.Index, func(pd nldev.PD) {
			if pd.Users == 0 || pd.Kernel != "" {
				return
			}
			key := pdKey{d.Index, pd.Number}
			owner, known := w.owners[key]
			if !known && pd.TID != 0 {
				owner = w.ownerOf(pd.TID)
			}
			owners[key] = owner
			w.see(&d, owner, now)
		})
		listed[d.ID] = err == nil // A device that is being removed refuses.
	}
	if ctx.Err() != nil {
		return
	}
	w.owners = owners
	w.detachUnseen(now, listed)
	if len(w.events) > 0 {
		w.sink.Emit(w.events...)
		w.events = nil
		w.save()
	}
}

// see records that owner used d at a time.
func (w *watch) see(d *inventory.Device, owner event.Owner, at time.Time) {
	key := useKey{d.ID, owner.Job}
	u := w.uses[key]
	if u == nil {
		if owner.Job == "" || len(w.uses) >= maxUses {
			return
		}
		u = &use{}
		w.uses[key] = u
	}
	u.LastSeen = at
	if u.Attached {
		return
	}
	u.Subject, u.Owner = d.Subject(0), owner
	u.Attached = true
	u.Attachments++
	w.report(event.JobAttached, u, " began to use the device")
}

// detachUnseen ends the uses that the poll at now has not seen.
func (w *watch) detachUnseen(now time.Time, listed map[string]bool) {
	for key, u := range w.uses {
		away := now.Sub(u.LastSeen)
		lingers := u.Attachments >= maxAttachments && away < linger
		if u.Attached && away > 0 && !lingers {
			if !listed[key.deviceID] && away < idleInterval {
				u.LastSeen = now // The device has gone from under the job, and its fault is yet to come.
			}
			u.Attached = false
			w.report(event.JobDetached, u, " stopped using the device")
		}
		if away >= linger {
			delete(w.uses, key)
		}
	}
}

func (w *watch) report(kind event.Kind, u *use, what string) {
	w.events = append(w.events, event.Event{
		Kind: kind, Time: u.LastSeen, Subject: u.Subject, Owner: u.Owner, Message: u.Owner.Who() + what,
	})
}

func (w *watch) save() {
	attached := slices.DeleteFunc(slices.Collect(maps.Values(w.uses)), func(u *use) bool { return !u.Attached })
	data, _ := json.Marshal(attached) // It holds only text and whole numbers.
	w.sink.Remember(usesKey, data)
}
