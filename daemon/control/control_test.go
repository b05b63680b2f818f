package control

import (
	"bufio"
	"context"
	"encoding/json"
	"errors"
	"fmt"
	"iter"
	"net/http"
	"net/http/httptest"
	"strings"
	"testing"
	"time"

	"github.com/google/go-cmp/cmp"

	"rdmad/event"
	"rdmad/eventsrc/peers"
	"rdmad/eventsrc/qps"
	"rdmad/internal/qp"
	"rdmad/monitor"
	"rdmad/peer"
	"rdmad/policy"
	"rdmad/remedy/protect"
)

// A fake is a daemon with one event, one incident, and a store that then fails.
type fake struct{ commands []string }

var incident = event.Incident{ID: "abc", Evidence: &event.Evidence{Log: []string{"private"}}, Timeline: []event.Entry{{Message: "public", Log: "private"}}}

func (f *fake) Status(context.Context) (*monitor.Status, error) {
	return &monitor.Status{Health: event.Degraded, Incidents: []event.Incident{incident}}, nil
}

func (f *fake) NodeStatus(context.Context) (*monitor.Status, error) {
	return &monitor.Status{Health: event.Unhealthy, Incidents: []event.Incident{incident}}, nil
}

func (f *fake) Events(context.Context, time.Time, bool, func()) iter.Seq2[[]byte, error] {
	return func(yield func([]byte, error) bool) {
		_ = yield([]byte(`{"log":"private"}`), nil) && yield(nil, errors.New("bad\npage"))
	}
}

func (f *fake) Incidents(context.Context, time.Time) iter.Seq2[[]byte, error] {
	return func(yield func([]byte, error) bool) { yield(json.Marshal(incident)) }
}

func (f *fake) QPs(_ context.Context, device uint32) (qps.Snapshot, error) {
	return qps.Snapshot{QPs: []qp.Info{{QPN: device, Traits: qp.DEVX}}}, nil
}

func (*fake) Protections(uint32) map[uint32]protect.Protection { return nil }

func (*fake) Ping(_ context.Context, request peer.PingRequest, root bool) ([]peer.PingResult, error) {
	if request.Count == 0 {
		return nil, peers.ErrNotRunning
	}
	return []peer.PingResult{{Peer: fmt.Sprint(request.Targets[0].Name, " ", root)}}, nil
}

func (f *fake) record(words ...string) error {
	f.commands = append(f.commands, strings.Join(words, " "))
	return nil
}

func (f *fake) Ack(_ context.Context, id, reason string) error { return f.record("ack", id, reason) }
func (f *fake) Resolve(context.Context, string, string) error  { return errors.New("no such incident") }
func (f *fake) Forget(_ context.Context, device string) error  { return f.record("forget", device) }
func (f *fake) Release(_ context.Context, id string) error     { return f.record("release", id) }

func (f *fake) Suppress(_ context.Context, h policy.Suppression) (policy.Suppression, error) {
	return h, f.record("hold", string(h.Type))
}

func TestClientAndServerAgree(t *testing.T) {
	ctx := t.Context()
	daemon := &fake{}
	client := Client{RuntimeDir: t.TempDir()}
	if _, err := client.Status(ctx); !errors.Is(err, ErrNotRunning) {
		t.Errorf("with no daemon, Status gave %v", err)
	}
	l, err := Listen(client.RuntimeDir)
	if err != nil {
		t.Fatal(err)
	}
	done := make(chan error)
	go func() { done <- Serve(ctx, l, daemon) }()
	t.Cleanup(func() {
		if err := <-done; err != nil {
			t.Errorf("Serve gave %v", err)
		}
	})
	if _, err := client.Ping(ctx, peer.PingRequest{}); !errors.Is(err, peers.ErrNotRunning) {
		t.Errorf("Ping gave %v", err)
	}
	if got, err := client.QPs(ctx, 7); err != nil || len(got.QPs) != 1 || got.QPs[0] != (qp.Info{QPN: 7, Traits: qp.DEVX}) {
		t.Errorf("QPs gave %+v and %v", got, err)
	}
	if _, err := Listen(client.RuntimeDir); err == nil || !strings.Contains(err.Error(), "already running") {
		t.Errorf("a second Listen gave %v", err)
	}

	if status, err := client.Status(ctx); err != nil || !cmp.Equal(status.Incidents, []event.Incident{incident}) {
		t.Errorf("Status gave %+v and %v", status, err)
	}
	if status, err := client.NodeStatus(ctx); err != nil || status.Health != event.Unhealthy {
		t.Errorf("NodeStatus gave %+v and %v", status, err)
	}
	var got []string
	for text, err := range client.Events(ctx, time.Time{}, false) {
		got = append(got, string(text))
		if err != nil {
			got = append(got, err.Error())
		}
	}
	if diff := cmp.Diff([]string{`{"log":"private"}`, "", `bad\npage`}, got); diff != "" {
		t.Errorf("events (-want +got):\n%s", diff)
	}
	if err := client.Command(ctx, Resolve, "x", ""); err == nil || err.Error() != "no such incident" {
		t.Errorf("a refused command gave %v", err)
	}
	if err := client.Command(ctx, Ack, "abc", "mine"); err != nil || !cmp.Equal(daemon.commands, []string{"ack abc mine"}) {
		t.Errorf("Command gave %v, and the daemon got %q", err, daemon.commands)
	}
}

func request(d Daemon, privileged bool, method, path, body string) *httptest.ResponseRecorder {
	w := httptest.NewRecorder()
	ctx := context.WithValue(context.Background(), privilegeKey{}, privileged)
	handler(d).ServeHTTP(w, httptest.NewRequestWithContext(ctx, method, "/v1/"+path, strings.NewReader(body)))
	return w
}

func TestOrdinaryUsersReadWithoutTheKernelLogAndCannotCommand(t *testing.T) {
	daemon := &fake{}
	for _, path := range []string{"status?", "status?node&", "events?", "events?follow&", "incidents?"} {
		for _, root := range []bool{false, true} {
			w := request(daemon, root, http.MethodGet, path+"since=2027-01-02T00:00:00Z", "")
			if w.Code != http.StatusOK || strings.Contains(w.Body.String(), "private") != root {
				t.Errorf("%s, as root: %t, gave %d: %s", path, root, w.Code, w.Body)
			}
		}
	}
	if incident.Timeline[0].Log == "" {
		t.Error("the daemon's own copy was changed")
	}
	for _, path := range []string{"ack", "resolve", "forget", "release", "hold"} {
		if w := request(daemon, false, http.MethodPost, path, "{}"); w.Code != http.StatusForbidden || len(daemon.commands) > 0 {
			t.Errorf("%s gave %d", path, w.Code)
		}
	}
}

func TestOneUserCannotTakeAllConnections(t *testing.T) {
	l := &listener{open: map[uint32]int{}}
	for range maxPerUser {
		l.admit(1000)
	}
	if l.admit(1000) || !l.admit(1001) {
		t.Errorf("the counts are %v", l.open)
	}
	l.release(1000)
	if !l.admit(1000) {
		t.Errorf("after a release, the counts are %v", l.open)
	}
}

func FuzzCommand(f *testing.F) {
	f.Add(`{"type":"silence","when":"kind == \"qp.error\"","until":"2027-01-02T00:00:00Z"}`)
	f.Add(`{"reason":"` + strings.Repeat("x", maxRequest) + `"}`)
	f.Add(strings.Repeat("[", maxRequest))
	f.Fuzz(func(t *testing.T, body string) {
		daemon := &fake{}
		w := request(daemon, true, http.MethodPost, "hold", body)
		if accepted := w.Code == http.StatusOK; accepted != (len(daemon.commands) == 1) || w.Body.Len() > 8*maxRequest {
			t.Errorf("the answer is %d with %d bytes, and the commands are %q", w.Code, w.Body.Len(), daemon.commands)
		}
	})
}

func TestOrdinaryUsersMayPingAsSuch(t *testing.T) {
	w := request(&fake{}, false, http.MethodPost, "ping", `{"count": 1, "targets": [{"name": "node7"}]}`)
	if !strings.Contains(w.Body.String(), `"node7 false"`) {
		t.Errorf("got %d: %s", w.Code, w.Body)
	}
}

func TestALineMayOutgrowTheBuffer(t *testing.T) {
	want := []string{"short\n", strings.Repeat("0123456789", 5) + "\n", "last\n"}
	r := bufio.NewReaderSize(strings.NewReader(strings.Join(want, "")), 16)
	for _, line := range want {
		if got, err := readLine(r); string(got) != line || err != nil {
			t.Errorf("got %q and %v, want %q", got, err, line)
		}
	}
}
