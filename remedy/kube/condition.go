package kube

import (
	"context"
	"net/http"
	"time"

	"rdmad/event"
	"rdmad/internal/prose"
)

// ConditionType is the node condition that rdmad keeps. As with
// node-problem-detector's conditions, True means that there is a problem.
const ConditionType = "RDMAUnhealthy"

type condition struct {
	Type       string    `json:"type"`
	Status     string    `json:"status"`
	Reason     string    `json:"reason"`
	Message    string    `json:"message"`
	Heartbeat  time.Time `json:"lastHeartbeatTime"`
	Transition time.Time `json:"lastTransitionTime"`
}

// conditionOf describes a node with these open incidents. It leaves out the times.
func conditionOf(health event.Health, open []event.Incident) condition {
	c := condition{Type: ConditionType, Status: "False", Reason: "Healthy", Message: "rdmad sees no fault"}
	var worst *event.Incident
	count := 0
	for i := range open {
		if inc := &open[i]; inc.AffectsNode() {
			count++
			if worst == nil || worst.Health().Worse(inc.Health()) != worst.Health() {
				worst = inc
			}
		}
	}
	if worst == nil {
		return c
	}
	c.Reason, c.Message = "Degraded", prose.FirstOf(clip(worst.Headline()), count)
	if health == event.Unhealthy {
		c.Status, c.Reason = "True", reasonOf(worst.Kind)
	}
	return c
}

// setCondition writes want to n, unless n has it with a fresh heartbeat.
func (c *client) setCondition(ctx context.Context, n *node, want condition) error {
	if want.Type == "" {
		return nil
	}
	now := time.Now().UTC().Truncate(time.Second)
	want.Heartbeat, want.Transition = now, now
	for _, have := range n.Status.Conditions {
		if have.Type != want.Type || have.Status != want.Status {
			continue
		}
		fresh := now.Sub(have.Heartbeat).Abs() < heartbeat/2
		if fresh && have.Reason == want.Reason && have.Message == want.Message {
			return nil
		}
		want.Transition = have.Transition
	}
	patch := node{Status: nodeStatus{Conditions: []condition{want}}}
	return c.do(ctx, http.MethodPatch, nodePath(n.Metadata.Name)+"/status?fieldManager="+manager, patch, nil)
}
