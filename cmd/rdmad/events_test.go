package main

import (
	"bytes"
	"context"
	"encoding/json"
	"os"
	"slices"
	"strings"
	"testing"
	"time"

	"github.com/google/go-cmp/cmp"

	"rdmad/event"
	"rdmad/internal/store"
)

// storeWith returns a folder with a store that holds the batch.
func storeWith(t *testing.T, batch *store.Batch) string {
	dir := t.TempDir()
	s, err := store.Open(dir, 1<<20)
	if err != nil {
		t.Fatal(err)
	}
	s.Commit(batch, nil)
	stopped, stop := context.WithCancel(t.Context())
	stop()
	if err := s.Run(stopped, func(error) {}); err != nil {
		t.Fatal(err)
	}
	return dir
}

func eventsIn(t *testing.T, dir string, flags ...string) string {
	t.Helper()
	var out bytes.Buffer
	args := append([]string{"events", "--config", os.DevNull, "--state-dir", dir, "--runtime-dir", dir}, flags...)
	if status := execute(t.Context(), args, nil, &out, &out); status != 0 {
		t.Fatalf("rdmad events %q exited with %d: %s", flags, status, &out)
	}
	return out.String()
}

func TestEventsSinceATimeGoByWhenTheyHappened(t *testing.T) {
	var batch store.Batch
	var lines []string
	for _, age := range []time.Duration{3 * time.Hour, 0} {
		e := event.Event{Kind: event.PortDown, Message: "a\n<b>"}
		e.Fill(time.Now().Add(-age))
		batch.LogEvent(&e)
		line, _ := json.Marshal(e)
		lines = append(lines, string(line)+"\n")
	}
	dir := storeWith(t, &batch)
	got := []string{eventsIn(t, dir, "--json"), eventsIn(t, dir, "--json", "--since=2h")}
	if diff := cmp.Diff([]string{lines[0] + lines[1], lines[1]}, got); diff != "" {
		t.Errorf("(-want +got):\n%s", diff)
	}
}

func TestEventsOfAJobComeWithTheirCause(t *testing.T) {
	now := time.Now()
	rank, port := event.Owner{PID: 5001, Comm: "train", Job: "4711"}, event.Subject{Device: "mlx5_0", Port: 1}
	events := []event.Event{
		{Kind: event.PortDown, Subject: port},
		{Kind: event.QPError, Subject: port, Owner: rank, Message: "the job's QP failed"},
		{Kind: event.QPError, Subject: port, Owner: event.Owner{PID: 6001, Job: "4712"}, Message: "another job's QP failed"},
		{Kind: event.TemperatureHigh, Subject: event.Subject{Device: "mlx5_2"}},
		{Kind: event.VerbsFailed, Owner: event.Owner{PID: 7001, Job: "4713"}, Message: "it could not register memory"},
	}
	var batch store.Batch
	for i := range events {
		events[i].Fill(now)
		batch.LogEvent(&events[i])
	}
	batch.LogIncident(&event.Incident{
		ID: "abc123", State: event.Resolved, Kind: event.PortDown, Subject: port, Advice: "Check the cable.",
		Processes: []event.Owner{rank}, Timeline: []event.Entry{events[0].Entry(), events[1].Entry()},
	})
	dir := storeWith(t, &batch)

	for job, c := range map[string]struct{ want, unwanted []string }{
		"4711": {[]string{"port.down ", "the job's QP failed", "Incident abc123", "Check the cable."}, []string{"another job", "overheating"}},
		"4713": {[]string{"could not register memory", "refused 1 call of job 4713"}, []string{"no RDMA fault"}},
		"9":    {[]string{"no RDMA fault that hit job 9"}, []string{"port"}},
	} {
		out := eventsIn(t, dir, "--job", job)
		for _, text := range append(c.want, c.unwanted...) {
			if strings.Contains(out, text) != slices.Contains(c.want, text) {
				t.Errorf("for job %s, %q is wrongly there or missing:\n%s", job, text, out)
			}
		}
	}
}

func TestJobIsHitByTheFaultsOfItsDevicesWhileItUsesThem(t *testing.T) {
	start := time.Now().Add(-24 * time.Hour)
	hour := func(n int) time.Time { return start.Add(time.Duration(n) * time.Hour) }
	var (
		rank    = event.Owner{PID: 5001, Job: "4711"}
		used    = event.Subject{Device: "mlx5_0", DeviceID: "0000:3b:00.0", Card: "0000:3b:00"}
		sibling = event.Subject{Device: "mlx5_1", DeviceID: "0000:3b:00.1", Card: "0000:3b:00"}
		other   = event.Subject{Device: "mlx5_2", DeviceID: "0000:5e:00.0", Card: "0000:5e:00"}
	)
	var batch store.Batch
	batch.LogEvent(&event.Event{Kind: event.JobAttached, Severity: event.Info, Time: hour(10), Subject: used, Owner: rank})
	batch.LogEvent(&event.Event{Kind: event.JobDetached, Severity: event.Info, Time: hour(14), Subject: used, Owner: rank})
	faults := []struct {
		message  string
		kind     event.Kind
		subject  event.Subject
		from, to int
		hits     bool
	}{
		{"on its card", event.FirmwareError, sibling, 11, 12, true},
		{"from before it began", event.PortDegraded, used, 1, 11, true},
		{"over before it began", event.FirmwareError, used, 1, 2, false},
		{"after it ended", event.FirmwareError, used, 15, 16, false},
		{"on a port that it did not use", event.PortDown, sibling, 11, 12, false},
		{"on another card", event.FirmwareError, other, 11, 12, false},
		{"of another process", event.QPError, used, 11, 12, false},
	}
	for _, f := range faults {
		// An incident that comes back keeps its id.
		batch.LogIncident(&event.Incident{
			ID: "abc123", State: event.Resolved, Kind: f.kind, Severity: event.Critical, Subject: f.subject,
			Message: f.message, Started: hour(f.from), Resolved: hour(f.to),
		})
	}
	out := eventsIn(t, storeWith(t, &batch), "--job", "4711")
	for _, f := range faults {
		if strings.Contains(out, f.message) != f.hits {
			t.Errorf("the fault %s is wrongly there or missing:\n%s", f.message, out)
		}
	}
}

func TestAJobsEventsComeOnceAndInOrder(t *testing.T) {
	start := time.Now().Add(-time.Hour)
	var batch store.Batch
	record := func(second float64, kind event.Kind, qpn uint32, message string) {
		e := event.Event{
			Kind: kind, Subject: event.Subject{Device: "mlx5_0"}, QP: event.QP{QPN: qpn}, Owner: event.Owner{PID: 5001, Job: "4711"},
			Message: message, Cleared: message == "recovered",
		}
		e.Fill(start.Add(time.Duration(second * float64(time.Second))))
		batch.LogEvent(&e)
	}
	record(1, event.QPError, 19, "failed")
	record(1.2, event.QPError, 20, "failed")
	record(1.3, event.QPError, 19, "failed") // A reading confirms it.
	record(2, event.JobAttached, 0, "began")
	record(2.1, event.QPError, 19, "recovered")
	record(2.2, event.QPError, 19, "failed")
	record(60, event.QPError, 19, "failed")    // The number is another connection's by now.
	record(2, event.JobDetached, 0, "stopped") // It was last seen then.
	dir := storeWith(t, &batch)

	for flag, want := range map[string]string{
		"--job=4711": "began failed failed recovered failed failed stopped",
		"--since=2h": "failed failed began recovered failed failed stopped",
	} {
		var messages []string
		for line := range strings.Lines(eventsIn(t, dir, flag)) {
			_, message, _ := strings.Cut(strings.TrimSpace(line), "mlx5_0: ")
			messages = append(messages, message)
		}
		if got := strings.Join(messages, " "); got != want {
			t.Errorf("%s gave %q, want %q", flag, got, want)
		}
	}
	if records := strings.Count(eventsIn(t, dir, "--job=4711", "--json"), "\n"); records != 8 {
		t.Errorf("programs get %d records of 8", records)
	}
}

func TestALateFailureDoesNotMoveTheStartOfAJobsNextStep(t *testing.T) {
	start := time.Now()
	at := func(seconds int, kind event.Kind) event.Event {
		return event.Event{
			Time: start.Add(time.Duration(seconds) * time.Second), Kind: kind,
			Subject: event.Subject{Device: "mlx5_0"}, Owner: event.Owner{Job: "4711"},
		}
	}
	story := []event.Event{
		at(0, event.JobAttached), at(10, event.JobDetached), at(11, event.QPError),
		at(3599, event.QPError), at(3600, event.JobAttached),
	}
	(&job{id: "4711"}).widenUses(story)
	if began := story[4].Time.Sub(start); began != 3599*time.Second {
		t.Errorf("the second use began after %v", began)
	}
}

func TestEventsShowTheKernelsWords(t *testing.T) {
	var batch store.Batch
	batch.LogEvent(&event.Event{Kind: event.DriverMessage, Severity: event.Info, Time: time.Now(), Log: "mlx5_core: a\x1b"})
	if out := eventsIn(t, storeWith(t, &batch)); !strings.Contains(out, `> mlx5_core: a\x1b`) {
		t.Errorf("got:\n%s", out)
	}
}
