package main

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"os"
	"path/filepath"
	"time"

	"github.com/spf13/cobra"

	"rdmad/daemon/config"
	"rdmad/diagnose/bundle"
	"rdmad/diagnose/doctor"
	"rdmad/event"
	"rdmad/internal/kernel/devlink"
)

// bundleTimeout ends the wait for adapters that hang. The bundle is written without them.
const bundleTimeout = 2 * time.Minute

func (a *app) bundleCommand() *cobra.Command {
	return &cobra.Command{
		Use:   "bundle FILE",
		Short: "Write a support archive for a vendor",
		Long: "Write a support archive (tar.gz) with the adapters' versions, settings and counters, the kernel log, " +
			"doctor's report, the history, and the configuration without its secrets. " +
			"It names the node, its addresses and its processes. Run it as root to get all of that.",
		Args: cobra.ExactArgs(1),
		RunE: func(cmd *cobra.Command, args []string) error { return a.writeBundle(cmd.Context(), args[0]) },
	}
}

// writeBundle puts the archive in place once it is whole, for its owner alone to read.
func (a *app) writeBundle(ctx context.Context, path string) error {
	if info, err := os.Lstat(path); err == nil && !info.Mode().IsRegular() {
		return fmt.Errorf("%s is not a regular file; name one such as rdmad.tar.gz", path)
	}
	file, err := os.CreateTemp(filepath.Dir(path), ".rdmad-bundle-")
	if err != nil {
		return fmt.Errorf("write %s: %w", path, errors.Unwrap(err))
	}
	defer func() { _ = os.Remove(file.Name()) }() // It is gone once it has been renamed.
	gathering, cancel := context.WithTimeout(ctx, bundleTimeout)
	defer cancel()
	gaps, err := bundle.Write(gathering, file, a.bundleNode(gathering))
	if err := cmp.Or(err, file.Close(), ctx.Err()); err != nil {
		return err
	}
	if err := os.Rename(file.Name(), path); err != nil {
		return err
	}
	for _, gap := range gaps {
		fmt.Fprintln(a.stderr, "rdmad: missing from", gap)
	}
	return a.done("Wrote "+event.Printable(path)+".", nil)
}

func (a *app) bundleNode(ctx context.Context) *bundle.Node {
	n := &bundle.Node{
		Host: doctor.ThisHost(), Version: buildVersion().String(), Environment: os.Environ(),
		Status: a.daemon().Status, Reporters: devlink.Reporters,
		Incidents: a.pastIncidents(ctx, time.Time{}),
		Events:    decoded[event.Event](a.pastEvents(ctx, time.Time{}, false)),
	}
	// A broken configuration must not keep anyone from asking for help.
	if cfg, err := a.readableConfig(); err == nil {
		n.Doctor = doctorConfig(cfg)
	}
	for _, f := range config.Redact(config.Files(a.configPath)) {
		name, _ := filepath.Rel(filepath.Dir(a.configPath), f.Path) // The one is made from the other.
		n.Config = append(n.Config, bundle.File{Name: filepath.Join("config", name), Text: f.Text})
		n.Secrets = append(n.Secrets, f.Secrets...)
	}
	return n
}
