package main

import (
	"strings"
	"testing"

	"rdmad/policy"
)

func TestASilenceIsEndedByItsOwnIDOrItsIncidents(t *testing.T) {
	all := []policy.Suppression{
		{ID: "pause", Type: policy.Pause},
		{ID: "first", Type: policy.Silence, Incident: "08d368058d43"},
		{ID: "second", Type: policy.Silence, Incident: "08d368058d43"},
		{ID: "other", Type: policy.Silence, Incident: "08ffffffffff"},
		{ID: "device", Type: policy.Silence},
	}
	for id, want := range map[string]string{
		"device": "device", "second": "second", "08d368": "first second", "08f": "other",
		"08": "", "pause": "", "nothing": "", "": "",
	} {
		silences, err := silencesNamed(all, id)
		var ids []string
		for _, s := range silences {
			ids = append(ids, s.ID)
		}
		if got := strings.Join(ids, " "); got != want || (err != nil) != (want == "") {
			t.Errorf("%q ends %q, with the error %v; want %q", id, got, err, want)
		}
	}
}
