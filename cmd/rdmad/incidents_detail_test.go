package main

import (
	"bufio"
	"strings"
	"testing"

	"rdmad/event"
)

func TestEvidenceHasAHeadingOnlyIfThereIsSome(t *testing.T) {
	for want, evidence := range map[string]event.Evidence{
		"": {},
		"Evidence:\n  firmware 28.41\n  log: hot\n": {Firmware: "28.41", Log: []string{"hot"}},
	} {
		var out strings.Builder
		a := app{out: bufio.NewWriter(&out)}
		a.printEvidence(&evidence)
		if err := a.out.Flush(); err != nil || out.String() != want {
			t.Errorf("got %q and %v, want %q", out.String(), err, want)
		}
	}
}
