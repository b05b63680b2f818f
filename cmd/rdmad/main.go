// Command rdmad watches a node's RDMA adapters, ports and queue pairs, tells on-call
// what failed and why, and recovers what it safely can.
package main

import (
	"bufio"
	"cmp"
	"context"
	"errors"
	"fmt"
	"io"
	"os"
	"os/signal"
	"syscall"

	"github.com/spf13/cobra"

	"rdmad/daemon/config"
	"rdmad/daemon/runtimetune"
	"rdmad/event"
)

func main() {
	if len(os.Args) > 1 && os.Args[1] == "run" {
		runtimetune.ShedHugePages()
	}
	ctx, stop := signal.NotifyContext(context.Background(), syscall.SIGINT, syscall.SIGTERM)
	status := execute(ctx, os.Args[1:], os.Stdin, os.Stdout, os.Stderr)
	stop()
	os.Exit(status)
}

// An app is what all commands share.
type app struct {
	configPath, stateDir, runtimeDir string
	json                             bool

	stdin          io.Reader
	stdout, stderr io.Writer
	// out buffers stdout. It is flushed when the command ends.
	out *bufio.Writer
}

// An exitError ends rdmad with a status of its own. If err is nil, all is said.
type exitError struct {
	status int
	err    error
}

func (e exitError) Error() string { return fmt.Sprint(e.err) }

// execute runs one command line, and returns the exit status.
func execute(ctx context.Context, args []string, stdin io.Reader, stdout, stderr io.Writer) int {
	a := &app{stdin: stdin, stdout: stdout, stderr: stderr, out: bufio.NewWriterSize(stdout, 64<<10)}
	root := a.rootCommand()
	root.SetArgs(args)
	root.SetOut(a.out)
	root.SetErr(stderr)
	err := cmp.Or(root.ExecuteContext(ctx), a.out.Flush())
	status := 0
	if exit, ok := errors.AsType[exitError](err); ok {
		status, err = exit.status, exit.err
	} else if err != nil {
		status = 1
	}
	if err != nil {
		fmt.Fprintln(stderr, "rdmad:", event.Printable(err.Error()))
	}
	return status
}

func (a *app) rootCommand() *cobra.Command {
	root := &cobra.Command{
		Use:           "rdmad",
		Short:         "Watch RDMA adapters, ports and queue pairs, and recover what fails",
		Version:       buildVersion().String(),
		SilenceErrors: true,
		SilenceUsage:  true,
	}
	flags := root.PersistentFlags()
	flags.StringVar(&a.configPath, "config", config.DefaultPath, "configuration `file`")
	flags.BoolVar(&a.json, "json", false, "print JSON, for programs")
	flags.StringVar(&a.stateDir, "state-dir", "", "`folder` of the store, in place of the configured one")
	flags.StringVar(&a.runtimeDir, "runtime-dir", "", "`folder` of the sockets, in place of the configured one")
	for _, group := range []struct {
		title    string
		commands []*cobra.Command
	}{
		{"The daemon:", []*cobra.Command{a.runCommand(), a.configCommand(), a.notifyCommand(), a.versionCommand()}},
		{"This node:", []*cobra.Command{a.statusCommand(), a.checkCommand(), a.doctorCommand(), a.bundleCommand(), a.qpCommand(), a.pingCommand(), a.protectCommand(), a.eventsCommand(), a.incidentsCommand()}},
		{"For on-call, as root:", append(a.incidentCommands(), a.suppressionCommands()...)},
		{"Anywhere, with no hardware:", []*cobra.Command{a.scanCommand(), a.replayCommand(), a.demoCommand(), a.explainCommand(), a.generateCommand()}},
	} {
		root.AddGroup(&cobra.Group{ID: group.title, Title: group.title})
		for _, command := range group.commands {
			command.GroupID = group.title
			root.AddCommand(command)
		}
	}
	root.AddCommand(lldpSocketCommand())
	return root
}

// open returns a named file, or standard input for "-". No context ends a read, so
// from here on a signal ends the program.
func (a *app) open(name string) (io.ReadCloser, error) {
	signal.Reset(syscall.SIGINT, syscall.SIGTERM)
	if name == "-" {
		return io.NopCloser(a.stdin), nil
	}
	return os.Open(name)
}

func showHelp(cmd *cobra.Command, _ []string) error { return cmd.Help() }
