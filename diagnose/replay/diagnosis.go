package replay

import (
	"cmp"
	"maps"
	"slices"
	"time"

	"rdmad/diagnose/savedlog"
	"rdmad/event"
	"rdmad/policy"
)

const (
	// maxFindings bounds a diagnosis, so that memory does not grow with the log.
	maxFindings = 1000
	// maxWordings bounds the different messages that are kept of one fault.
	maxWordings = 5
	// maxStory bounds a finding's story.
	maxStory = 40
)

// A Finding is one fault of one card during one boot.
type Finding struct {
	Boot savedlog.Boot
	// Incident is its worst, or else its first, occurrence.
	Incident event.Incident
	// Story holds the first line of each different message about the fault and its
	// consequences, in the log's order.
	Story []event.Entry
	// Times counts its occurrences, and LastLine is the last line about it.
	Times, LastLine int
	// order is its place among all findings.
	order int
}

// A Diagnosis folds a saved log's events into causes and consequences.
type Diagnosis struct {
	cfg   policy.Config
	hosts map[string]*host
	// findings holds the incidents that are over.
	findings map[findingKey]*Finding
	// tallies holds what the events themselves say. An incident can span several
	// occurrences, and its timeline has only the lines that changed it.
	tallies map[findingKey]*tally
	// files gives each file's place.
	files   map[string]int
	omitted int
}

type host struct {
	boot   savedlog.Boot
	cards  cardNamer
	player *Player
	// open holds the latest revision of each open incident, by id.
	open map[string]event.Incident
}

type findingKey struct {
	boot savedlog.Boot
	kind event.Kind
	card string
}

// A tally sums up the events of one kind on one card.
type tally struct {
	episodes int
	last     time.Time
	lastLine int
	wordings []event.Entry
}

// NewDiagnosis returns an empty diagnosis.
func NewDiagnosis(cfg policy.Config) *Diagnosis {
	return &Diagnosis{
		cfg: cfg, hosts: map[string]*host{}, findings: map[findingKey]*Finding{},
		tallies: map[findingKey]*tally{}, files: map[string]int{},
	}
}

// Add takes the log's next event.
func (d *Diagnosis) Add(boot savedlog.Boot, e event.Event) {
	h := d.hosts[boot.Host]
	if h == nil || h.boot != boot {
		d.finish(h)
		h = d.begin(boot)
	}
	h.cards.add(&e, func(e event.Event) { d.play(h, e) })
}

func (d *Diagnosis) begin(boot savedlog.Boot) *host {
	if _, ok := d.files[boot.File]; !ok {
		d.files[boot.File] = len(d.files)
	}
	h := &host{boot: boot, open: map[string]event.Incident{}}
	h.player = NewPlayer(d.cfg, func(out policy.Output) {
		for i := range out.Changes {
			d.follow(h, &out.Changes[i])
		}
	})
	d.hosts[boot.Host] = h
	return h
}

func (d *Diagnosis) play(h *host, e event.Event) {
	if e.Severity != event.Info {
		d.count(findingKey{h.boot, e.Kind, cmp.Or(e.CardKey(), e.OwnerKey())}, &e)
	}
	h.player.Play(e)
}

func (d *Diagnosis) count(key findingKey, e *event.Event) {
	t := d.tallies[key]
	if t == nil {
		// Consequences have tallies too.
		if len(d.tallies) >= 10*maxFindings {
			return
		}
		t = &tally{}
		d.tallies[key] = t
	}
	if t.episodes == 0 || (!t.last.IsZero() && e.Time.Sub(t.last) >= policy.EpisodeGap) {
		t.episodes++
	}
	if e.Time.After(t.last) {
		t.last = e.Time
	}
	t.lastLine = e.Line
	if len(t.wordings) < maxWordings {
		t.wordings = mergeStories(t.wordings, []event.Entry{e.Entry()})
	}
}

// mergeStories keeps the first line of each message. Entries that are not from the log go.
func mergeStories(a, b []event.Entry) (story []event.Entry) {
	all := slices.Concat(a, b)
	slices.SortStableFunc(all, func(a, b event.Entry) int { return a.Line - b.Line })
	for _, entry := range all {
		isKnown := slices.ContainsFunc(story, func(told event.Entry) bool {
			return told.Message == entry.Message || told.Line == entry.Line
		})
		if entry.Line != 0 && !isKnown && len(story) < maxStory {
			story = append(story, entry)
		}
	}
	return story
}

// follow keeps an incident that has resolved, or whose cause has made way for another fault.
func (d *Diagnosis) follow(h *host, inc *event.Incident) {
	before := h.open[inc.ID]
	h.open[inc.ID] = *inc
	switch {
	case inc.State == event.Resolved:
		delete(h.open, inc.ID)
		if inc.MergedInto == "" {
			d.keep(h.boot, inc)
		}
	case inc.Change == event.ChangeUpdated && inc.Kind != before.Kind:
		d.keep(h.boot, &before)
	}
}

func (d *Diagnosis) finish(h *host) {
	if h == nil {
		return
	}
	h.cards.flush(func(e event.Event) { d.play(h, e) })
	for _, inc := range h.player.End() {
		d.keep(h.boot, &inc)
	}
}

func (d *Diagnosis) keep(boot savedlog.Boot, inc *event.Incident) {
	key := findingKey{boot, inc.Kind, cmp.Or(inc.CardKey(), inc.OwnerKey())}
	f := d.findings[key]
	if f == nil {
		if len(d.findings) >= maxFindings {
			d.omitted++
			return
		}
		f = &Finding{Boot: boot, Incident: *inc}
		d.findings[key] = f
	}
	f.Times++
	f.Story = mergeStories(f.Story, inc.Timeline)
	if inc.Severity > f.Incident.Severity {
		f.Incident = *inc
	}
}

// End returns the findings, worst first, and the number of incidents that found no room.
func (d *Diagnosis) End() (findings []*Finding, omitted int) {
	for _, name := range slices.Sorted(maps.Keys(d.hosts)) {
		d.finish(d.hosts[name])
	}
	for key, f := range d.findings {
		// A fault that a rule raised has no events, so its incidents are its occurrences.
		if t := d.tallies[key]; t != nil {
			f.Times, f.LastLine = t.episodes, t.lastLine
			f.Story = mergeStories(f.Story, t.wordings)
		}
		if len(f.Story) > 0 {
			f.order = f.Story[0].Line
		}
	}
	return slices.SortedFunc(maps.Values(d.findings), func(a, b *Finding) int {
		return cmp.Or(
			cmp.Compare(b.Incident.Severity, a.Incident.Severity),
			cmp.Compare(d.files[a.Boot.File], d.files[b.Boot.File]),
			cmp.Compare(a.order, b.order),
			cmp.Compare(a.Incident.Kind, b.Incident.Kind),
		)
	}), d.omitted
}
