package kube

import (
	"context"
	"net/http"
	"sync"
	"time"

	"github.com/cenkalti/backoff/v5"
	"go.uber.org/zap"
	"golang.org/x/time/rate"

	"rdmad/event"
	"rdmad/internal/tick"
)

const (
	// heartbeat is how often an unchanged condition is written again.
	heartbeat = 5 * time.Minute
	// maxQueued bounds the events that wait for the server.
	maxQueued = 64
	// Events are limited to a burst, and then to one per eventInterval.
	eventBurst    = 25
	eventInterval = 10 * time.Second
)

// A Publisher keeps the node's condition, and records incidents as the node's
// events. It is safe for concurrent use, and only Run ever waits.
type Publisher struct {
	cfg  Config
	log  *zap.Logger
	wake tick.Signal

	mu        sync.Mutex
	condition condition
	queue     []*event.Incident
	// nodeBudget limits the events of incidents that count against the node.
	nodeBudget *rate.Limiter
	// otherBudget limits the rest, so that no user can crowd out the node's.
	otherBudget *rate.Limiter
	// dropped counts the events that were dropped since the log last said so.
	dropped int
}

// NewPublisher returns a Publisher for the node and the cluster that cfg names.
func NewPublisher(cfg Config, log *zap.Logger) *Publisher {
	return &Publisher{
		cfg: cfg.resolved(), log: log, wake: tick.NewSignal(),
		nodeBudget:  rate.NewLimiter(rate.Every(eventInterval), eventBurst),
		otherBudget: rate.NewLimiter(rate.Every(eventInterval), eventBurst),
	}
}

// SetHealth sets the condition. None is published before the first call.
func (p *Publisher) SetHealth(health event.Health, open []event.Incident) {
	c := conditionOf(health, open)
	p.mu.Lock()
	defer p.mu.Unlock()
	if c != p.condition {
		p.condition = c
		p.wake.Raise()
	}
}

// Notify queues an event for an incident that fired, escalated or resolved. Those
// past the budget or the queue's size are dropped, and counted in the log.
func (p *Publisher) Notify(inc *event.Incident) {
	if inc.Change == event.ChangeUpdated || inc.Silenced {
		return
	}
	budget, room := p.otherBudget, maxQueued/2
	if inc.AffectsNode() {
		budget, room = p.nodeBudget, maxQueued
	}
	p.mu.Lock()
	defer p.mu.Unlock()
	if len(p.queue) >= room || !budget.Allow() {
		p.dropped++
		return
	}
	p.queue = append(p.queue, inc)
	p.wake.Raise()
}

// Run publishes until ctx ends, and then returns nil. It retries with backoff,
// and logs when publishing starts to fail and when it works again.
func (p *Publisher) Run(ctx context.Context) error {
	intervals := &backoff.ExponentialBackOff{
		InitialInterval:     time.Second,
		RandomizationFactor: 0.5,
		Multiplier:          2,
		MaxInterval:         time.Minute,
	}
	for {
		select {
		case <-ctx.Done():
			return nil
		case <-p.wake:
		case <-time.After(heartbeat):
		}
		failed := false
		_, err := backoff.Retry(ctx, func() (struct{}, error) { return struct{}{}, p.publish(ctx) },
			backoff.WithBackOff(intervals), backoff.WithMaxElapsedTime(0),
			backoff.WithNotify(func(err error, _ time.Duration) {
				if !failed {
					p.log.Warn("cannot publish to Kubernetes; will keep trying", zap.Error(err))
				}
				failed = true
			}))
		if failed && err == nil {
			p.log.Info("publishing to Kubernetes again")
		}
	}
}

// publish writes the condition and the queued events.
func (p *Publisher) publish(ctx context.Context) error {
	c, err := newClient(&p.cfg)
	if err != nil {
		return err
	}
	defer c.close()
	n, err := c.node(ctx, p.cfg.Node)
	if err != nil {
		return err
	}
	p.mu.Lock()
	want := p.condition
	queue := p.queue
	dropped := p.dropped
	p.dropped = 0
	p.mu.Unlock()
	if dropped > 0 {
		p.log.Warn("dropped Kubernetes events, as there were too many", zap.Int("count", dropped))
	}
	if err := c.setCondition(ctx, n, want); err != nil {
		return err
	}
	for _, inc := range queue {
		err := c.do(ctx, http.MethodPost, "/apis/events.k8s.io/v1/namespaces/default/events", eventOf(inc, n), nil)
		switch code := status(err); {
		case code == http.StatusBadRequest || code == http.StatusUnprocessableEntity:
			p.log.Warn("Kubernetes rejected an event", zap.String("incident", inc.ID), zap.Error(err))
		case err != nil && code != http.StatusConflict:
			return err
		}
		p.mu.Lock()
		p.queue = p.queue[1:]
		p.mu.Unlock()
	}
	return nil
}
