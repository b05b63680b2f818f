package notify

import (
	"encoding/json"
	"errors"
	"fmt"
	"io"
	"net/http"
	"net/http/httputil"
	"path/filepath"
	"strings"
	"testing"
	"time"
	"unicode"

	standard "github.com/standard-webhooks/standard-webhooks/libraries/go"

	"rdmad/event"
	"rdmad/internal/cond"
	"rdmad/internal/testkit/servertest"
)

const (
	oldSecret = "whsec_b2xkIG9sZCBvbGQgb2xkIG9sZCBvbGQgb2xk"
	newSecret = "whsec_bmV3IG5ldyBuZXcgbmV3IG5ldyBuZXcgbmV3"
)

func shipped(t testing.TB, name string) File {
	path, err := filepath.Abs("../packaging/monitoring/" + name)
	if err != nil {
		t.Fatal(err)
	}
	return File(path)
}

func tempFile(t *testing.T, content string) File { return File(servertest.File(t, content)) }

func firstLines(texts []string) []string {
	for i := range texts {
		texts[i], _, _ = strings.Cut(texts[i], "\n")
	}
	return texts
}

func TestWebhookIsVersionedAndSigned(t *testing.T) {
	bubble(t, func(t *testing.T, r *rig) {
		var ids []string
		var fields map[string]any
		url := r.serve("hook", func(w http.ResponseWriter, request *http.Request) {
			body, _ := io.ReadAll(request.Body)
			for _, secret := range []string{oldSecret, newSecret} {
				verifier, _ := standard.NewWebhook(secret)
				if err := verifier.Verify(body, request.Header); err != nil || request.Header.Get("X-Team") != "hpc" {
					t.Errorf("headers %v: %v", request.Header, err)
				}
			}
			ids = append(ids, request.Header.Get("Webhook-Id"))
			if len(ids) == 1 {
				fields = decode[map[string]any](t, strings.NewReader(string(body)))
				status(http.StatusTooManyRequests, "Retry-After", "600")(w, request)
			}
		})
		r.start(Config{
			Name: "hook", Type: Webhook, URL: url, Headers: map[string]Secret{"x-team": "hpc"},
			SigningSecret: Secret("file:" + tempFile(t, oldSecret+"\r\n"+newSecret+"\r\n")),
		})
		a := fired("a", event.Warning)
		r.send(a)
		r.wait(time.Hour)
		r.send(revise(&a, resolve))
		if len(ids) != 3 || ids[0] != ids[1] || ids[1] == ids[2] {
			t.Errorf("the ids of a message, its retry and the next are %q", ids)
		}
		var got []string
		for _, name := range []string{"version", "id", "kind", "severity", "state", "scope", "device", "port", "node", "labels"} {
			got = append(got, fmt.Sprint(fields[name]))
		}
		expect(t, got, "1", "a", "port.down", "warning", "firing", "node", "mlx5_0", "1", "node7", "map[rack:r1]")
	})
}

func TestPeopleHearOnlyWhatMatters(t *testing.T) {
	bubble(t, func(t *testing.T, r *rig) {
		pagerDuty := r.pagerDuty()
		slack := r.slack()
		teams := r.teams()
		r.start(pagerDuty.config, slack.config, teams.config)
		a := fired("a", event.Warning)
		r.send(a)
		for _, edit := range []func(*event.Incident){unsilence, escalate, unsilence, ack, silence, resolve} {
			r.wait(time.Minute)
			r.send(revise(&a, edit))
		}
		const what = "node7: mlx5_0 port 1: the port of a went down"
		expect(t, pagerDuty.got(), "trigger a@node7 critical "+what, "acknowledge a@node7", "resolve a@node7")
		expect(t, firstLines(slack.got()), "[WARNING] "+what, "[CRITICAL] "+what, "[ACKNOWLEDGED] "+what, "[RESOLVED] "+what)
		const where = ": port.down on node7"
		expect(t, firstLines(teams.got()), "markdown: WARNING"+where, "markdown: CRITICAL"+where, "markdown: ACKNOWLEDGED"+where, "markdown: RESOLVED"+where)
	})
}

// actions reduces PagerDuty's events to "action key".
func actions(events []string) []string {
	for i := range events {
		events[i], _, _ = strings.Cut(events[i], "@")
	}
	return events
}

func TestPagerDutyPagesAgainOnlyForWhatIsNew(t *testing.T) {
	type edit = func(*event.Incident)
	pause := func(*event.Incident) { time.Sleep(6 * time.Minute) }
	once := []string{"trigger a", "resolve a"}
	twice := []string{"trigger a", "trigger a.2", "resolve a", "resolve a.2"}
	for name, test := range map[string]struct {
		edits []edit
		want  []string
	}{
		"a cascade":      {[]edit{join}, []string{"trigger a", "trigger a", "resolve a"}},
		"the cause ends": {[]edit{pause, causeEnds}, once},
		"a rise":         {[]edit{escalate}, twice},
		"a later fault":  {[]edit{pause, join}, twice},
		"in a silence":   {[]edit{silence, join, pause, unsilence}, twice},
		"a return":       {[]edit{resolve, reopen}, append(once, once...)},
		"after an ack": {[]edit{ack, join, ack}, []string{
			"trigger a", "acknowledge a", "trigger a.2", "acknowledge a", "acknowledge a.2", "resolve a", "resolve a.2",
		}},
	} {
		for _, restarts := range []bool{false, true} {
			t.Run(fmt.Sprint(name, "/", restarts), func(t *testing.T) {
				bubble(t, func(t *testing.T, r *rig) {
					pagerDuty, a := r.pagerDuty(), fired("a", event.Warning)
					pagerDuty.config.When, _ = cond.Compile("true")
					r.start(pagerDuty.config)
					r.send(a)
					for _, edit := range append(test.edits, resolve) {
						r.wait(5 * time.Second)
						if restarts && a.State == event.Firing {
							r.restart(a)
						}
						r.send(revise(&a, edit))
					}
					r.wait(time.Minute)
					expect(t, actions(pagerDuty.got()), test.want...)
				})
			})
		}
	}
}

func TestAReturnBeforeTheResolveIsDelivered(t *testing.T) {
	for severity, want := range map[event.Severity][]string{
		event.Critical: {"trigger a", "trigger a.2", "resolve a", "resolve a.2"},
		event.Warning:  {"trigger a", "resolve a"},
	} {
		bubble(t, func(t *testing.T, r *rig) {
			pagerDuty, a := r.pagerDuty(), fired("a", event.Critical)
			r.start(pagerDuty.config)
			r.send(a)
			r.send(revise(&a, resolve), revise(&a, reopen, func(inc *event.Incident) { inc.Severity = severity }))
			r.wait(time.Minute)
			r.send(revise(&a, resolve))
			r.wait(time.Minute)
			expect(t, actions(pagerDuty.got()), want...)
		})
	}
}

func TestSlackIsToldWhichFaultHasJoined(t *testing.T) {
	bubble(t, func(t *testing.T, r *rig) {
		slack, a := r.slack(), fired("a", event.Critical)
		r.start(slack.config)
		r.send(a)
		for _, edit := range []func(*event.Incident){join, causeEnds} {
			r.wait(2 * time.Second)
			r.send(revise(&a, edit))
		}
		const what = "[CRITICAL] node7: mlx5_0 port 1: the port of a went down"
		expect(t, firstLines(slack.got()), what, what+" (the firmware failed)")
	})
}

func TestPagerDutyIsResolvedUnderTheNameThatTriggered(t *testing.T) {
	bubble(t, func(t *testing.T, r *rig) {
		pagerDuty, a := r.pagerDuty(), fired("a", event.Critical)
		r.start(pagerDuty.config)
		r.send(a)
		r.settings.Node = "renamed"
		r.restart(a)
		r.send(revise(&a, resolve))
		expect(t, pagerDuty.got()[1:], "resolve a@node7")
	})
}

func TestAStormKeepsWithinTheServicesLimits(t *testing.T) {
	bubble(t, func(t *testing.T, r *rig) {
		pagerDuty := r.pagerDuty()
		slack := r.slack()
		storm := many(1000, "c", event.Critical)
		r.start(pagerDuty.config, slack.config)
		r.send(storm...)
		r.wait(time.Minute)
		r.send(resolveAll(storm)...)
		r.wait(time.Hour)
		expect(t, []int{len(pagerDuty.got()), len(slack.got())}, 22, 22)
	})
}

func TestRunbookIsPassedOn(t *testing.T) {
	bubble(t, func(t *testing.T, r *rig) {
		hook, slack := r.hook("hook"), r.slack()
		r.start(hook.config, slack.config)
		inc := fired("a", event.Critical)
		inc.Runbook = "https://wiki.example/cables"
		r.send(inc)
		expect(t, []string{hook.incidents()[0].Runbook}, inc.Runbook)
		if text := slack.got()[0]; !strings.Contains(text, inc.Runbook) {
			t.Errorf("Slack shows %q", text)
		}
	})
}

func TestHostileTextStaysText(t *testing.T) {
	const hostile = "x\"}\n\r\x1b[2J\x00\xff\u202e<!channel> [a](https://b.test) `$(reboot)` {{.id}} \\"
	for _, copies := range []int{1, 2000} {
		bubble(t, func(t *testing.T, r *rig) {
			h := r.hook("hook")
			pagerDuty := r.pagerDuty()
			slack := r.slack()
			teams := r.teams()
			r.start(h.config, pagerDuty.config, slack.config, teams.config)
			text, inc := strings.Repeat(hostile, copies), fired("a", event.Critical)
			inc.Message = text
			inc.Comm = text
			inc.Device = text
			inc.Impact = []event.Impact{{Message: text}}
			r.send(inc)

			expect(t, []string{h.incidents()[0].Comm}, strings.ToValidUTF8(text, "\uFFFD"))
			for s, lines := range map[*standIn]int{pagerDuty: 1, slack: 4, teams: 5} {
				got := s.got()[0]
				if strings.Count(got, "\n") != lines-1 || strings.ContainsFunc(got, func(r rune) bool { return r != '\n' && !unicode.IsPrint(r) }) || !strings.Contains(got, `x"}\n\r\x1b`) {
					t.Errorf("%s shows %q", s.config.Name, got)
				}
				for line := range strings.Lines(got) {
					if strings.HasPrefix(line, "markdown:") && strings.Contains(line, "reboot") {
						t.Errorf("%s reads %q as Markdown", s.config.Name, line)
					}
				}
			}
		})
	}
}

func TestNoReceiverLeaksASecret(t *testing.T) {
	echo := func(request *http.Request, withBody bool) string {
		dump, _ := httputil.DumpRequest(request, withBody)
		return request.URL.String() + string(dump)
	}
	for _, service := range services {
		for fault, transport := range map[string]transportFunc{
			"network error": func(request *http.Request) (*http.Response, error) { return nil, errors.New(echo(request, false)) },
			"echoed head": func(request *http.Request) (*http.Response, error) {
				return &http.Response{StatusCode: http.StatusForbidden, Body: io.NopCloser(strings.NewReader(echo(request, false)))}, nil
			},
			"echoed body": func(request *http.Request) (*http.Response, error) {
				return &http.Response{StatusCode: http.StatusBadRequest, Body: request.Body}, nil
			},
			"named user": func(request *http.Request) (*http.Response, error) {
				user, _, _ := request.BasicAuth() // Some services take a token as the user.
				return &http.Response{StatusCode: http.StatusUnauthorized, Body: io.NopCloser(strings.NewReader("who is " + user))}, nil
			},
			"broken redirect": func(request *http.Request) (*http.Response, error) {
				return &http.Response{StatusCode: http.StatusFound, Header: http.Header{"Location": {"%zz" + request.URL.RequestURI()}}}, nil
			},
		} {
			t.Run(string(service.name)+"/"+fault, func(t *testing.T) {
				bubble(t, func(t *testing.T, r *rig) {
					r.connect("hush-host", transport)
					config := Config{
						Name: "leaky", Type: service.name, URL: "https://hush-user:hush-password@hush-host.test/x/hush-path?sig=hush%2Fquery",
						Headers: map[string]Secret{"X-Token": "Bearer hush-token"},
					}
					if service.name == PagerDuty {
						config.RoutingKey = "hush-key-hush-key-hush-key-hush-"
					}
					r.start(config)
					r.send(fired("a", event.Critical))
					r.wait(5 * time.Minute)
					answers, err := sendTest(t.Context(), r.settings, "leaky", r)
					encoded, _ := json.Marshal(config)

					expect(t, r.failures(), "+leaky")
					shown := fmt.Sprintf("%v %+v %v %v %+v %#v %s", err, r.reports, r.Stats(), answers, config, config, encoded)
					for _, line := range r.logs.All() {
						shown += fmt.Sprint(line.Message, line.ContextMap())
					}
					const basicAuth = "aHVzaC11c2Vy"
					if err == nil || strings.Contains(shown, "hush") || strings.Contains(shown, basicAuth) {
						t.Errorf("no error, or a secret, in %s", shown)
					}
				})
			})
		}
	}
}

func TestATestAlertReportsEachAnswerAndLeavesNoAlertOpen(t *testing.T) {
	bubble(t, func(t *testing.T, r *rig) {
		pagerDuty := r.pagerDuty()
		cluster := Config{Name: "am", Type: Alertmanager, URLs: []Secret{
			r.serve("up", func(w http.ResponseWriter, _ *http.Request) { fmt.Fprintln(w, "ok") }), r.serve("down", status(http.StatusBadGateway)),
		}}
		settings := Settings{Node: "node7", Receivers: []Config{pagerDuty.config, cluster}}
		var got []string
		for _, name := range []string{"pagerduty", "am", "nobody"} {
			answers, err := sendTest(t.Context(), settings, name, r)
			got = append(got, fmt.Sprint(answers, " ", err != nil))
		}
		expect(t, got,
			"[pagerduty: fired: HTTP 202 Accepted pagerduty: resolved: HTTP 202 Accepted] false",
			"[am: fired: HTTP 200 OK ok am#2: fired: not delivered: HTTP 502 Bad Gateway] true",
			"[] true")
		if first := pagerDuty.got()[0]; !strings.Contains(first, "this is a test") {
			t.Errorf("%q is not marked as a test", first)
		}
	})
}
