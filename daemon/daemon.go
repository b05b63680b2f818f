// Package daemon wires the sources, the monitor, the notifiers and the actions into
// the running rdmad, and applies reloads.
package daemon

import (
	"context"
	"fmt"
	"path/filepath"
	"sync/atomic"

	"go.uber.org/zap"
	"go.uber.org/zap/zapcore"

	"rdmad/daemon/config"
	"rdmad/daemon/metrics"
	"rdmad/diagnose/doctor"
	"rdmad/event"
	"rdmad/eventsrc"
	"rdmad/eventsrc/qps"
	"rdmad/internal/qp"
	"rdmad/internal/store"
	"rdmad/inventory"
	"rdmad/monitor"
	"rdmad/notify"
	"rdmad/notify/console"
	"rdmad/notify/journal"
	"rdmad/notify/systemd"
	"rdmad/peer"
	"rdmad/policy"
	"rdmad/remedy"
	"rdmad/remedy/kube"
	"rdmad/remedy/owners"
	"rdmad/remedy/protect"
)

// A daemon is the running rdmad's components, wired together.
type daemon struct {
	opts  Options
	cfg   *config.Config
	log   *zap.Logger
	level zap.AtomicLevel

	inventory inventory.Inventory
	sources   atomic.Pointer[sources]
	owners    *owners.Server
	protect   *protect.Server
	monitor   *monitor.Monitor
	delivery  *notify.Dispatcher
	service   *systemd.Service
	metrics   *metrics.Server
	// dropped counts what the journal or the terminal was too slow for.
	dropped func() uint64

	// outputs are the tasks that take the loop's results.
	outputs []func(context.Context) error
}

func newDaemon(opts Options, cfg *config.Config) (*daemon, error) {
	d := &daemon{opts: opts, cfg: cfg, level: zap.NewAtomicLevelAt(cfg.Daemon.LogLevel)}
	st, err := store.Open(cfg.Daemon.StateDir, cfg.Daemon.HistoryMiB<<20)
	if err != nil {
		return nil, err
	}
	w := monitor.Wiring{Inventory: &d.inventory, Store: st, Outbox: d}
	d.wireLog(&w)
	d.wireSystemd(&w)
	d.wireKubernetes(&w)
	d.wireMetrics(&w)
	d.wireProtect(&w)
	d.outputs = append(d.outputs, remedy.FinishBounces(cfg.Daemon.RuntimeDir, d.log))
	tracking := owners.QPs{Find: qps.Directory{Tracked: d.trackedQPs}.Find, Observe: d.observeQP}
	d.owners = owners.New(filepath.Join(cfg.Daemon.RuntimeDir, "owners.sock"), &d.inventory, tracking, d.log)
	d.monitor = monitor.New(monitor.Config{Policy: cfg.Policy(), Sources: d.makeSources(cfg), Act: d.actions(cfg)}, w)
	d.delivery, err = notify.New(cfg.Delivery(), st, d.monitor.Restored(), d.monitor.Report, d.log)
	if err != nil {
		_ = st.Close() // Nothing was written.
		return nil, ConfigError{fmt.Errorf("%s: %w", cfg.Origin(), err)}
	}
	d.outputs = append(d.outputs, d.delivery.Run, func(ctx context.Context) error { return st.Run(ctx, d.monitor.StoreState) })
	return d, nil
}

// Enqueue implements [monitor.Outbox]. The dispatcher is made after the monitor,
// from the incidents that it has restored.
func (d *daemon) Enqueue(batch *store.Batch, changes []event.Incident) func() {
	return d.delivery.Enqueue(batch, changes)
}

// wireLog sends incidents and the daemon's own log to the journal under systemd,
// and otherwise to the terminal.
func (d *daemon) wireLog(w *monitor.Wiring) {
	if journal.Attached() {
		j := journal.New()
		d.log = zap.New(j.Core(d.level))
		d.dropped = j.Dropped
		d.outputs = append(d.outputs, j.Run)
		w.Notifiers = append(w.Notifiers, j)
		w.Recorders = append(w.Recorders, j)
		w.Log = d.log
		return
	}
	format := console.Text
	if d.opts.JSON {
		format = console.JSON
	}
	printer, stderr := console.New(d.opts.Stdout, format), console.NewWriter(d.opts.Stderr)
	encoding := zap.NewProductionEncoderConfig()
	encoding.EncodeTime = zapcore.ISO8601TimeEncoder
	d.log = zap.New(zapcore.NewCore(zapcore.NewConsoleEncoder(encoding), zapcore.AddSync(stderr), d.level))
	d.dropped, d.outputs = printer.Dropped, append(d.outputs, printer.Run, stderr.Run)
	w.Notifiers = append(w.Notifiers, printer)
	w.Recorders = append(w.Recorders, logRecorder{d.log})
	w.Log = d.log
}

// A logRecorder puts actions and operators' commands in the daemon's log.
type logRecorder struct{ log *zap.Logger }

func (r logRecorder) NotifyEvent(e *event.Event) {
	r.log.Info(e.Headline(), zap.String("kind", string(e.Kind)), zap.String("incident", e.Incident))
}

func (d *daemon) wireSystemd(w *monitor.Wiring) {
	d.service = systemd.New(d.log)
	d.outputs = append(d.outputs, d.service.Run)
	w.Alive, w.Heartbeat = d.service.Progress, d.service.WatchdogInterval()
	w.Summaries = append(w.Summaries, func(s monitor.Summary) { d.service.Status(summaryOf(s)) })
	w.Ready = func() {
		d.service.Ready()
		d.log.Info("rdmad is watching", zap.Stringer("version", d.opts.Build), zap.Int("devices", len(d.inventory.View().Devices)))
	}
}

func summaryOf(s monitor.Summary) systemd.Summary {
	return systemd.Summary{
		Health: s.Health, Open: s.Open, Devices: len(s.Devices),
		Maintenance: policy.Maintenance.In(s.Suppressions), Paused: policy.Pause.In(s.Suppressions),
	}
}

func (d *daemon) wireKubernetes(w *monitor.Wiring) {
	if cluster := d.cfg.Remediation.Kubernetes; cluster.Enabled() {
		p := kube.NewPublisher(cluster, d.log)
		d.outputs, w.Notifiers = append(d.outputs, p.Run), append(w.Notifiers, p)
		w.Summaries = append(w.Summaries, func(s monitor.Summary) { p.SetHealth(s.Health, s.Incidents) })
	}
}

func (d *daemon) wireMetrics(w *monitor.Wiring) {
	settings := doctor.NewCache(doctor.ThisHost(), &d.inventory)
	if d.cfg.Metrics.Listen != "" {
		settings.Refresh() // Even the first scrape should have them.
	}
	exporter := metrics.New(func(ctx context.Context) (metrics.Snapshot, error) {
		status, err := d.monitor.Status(ctx)
		if err != nil {
			return metrics.Snapshot{}, err
		}
		build, sources := d.opts.Build, d.sources.Load()
		return metrics.Snapshot{
			Version: build.Version, Commit: build.Commit,
			Incidents: status.Incidents, Sources: status.Sources, Devices: status.Devices,
			Counters: sources.counters.Readings(), Temperatures: sources.thermal.Readings(),
			Settings: settings.Settings(),
			Links:    sources.linkStats.Readings(), Cables: d.inventory.Cables,
			Peers:      sources.peers.Stats(),
			Protect:    d.protect.Stats(),
			Deliveries: d.delivery.Stats(), Dropped: d.dropped(),
		}, nil
	})
	d.metrics = metrics.NewServer(d.cfg.Metrics, exporter, d.log)
	d.outputs = append(d.outputs, d.metrics.Run, settings.Run)
	w.Notifiers = append(w.Notifiers, exporter)
	w.Recorders = append(w.Recorders, exporter)
}

// trackedQPs and observeQP reach the QP source, which a reload may replace.
func (d *daemon) trackedQPs(ctx context.Context, device uint32, qpns ...uint32) (qps.Snapshot, error) {
	return d.sources.Load().qps.Snapshot(ctx, device, qpns...)
}

func (d *daemon) observeQP(o ...qp.Observation) { d.sources.Load().qps.Observe(o...) }

// controlled is what the control socket gives access to.
type controlled struct {
	*monitor.Monitor
	daemon *daemon
}

func (c controlled) QPs(ctx context.Context, device uint32) (qps.Snapshot, error) {
	snapshot, err := c.daemon.trackedQPs(ctx, device)
	for i := range snapshot.QPs {
		info := &snapshot.QPs[i]
		info.Path = c.daemon.sources.Load().peers.Complete(device, info.Port, info.Path)
	}
	return snapshot, err
}

func (c controlled) Ping(ctx context.Context, request peer.PingRequest, root bool) ([]peer.PingResult, error) {
	return c.daemon.sources.Load().peers.Ping(ctx, request, root)
}

func (d *daemon) makeSources(cfg *config.Config) []eventsrc.Source {
	s := newSources(cfg, &d.inventory, &applications{d.owners, d.protect}, qps.Watch)
	d.sources.Store(s)
	return s.all
}

func (d *daemon) actions(cfg *config.Config) func(context.Context, event.Action) event.Result {
	runner := remedy.New(cfg.Remediation.Config, &d.inventory, d.owners.Ask, d.log)
	runner.RuntimeDir = cfg.Daemon.RuntimeDir
	runner.QPs = qps.Directory{Tracked: d.trackedQPs}
	return runner.Run
}
