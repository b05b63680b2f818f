package main

import (
	"cmp"
	"context"
	"encoding/json"
	"errors"
	"iter"
	"time"

	"rdmad/daemon/control"
	"rdmad/event"
	"rdmad/internal/store"
)

// pastEvents yields the JSON of each event recorded since a time: from the daemon, or
// from its store if it is not running.
func (a *app) pastEvents(ctx context.Context, since time.Time, follow bool) iter.Seq2[[]byte, error] {
	if follow {
		return a.daemon().Events(ctx, since, true)
	}
	return a.orStored(a.daemon().Events(ctx, since, false), (*store.Store).Events, since)
}

// pastIncidents yields the incidents since a time. A store alone has only the resolved ones.
func (a *app) pastIncidents(ctx context.Context, since time.Time) iter.Seq2[event.Incident, error] {
	return decoded[event.Incident](a.orStored(a.daemon().Incidents(ctx, since), (*store.Store).Incidents, since))
}

// decoded yields the values that a history's records encode.
func decoded[T any](records iter.Seq2[[]byte, error]) iter.Seq2[T, error] {
	return func(yield func(T, error) bool) {
		for text, err := range records {
			var value T
			if err = cmp.Or(err, json.Unmarshal(text, &value)); !yield(value, err) {
				return
			}
		}
	}
}

// A storedLog reads one of the store's histories.
type storedLog func(*store.Store, store.Position) iter.Seq2[store.Record, error]

func (a *app) orStored(live iter.Seq2[[]byte, error], log storedLog, since time.Time) iter.Seq2[[]byte, error] {
	return func(yield func([]byte, error) bool) {
		for text, err := range live {
			if errors.Is(err, control.ErrNotRunning) {
				if texts, err := log.read(a.folders().StateDir, since); err == nil {
					for _, text := range texts {
						if !yield(text, nil) {
							break
						}
					}
					return
				}
			}
			if !yield(text, err) {
				return
			}
		}
	}
}

// read reads all at once, since the daemon cannot start while the file is open.
func (log storedLog) read(dir string, since time.Time) (texts [][]byte, err error) {
	s, err := store.OpenReadOnly(dir)
	if err != nil {
		return nil, err
	}
	defer s.Close()
	for record, err := range log(s, store.At(since)) {
		if err != nil {
			return nil, err
		}
		texts = append(texts, record.JSON)
	}
	return texts, nil
}
