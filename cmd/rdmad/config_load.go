package main

import (
	"cmp"
	"errors"
	"fmt"
	"io/fs"
	"os"

	"rdmad/daemon/config"
	"rdmad/daemon/control"
	"rdmad/event"
)

// loadConfig reads the configuration. Only the default file may be absent.
func (a *app) loadConfig() (*config.Config, error) { return a.mergeConfig(config.Files(a.configPath)) }

// readableConfig is loadConfig for commands that anyone may run. It leaves out the default
// file and the drop-ins that only root can read.
func (a *app) readableConfig() (*config.Config, error) {
	all := config.Files(a.configPath)
	var readable []config.File
	for _, f := range all {
		named := f.Path == a.configPath && f.Path != config.DefaultPath
		if os.Geteuid() != 0 && !named && errors.Is(f.Err, fs.ErrPermission) {
			fmt.Fprintf(a.stderr, "rdmad: %s; going by the defaults for what it sets\n", event.Printable(f.Err.Error()))
			continue
		}
		readable = append(readable, f)
	}
	cfg, err := a.mergeConfig(readable)
	if err != nil && len(readable) < len(all) { // The rest may depend on what was left out.
		fmt.Fprintf(a.stderr, "rdmad: %s; going by the defaults\n", event.Printable(err.Error()))
		return a.mergeConfig(nil)
	}
	return cfg, err
}

func (a *app) mergeConfig(files []config.File) (*config.Config, error) {
	cfg, err := config.Merge(files)
	if err != nil {
		return nil, err
	}
	cfg.Daemon = a.withFolders(cfg.Daemon)
	return cfg, nil
}

func (a *app) withFolders(d config.Daemon) config.Daemon {
	d.StateDir, d.RuntimeDir = cmp.Or(a.stateDir, d.StateDir), cmp.Or(a.runtimeDir, d.RuntimeDir)
	return d
}

// folders returns where the daemon keeps its files. A broken configuration must not
// keep on-call from the daemon that is running.
func (a *app) folders() config.Daemon { return a.withFolders(config.Folders(a.configPath)) }

func (a *app) daemon() control.Client { return control.Client{RuntimeDir: a.folders().RuntimeDir} }
