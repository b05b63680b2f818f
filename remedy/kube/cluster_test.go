package kube

import (
	"context"
	"fmt"
	"net/http"
	"os"
	"slices"
	"strings"
	"sync"
	"testing"
	"time"

	"github.com/google/go-cmp/cmp"
	"go.uber.org/zap"
	"go.uber.org/zap/zaptest/observer"

	"rdmad/event"
	"rdmad/internal/testkit/servertest"
	"rdmad/remedy/fleet"
	"rdmad/remedy/internal/step/steptest"
)

const leases = "/apis/coordination.k8s.io/v1/namespaces/rdmad/leases"

var tenPercent = fleet.Limit{N: 10, Percent: true}

// The cases share one server, which takes seconds to start. Each but the last leaves no node cordoned.
func TestAgainstARealAPIServer(t *testing.T) {
	c := startCluster(t)
	c.grow(t, 2)
	awaitStatus(t, 0, c.config(0), http.MethodGet, nodePath(nodeName(0)), "")
	awaitStatus(t, http.StatusForbidden, c.config(0), http.MethodPatch, nodePath(nodeName(1))+"/status", "{}")
	t.Run("the quota admits the DaemonSet's pod", c.admitsPod)
	t.Run("the condition and events need only rbac.yaml", c.publishes)
	t.Run("a limit that cannot be read means no cordon", c.unreadableLimit)

	c.kubectl(t, "apply", "-f", manifests+"rbac-cordon.yaml")
	awaitStatus(t, 0, c.config(0), http.MethodGet, leases, "")
	awaitStatus(t, 0, c.config(0), http.MethodGet, "/api/v1/nodes", "")
	t.Run("a pod can change no more than it must", c.leastPrivilege)
	t.Run("a cluster of two cordons one", c.twoNodes)
	t.Run("an operator's cordon is left alone", c.operatorsCordon)
	t.Run("a kept cordon is released once a person ends it", c.keptCordon)
	t.Run("a client certificate works", c.clientCertificate)

	c.grow(t, 50)
	t.Run("of 50 nodes that fail at once, 5 are cordoned", c.switchFailure)
	t.Run("leaked slots are reclaimed once they are old", c.leakedSlots)
}

func (c *cluster) cordoner(i int, limit fleet.Limit) *Cordoner {
	return NewCordoner(c.config(i), limit)
}

// held returns the cordoned nodes and the holders of Leases.
func (c *cluster) held(t *testing.T) (cordoned, holders []string) {
	var nodes struct{ Items []node }
	var slots struct{ Items []lease }
	c.do(t, http.MethodGet, "/api/v1/nodes", "", &nodes)
	c.do(t, http.MethodGet, leases, "", &slots)
	for _, n := range nodes.Items {
		if n.cordoned() {
			cordoned = append(cordoned, n.Metadata.Name)
		}
	}
	for _, l := range slots.Items {
		holders = append(holders, l.Spec.Holder)
	}
	slices.Sort(holders)
	return cordoned, holders
}

func (c *cluster) wantHeld(t *testing.T, want ...string) {
	t.Helper()
	if cordoned, holders := c.held(t); !slices.Equal(cordoned, want) || !slices.Equal(holders, want) {
		t.Fatalf("%v are cordoned and %v hold slots, want %v", cordoned, holders, want)
	}
}

func (c *cluster) admitsPod(t *testing.T) {
	// No controller runs, to count the quota's use or to make the pod.
	c.do(t, http.MethodPatch, "/api/v1/namespaces/rdmad/resourcequotas/rdmad/status",
		`{"status":{"hard":{"pods":"100000"},"used":{"pods":"0"}}}`, nil)
	spec := c.kubectl(t, "get", "--namespace=rdmad", "daemonset/rdmad", "--output=jsonpath={.spec.template.spec}")
	pod := `{"metadata":{"name":"critical"},"spec":` + spec + `}`
	awaitStatus(t, 0, c.admin, http.MethodPost, "/api/v1/namespaces/rdmad/pods?dryRun=All", pod)

	c.kubectl(t, "create", "serviceaccount", "--namespace=default", "rdmad")
	err := request(t, c.admin, http.MethodPost, "/api/v1/namespaces/default/pods?dryRun=All", pod, nil)
	if err == nil || !strings.Contains(err.Error(), "insufficient quota") {
		t.Errorf("a namespace with no quota answers: %v", err)
	}
}

func (c *cluster) unreadableLimit(t *testing.T) {
	steptest.Expect(t, event.Refused, "403 Forbidden")(c.cordoner(0, tenPercent).Cordon(t.Context(), "test"))
	c.wantHeld(t)
}

func (c *cluster) leastPrivilege(t *testing.T) {
	own, other := nodePath(nodeName(0)), nodePath(nodeName(1))
	for _, r := range []struct{ method, path, body string }{
		{http.MethodPatch, other, `{"spec":{"unschedulable":true}}`},
		{http.MethodPatch, own, `{"metadata":{"labels":{"a":"b"}}}`},
		{http.MethodPatch, own, `{"spec":{"taints":[{"key":"a","effect":"NoExecute"}]}}`},
		{http.MethodDelete, own, ""},
		{http.MethodGet, "/api/v1/pods", ""},
		{http.MethodGet, "/apis/coordination.k8s.io/v1/namespaces/kube-node-lease/leases", ""},
	} {
		if err := request(t, c.config(0), r.method, r.path, r.body, nil); status(err) != http.StatusForbidden {
			t.Errorf("%v: got %v, want it forbidden", r, err)
		}
	}
}

func (c *cluster) twoNodes(t *testing.T) {
	ctx := t.Context()
	first, second := c.cordoner(0, tenPercent), c.cordoner(1, tenPercent)
	steptest.Expect(t, event.Succeeded, "cordoned node node-0")(first.Cordon(ctx, "port.down"))
	steptest.Expect(t, event.Succeeded, "already")(first.Cordon(ctx, "port.down"))
	steptest.Expect(t, event.Refused, "limit of 10% is reached: rdmad holds 1 of 2 nodes")(
		second.Cordon(ctx, "port.down"))
	c.wantHeld(t, "node-0")
	if got := *c.firstNode(t).Metadata.Annotations[cordonAnnotation]; got != "port.down" {
		t.Errorf("the annotation is %q", got)
	}

	// The limit is reached, and that blocks no undo.
	steptest.Expect(t, event.Succeeded, "uncordoned")(first.Uncordon(ctx))
	steptest.Expect(t, event.Succeeded, "is not cordoned")(first.Uncordon(ctx))
	steptest.Expect(t, event.Succeeded, "cordoned node node-1")(second.Cordon(ctx, "port.down"))
	steptest.Expect(t, event.Succeeded, "uncordoned")(second.Uncordon(ctx))
	c.wantHeld(t)
}

func (c *cluster) operatorsCordon(t *testing.T) {
	ctx, k := t.Context(), c.cordoner(0, tenPercent)
	steptest.Expect(t, event.Succeeded, "cordoned")(k.Cordon(ctx, "test"))
	// rdmad's annotation outlasts both of these.
	c.kubectl(t, "uncordon", "node-0")
	c.kubectl(t, "cordon", "node-0")
	steptest.Expect(t, event.Refused, "someone else")(k.Cordon(ctx, "test"))
	steptest.Expect(t, event.Succeeded, "not rdmad's")(k.Uncordon(ctx))
	if n := c.firstNode(t); !n.cordoned() || n.annotated() {
		t.Errorf("cordoned %t, annotated %t; want the cordon alone", n.cordoned(), n.annotated())
	}
	c.kubectl(t, "uncordon", "node-0")
	c.wantHeld(t)
}

func (c *cluster) keptCordon(t *testing.T) {
	ctx, k := t.Context(), c.cordoner(0, tenPercent)
	steptest.Expect(t, event.Succeeded, "cordoned")(k.Cordon(ctx, "test"))
	before := c.firstNode(t).Metadata.ResourceVersion
	steptest.Expect(t, event.Refused, "kubectl uncordon node-0")(k.ConfirmEnded(ctx))
	c.wantHeld(t, "node-0")
	if c.firstNode(t).Metadata.ResourceVersion != before {
		t.Error("the refusal changed the node")
	}
	c.kubectl(t, "uncordon", "node-0")
	steptest.Expect(t, event.Succeeded, "is not cordoned")(k.ConfirmEnded(ctx))
	c.wantHeld(t)
	if c.firstNode(t).annotated() {
		t.Error("the annotation is left")
	}

	steptest.Expect(t, event.Succeeded, "cordoned")(k.Cordon(ctx, "test"))
	c.kubectl(t, "annotate", "node", "node-0", cordonAnnotation+"-")
	steptest.Expect(t, event.Succeeded, "not rdmad's")(k.ConfirmEnded(ctx))
	if cordoned, holders := c.held(t); len(cordoned) != 1 || len(holders) != 0 {
		t.Errorf("after a takeover, %v are cordoned and %v hold slots", cordoned, holders)
	}
	c.kubectl(t, "uncordon", "node-0")
}

func (c *cluster) clientCertificate(t *testing.T) {
	cfg := c.certificate
	cfg.Node = "node-0"
	steptest.Expect(t, event.Refused, `User "host-daemon" cannot get`)(
		NewCordoner(cfg, tenPercent).Cordon(t.Context(), "test"))
}

func (c *cluster) switchFailure(t *testing.T) {
	for range 3 {
		outcomes := steptest.Race(50, func(i int) (string, error) {
			return c.cordoner(i, tenPercent).Cordon(t.Context(), "port.down")
		})
		if diff := cmp.Diff(map[event.Outcome]int{event.Succeeded: 5, event.Refused: 45}, outcomes); diff != "" {
			t.Errorf("cordons (-want +got):\n%s", diff)
		}
		if cordoned, holders := c.held(t); len(cordoned) != 5 || !slices.Equal(cordoned, holders) {
			t.Errorf("%v are cordoned and %v hold slots, want the same 5", cordoned, holders)
		}
		outcomes = steptest.Race(50, func(i int) (string, error) {
			return c.cordoner(i, tenPercent).Uncordon(t.Context())
		})
		if outcomes[event.Succeeded] != 50 {
			t.Errorf("undos: %v", outcomes)
		}
		c.wantHeld(t)
	}
}

func (c *cluster) leakedSlots(t *testing.T) {
	ctx, three := t.Context(), fleet.Limit{N: 3}
	for i := range 3 {
		steptest.Expect(t, event.Succeeded, "cordoned")(c.cordoner(i, three).Cordon(ctx, "test"))
	}
	c.kubectl(t, "uncordon", "node-1")
	c.do(t, http.MethodDelete, nodePath("node-2"), "", nil)
	// A young slot may be that of a node which is about to cordon itself.
	steptest.Expect(t, event.Refused, "limit of 3")(c.cordoner(3, three).Cordon(ctx, "test"))

	later := func(i int) *Cordoner {
		k := c.cordoner(i, three)
		k.grace = -time.Minute
		return k
	}
	steptest.Expect(t, event.Succeeded, "cordoned")(later(3).Cordon(ctx, "test"))
	steptest.Expect(t, event.Succeeded, "cordoned")(later(4).Cordon(ctx, "test"))
	steptest.Expect(t, event.Refused, "limit of 3")(later(5).Cordon(ctx, "test"))
	c.wantHeld(t, "node-0", "node-3", "node-4")
}

func (c *cluster) publishes(t *testing.T) {
	// The token is stale at first, and rotates while the publisher runs.
	cfg := c.config(0)
	cfg.TokenFile = servertest.File(t, "stale-token")
	core, logs := observer.New(zap.InfoLevel)
	p := NewPublisher(cfg, zap.New(core))
	ctx, cancel := context.WithCancel(t.Context())
	var running sync.WaitGroup
	running.Go(func() { _ = p.Run(ctx) })
	defer running.Wait()
	defer cancel()

	down := event.Incident{
		ID: "1a2b", Revision: 1, State: event.Firing, Change: event.ChangeFired, Updated: time.Now(),
		Kind: event.PortDown, Severity: event.Critical, Scope: event.ScopeNode,
		Subject: event.Subject{Device: "mlx5_0", Port: 1}, Message: "down\n" + strings.Repeat("é", 2000),
	}
	p.SetHealth(event.Unhealthy, []event.Incident{down})
	p.Notify(&down)
	p.Notify(&down)
	servertest.Await(t, func() error {
		if logs.FilterMessageSnippet("cannot publish").Len() == 0 {
			return fmt.Errorf("no failure is logged: %v", logs.All())
		}
		return nil
	})
	token, err := os.ReadFile(c.tokens[0])
	must(t, err)
	must(t, os.WriteFile(cfg.TokenFile, token, 0o600))
	c.awaitReport(t, "RDMAUnhealthy=True RDMAPortDown", "Ready=True ", "event Warning RDMAPortDown")

	over := down
	over.Revision++
	over.State, over.Change = event.Resolved, event.ChangeResolved
	p.SetHealth(event.Healthy, nil)
	p.Notify(&over)
	c.awaitReport(t, "RDMAUnhealthy=False Healthy", "Ready=True ", "event Normal RDMAPortDownResolved",
		"event Warning RDMAPortDown")
	if listed := c.kubectl(t, "events", "--for", "node/node-0"); !strings.Contains(listed, "RDMAPortDownResolved") {
		t.Errorf("kubectl events lists:\n%s", listed)
	}
	if text := fmt.Sprint(logs.All()); strings.Contains(text, "stale-token") {
		t.Errorf("the log has the token: %s", text)
	}
}

// awaitReport waits until the first node has just these conditions and events.
func (c *cluster) awaitReport(t *testing.T, want ...string) {
	t.Helper()
	servertest.Await(t, func() error {
		var got []string
		n := c.firstNode(t)
		for _, c := range n.Status.Conditions {
			got = append(got, c.Type+"="+c.Status+" "+c.Reason)
		}
		var events struct{ Items []nodeEvent }
		c.do(t, http.MethodGet, "/apis/events.k8s.io/v1/namespaces/default/events?fieldSelector=regarding.uid="+n.Metadata.UID, "", &events)
		for _, e := range events.Items {
			got = append(got, "event "+e.Type+" "+e.Reason)
		}
		slices.Sort(got)
		if !slices.Equal(got, want) {
			return fmt.Errorf("the node has %q, want %q", got, want)
		}
		return nil
	})
}
