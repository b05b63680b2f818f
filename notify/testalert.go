package notify

import (
	"context"
	"crypto/rand"
	"fmt"
	"net/http"
	"slices"
	"strings"
	"time"

	"rdmad/event"
	"rdmad/notify/internal/outbox"
	"rdmad/notify/internal/receiver"
)

// An Answer is what a receiver said to one message of a test. It holds no secret.
type Answer struct {
	Receiver string `json:"receiver"`
	// Action is fired or resolved.
	Action event.Change `json:"action"`
	// Status is 0 if the receiver said nothing.
	Status int    `json:"status,omitempty"`
	Body   string `json:"body,omitempty"`
	Error  string `json:"error,omitempty"`
}

func (a Answer) String() string {
	if a.Error != "" {
		return fmt.Sprintf("%s: %s: not delivered: %s", a.Receiver, a.Action, a.Error)
	}
	text := fmt.Sprintf("%s: %s: HTTP %d %s %s", a.Receiver, a.Action, a.Status, http.StatusText(a.Status), a.Body)
	return strings.TrimSpace(text)
}

// Test sends an alert that is marked as a test to each address of the named
// receiver, whatever its condition, and then resolves it. An Alertmanager's is left
// to expire, or it would be over before it is routed. Test needs no daemon, and
// tries each message once. It returns the answers even with an error.
func Test(ctx context.Context, settings Settings, name string) ([]Answer, error) {
	return sendTest(ctx, settings, name, nil)
}

func sendTest(ctx context.Context, settings Settings, name string, transport http.RoundTripper) ([]Answer, error) {
	i := slices.IndexFunc(settings.Receivers, func(c Config) bool { return c.Name == name })
	if i < 0 {
		return nil, fmt.Errorf("there is no receiver %q; use the name of a [[notifier]] in the configuration", name)
	}
	settings.Receivers = settings.Receivers[i : i+1]
	routes, err := settings.readableRoutes(transport)
	if err != nil {
		return nil, err
	}

	info, now := event.NotifyTest.Info(), time.Now()
	firing := receiver.Message{Node: settings.Node, Labels: settings.Labels, Incident: event.Incident{
		ID: "test-" + strings.ToLower(rand.Text()[:8]), State: event.Firing, Change: event.ChangeFired, Revision: 1,
		Kind: info.Kind, Severity: info.Severity, Scope: info.Scope, Message: info.Title, Advice: info.Meaning,
		Started: now, Updated: now,
	}}
	resolved := firing
	resolved.Incident = *outbox.Resolved(&firing.Incident, "the test is over", now)

	var answers []Answer
	send := func(r *route, m *receiver.Message) (delivered bool) {
		said, failure := r.receiver.Send(ctx, m)
		answer := Answer{Receiver: r.id(), Action: m.Change, Status: said.Status, Body: said.Body}
		if failure != nil {
			answer.Error = failure.Error()
			err = fmt.Errorf("%s did not take the test: %w", r.id(), failure)
		}
		answers = append(answers, answer)
		return failure == nil
	}
	for _, r := range routes {
		if send(r, &firing) && !r.rules.Lease {
			time.Sleep(r.pace)
			send(r, &resolved)
		}
	}
	return answers, err
}
