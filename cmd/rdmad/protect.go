package main

import (
	"context"
	"errors"
	"fmt"
	"io/fs"
	"math"
	"net"
	"os"
	"os/exec"
	"os/signal"
	"path/filepath"
	"slices"
	"strings"
	"syscall"
	"time"

	"github.com/spf13/cobra"

	"rdmad/event"
	"rdmad/remedy/protect"
)

const (
	protectLibrary = "librdmad-protect.so"
	// maxHold is what the library's count of milliseconds can take.
	maxHold = math.MaxInt32 * time.Millisecond

	// A shell exits with these if it cannot run a command, or cannot find it.
	statusCannotRun = 126
	statusNotFound  = 127
)

func (a *app) protectCommand() *cobra.Command {
	var hold string
	cmd := &cobra.Command{
		Use:   "protect [--hold 2m] -- COMMAND...",
		Short: "Run a command whose RDMA connections live through outages",
		Long: "Run a command, and its children, with a library that recovers failed queue pairs (QPs) in place. " +
			"The command gets an exact result or its original error. " +
			"Both ends of a connection must run under it, " +
			"on nodes where rdmad runs. rdmad qp shows which QPs are protected.",
		Example: "  srun rdmad protect -- python train.py",
		Args:    cobra.MinimumNArgs(1),
		RunE: func(cmd *cobra.Command, args []string) error {
			limit, err := parseDuration(hold)
			if err != nil || limit < time.Millisecond || limit > maxHold {
				return fmt.Errorf("--hold %q is not a time between 1ms and 24d", hold)
			}
			settings, err := a.protectSettings(cmd.Context(), limit)
			if err != nil {
				fmt.Fprintf(a.stderr, "rdmad: %s; the command runs unprotected\n", event.Printable(err.Error()))
			}
			return become(args, withSettings(os.Environ(), settings))
		},
	}
	cmd.Flags().StringVar(&hold, "hold", "2m", "how long an error is kept from the command at most")
	cmd.Flags().SetInterspersed(false)
	return cmd
}

// protectSettings returns the environment variables that preload the library, if it can work.
func (a *app) protectSettings(ctx context.Context, hold time.Duration) ([]string, error) {
	socket, err := filepath.Abs(filepath.Join(a.folders().RuntimeDir, protect.SocketName))
	if err != nil {
		return nil, err
	}
	conn, err := new(net.Dialer).DialContext(ctx, "unixpacket", socket)
	if err != nil {
		return nil, fmt.Errorf("no daemon answers at %s", socket)
	}
	defer conn.Close()
	library, err := findLibrary()
	if err != nil {
		return nil, err
	}
	// A library that cannot be loaded, as where libibverbs is missing, would keep every program from starting.
	trial := exec.CommandContext(ctx, "/bin/sh", "-c", ":")
	trial.Env = withSettings(os.Environ(), []string{"LD_PRELOAD=" + library})
	if output, _ := trial.CombinedOutput(); strings.Contains(string(output), ".so") {
		return nil, fmt.Errorf("%s cannot be loaded: %s", library, strings.TrimSpace(string(output)))
	}
	return []string{
		"LD_PRELOAD=" + strings.TrimSpace(os.Getenv("LD_PRELOAD")+" "+library),
		"RDMAD_PROTECT_SOCKET=" + socket,
		fmt.Sprint("RDMAD_PROTECT_HOLD_MS=", hold.Milliseconds()),
	}, nil
}

// findLibrary looks where the packages put it, and where `make library` does.
func findLibrary() (string, error) {
	self, err := os.Executable()
	if err != nil {
		return "", err
	}
	installed := filepath.Join(self, "../../lib/rdmad", protectLibrary)
	for _, path := range []string{installed, filepath.Join(self, "..", protectLibrary)} {
		if _, err := os.Stat(path); err == nil {
			return path, nil
		}
	}
	return "", fmt.Errorf("%s is missing", installed)
}

// withSettings returns env with each NAME=VALUE in place of that name's.
func withSettings(env, settings []string) []string {
	for _, setting := range settings {
		name, _, _ := strings.Cut(setting, "=")
		env = slices.DeleteFunc(env, func(old string) bool { return strings.HasPrefix(old, name+"=") })
	}
	return append(env, settings...)
}

// become replaces this process with a command, which so keeps its pid, its signals and its exit status.
func become(args, env []string) error {
	path, err := exec.LookPath(args[0])
	if err == nil || errors.Is(err, exec.ErrDot) {
		signal.Reset() // That ignores again what the caller had ignored.
		err = &fs.PathError{Op: "run", Path: path, Err: syscall.Exec(path, args, env)}
	}
	if errors.Is(err, exec.ErrNotFound) || errors.Is(err, fs.ErrNotExist) {
		return exitError{statusNotFound, err}
	}
	return exitError{statusCannotRun, err}
}
