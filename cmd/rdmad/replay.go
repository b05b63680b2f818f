package main

import (
	"cmp"
	"fmt"
	"io"
	"strings"
	"time"

	"github.com/spf13/cobra"

	"rdmad/daemon/config"
	"rdmad/diagnose/replay"
	"rdmad/event"
	"rdmad/internal/prose"
	"rdmad/policy"
)

func (a *app) replayCommand() *cobra.Command {
	return &cobra.Command{
		Use:   "replay FILE|-",
		Short: "Show what a configuration would have made of recorded events",
		Long: "Run the output of rdmad events --json through the policy, and show the incidents and actions that the configuration leads to. " +
			"Nothing is done and nobody is told. Actions are taken to succeed, and the clock runs on for a minute after the last event.",
		Example: "  rdmad events --json --since 7d | rdmad replay --config new.toml -",
		Args:    cobra.ExactArgs(1),
		RunE: func(_ *cobra.Command, args []string) error {
			cfg, err := a.readableConfig()
			if err != nil {
				return err
			}
			file, err := a.open(args[0])
			if err != nil {
				return err
			}
			defer file.Close()
			if err := a.replay(cfg, file); err != nil {
				return fmt.Errorf("%s: %w", args[0], err)
			}
			return nil
		},
	}
}

// replay prints what the policy makes of a recording.
func (a *app) replay(cfg *config.Config, recording io.Reader) error {
	printer := &replayPrinter{app: a}
	player := replay.NewPlayer(cfg.Policy(), printer.print)
	events := 0
	for e, err := range replay.Read(recording) {
		if err != nil {
			return err
		}
		events++
		player.Play(e)
	}
	open := player.End()
	if !a.json {
		a.printf("\n%s made %s, %d still open, and %s.\n",
			prose.Count(events, "event"), prose.Count(printer.incidents, "incident"), len(open),
			prose.Count(printer.actions, "action"))
	}
	return printer.err
}

// A replayPrinter prints and counts the policy's decisions.
type replayPrinter struct {
	app                *app
	incidents, actions int
	// err is the first error in printing.
	err error
}

func (p *replayPrinter) print(out policy.Output) {
	for i := range out.Changes {
		p.printChange(&out.Changes[i])
	}
	for _, action := range out.Actions {
		if !action.IfEnded {
			p.actions++
		}
	}
	if p.app.json {
		return
	}
	for i := range out.Notices {
		e := &out.Notices[i]
		name, stage := e.ActionStage()
		switch {
		case e.Kind == event.ActionStarted && stage == event.StageStarted:
			p.line(e.Time, "  action", "would run "+name.Describe(e))
		case e.Kind == event.ActionStarted, e.Kind == event.ActionWithheld:
			p.line(e.Time, "  action", e.Message)
		}
	}
}

func (p *replayPrinter) printChange(inc *event.Incident) {
	if inc.Change == event.ChangeFired {
		p.incidents++
	}
	switch {
	case p.app.json:
		p.err = cmp.Or(p.err, printJSON(p.app, inc))
	case inc.State == event.Resolved:
		end := event.Event{Subject: inc.Subject, Message: inc.Resolution}
		p.line(inc.Updated, "resolved", fmt.Sprintf("%s %s", inc.Kind, end.Headline()))
	default:
		change := fmt.Sprintf("%s %s", inc.Change, strings.ToUpper(inc.Severity.String()))
		p.line(inc.Updated, change, fmt.Sprintf("%s %s", inc.Kind, inc.Headline()))
	}
}

func (p *replayPrinter) line(at time.Time, what, text string) {
	p.app.printf("%s  %-18s  %s\n", localTime(at), what, event.Printable(text))
}
