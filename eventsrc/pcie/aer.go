package pcie

import (
	"fmt"
	"slices"
	"strconv"
	"strings"

	"rdmad/event"
	"rdmad/internal/kernel/sysfs"
)

// A class is one of AER's three severities.
type class struct {
	file, adjective string
	kind            event.Kind
	severity        event.Severity
	code            string
}

// classes has the worst last, so that an incident ends up with its message.
var classes = []class{
	{"aer_dev_correctable", "corrected", event.PCIeCorrected, event.Info, "corrected"},
	{"aer_dev_nonfatal", "uncorrectable, non-fatal", event.PCIeError, event.Warning, ""},
	{"aer_dev_fatal", "fatal", event.PCIeError, event.Critical, ""},
}

// A tally is the content of one class's file.
type tally struct {
	total uint64
	// causes has the counts that are not 0, by the kernel's name for the cause.
	causes map[string]uint64
}

// errorCounts are a function's tallies by file. Those that cannot be read are left out.
type errorCounts map[string]tally

func readErrorCounts(dir sysfs.Dir) (counts errorCounts) {
	for _, c := range classes {
		text := dir.Value(c.file) // No text has no total.
		if t, ok := parseTally(text); ok {
			if counts == nil {
				counts = errorCounts{}
			}
			counts[c.file] = t
		}
	}
	return counts
}

// parseTally reads lines such as "BadTLP 3", the last of which is "TOTAL_ERR_COR 3".
// Older kernels have spaces in the names.
func parseTally(text string) (t tally, ok bool) {
	for line := range strings.Lines(text) {
		line = strings.TrimSpace(line)
		space := strings.LastIndexByte(line, ' ')
		n, err := strconv.ParseUint(line[space+1:], 10, 64)
		switch name := line[:max(space, 0)]; {
		case err != nil:
		case strings.HasPrefix(name, "TOTAL_"):
			t.total, ok = n, true
		case n > 0 && t.causes == nil:
			t.causes = map[string]uint64{name: n}
		case n > 0:
			t.causes[name] = n
		}
	}
	return t, ok
}

// errorsSince returns an event for each class that has risen. A first reading finds none.
func (counts errorCounts) errorsSince(before errorCounts, about event.Subject, who string) []event.Event {
	var events []event.Event
	for _, c := range classes {
		now := counts[c.file]
		old, known := before[c.file]
		if !known || now.total <= old.total {
			continue
		}
		rise := now.total - old.total
		message := fmt.Sprintf("%s reported %d %s PCIe error", who, rise, c.adjective)
		if rise > 1 {
			message += "s"
		}
		var causes []string
		for name, n := range now.causes {
			if n > old.causes[name] {
				causes = append(causes, name)
			}
		}
		slices.Sort(causes)
		if causes != nil {
			message += ": " + strings.Join(causes, ", ")
		}
		events = append(events, event.Event{
			Kind: c.kind, Severity: c.severity, Subject: about, Code: c.code, Value: float64(rise), Message: message,
		})
	}
	return events
}
