package notify

import (
	"encoding/json"
	"fmt"
	"net/http"
	"net/http/httptest"
	"os"
	"regexp"
	"slices"
	"strings"
	"sync"
	"testing"
	"time"

	"go.uber.org/zap"

	"rdmad/event"
	"rdmad/internal/store"
	"rdmad/internal/testkit/servertest"
)

// routingWaits matches the waits in the shipped Alertmanager configuration.
var routingWaits = regexp.MustCompile(`(?m)^( *group_(wait|interval): )(\w+)$`)

func shippedRouting(t *testing.T) string {
	text, err := os.ReadFile(string(shipped(t, "alertmanager.yml")))
	if err != nil {
		t.Fatal(err)
	}
	return string(text)
}

func parseDuration(t *testing.T, text string) time.Duration {
	d, err := time.ParseDuration(text)
	if err != nil {
		t.Fatal(err)
	}
	return d
}

func TestAnAlertOutlastsEveryShippedWait(t *testing.T) {
	service, _ := serviceOf(Alertmanager)
	var long []string
	for _, match := range routingWaits.FindAllStringSubmatch(shippedRouting(t), -1) {
		wait := parseDuration(t, match[3])
		if wait >= service.rules.MinFiring {
			t.Errorf("%s is too long for an alert that fires for %s", match[0], service.rules.MinFiring)
		}
		if wait >= time.Minute {
			long = append(long, strings.TrimSpace(match[0]))
		}
	}
	// Only the groups of a failed switch, named or not, may wait for a minute or more.
	expect(t, long, "group_wait: 2m30s", "group_wait: 2m30s")
}

// An onCall gets the notifications of a real Alertmanager with the shipped routing.
type onCall struct {
	t   *testing.T
	url string

	mu sync.Mutex
	// told holds each alert's status, id and alert_number.
	told []string
}

// newOnCall divides Alertmanager's waits by speed.
func newOnCall(t *testing.T, speed time.Duration) *onCall {
	c := &onCall{t: t}
	hook := httptest.NewServer(http.HandlerFunc(func(_ http.ResponseWriter, request *http.Request) {
		var body struct {
			Alerts []struct {
				Status string
				Labels map[string]string
			}
		}
		if json.NewDecoder(request.Body).Decode(&body) != nil {
			return // Alertmanager is being stopped.
		}
		c.mu.Lock()
		defer c.mu.Unlock()
		for _, a := range body.Alerts {
			c.told = append(c.told, a.Status+" "+a.Labels["id"]+" "+a.Labels["alert_number"])
		}
	}))
	t.Cleanup(hook.Close)

	config := routingWaits.ReplaceAllStringFunc(shippedRouting(t), func(line string) string {
		match := routingWaits.FindStringSubmatch(line)
		return fmt.Sprintf("%s%dms", match[1], (parseDuration(t, match[3]) / speed).Milliseconds())
	})
	const shippedURL = "http://127.0.0.1:5001/"
	if !strings.Contains(config, shippedURL) {
		t.Fatalf("the configuration has no %q", shippedURL)
	}
	config = strings.ReplaceAll(config, shippedURL, hook.URL)
	c.url = servertest.Alertmanager(t, config)
	return c
}

func (c *onCall) await(alerts ...string) {
	c.t.Helper()
	servertest.Await(c.t, func() error {
		c.mu.Lock()
		defer c.mu.Unlock()
		for _, alert := range alerts {
			if !slices.Contains(c.told, alert) {
				return fmt.Errorf("on-call was told %q, and not %q", c.told, alert)
			}
		}
		return nil
	})
}

// silence matches every label of an incident's alert, as Alertmanager's own page does.
func (c *onCall) silence(id string) {
	response, err := http.Get(c.url + "/api/v2/alerts?filter=id=" + id)
	if err != nil {
		c.t.Fatal(err)
	}
	defer response.Body.Close()
	var matchers []string
	for name, value := range decode[[]struct{ Labels map[string]string }](c.t, response.Body)[0].Labels {
		matchers = append(matchers, fmt.Sprintf(`{"name":%q,"value":%q,"isRegex":false}`, name, value))
	}
	body := fmt.Sprintf(`{"matchers":[%s],"startsAt":%q,"endsAt":%q,"createdBy":"test","comment":"known"}`,
		strings.Join(matchers, ","), time.Now().Format(time.RFC3339), time.Now().Add(time.Hour).Format(time.RFC3339))
	answer, err := http.Post(c.url+"/api/v2/silences", "application/json", strings.NewReader(body))
	if err != nil {
		c.t.Fatal(err)
	}
	defer answer.Body.Close()
	expect(c.t, []int{answer.StatusCode}, http.StatusOK)
}

func TestEveryIncidentNotifiesThroughARealAlertmanager(t *testing.T) {
	c := newOnCall(t, 100)
	settings := Settings{Node: "node7", Receivers: []Config{{Name: "am", Type: Alertmanager, URL: Secret(c.url)}}}
	d, err := New(settings, newDisk(t), nil, func(event.Event) {}, zap.NewNop())
	if err != nil {
		t.Fatal(err)
	}
	// This is shortened less than the waits, to leave a busy machine time.
	d.senders[0].route.rules.MinFiring = 10 * time.Second
	d.senders[0].setRoute(d.senders[0].route)
	done := make(chan error)
	go func() { done <- d.Run(t.Context()) }()
	t.Cleanup(func() { <-done })
	send := func(changes ...event.Incident) { d.Enqueue(&store.Batch{}, changes)() }

	standing := fired("standing", event.Warning)
	send(standing)
	c.await("firing standing 1")

	// These are over before Alertmanager hears of them, in new groups and in a live one.
	firmware := fired("firmware", event.Critical)
	firmware.Kind = event.FirmwareError
	brief := []event.Incident{firmware, fired("port", event.Warning), fired("dead", event.Critical), crash(0, event.Warning)}
	send(append(slices.Clone(brief), resolveAll(brief)...)...)

	c.silence("standing")
	send(revise(&standing, join))
	c.await("firing standing 2")
	for _, inc := range brief {
		c.await("firing "+inc.ID+" 1", "resolved "+inc.ID+" 1")
	}
}
