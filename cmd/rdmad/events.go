package main

import (
	"context"
	"time"

	"github.com/spf13/cobra"

	"rdmad/event"
)

func (a *app) eventsCommand() *cobra.Command {
	var (
		since  timeFlag
		follow bool
		job    string
	)
	cmd := &cobra.Command{
		Use:   "events",
		Short: "Show what has happened, and follow what happens",
		Example: `  rdmad events --since 2h
  rdmad events --job 4711
  rdmad events --json > recording.jsonl`,
		Args: cobra.NoArgs,
		RunE: func(cmd *cobra.Command, _ []string) error {
			if job != "" {
				return a.printJobEvents(cmd.Context(), job, since.Time, follow)
			}
			return a.forEachEvent(cmd.Context(), since.Time, follow, decodeShown, a.eventPrinter())
		},
	}
	cmd.Flags().Var(&since, "since", sinceHelp)
	cmd.Flags().BoolVarP(&follow, "follow", "f", false, "go on with each new event")
	cmd.Flags().StringVar(&job, "job", "", "only what hit the Slurm job with this `id`, and why")
	return cmd
}

// An eventHandler takes one record of the history, as it is stored and decoded. It may keep neither.
type eventHandler func(text []byte, e *event.Event)

// forEachEvent handles the events since a time, in the order in which they were recorded.
func (a *app) forEachEvent(ctx context.Context, since time.Time, follow bool, decode decoder, handle eventHandler) error {
	var e event.Event
	for text, err := range a.pastEvents(ctx, since, follow) {
		e = event.Event{}
		if err == nil {
			err = decode(text, &e)
		}
		switch {
		case ctx.Err() != nil:
			return nil
		case err != nil:
			return err
		case e.Time.Before(since): // An old line of the kernel's log is recorded long after its time.
			continue
		}
		handle(text, &e)
		if follow {
			if err := a.out.Flush(); err != nil {
				return err
			}
		}
	}
	return nil
}

// eventPrinter prints every record for programs, and for people those that say something new.
func (a *app) eventPrinter() eventHandler {
	if a.json {
		return func(text []byte, _ *event.Event) { a.printf("%s\n", text) }
	}
	var shown shownFailures
	return func(_ []byte, e *event.Event) {
		if shown.add(e) {
			a.printEvent(localTime(e.Time), e)
		}
	}
}

// printEvent uses columns of fixed width, since more events may follow.
func (a *app) printEvent(when string, e *event.Event) {
	severity := e.Severity.String()
	if e.Cleared {
		severity = "cleared"
	}
	a.printColumn(when, 0)
	a.printColumn(severity, 8)
	a.printColumn(event.Printable(string(e.Kind)), 18)
	a.print(e.Headline())
	a.print("\n")
	a.printLog(e.Log)
}

// printLog prints, below its message, the text that only root is sent.
func (a *app) printLog(text string) {
	if text != "" {
		a.printf("    > %s\n", event.Printable(text))
	}
}
