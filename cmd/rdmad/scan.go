package main

import (
	"errors"
	"fmt"

	"github.com/spf13/cobra"

	"rdmad/diagnose/applog"
	"rdmad/diagnose/replay"
	"rdmad/diagnose/savedlog"
	"rdmad/event"
	"rdmad/internal/klog"
	"rdmad/internal/prose"
)

// listedPerProblem is how many lines of applications scan lists for one problem. Every
// rank of a job prints the same.
const listedPerProblem = 5

func (a *app) scanCommand() *cobra.Command {
	var all bool
	cmd := &cobra.Command{
		Use:   "scan FILE...|-",
		Short: "Diagnose a saved kernel log, or a job's output",
		Long: "Diagnose saved logs: the output of dmesg or journalctl, a syslog file, or what NCCL, UCX, MPI and " +
			"other RDMA libraries printed. Several files are read as one job's. It needs no hardware and no root.",
		Example: `  dmesg | rdmad scan -
  rdmad scan /var/log/kern.log.2.gz
  rdmad scan slurm-4711.out logs/rank-*.log`,
		Args: cobra.MinimumNArgs(1),
		RunE: func(_ *cobra.Command, args []string) error { return a.scan(args, all) },
	}
	cmd.Flags().BoolVar(&all, "all", false, "list the lines that are no fault too, as --json does")
	return cmd
}

// A logScan is one run of the scan command.
type logScan struct {
	*app
	all     bool
	matcher *klog.Matcher
	parser  *applog.Parser
	kernel  *replay.Diagnosis
	job     *applog.Job

	lines, related int
	// minor counts the info events that were not listed.
	minor int
	// gaps say what was not understood or not read.
	gaps []string
}

// A scannedEvent is an event as scan prints it for programs.
type scannedEvent struct {
	*event.Event
	// File is set if there are several.
	File string `json:"file,omitempty"`
}

func (a *app) scan(names []string, all bool) error {
	cfg, err := a.readableConfig()
	if err != nil {
		return err
	}
	parser := applog.NewParser()
	s := &logScan{
		app: a, all: all, matcher: cfg.Matcher(), parser: parser,
		kernel: replay.NewDiagnosis(cfg.Policy()), job: applog.NewJob(parser),
	}
	var failures []error
	for _, name := range names {
		label := ""
		if len(names) > 1 {
			label = name
		}
		if err := s.read(name, label); err != nil {
			failures = append(failures, err)
			s.gaps = append(s.gaps, err.Error()+".")
		}
	}
	switch {
	case len(failures) == len(names):
	case a.json:
		for _, gap := range s.gaps {
			fmt.Fprintln(a.stderr, "rdmad:", event.Printable(gap))
		}
	default:
		s.printDiagnosis()
	}
	if len(failures) > 1 {
		return fmt.Errorf("%w, and %s could not be read", failures[0], prose.Count(len(failures)-1, "more file"))
	}
	return errors.Join(failures...)
}

// read scans one file. label is its name in the output, which is empty for the only file.
func (s *logScan) read(name, label string) error {
	file, err := s.open(name)
	if err != nil {
		return err
	}
	defer file.Close()
	summary, err := savedlog.Scan(file, s.matcher, s.parser, func(boot savedlog.Boot, e event.Event) error {
		if s.json {
			return printJSON(s.app, scannedEvent{&e, label})
		}
		boot.File = label
		s.add(boot, &e)
		return nil
	})
	s.lines += summary.Lines
	s.related += summary.Related
	if err != nil {
		return fmt.Errorf("%s: %w", name, err)
	}
	s.addGaps(label, &summary)
	return nil
}

func (s *logScan) add(boot savedlog.Boot, e *event.Event) {
	isRepeat := false
	if applog.ProblemOf(e) != nil {
		isRepeat = s.job.Add(boot.File, e) > listedPerProblem
	} else {
		s.kernel.Add(boot, *e)
	}
	switch {
	case !s.all && e.Severity == event.Info:
		s.minor++
	case s.all || !isRepeat:
		s.printEvent(fmt.Sprintf("%-11s", event.Printable(place(boot.File, e.Line))), e)
	}
}

// addGaps records what keeps a file from an all-clear.
func (s *logScan) addGaps(label string, summary *savedlog.Summary) {
	name := label
	if name == "" {
		name = "the input"
	}
	if summary.Unread > 0 {
		s.gaps = append(s.gaps, fmt.Sprintf("%s has a driver's fault in %s, behind a prefix that is not known "+
			"to be the kernel's. The first is line %d. Cut the prefix off, and scan again.",
			name, prose.Count(summary.Unread, "line"), summary.FirstUnread))
	}
	if summary.TooLong > 0 {
		s.gaps = append(s.gaps, fmt.Sprintf("skipped %s longer than the limit of %d bytes in %s.",
			prose.Count(summary.TooLong, "line"), savedlog.MaxLine, name))
	}
	switch {
	case summary.Lines == 0:
		s.gaps = append(s.gaps, name+" is empty.")
	case !summary.IsKnownLog() && summary.Unread == 0:
		s.gaps = append(s.gaps, name+" has no line that is known to be from the kernel or from an RDMA library. "+
			"Try the output of dmesg, or of the job with NCCL_DEBUG=WARN.")
	}
}

// place names a line, and its file if there are several.
func place(file string, line int) string {
	if file == "" {
		return fmt.Sprintf("line %d", line)
	}
	return fmt.Sprintf("%s:%d", file, line)
}
