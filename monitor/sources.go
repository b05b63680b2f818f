package monitor

import (
	"context"
	"errors"
	"slices"
	"strings"
	"sync"
	"time"

	"go.uber.org/zap"

	"rdmad/event"
	"rdmad/eventsrc"
)

const (
	// startTimeout is how long a source may take to become ready.
	startTimeout = 30 * time.Second
	// stopTimeout is how long sources get to stop. One can be stuck in a driver.
	stopTimeout = 5 * time.Second
)

// A registry is the loop's record of the sources.
type registry struct {
	status      []event.SourceStatus
	subscribers []eventsrc.Subscriber
	verifiers   []eventsrc.Verifier
	collectors  []eventsrc.Collector
	// paused means that the sources are stopped for maintenance.
	paused bool
	// announced means that [Wiring.Ready] has been called.
	announced bool
}

func (r *registry) isBlind(name string) bool {
	return slices.ContainsFunc(r.status, func(s event.SourceStatus) bool { return s.Name == name && s.State == event.Blind })
}

// isStarting reports whether some source has yet to become ready or to fail.
func (r *registry) isStarting() bool {
	return slices.ContainsFunc(r.status, func(s event.SourceStatus) bool { return s.State == event.Starting })
}

func (m *Monitor) restartSources() {
	m.sources.paused = m.policy.InMaintenance()
	m.restart.Raise()
}

// superviseSources runs the configured sources, and starts them afresh when asked.
func (m *Monitor) superviseSources(ctx context.Context) {
	for ctx.Err() == nil {
		sources, err := ask(ctx, m, m.register)
		if err != nil {
			return
		}
		runCtx, stop := context.WithCancel(ctx)
		var running sync.WaitGroup
		for _, src := range sources {
			m.running.Add(1)
			running.Go(func() {
				defer m.running.Add(-1)
				m.supervise(runCtx, src)
			})
		}
		select {
		case <-m.restart:
		case <-ctx.Done():
		}
		stop()
		done := make(chan struct{})
		go func() {
			running.Wait()
			close(done)
		}()
		select {
		case <-done:
		case <-time.After(stopTimeout):
			m.w.Log.Warn("a source has not stopped; it may be stuck in a driver")
		}
	}
}

// register resets the registry, and returns the sources to run.
func (m *Monitor) register() []eventsrc.Source {
	m.restart.Lower() // This start answers it.
	r := registry{paused: m.policy.InMaintenance(), announced: m.sources.announced}
	var run []eventsrc.Source
	for _, src := range m.cfg.Sources {
		if r.paused {
			r.status = append(r.status, event.SourceStatus{Name: src.Name(), State: event.Paused})
			continue
		}
		run = append(run, src)
		r.status = append(r.status, event.SourceStatus{Name: src.Name(), State: event.Starting})
		r.subscribers = with(r.subscribers, src)
		r.verifiers = with(r.verifiers, src)
		r.collectors = with(r.collectors, src)
	}
	for _, old := range m.sources.status {
		m.policy.Doubt(old.Name)
	}
	m.sources = r
	m.deliverForgets()
	m.sourcesChanged()
	return run
}

// with adds src to list if it has that role.
func with[Role any](list []Role, src eventsrc.Source) []Role {
	if role, ok := src.(Role); ok {
		return append(list, role)
	}
	return list
}

// supervise runs a source until ctx ends, restarting it whenever it fails.
func (m *Monitor) supervise(ctx context.Context, src eventsrc.Source) {
	s := &sink{m: m, ctx: ctx, source: src.Name()}
	s.validities.byKey = map[event.ConditionKey]eventsrc.Validity{}
	eventsrc.Keep(ctx, func(recovered func()) error {
		late := time.AfterFunc(startTimeout, func() { s.blind(errors.New("it is taking too long to start")) })
		defer late.Stop()
		s.ready = sync.OnceFunc(func() {
			late.Stop()
			recovered()
		})
		switch err := src.Run(ctx, s); {
		case errors.Is(err, eventsrc.ErrUnavailable):
			s.setState(event.Unavailable, strings.TrimPrefix(err.Error(), eventsrc.ErrUnavailable.Error()+": "))
			return nil
		case err == nil:
			return errors.New("it stopped")
		default:
			return err
		}
	}, func(err error) {
		s.run(func() { m.policy.Doubt(s.source) })
		s.blind(err)
	})
}

func (s *sink) blind(err error) {
	s.Emit(eventsrc.Blind(s.source, err))
	s.setState(event.Blind, err.Error())
}

// Ready implements [eventsrc.Sink].
func (s *sink) Ready(limits ...string) {
	s.ready()
	s.setState(event.Watching, strings.Join(limits, "; "))
}

func (s *sink) setState(state event.SourceState, detail string) {
	m, status := s.m, event.SourceStatus{Name: s.source, State: state, Detail: detail}
	s.run(func() {
		i := slices.IndexFunc(m.sources.status, func(other event.SourceStatus) bool { return other.Name == s.source })
		if i < 0 || m.sources.status[i] == status {
			return
		}
		if state != event.Watching || detail != "" {
			m.w.Log.Info("source "+s.source+" is "+string(state), zap.String("detail", detail))
		}
		m.sources.status[i] = status
		if state != event.Blind {
			m.observe(own(event.Event{Kind: event.SourceBlind, Code: s.source, Cleared: true}))
		}
		m.sourcesChanged()
	})
}

// sourcesChanged ends, once no source is still starting, the conditions that were
// not reported again. One source can vouch for what another reported before.
func (m *Monitor) sourcesChanged() {
	m.statusChanged.Raise()
	r := &m.sources
	if r.isStarting() {
		return
	}
	for _, name := range m.policy.Doubted() {
		if !r.paused && !r.isBlind(name) {
			m.policy.Observe(event.Event{Kind: event.SourceSynced, Source: name})
		}
	}
	if !r.paused {
		m.setPendingForgets(nil)
	}
	if !r.announced {
		r.announced = true
		m.summarise()
		m.w.Ready()
	}
}
