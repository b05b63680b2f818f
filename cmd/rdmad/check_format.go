package main

import (
	"context"
	"fmt"
	"strings"
	"time"

	"github.com/spf13/cobra"

	"rdmad/event"
)

// The flags, exit codes and first line that check and doctor share.

// A checkState is a node's health as a check reports it. Its values are Nagios's exit codes.
type checkState int

const (
	checkOK checkState = iota
	checkWarning
	checkCritical
	checkUnknown
)

func (s checkState) String() string { return [...]string{"OK", "WARNING", "CRITICAL", "UNKNOWN"}[s] }

// A checkResult is what a check prints.
type checkResult struct {
	state   checkState
	message string
}

// judged counts a warning as critical, if the caller is strict.
func (r checkResult) judged(strict bool) checkResult {
	if strict && r.state == checkWarning {
		r.state = checkCritical
	}
	return r
}

// A checkFormat is what one of check's callers expects.
type checkFormat struct {
	// codes are the exit codes, by state.
	codes [4]int
	// drainsOnError means that the caller takes the node out of service for any code but 0.
	drainsOnError bool
	// inContainer means that the caller may lack the mounts that a reading with no daemon needs.
	inContainer bool
}

var checkFormats = map[string]checkFormat{
	"nagios": {codes: [4]int{0, 1, 2, 3}},
	"npd":    {codes: [4]int{0, 0, 1, 2}, inContainer: true},
	"nhc":    {codes: [4]int{0, 0, 1, 2}, drainsOnError: true},
	"slurm":  {codes: [4]int{0, 0, 1, 2}, drainsOnError: true},
}

func (f checkFormat) exitCode(state checkState, strict bool) int {
	// An update that blinds one source on every node must not drain the cluster.
	if state == checkUnknown && f.drainsOnError && !strict {
		return 0
	}
	return f.codes[state]
}

// asCheck gives cmd the flags of a health check, and has it call run within its timeout.
func asCheck(cmd *cobra.Command, run func(ctx context.Context, format checkFormat, strict bool) error) *cobra.Command {
	formatName := cmd.Flags().String("format", "nagios", "whose exit codes to use: nagios, npd, nhc or slurm")
	strict := cmd.Flags().Bool("strict", false, "count a warning as critical, and fail nhc and slurm on unknown")
	timeout := cmd.Flags().Duration("timeout", 30*time.Second, "when to give up, as unknown")
	cmd.SetFlagErrorFunc(misuse)
	cmd.Args = func(cmd *cobra.Command, args []string) error { return misuse(cmd, cobra.NoArgs(cmd, args)) }
	cmd.RunE = func(cmd *cobra.Command, _ []string) error {
		format, ok := checkFormats[strings.ToLower(*formatName)]
		if !ok {
			return misuse(cmd, fmt.Errorf("--format: %q is not one of nagios, npd, nhc and slurm", *formatName))
		}
		ctx, cancel := context.WithTimeout(cmd.Context(), *timeout)
		defer cancel()
		return run(ctx, format, *strict)
	}
	return cmd
}

// misuse keeps a mistake in the command line, if there is one, from reading as a fault of the node.
func misuse(_ *cobra.Command, err error) error {
	if err == nil {
		return nil
	}
	return exitError{int(checkUnknown), err}
}

func (a *app) printCheck(r checkResult) error {
	if a.json {
		return printJSON(a, struct {
			State   string `json:"verdict"`
			Message string `json:"message"`
		}{strings.ToLower(r.state.String()), r.message})
	}
	// Nagios takes what follows a bar for performance data.
	a.printf("RDMA %s: %s\n", r.state, strings.ReplaceAll(event.Printable(r.message), "|", "/"))
	return nil
}
