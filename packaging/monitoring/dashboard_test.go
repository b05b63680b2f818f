package monitoring_test

import (
	"encoding/json"
	"testing"
)

type panel struct {
	Title   string
	GridPos struct{ Y int }
	Targets []struct{ Expr string }
}

func panels(t *testing.T) []panel {
	t.Helper()
	var dashboard struct{ Panels []panel }
	if err := json.Unmarshal([]byte(read(t, "dashboard.json")), &dashboard); err != nil || len(dashboard.Panels) == 0 {
		t.Fatalf("the dashboard has no panels: %v", err)
	}
	return dashboard.Panels
}

// Grafana puts a panel in the row above it, wherever the file lists it.
func TestPanelsAreListedFromTheTopDown(t *testing.T) {
	var last panel
	for _, p := range panels(t) {
		if p.GridPos.Y < last.GridPos.Y {
			t.Errorf("%q is shown above %q", p.Title, last.Title)
		}
		last = p
	}
}
