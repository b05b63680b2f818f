package policy

import (
	"strings"
	"time"

	"rdmad/event"
	"rdmad/internal/prose"
)

// A preview is what observe mode has said of a ladder's steps.
type preview uint8

const (
	notPreviewed preview = iota
	// wouldSpare means that a step would spare the owner, until there is other evidence.
	wouldSpare
	wouldRun
)

// previewSteps says what the ladder of f would do if it were enforced. While a verdict may
// change that, it says nothing and returns when the verdict is due.
func (p *Policy) previewSteps(f *fault) time.Time {
	if f.treatment.Mode == Enforce || f.ladder.preview == wouldRun {
		return time.Time{}
	}
	var steps []event.ActionName
	for _, name := range f.treatment.Actions {
		if due := f.verdictDueFor(name); due.After(p.now) {
			return due
		}
		if !name.Info().Cooperative {
			steps = append(steps, name)
		}
	}
	if len(steps) == 0 {
		return time.Time{}
	}
	outcome, text := f.describeSteps(steps)
	if outcome != f.ladder.preview {
		f.ladder.preview = outcome
		p.report(f, steps[0], event.Event{
			Kind: event.ActionWithheld, Code: event.ActionCode(steps[0], string(Observe)), Message: "observe mode: " + text,
		})
	}
	return time.Time{}
}

// describeSteps words the steps, up to the first that would spare the owner and so stop the ladder.
func (f *fault) describeSteps(steps []event.ActionName) (preview, string) {
	outcome := wouldRun
	var runs, clauses []string
	for _, name := range steps {
		if reason := f.reasonToSpareOwner(name); reason != "" {
			outcome = wouldSpare
			clauses = append(clauses, "would not run "+name.Describe(&f.lead)+": "+waitTexts[reason])
			break
		}
		runs = append(runs, name.Describe(&f.lead))
	}
	if len(runs) > 0 {
		text := "would run " + strings.Join(runs, ", then ")
		if f.treatment.Delay > 0 {
			text += ", if the fault lasts for " + prose.Span(f.treatment.Delay)
		}
		clauses = append([]string{text}, clauses...)
	}
	return outcome, strings.Join(clauses, ", but ")
}
