package daemon

import (
	"slices"
	"strings"
	"testing"

	"rdmad/daemon/config"
	"rdmad/eventsrc/qps"
	"rdmad/inventory"
	"rdmad/remedy/owners"
	"rdmad/remedy/protect"
)

// Package config cannot import the sources' list, so it has their names too.
func TestEverySourceButLinksCanBeDisabled(t *testing.T) {
	apps := &applications{new(owners.Server), new(protect.Server)}
	var names []string
	for _, s := range newSources(must(config.Default()), new(inventory.Inventory), apps, qps.Watch).all {
		if s.Name() != "links" {
			names = append(names, s.Name())
		}
	}
	slices.Sort(names)
	_, err := config.Parse(strings.NewReader("[sources]\ndisabled = ['links']"))
	if want := "use any of " + strings.Join(names, ", "); err == nil || !strings.HasSuffix(err.Error(), want) {
		t.Errorf("got %v, want it to end in %q", err, want)
	}
}
