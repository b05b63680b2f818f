package monitor

import (
	"context"
	"crypto/rand"
	"errors"
	"fmt"
	"slices"
	"strings"
	"time"

	"rdmad/event"
	"rdmad/policy"
)

// maxSuppressions bounds the silences that are in force at once.
const maxSuppressions = 100

// Suppress puts a silence, a pause or maintenance in force, and returns it with its id.
// A pause or maintenance replaces the one before it.
func (m *Monitor) Suppress(ctx context.Context, s policy.Suppression) (policy.Suppression, error) {
	if err := checkSuppression(&s); err != nil {
		return s, err
	}
	s.ID = string(s.Type)
	if s.Type == policy.Silence {
		s.ID = strings.ToLower(rand.Text()[:8])
	}
	set := s // The loop may still write to it after a command that failed.
	if err := m.command(ctx, func() (event.Event, error) { return m.setSuppression(&set) }); err != nil {
		return s, err
	}
	if set.Type == policy.Maintenance {
		return set, m.awaitRelease(ctx)
	}
	return set, nil
}

func checkSuppression(s *policy.Suppression) error {
	endless := s.Type == policy.Pause && s.Until.IsZero()
	switch {
	case !slices.Contains([]policy.SuppressionType{policy.Silence, policy.Pause, policy.Maintenance}, s.Type):
		return fmt.Errorf("%q is neither silence, pause nor maintenance", s.Type)
	case !endless && !s.Until.After(time.Now()):
		return fmt.Errorf("a %s needs an end in the future", s.Type)
	}
	return s.When.CheckForIncidents()
}

// setSuppression gives the policy a suppression, and returns the event that records the command.
// It completes the id of s's incident.
func (m *Monitor) setSuppression(s *policy.Suppression) (event.Event, error) {
	if err := m.cfg.Policy.Rules.CheckKinds(s.When); err != nil {
		return event.Event{}, err
	}
	if s.Incident != "" {
		inc, err := m.find(s.Incident)
		if err != nil {
			return event.Event{}, err
		}
		s.Incident = inc.ID
	}
	if s.Type == policy.Silence && len(m.policy.Suppressions()) >= maxSuppressions {
		return event.Event{}, fmt.Errorf("%d silences are in force, which is the limit; end some", maxSuppressions)
	}
	m.policy.Suppress(*s)
	until := "further notice"
	if !s.Until.IsZero() {
		until = s.Until.Format(time.RFC3339)
	}
	message := fmt.Sprintf("an operator ordered %s until %s", s.Type, until)
	return event.Event{Kind: event.OperatorCommand, Code: s.ID, Message: withReason(message, s.Reason)}, nil
}

// releaseTimeout is how long maintenance waits for the sources to let go.
const releaseTimeout = 20 * time.Second

// awaitRelease waits until the sources have let go of their contexts and probes.
func (m *Monitor) awaitRelease(ctx context.Context) error {
	for start := time.Now(); time.Since(start) < releaseTimeout; time.Sleep(10 * time.Millisecond) {
		holding, err := ask(ctx, m, func() bool {
			registered := slices.ContainsFunc(m.sources.status, func(source event.SourceStatus) bool {
				return source.State != event.Paused
			})
			return m.policy.InMaintenance() && (registered || m.running.Load() > 0)
		})
		if err != nil || !holding {
			return err
		}
	}
	return errors.New("maintenance is in force, but a source is stuck in a driver and may still hold it; " +
		"try again, or stop rdmad")
}

// Release ends the suppression with that id.
func (m *Monitor) Release(ctx context.Context, id string) error {
	return m.command(ctx, func() (event.Event, error) {
		if !m.policy.EndSuppression(id) {
			return event.Event{}, errors.New("nothing is in force as " + id + "; rdmad status lists what is")
		}
		return event.Event{Kind: event.OperatorCommand, Code: id, Message: "an operator ended the suppression " + id}, nil
	})
}
