package monitoring_test

import (
	"errors"
	"fmt"
	"maps"
	"net/http"
	"net/http/httptest"
	"slices"
	"strings"
	"testing"
	"time"

	"go.uber.org/zap"

	"rdmad/daemon/config"
	"rdmad/diagnose/replay"
	"rdmad/event"
	"rdmad/internal/store"
	"rdmad/internal/testkit/servertest"
	"rdmad/notify"
	"rdmad/policy"
)

type alert struct {
	Labels, Annotations map[string]string
	EndsAt              time.Time
}

// A group is the alerts of one notification.
type group struct {
	Labels map[string]string
	Alerts []alert
}

// These paths list the active alerts that are not inhibited.
const (
	loud       = "/api/v2/alerts?inhibited=false"
	loudGroups = "/api/v2/alerts/groups?inhibited=false"
)

// alertmanager starts one with the shipped configuration, edited by these pairs of
// old and new text, and returns its URL. Its notifications go to receiver.
func alertmanager(t *testing.T, receiver http.HandlerFunc, edits ...string) string {
	oncall := httptest.NewServer(receiver)
	t.Cleanup(oncall.Close)
	config := read(t, "alertmanager.yml")
	for edit := range slices.Chunk(append(edits, "http://127.0.0.1:5001/", oncall.URL), 2) {
		if !strings.Contains(config, edit[0]) {
			t.Fatalf("the configuration has no %q", edit[0])
		}
		config = strings.Replace(config, edit[0], edit[1], 1)
	}
	return servertest.Alertmanager(t, config)
}

// awaitGroups waits until the groups of alerts that are not inhibited have these labels and sizes.
func awaitGroups(t *testing.T, url string, want map[string]int) {
	t.Helper()
	servertest.Await(t, func() error {
		var groups []group
		if err := get(url+loudGroups, &groups); err != nil {
			return err
		}
		got := map[string]int{}
		for _, g := range groups {
			got[fmt.Sprint(g.Labels)] = len(g.Alerts)
		}
		if len(groups) != len(want) || !maps.Equal(got, want) {
			return fmt.Errorf("the %d groups are %v, want %v", len(groups), got, want)
		}
		return nil
	})
}

type noStore struct{}

func (noStore) Load(store.Bucket) map[string][]byte { return nil }
func (noStore) Commit(*store.Batch, func(error))    {}

// node runs one node's dispatcher.
func node(t *testing.T, name string, config notify.Config) *notify.Dispatcher {
	config.Name, config.Type = "am", notify.Alertmanager
	settings := notify.Settings{Receivers: []notify.Config{config}, Node: name, Labels: map[string]string{"cluster": "c1"}}
	d, err := notify.New(settings, noStore{}, nil, func(e event.Event) { t.Error(e.Message) }, zap.NewNop())
	if err != nil {
		t.Fatal(err)
	}
	done := make(chan error)
	go func() { done <- d.Run(t.Context()) }()
	t.Cleanup(func() { <-done })
	return d
}

func send(d *notify.Dispatcher, changes ...event.Incident) { d.Enqueue(&store.Batch{}, changes)() }

// firing returns an incident that began an hour ago, and has just changed.
func firing(kind event.Kind, severity event.Severity, scope event.Scope) event.Incident {
	return event.Incident{
		ID: string(kind), State: event.Firing, Change: event.ChangeFired, Kind: kind, Severity: severity, Scope: scope,
		Message: "a\n\xff<b>", Subject: event.Subject{Device: "mlx5_0", Port: 1}, Started: time.Now().Add(-time.Hour), Updated: time.Now(),
	}
}

func TestEveryAlertmanagerFollowsAnIncident(t *testing.T) {
	t.Parallel()
	ignore := func(http.ResponseWriter, *http.Request) {}
	instances := []string{alertmanager(t, ignore), alertmanager(t, ignore)}
	// await waits until the loud alerts have these severities, and outlast a time.
	await := func(outlast time.Time, want ...string) (active []alert) {
		t.Helper()
		for _, url := range instances {
			servertest.Await(t, func() error {
				active = nil
				err := get(url+loud, &active)
				if err == nil && !slices.EqualFunc(active, want, func(a alert, severity string) bool {
					return a.Labels["severity"] == severity && a.EndsAt.After(outlast)
				}) {
					err = fmt.Errorf("%s has %v, want %v", url, active, want)
				}
				return err
			})
		}
		return active
	}
	urls := []notify.Secret{notify.Secret(instances[0]), notify.Secret(instances[1] + "/api/v2/alerts")}

	d := node(t, "node7", notify.Config{URLs: urls, RepeatInterval: time.Second})
	inc := firing(event.PortDown, event.Warning, event.ScopeNode)
	send(d, inc)
	got := await(time.Now(), "warning")[0]
	want := `map[alert_number:1 alertname:port.down cluster:c1 device:mlx5_0 id:port.down kind:port.down node:node7 port:1 scope:node severity:warning] node7: mlx5_0 port 1: a\n\xff<b>`
	if got := fmt.Sprint(got.Labels, " ", got.Annotations["summary"]); got != want {
		t.Errorf("got  %s\nwant %s", got, want)
	}
	inc.Severity, inc.Change = event.Critical, event.ChangeEscalated
	send(d, inc)
	await(time.Now(), "critical")
	inc.Acked, inc.Silenced = true, true
	send(d, inc)
	// Two renewals, since one may have been on its way.
	await(await(await(time.Now(), "critical")[0].EndsAt, "critical")[0].EndsAt, "critical")
}

func TestWhatIsCriticalFromTheStartDoesNotWaitWithASwitchsPorts(t *testing.T) {
	t.Parallel()
	url := alertmanager(t, func(http.ResponseWriter, *http.Request) {})
	send(node(t, "node7", notify.Config{URL: notify.Secret(url)}), firing(event.PortDown, event.Critical, event.ScopeNode))
	awaitGroups(t, url, map[string]int{"map[alertname:port.down cluster:c1]": 1})
}

func TestEachSwitchIsOneNotification(t *testing.T) {
	t.Parallel()
	url := alertmanager(t, func(http.ResponseWriter, *http.Request) {})
	for i := range 6 {
		port := firing(event.PortDown, event.Warning, event.ScopeNode)
		port.Link = &event.Link{Switch: fmt.Sprint("leaf", i%2), SwitchPort: fmt.Sprint("swp", i)}
		send(node(t, fmt.Sprint("node", i), notify.Config{URL: notify.Secret(url)}), port)
	}
	awaitGroups(t, url, map[string]int{"map[cluster:c1 switch:leaf0]": 3, "map[cluster:c1 switch:leaf1]": 3})
}

// portsTurnCritical returns how long after it goes down a port is critical by default.
func portsTurnCritical(t *testing.T) (after time.Duration) {
	cfg, err := config.Default()
	if err != nil {
		t.Fatal(err)
	}
	player := replay.NewPlayer(cfg.Policy(), func(out policy.Output) {
		for _, inc := range out.Changes {
			if inc.Change == event.ChangeEscalated {
				after = inc.Updated.Sub(inc.Started)
			}
		}
	})
	player.Play(event.Event{Time: time.Now(), Kind: event.PortDown, Subject: event.Subject{Device: "mlx5_0", Port: 1}, Lasting: true})
	player.Play(event.Event{Time: time.Now().Add(time.Hour), Kind: event.DriverMessage})
	return after
}

func TestALongSwitchFailureOn200NodesIsOneNotification(t *testing.T) {
	t.Parallel()
	const nodes, groupWait = 200, 150 * time.Second
	after := portsTurnCritical(t)
	if after == 0 || after >= groupWait {
		t.Fatalf("ports turn critical after %s, and their group waits for %s", after, groupWait)
	}
	// The group never notifies in this test: all that it holds would be one notification.
	url := alertmanager(t, func(http.ResponseWriter, *http.Request) { t.Error("an alert did not wait with its group") },
		"group_by: [cluster]\n      group_wait: "+groupWait.String(), "group_by: [cluster]\n      group_wait: 1h")

	dispatchers := make([]*notify.Dispatcher, nodes)
	for i := range dispatchers {
		dispatchers[i] = node(t, fmt.Sprint("node", i), notify.Config{URL: notify.Secret(url)})
	}
	for _, severity := range []event.Severity{event.Warning, event.Critical} {
		for _, d := range dispatchers {
			port := firing(event.PortDown, severity, event.ScopeNode)
			if severity == event.Warning {
				port.Updated = port.Updated.Add(-after)
			}
			send(d, port, firing(event.QPError, event.Warning, event.ScopeFabric))
		}
		servertest.Await(t, func() error {
			var groups []group
			err := get(url+loudGroups, &groups)
			if err == nil && (len(groups) != 1 || len(groups[0].Alerts) != 2*nodes || slices.ContainsFunc(groups[0].Alerts, func(a alert) bool {
				return a.Labels["kind"] == string(event.PortDown) && a.Labels["severity"] != severity.String()
			})) {
				err = fmt.Errorf("there are %d groups, want one with every node's alerts as %s", len(groups), severity)
			}
			return err
		})
		servertest.Await(t, func() error {
			if slices.ContainsFunc(dispatchers, func(d *notify.Dispatcher) bool { return d.Stats()[0].Pending > 0 }) {
				return errors.New("a node has not had its answer yet")
			}
			return nil
		})
	}
}

func TestAHundredVictimsOfADeadNodeAreOneNotificationThatNamesIt(t *testing.T) {
	t.Parallel()
	const victims = 100
	url := alertmanager(t, func(http.ResponseWriter, *http.Request) {})
	for i := range victims {
		inc := firing([]event.Kind{event.QPError, event.QPStalled}[i%2], event.Warning, event.ScopeFabric)
		inc.Verdict, inc.Suspect = event.VerdictPeerNode, "node777"
		send(node(t, fmt.Sprint("node", i), notify.Config{URL: notify.Secret(url)}), inc)
	}
	awaitGroups(t, url, map[string]int{"map[cluster:c1 suspect:node777]": victims})
}
