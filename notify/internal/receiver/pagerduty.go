package receiver

import (
	"context"
	"errors"
	"fmt"
	"time"

	"rdmad/event"
	"rdmad/internal/prose"
	"rdmad/notify/internal/describe"
)

// PagerDutyURL is the Events API v2 of PagerDuty's US region.
const PagerDutyURL = "https://events.pagerduty.com/v2/enqueue"

// PagerDutyPace is the least time between two requests.
const PagerDutyPace = 500 * time.Millisecond

const (
	maxPagerDutyKey     = 255
	maxPagerDutySummary = 1024
	maxPagerDutyDetail  = 4096
	// pagerDutyThrottle is the wait after a 429 that names none. The limit is per
	// routing key, so the whole fleet shares it.
	pagerDutyThrottle = time.Minute
)

// PagerDuty sends events to one service.
type PagerDuty struct {
	Endpoint
	RoutingKey string
}

type pagerDutyEvent struct {
	RoutingKey string            `json:"routing_key"`
	Action     string            `json:"event_action"`
	DedupKey   string            `json:"dedup_key"`
	Client     string            `json:"client"`
	Payload    *pagerDutyPayload `json:"payload,omitempty"`
	Links      []pagerDutyLink   `json:"links,omitempty"`
}

type pagerDutyLink struct {
	Address string `json:"href"`
	Text    string `json:"text"`
}

type pagerDutyPayload struct {
	Summary   string          `json:"summary"`
	Source    string          `json:"source"`
	Severity  event.Severity  `json:"severity"`
	Timestamp time.Time       `json:"timestamp"`
	Component string          `json:"component,omitempty"`
	Group     event.Scope     `json:"group"`
	Class     event.Kind      `json:"class"`
	Details   describe.Fields `json:"custom_details"`
}

// Send implements [Receiver]. Each of an incident's alerts has its own dedup_key, since
// a trigger under a key that is open pages nobody.
func (p *PagerDuty) Send(ctx context.Context, m *Message) (answer Answer, err error) {
	for i, e := range p.events(m) {
		if i > 0 {
			select {
			case <-time.After(PagerDutyPace):
			case <-ctx.Done():
			}
		}
		answer, err = p.postJSON(ctx, e)
		if err != nil {
			break
		}
	}
	if failure, ok := errors.AsType[*Failure](err); ok && failure.Class == Throttled && failure.RetryAfter == 0 {
		failure.RetryAfter = pagerDutyThrottle
	}
	return answer, err
}

// events returns the requests that m takes.
func (p *PagerDuty) events(m *Message) []pagerDutyEvent {
	switch {
	case m.State == event.Resolved:
		return p.forEachAlert(m, "resolve")
	case m.Acked && m.Change == event.ChangeUpdated:
		return p.forEachAlert(m, "acknowledge")
	case m.Acked:
		return append([]pagerDutyEvent{p.trigger(m)}, p.forEachAlert(m, "acknowledge")...)
	}
	return []pagerDutyEvent{p.trigger(m)}
}

func (p *PagerDuty) forEachAlert(m *Message, action string) []pagerDutyEvent {
	events := make([]pagerDutyEvent, m.EarlierAlerts+1)
	for i := range events {
		events[i] = p.event(m, action, i)
	}
	return events
}

func (p *PagerDuty) trigger(m *Message) pagerDutyEvent {
	details := m.fields(maxPagerDutyDetail)
	for name, value := range m.Labels {
		details.Set(name, value)
	}
	e := p.event(m, "trigger", m.EarlierAlerts)
	e.Payload = &pagerDutyPayload{
		Summary: prose.Clip(m.summary()+m.escalation(), maxPagerDutySummary), Source: details["node"],
		Severity: m.Severity, Timestamp: m.Started.UTC(),
		Component: event.Printable(m.Where()), Group: m.Scope, Class: m.Kind, Details: details,
	}
	if m.Runbook != "" {
		e.Links = []pagerDutyLink{{Address: m.Runbook, Text: "Runbook"}}
	}
	return e
}

// event returns an action on one of m's alerts, which count from 0.
func (p *PagerDuty) event(m *Message, action string, alert int) pagerDutyEvent {
	id := m.ID
	if alert > 0 {
		id = fmt.Sprintf("%s.%d", id, alert+1)
	}
	key := prose.Clip(id+"@"+event.Printable(m.Node), maxPagerDutyKey)
	return pagerDutyEvent{RoutingKey: p.RoutingKey, Action: action, DedupKey: key, Client: "rdmad"}
}
