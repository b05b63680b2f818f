package store

import (
	"bytes"
	"context"
	"encoding/json"
	"errors"
	"math/rand/v2"
	"os"
	"path/filepath"
	"slices"
	"strconv"
	"strings"
	"testing"
	"time"

	"go.etcd.io/bbolt"

	"rdmad/event"
)

// start runs a store until stop is called, or the test ends.
func start(t *testing.T, dir string, historyBytes int) (s *Store, stop func()) {
	t.Helper()
	s, err := Open(dir, historyBytes)
	if err != nil {
		t.Fatal(err)
	}
	ctx, cancel := context.WithCancel(t.Context())
	done := make(chan struct{})
	go func() {
		defer close(done)
		_ = s.Run(ctx, func(error) {})
	}()
	stop = func() {
		cancel()
		<-done
	}
	t.Cleanup(stop)
	return s, stop
}

func commit(s *Store, key string, messages ...string) error {
	var b Batch
	b.Put(Policy, key, []byte("value"))
	for _, m := range messages {
		b.LogEvent(&event.Event{Kind: event.PortDown, Message: m})
	}
	done := make(chan error, 1)
	s.Commit(&b, func(err error) { done <- err })
	return <-done
}

func history(t *testing.T, s *Store, after Position) (messages []string) {
	t.Helper()
	for r, err := range s.Events(after) {
		var e event.Event
		if err := errors.Join(err, json.Unmarshal(r.JSON, &e)); err != nil {
			t.Fatal(err)
		}
		messages = append(messages, e.Message)
	}
	return messages
}

func numbers(from, n int) (list []string) {
	for i := range n {
		list = append(list, strconv.Itoa(from+i))
	}
	return list
}

func TestStateAndHistoryOutlastARestart(t *testing.T) {
	dir := t.TempDir()
	s, stop := start(t, dir, 1<<20)
	if err := errors.Join(commit(s, "kept", "a"), commit(s, "dropped")); err != nil {
		t.Fatal(err)
	}
	between := At(time.Now())
	var last Batch
	last.Delete(Policy, "dropped")
	last.LogEvent(&event.Event{Message: "b"})
	s.Commit(&last, nil)
	stop()

	s, _ = start(t, dir, 1<<20)
	if state := s.Load(Policy); len(state) != 1 || string(state["kept"]) != "value" {
		t.Errorf("the state is %s", state)
	}
	if all, late := strings.Join(history(t, s, 0), ""), strings.Join(history(t, s, between), ""); all != "ab" || late != "b" {
		t.Errorf("the history is %q, and its late part %q", all, late)
	}
}

func TestFileStaysBounded(t *testing.T) {
	const limit, batches, each = 256 << 10, 100, 500
	dir := t.TempDir()
	s, _ := start(t, dir, limit)
	for i := range batches {
		if err := commit(s, "key", numbers(i*each, each)...); err != nil {
			t.Fatal(err)
		}
	}
	kept := history(t, s, 0)
	if want := numbers(batches*each-len(kept), len(kept)); len(kept) < 1000 || strings.Join(kept, " ") != strings.Join(want, " ") {
		t.Errorf("the history is not the %d newest events in order", len(kept))
	}
	info, err := os.Stat(filepath.Join(dir, FileName))
	if err != nil {
		t.Fatal(err)
	}
	if info.Size() > 4*limit {
		t.Errorf("the file has %d bytes", info.Size())
	}
}

func TestWritesWaitInMemoryWhileTheDiskFails(t *testing.T) {
	obstacle := filepath.Join(t.TempDir(), "state")
	if err := os.WriteFile(obstacle, nil, 0o600); err != nil {
		t.Fatal(err)
	}
	s, stop := start(t, obstacle, 1<<20)
	if err := commit(s, "early", "a"); err == nil {
		t.Fatal("a commit succeeded with no folder")
	}
	if got := history(t, s, 0); len(got) != 1 {
		t.Errorf("the history is %q meanwhile", got)
	}
	if err := errors.Join(os.Remove(obstacle), commit(s, "late", "b")); err != nil {
		t.Fatal(err)
	}
	stop()
	s, _ = start(t, obstacle, 1<<20)
	if state, got := s.Load(Policy), history(t, s, 0); len(state) != 2 || len(got) != 2 {
		t.Errorf("the disk has %s and %q", state, got)
	}
}

func TestDamagedFileIsKeptAndReplaced(t *testing.T) {
	garble := func(b []byte) { _, _ = rand.NewChaCha8([32]byte{1}).Read(b) }
	page := os.Getpagesize()
	for name, damage := range map[string]func([]byte) []byte{
		"garbage":       func(b []byte) []byte { garble(b); return b },
		"garbled pages": func(b []byte) []byte { garble(b[2*page:]); return b },
		"zeroed pages":  func(b []byte) []byte { clear(b[2*page:]); return b },
		"cut short":     func(b []byte) []byte { return b[:3*page] },
		"a few bytes":   func(b []byte) []byte { return b[:10] },
	} {
		t.Run(name, func(t *testing.T) {
			dir := t.TempDir()
			path := filepath.Join(dir, FileName)
			s, stop := start(t, dir, 1<<20)
			err := commit(s, "key", numbers(0, 1000)...)
			stop()
			content, readErr := os.ReadFile(path)
			content = damage(content)
			if err := errors.Join(err, readErr, os.WriteFile(path, content, 0o600)); err != nil {
				t.Fatal(err)
			}

			s, _ = start(t, dir, 1<<20)
			if err := commit(s, "key", "new"); err != nil || s.Damage() == nil {
				t.Fatalf("the commit gave %v, and the damage is %v", err, s.Damage())
			}
			kept, _ := filepath.Glob(path + ".damaged-*")
			if len(kept) != 1 {
				t.Fatalf("the kept files are %q", kept)
			}
			if got, err := os.ReadFile(kept[0]); err != nil || !bytes.Equal(got, content) {
				t.Errorf("the damaged file was changed (%v)", err)
			}
		})
	}
}

func TestFileThatIsNotOursToWriteIsLeftAlone(t *testing.T) {
	dir := t.TempDir()
	s, stop := start(t, dir, 1<<20)
	if _, err := Open(dir, 1<<20); !errors.Is(err, ErrLocked) {
		t.Errorf("a second Open gave %v", err)
	}
	if err := s.file().Update(func(tx *bbolt.Tx) error { return put(tx.Bucket([]byte(meta)), versionKey, []byte("2")) }); err != nil {
		t.Fatal(err)
	}
	stop()
	if _, err := Open(dir, 1<<20); !errors.Is(err, errNewer) {
		t.Errorf("opening a later format gave %v", err)
	}
}

// flood commits what a program that keeps crashing leaves in the history.
func flood(s *Store, crashes int) {
	owner := event.Owner{PID: 7}
	for range crashes {
		var b Batch
		b.LogEvent(&event.Event{Kind: event.QPError, Scope: event.ScopeFabric, Message: "crash", Owner: owner})
		b.LogEvent(&event.Event{Kind: event.ActionWithheld, Message: "crash", Owner: owner})
		b.LogIncident(&event.Incident{Kind: event.QPError, Scope: event.ScopeApplication, Owner: owner})
		s.Commit(&b, nil)
	}
}

func TestApplicationsDoNotDisplaceTheNodesHistory(t *testing.T) {
	for _, diskFails := range []bool{false, true} {
		dir := filepath.Join(t.TempDir(), "state")
		if diskFails {
			if err := os.WriteFile(dir, nil, 0o600); err != nil {
				t.Fatal(err)
			}
		}
		s, _ := start(t, dir, 64<<10)
		var b Batch
		b.LogEvent(&event.Event{Kind: event.TemperatureHigh, Message: "first"})
		// An incident that has resolved leaves the node healthy.
		b.LogIncident(&event.Incident{ID: "hot", Kind: event.TemperatureHigh, Scope: event.ScopeNode, NodeHealth: event.Healthy})
		s.Commit(&b, nil)
		flood(s, 3000)
		if err := commit(s, "key", "last"); (err != nil) != diskFails {
			t.Fatalf("the commit gave %v", err)
		}

		events := history(t, s, 0)
		if got := slices.Compact(slices.Clone(events)); !slices.Equal(got, []string{"first", "crash", "last"}) || len(events) > 5000 {
			t.Errorf("the history has %d events, in runs of %q", len(events), got)
		}
		var oldest []byte
		for record := range s.Incidents(0) {
			oldest = bytes.Clone(record.JSON)
			break
		}
		if !bytes.Contains(oldest, []byte(`"hot"`)) {
			t.Errorf("the oldest incident is %q", oldest)
		}
	}
}

func TestLogsAreReadAsOneHistory(t *testing.T) {
	s, _ := start(t, t.TempDir(), 1<<20)
	want := numbers(0, 5*pageSize)
	var b Batch
	for i, message := range want {
		kind := event.QPError
		if i%7 == 0 || i > 3*pageSize {
			kind = event.PortDown
		}
		b.LogEvent(&event.Event{Kind: kind, Message: message})
	}
	s.Commit(&b, nil)
	early := history(t, s, 0)
	if err := commit(s, "key"); err != nil {
		t.Fatal(err)
	}
	if stored := history(t, s, 0); !slices.Equal(early, want) || !slices.Equal(stored, want) {
		t.Errorf("the history is %q, and once on disk %q", early, stored)
	}
}

// The first release wrote format 1 with no logs for applications.
func TestAFileWithoutApplicationLogsOpensWhole(t *testing.T) {
	dir := t.TempDir()
	db, err := bbolt.Open(filepath.Join(dir, FileName), 0o600, nil)
	if err != nil {
		t.Fatal(err)
	}
	const old = `{"kind":"qp.error","message":"old","pid":7}`
	err = db.Update(func(tx *bbolt.Tx) error {
		for name, values := range map[string]map[string]string{
			"meta":   {"version": "1", "events.bytes": strconv.Itoa(len(old))},
			"events": {string(Position(1).key()): old},
			"policy": {"key": "value"}, "sources": nil, "outbox": nil, "incidents": nil,
		} {
			bucket, err := tx.CreateBucket([]byte(name))
			for key, value := range values {
				err = errors.Join(err, put(bucket, key, []byte(value)))
			}
			if err != nil {
				return err
			}
		}
		return nil
	})
	if err := errors.Join(err, db.Close()); err != nil {
		t.Fatal(err)
	}

	s, stop := start(t, dir, 1<<20)
	flood(s, 1)
	stop()
	s, err = OpenReadOnly(dir)
	if err != nil {
		t.Fatal(err)
	}
	defer s.Close()
	if got := history(t, s, 0); !slices.Equal(got, []string{"old", "crash", "crash"}) || len(s.Load(Policy)) != 1 {
		t.Errorf("the history is %q, or the state is lost", got)
	}
}
