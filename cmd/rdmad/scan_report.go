package main

import (
	"cmp"
	"fmt"
	"slices"
	"strings"
	"time"

	"rdmad/diagnose/applog"
	"rdmad/diagnose/replay"
	"rdmad/event"
	"rdmad/internal/prose"
)

// maxNamed is how many hosts or files a sentence names.
const maxNamed = 4

func (s *logScan) printDiagnosis() {
	kernel, omitted := s.kernel.End()
	faults, minor := s.job.Findings()
	lines := prose.Count(s.lines, "line")
	switch n := len(kernel) + len(faults); {
	case n > 0:
		s.printf("\nDiagnosis: %s in %s.\n", prose.Count(n, "fault"), lines)
	case len(s.gaps) > 0:
		s.printf("Diagnosis: unknown. rdmad found nothing in %s, but did not understand all of its input.\n", lines)
	default:
		s.printf("Diagnosis: no RDMA fault in %s, of which %d concern RDMA.\n", lines, s.related)
	}
	for _, f := range kernel {
		s.printFinding(f)
	}
	if len(faults) > 0 {
		s.printOrigin(faults, kernel)
	}
	for _, f := range faults {
		s.printJobFinding(f)
	}
	if len(minor)+len(s.gaps)+s.minor+omitted > 0 {
		s.printf("\n")
	}
	for _, f := range minor {
		s.paragraph("Minor:", fmt.Sprintf("%s (%s)", f.Title, whereReported(&f.First)))
	}
	for _, gap := range s.gaps[:min(len(s.gaps), maxNamed)] {
		s.paragraph("Not read:", gap)
	}
	if len(s.gaps) > maxNamed {
		s.paragraph("Not read:", prose.Count(len(s.gaps)-maxNamed, "more such case")+"; --json lists them.")
	}
	if s.minor > 0 {
		s.printf("Left out: %s; --all lists them.\n", prose.Count(s.minor, "minor finding"))
	}
	if omitted > 0 {
		s.printf("Left out: %s. Scan a part of the log at a time to see them.\n", prose.Count(omitted, "more incident"))
	}
}

func (a *app) printFinding(f *replay.Finding) {
	inc := &f.Incident
	where := cmp.Or(inc.Where(), inc.Kernel, "a device that the log does not name")
	if inc.Card != "" {
		where = strings.TrimSpace("card " + inc.Card + " " + inc.Device)
	}
	if inc.Kind == event.DriverMismatch {
		where = "the kernel"
	}
	if f.Boot.Host != "" {
		where += " of " + f.Boot.Host
	}
	if f.Boot.File != "" {
		where += " in " + f.Boot.File
	}
	if f.Boot.Number > 1 {
		where += fmt.Sprintf(", boot %d", f.Boot.Number)
	}
	if f.Times > 1 {
		where += fmt.Sprintf(", %d times", f.Times)
	}
	a.printf("\n%s %s on %s\n", strings.ToUpper(inc.Severity.String()), inc.Kind, event.Printable(where))
	for i, entry := range f.Story {
		if i == 0 {
			a.paragraph("First:", fmt.Sprintf("%s (line %d)", entry.Message, entry.Line))
			a.printLog(entry.Log)
			continue
		}
		later := ""
		if gap := entry.Time.Sub(f.Story[0].Time).Round(time.Second); gap > 0 && isDated(&f.Story[0]) {
			later = ", " + prose.Span(gap) + " later"
		}
		a.paragraph("Then:", fmt.Sprintf("%s (line %d%s)", entry.Message, entry.Line, later))
	}
	if f.Times > 1 && f.LastLine != 0 {
		a.paragraph("Last:", place("", f.LastLine))
	}
	a.paragraph("Meaning:", inc.Kind.Info().Meaning)
	a.paragraph("Next:", inc.Advice)
}

// isDated reports whether an entry's line had a stamp. The policy dates the others to the epoch.
func isDated(entry *event.Entry) bool { return entry.Time.After(time.Unix(0, 0)) }

// printOrigin says where a job's trouble began, unless one line says it all.
func (s *logScan) printOrigin(faults []*applog.Finding, kernel []*replay.Finding) {
	suspects, isClear := s.job.Suspects()
	if len(faults) == 1 && faults[0].Lines == 1 && len(suspects) == 0 {
		return
	}
	first := &faults[0].First
	s.printf("\nThe job\n")
	text := fmt.Sprintf("%s (%s).", first.Headline(), whereReported(first))
	if first.Time.IsZero() {
		text += " The line has no time, so this goes by the order of the log."
	}
	s.paragraph("First:", text)
	switch {
	case isClear:
		s.paragraph("Suspect:", s.describeSuspect(suspects[0], kernel))
	case len(suspects) > 0:
		var names []string
		for _, suspect := range suspects {
			names = append(names, suspect.Name)
		}
		s.paragraph("Suspect:", "none stands out. The errors point at "+someOf(names)+
			". Look for what those have in common, such as a switch or a setting.")
	}
}

func (s *logScan) describeSuspect(suspect applog.Suspect, kernel []*replay.Finding) string {
	text := suspect.Name + ", or the path to it."
	if accusers := slices.DeleteFunc(suspect.Accusers, func(name string) bool { return name == "" }); len(accusers) > 0 {
		text += " The errors of " + someOf(accusers) + " point at it."
	}
	if i := slices.IndexFunc(kernel, func(f *replay.Finding) bool { return f.Boot.Host == suspect.Name }); i >= 0 {
		return text + " Its kernel's log has " + string(kernel[i].Incident.Kind) + ", above."
	}
	if own := s.job.FaultsOf(suspect.Name); len(own) > 0 {
		return text + " It reported: " + own[0].Title + "."
	}
	return text + " The log has no RDMA error under that name, so check whether its process died or its port went down."
}

func (a *app) printJobFinding(f *applog.Finding) {
	where := "an application's output"
	if reporters := f.Reporters(); len(reporters) > 0 {
		where = "the output of " + someOf(reporters)
	}
	if f.Lines > 1 {
		where += ", " + prose.Count(f.Lines, "line")
	}
	a.printf("\n%s %s in %s\n", strings.ToUpper(f.Severity.String()), f.Kind, event.Printable(where))
	a.paragraph("First:", fmt.Sprintf("%s (%s)", f.First.Headline(), whereReported(&f.First)))
	a.printLog(f.First.Log)
	a.paragraph("Meaning:", f.Meaning)
	a.paragraph("Next:", f.Advice)
}

func whereReported(r *applog.Report) string {
	where := place(r.File, r.Line)
	if r.Host != "" {
		where += ", on " + r.Host
	}
	if r.Peer != "" {
		where += ", with peer " + r.Peer
	}
	return where
}

// someOf names the first few, and counts the rest.
func someOf(names []string) string {
	if len(names) <= maxNamed {
		return strings.Join(names, ", ")
	}
	return fmt.Sprintf("%s and %d more", strings.Join(names[:maxNamed], ", "), len(names)-maxNamed)
}
