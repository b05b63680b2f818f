package applog

import (
	"cmp"
	"maps"
	"net/netip"
	"slices"
	"strings"

	"rdmad/event"
)

// maxPairs bounds what a job remembers of hosts: which had what problem, and which
// blamed whom.
const maxPairs = 1 << 18

// A Report is one line that shows a problem.
type Report struct {
	event.Event
	// File is the line's file, if the job has several.
	File string
	// order is its place among all reports.
	order int
}

// before goes by the time where both have one, and otherwise by the order of reading.
func (r *Report) before(other *Report) bool {
	if r.Time.IsZero() || other.Time.IsZero() || r.Time.Equal(other.Time) {
		return r.order < other.order
	}
	return r.Time.Before(other.Time)
}

// reporter names whoever printed the line, as well as the log allows.
func (r *Report) reporter() string { return cmp.Or(r.Host, r.File) }

// A Finding sums up the reports of one problem.
type Finding struct {
	*Problem
	First Report
	// Lines counts the reports.
	Lines int
	// reporters holds those that have a name.
	reporters map[string]bool
}

// Reporters returns the hosts that reported the problem, or else the files, sorted.
func (f *Finding) Reporters() []string { return slices.Sorted(maps.Keys(f.reporters)) }

// A Job sums up the events of one job's output.
type Job struct {
	parser   *Parser
	findings map[*Problem]*Finding
	pairs    int
	reports  int
}

type blame struct{ reporter, peer string }

// NewJob returns an empty job, whose events parser makes.
func NewJob(parser *Parser) *Job {
	return &Job{parser: parser, findings: map[*Problem]*Finding{}}
}

// Add takes the next event of [Parser.Parse], and returns how often its problem has been seen.
func (j *Job) Add(file string, e *event.Event) int {
	j.reports++
	report := Report{Event: *e, File: file, order: j.reports}
	problem := ProblemOf(e)
	f := j.findings[problem]
	if f == nil {
		f = &Finding{Problem: problem, First: report, reporters: map[string]bool{}}
		j.findings[problem] = f
	}
	if report.before(&f.First) {
		f.First = report
	}
	f.Lines++
	if j.pairs >= maxPairs {
		return f.Lines
	}
	if name := report.reporter(); name != "" && !f.reporters[name] {
		f.reporters[name] = true
		j.pairs++
	}
	if b := (blame{report.reporter(), e.Peer}); problem.blamesPeer && e.Peer != "" && !j.parser.blames[b] {
		j.parser.blames[b] = true
		j.pairs++
	}
	return f.Lines
}

// Findings returns the faults and the minor findings, each with the earliest first. A fault
// that is only ever the effect of another comes after the rest.
func (j *Job) Findings() (faults, minor []*Finding) {
	all := slices.SortedFunc(maps.Values(j.findings), func(a, b *Finding) int { return a.First.order - b.First.order })
	slices.SortStableFunc(all, func(a, b *Finding) int {
		if a.First.before(&b.First) {
			return -1
		}
		return 1
	})
	var effects []*Finding
	for _, f := range all {
		switch {
		case f.Severity == event.Info:
			minor = append(minor, f)
		case !f.isEffect:
			faults = append(faults, f)
		case f.Problem != errorCompletion || !j.hasStatus():
			effects = append(effects, f)
		}
	}
	return append(faults, effects...), minor
}

// hasStatus reports whether any line says why a work request failed. Libraries print such
// a line beside each that does not.
func (j *Job) hasStatus() bool {
	for problem := range j.findings {
		if problem.Kind == event.QPError && problem.Severity != event.Info && problem != errorCompletion {
			return true
		}
	}
	return false
}

// A Suspect is a peer that errors point at.
type Suspect struct {
	// Name is its host's name if the log gives that, and otherwise its address.
	Name string
	// Accusers are those whose errors name it, sorted. One has no name if the log gives none.
	Accusers []string
}

// Suspects returns the peers that errors point at, the most accused first. isClear reports
// whether the first stands out: it is the only one, or it has more accusers than any other,
// and over half of all.
func (j *Job) Suspects() (suspects []Suspect, isClear bool) {
	accusersOf, everyone := map[string][]string{}, map[string]bool{}
	for b := range j.parser.blames {
		name := j.hostOf(b.peer)
		accusersOf[name] = append(accusersOf[name], b.reporter)
		everyone[b.reporter] = true
	}
	for name, accusers := range accusersOf {
		slices.Sort(accusers)
		suspects = append(suspects, Suspect{Name: name, Accusers: slices.Compact(accusers)})
	}
	slices.SortFunc(suspects, func(a, b Suspect) int {
		return cmp.Or(len(b.Accusers)-len(a.Accusers), strings.Compare(a.Name, b.Name))
	})
	if len(suspects) < 2 {
		return suspects, len(suspects) == 1
	}
	most := len(suspects[0].Accusers)
	return suspects, most > len(suspects[1].Accusers) && 2*most > len(everyone)
}

// hostOf returns the name that a peer has in its own lines, if the log shows it. NCCL names
// itself without its domain, and its peer with it.
func (j *Job) hostOf(peer string) string {
	if host := j.parser.hosts[peer]; host != "" {
		return host
	}
	short := shortName(peer)
	for _, f := range j.findings {
		if f.reporters[short] {
			return short
		}
	}
	return peer
}

func shortName(host string) string {
	if _, err := netip.ParseAddr(host); err == nil {
		return host
	}
	name, _, _ := strings.Cut(host, ".")
	return name
}

// FaultsOf returns the faults that a host reported itself, in the order of [Job.Findings].
func (j *Job) FaultsOf(host string) []*Finding {
	faults, _ := j.Findings()
	return slices.DeleteFunc(faults, func(f *Finding) bool { return !f.reporters[host] })
}
