package systemd

import (
	"cmp"
	"fmt"
	"maps"
	"slices"
	"strings"

	"rdmad/event"
	"rdmad/internal/prose"
)

// maxStatus bounds the list of incidents, in bytes. systemd ignores a message of
// more than 4096.
const maxStatus = 2048

// A Summary is what the status line tells of a node.
type Summary struct {
	Health event.Health
	// Open counts the open incidents.
	Open    event.Tally
	Devices int
	// Maintenance means that rdmad has stopped watching.
	Maintenance bool
	// Paused means that rdmad takes no actions.
	Paused bool
}

// String sums up the node in one line of printable text. It names as many open
// incidents as fit, the worst first, and those of one kind and place once.
func (s Summary) String() string {
	var line string
	switch {
	case s.Maintenance:
		line = "in maintenance: not watching"
	case s.Devices == 0:
		line = fmt.Sprintf("%s: no RDMA devices", s.Health)
	default:
		line = fmt.Sprintf("%s: watching %s", s.Health, prose.Count(s.Devices, "RDMA device"))
	}
	if s.Paused {
		line += "; actions are paused"
	}
	if len(s.Open) == 0 {
		return line
	}

	counts, worst := map[string]int{}, map[string]event.Severity{}
	total := 0
	for class, count := range s.Open {
		name := string(class.Kind)
		if where := class.Where(); where != "" {
			name += " on " + event.Printable(where)
		}
		counts[name] += count
		worst[name] = max(worst[name], class.Severity)
		total += count
	}
	var items []string
	size, left := 0, total
	for _, name := range slices.SortedFunc(maps.Keys(counts), func(a, b string) int {
		return cmp.Or(cmp.Compare(worst[b], worst[a]), cmp.Compare(a, b))
	}) {
		item := name
		if counts[name] > 1 {
			item += fmt.Sprintf(" (%d)", counts[name])
		}
		size += len(item) + len(", ")
		if size > maxStatus {
			items = append(items, fmt.Sprintf("and %d more", left))
			break
		}
		items = append(items, item)
		left -= counts[name]
	}
	return fmt.Sprintf("%s; %s: %s", line, prose.Count(total, "open incident"), strings.Join(items, ", "))
}
