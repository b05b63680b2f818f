package monitoring_test

import (
	"context"
	"encoding/json"
	"errors"
	"fmt"
	"net/http"
	"net/http/httptest"
	"net/url"
	"os/exec"
	"path/filepath"
	"regexp"
	"strings"
	"sync/atomic"
	"testing"

	"rdmad/daemon/metrics"
	"rdmad/diagnose/doctor"
	"rdmad/event"
	"rdmad/eventsrc/counters"
	"rdmad/eventsrc/linkstats"
	"rdmad/eventsrc/thermal"
	"rdmad/internal/testkit/servertest"
	"rdmad/internal/testkit/testenv"
	"rdmad/inventory"
	"rdmad/notify"
)

// sickNode returns the exporter of a node on which every metric has something to show.
func sickNode() (x *metrics.Exporter) {
	var scrapes atomic.Uint64
	port := event.Subject{Device: "mlx5_0", Port: 2}
	down := event.Incident{Kind: event.PortDown, Change: event.ChangeFired, Severity: event.Critical, Scope: event.ScopeNode, Subject: port}
	down.Faults = []event.Fault{
		{QP: event.QP{Verdict: event.VerdictPeerLink, Suspect: "node7/10.0.0.7"}},
		{QP: event.QP{Verdict: event.VerdictPath, Suspect: "node1~node7"}},
	}
	x = metrics.New(func(context.Context) (metrics.Snapshot, error) {
		x.Notify(&down)
		return metrics.Snapshot{
			Version: "1.0", Commit: "abc", Incidents: []event.Incident{down},
			Sources: []event.SourceStatus{{Name: "kmsg", State: event.Blind}},
			Devices: []inventory.Device{{Name: "mlx5_0", Driver: "mlx5", Firmware: "\"\\\n\xff", Ports: []inventory.Port{
				{Number: 1, State: inventory.PortActive, Rate: 400}, {Number: 2, State: inventory.PortDown},
			}}},
			Counters:     []counters.Reading{{Subject: port, Name: "symbol_error", Value: scrapes.Add(1)}},
			Temperatures: []thermal.Reading{{Subject: port, Name: "chip", Value: 70, Limit: 105}},
			Settings:     []doctor.Setting{{Device: "mlx5_0", Port: 1, Name: "mtu", Value: "9000"}},
			Links:        linkReadings(port, float64(scrapes.Load())), Cables: cables,
			Deliveries: []notify.Stats{{Receiver: "oncall", Failed: 3, Pending: 1, Failure: "HTTP 503"}},
		}, nil
	})
	x.NotifyEvent(&event.Event{Kind: event.ActionResult, Code: "exec/failed"})
	x.NotifyEvent(&event.Event{Kind: event.ActionWithheld, Code: "exec/budget"})
	return x
}

// linkReadings has every measure of a link.
func linkReadings(port event.Subject, value float64) (readings []linkstats.Reading) {
	for m := range linkstats.OpticalLimitWatts + 1 {
		readings = append(readings, linkstats.Reading{
			Subject: port, Measure: m, Direction: linkstats.Received, Detail: "low", Value: value,
		})
	}
	return readings
}

func cables(string) []inventory.Cable {
	return []inventory.Cable{{Port: 2, Link: event.Link{Switch: "leaf\"3", SwitchPort: "swp7"}}}
}

func scrape(x *metrics.Exporter) string {
	page := httptest.NewRecorder()
	x.ServeHTTP(page, httptest.NewRequest(http.MethodGet, "/metrics", nil))
	return page.Body.String()
}

func TestPromtoolLikesTheMetricsAndEachRuleFires(t *testing.T) {
	for _, args := range [][]string{{"check", "metrics"}, {"test", "rules", "testdata/rules_test.yml"}} {
		cmd := exec.Command(testenv.Program(t, "promtool"), args...)
		cmd.Stdin = strings.NewReader(scrape(sickNode()))
		if output, err := cmd.CombinedOutput(); err != nil {
			t.Errorf("promtool %s: %v\n%s", args, err, output)
		}
	}
	cases := read(t, "testdata/rules_test.yml")
	for _, match := range regexp.MustCompile(`alert: (\w+)`).FindAllStringSubmatch(read(t, "rules.yml"), -1) {
		if !strings.Contains(cases, `alertname="`+match[1]+`"`) {
			t.Errorf("no case makes %s fire", match[1])
		}
	}
}

func TestTheRulesAndTheManualAgreeWithTheExporter(t *testing.T) {
	page := scrape(sickNode())
	manual := read(t, "../../docs/metrics.md")
	name := regexp.MustCompile(`rdmad_\w+`)
	for _, metric := range name.FindAllString(read(t, "rules.yml")+manual, -1) {
		if !strings.Contains(page, "# TYPE "+metric+" ") {
			t.Errorf("%s is not exported", metric)
		}
	}
	for _, metric := range name.FindAllString(page, -1) {
		if !strings.Contains(manual, "`"+metric+"`") {
			t.Errorf("%s is not in the manual", metric)
		}
	}
}

func TestPrometheusRunsEveryRuleAndDashboardQuery(t *testing.T) {
	t.Parallel()
	node := httptest.NewServer(sickNode())
	defer node.Close()
	rules, err := filepath.Abs("rules.yml")
	if err != nil {
		t.Fatal(err)
	}
	address := "127.0.0.1:" + servertest.FreePort(t)
	servertest.Start(t, nil, "prometheus", "--web.listen-address="+address, "--storage.tsdb.path="+t.TempDir(),
		"--config.file="+servertest.File(t, fmt.Sprintf(`
global: {scrape_interval: 1s, evaluation_interval: 1s}
rule_files: [%q]
scrape_configs: [{job_name: rdmad, static_configs: [{targets: [%q]}]}]`, rules, node.Listener.Addr())))

	queries := []string{`ALERTS{alertname="RdmadBlind"}`, `ALERTS{alertname="RdmadActionFailed"}`, `ALERTS{alertname="RdmaIncident"}`}
	for _, p := range panels(t) {
		for _, target := range p.Targets {
			queries = append(queries, strings.NewReplacer("$instance", ".*", "$__rate_interval", "5m", "$__range", "1h").Replace(target.Expr))
		}
	}
	for _, query := range queries {
		servertest.Await(t, func() error {
			var answer struct {
				Data struct{ Result []json.RawMessage }
			}
			if err := get("http://"+address+"/api/v1/query?query="+url.QueryEscape(query), &answer); err != nil || len(answer.Data.Result) > 0 {
				return err
			}
			return fmt.Errorf("%s has no result", query)
		})
	}

	servertest.Await(t, func() error {
		var answer struct {
			Data struct {
				Groups []struct {
					Rules []struct{ Name, Health, LastError string }
				}
			}
		}
		err := get("http://"+address+"/api/v1/rules", &answer)
		if err == nil && len(answer.Data.Groups) == 0 {
			return errors.New("no rule is loaded")
		}
		for _, g := range answer.Data.Groups {
			for _, rule := range g.Rules {
				if rule.Health != "ok" {
					return fmt.Errorf("a rule is not well: %+v", rule)
				}
			}
		}
		return err
	})
}
