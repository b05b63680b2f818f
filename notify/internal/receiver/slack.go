package receiver

import (
	"context"
	"fmt"
	"maps"
	"slices"
	"strings"

	"rdmad/event"
	"rdmad/internal/prose"
	"rdmad/notify/internal/describe"
)

// maxSlackText is in bytes. Slack splits longer texts into several messages.
const maxSlackText = 3900

// Slack posts to an incoming webhook.
type Slack struct{ Endpoint }

// Send implements [Receiver].
func (s *Slack) Send(ctx context.Context, m *Message) (Answer, error) {
	about := []string{string(m.Kind), "scope " + string(m.Scope), "incident " + m.ID}
	for _, name := range slices.Sorted(maps.Keys(m.Labels)) {
		about = append(about, name+" "+m.Labels[name])
	}
	title := fmt.Sprintf("[%s] %s: %s%s", m.status(), m.Node, describe.Change(&m.Incident), m.escalation())
	lines := []string{
		prose.Clip(title, maxSlackText/8),
		strings.Join(about, ", "),
	}
	if m.State == event.Firing && !m.Acked {
		lines = append(lines, strings.TrimSpace(m.Advice+" "+m.Runbook))
		for _, impact := range describe.Impact(&m.Incident) {
			lines = append(lines, "• "+impact)
		}
	}
	escape := strings.NewReplacer("&", "&amp;", "<", "&lt;", ">", "&gt;")
	for i, line := range lines {
		lines[i] = escape.Replace(event.Printable(line))
	}
	// The other fields keep a process's name from becoming markup or a link.
	return s.postJSON(ctx, struct {
		Text        string `json:"text"`
		Markdown    bool   `json:"mrkdwn"`
		Parse       string `json:"parse"`
		UnfurlLinks bool   `json:"unfurl_links"`
		UnfurlMedia bool   `json:"unfurl_media"`
	}{Text: prose.Clip(strings.TrimSpace(strings.Join(lines, "\n")), maxSlackText), Parse: "none"})
}
