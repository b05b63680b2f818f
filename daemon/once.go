package daemon

import (
	"context"
	"errors"
	"maps"
	"strings"
	"time"

	"rdmad/daemon/config"
	"rdmad/eventsrc/qps"
	"rdmad/internal/store"
	"rdmad/inventory"
	"rdmad/monitor"
	"rdmad/policy"
)

// Once reads the node one time, with the daemon's own sources and policy. It
// writes nothing, tells nobody and does nothing.
func Once(ctx context.Context, cfg *config.Config) (*monitor.Status, error) {
	// The sources' stored state tells which devices and ports there should be. Without
	// its stored position, kmsg reads the kernel log from the start.
	var memory map[string][]byte
	var suppressions []policy.Suppression
	if s, err := store.OpenReadOnly(cfg.Daemon.StateDir); err == nil {
		memory = s.Load(store.Sources)
		suppressions = policy.StoredSuppressions(s.Load(store.Policy), time.Now())
		maps.DeleteFunc(memory, func(key string, _ []byte) bool { return strings.HasPrefix(key, "kmsg/") })
		_ = s.Close() // It was only read.
	}
	if policy.Maintenance.In(suppressions) {
		return &monitor.Status{Suppressions: suppressions}, nil
	}

	inv := new(inventory.Inventory)
	rules := cfg.Policy()
	rules.Once = true
	sources := newSources(cfg, inv, nil, qps.Once).instant
	status, err := monitor.Once(ctx, monitor.Config{Policy: rules, Sources: sources}, inv, memory)
	if errors.Is(err, context.DeadlineExceeded) {
		err = errors.New("the adapters did not answer in time")
	}
	return status, err
}
