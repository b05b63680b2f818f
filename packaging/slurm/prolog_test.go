// Package slurm_test runs the shipped prolog against stand-ins for rdmad and scontrol.
package slurm_test

import (
	"bytes"
	"encoding/json"
	"errors"
	"fmt"
	"os"
	"os/exec"
	"path/filepath"
	"strings"
	"testing"

	"rdmad/internal/testkit/servertest"
)

// standIns record their calls in $DIR/calls.
var standIns = map[string]string{
	"logger":   "cat >/dev/null",
	"scontrol": `[ "$1" != show ] || printf '%s\n' $3`,
	"rdmad": `case $1 in
		doctor) printf 'RDMA CRITICAL: memlock\n\nmore\n'; exit $DOCTOR;;
		ping) echo "$PINGS"; exit 1;;
		esac`,
}

// A result is one of those that rdmad ping prints as JSON.
type result struct {
	Peer     string `json:"peer"`
	Address  string `json:"address"`
	Device   string `json:"device"`
	Port     int    `json:"port"`
	Sent     int    `json:"sent"`
	Answered int    `json:"answered"`
}

// pings returns ping's output for rails and peers such as "mlx5_0>n1". One that ends in "!" is silent.
func pings(t *testing.T, pairs string) string {
	var results []result
	for pair := range strings.FieldsSeq(pairs) {
		pair, silent := strings.CutSuffix(pair, "!")
		r := result{Address: "192.0.2.1", Port: 1, Sent: 3}
		r.Device, r.Peer, _ = strings.Cut(pair, ">")
		if !silent {
			r.Answered = 3
		}
		results = append(results, r)
	}
	text, err := json.Marshal(results)
	if err != nil {
		t.Fatal(err)
	}
	return string(text)
}

// installProlog copies the prolog into dir, with settings there in place of this machine's own.
func installProlog(t *testing.T, dir string) string {
	t.Helper()
	const shipped = "/etc/default/rdmad-prolog"
	info, statErr := os.Stat("prolog.sh")
	script, err := os.ReadFile("prolog.sh")
	if err := errors.Join(statErr, err); err != nil || !bytes.Contains(script, []byte(shipped)) {
		t.Fatalf("found no prolog that reads %s: %v", shipped, err)
	}
	path := filepath.Join(dir, "prolog.sh")
	script = bytes.ReplaceAll(script, []byte(shipped), []byte(servertest.File(t, "RAILS='a b'\n")))
	if err := os.WriteFile(path, script, info.Mode()); err != nil {
		t.Fatal(err)
	}
	return path
}

func TestThePrologDrainsOnlyForThisNodesOwnFault(t *testing.T) {
	for _, c := range []struct {
		name   string
		doctor int
		pings  string
		// reason begins the drain's, or is empty if the job may start.
		reason string
	}{
		{"doctor finds a fault", 1, "", "RDMA CRITICAL: memlock\n"},
		{"an rdmad that does not run", 127, "", ""},
		{"a dead peer", 0, "a>n5! b>n5! a>n1 b>n1", ""},
		{"no peer answers", 0, "a>n5! b>n5! a>n1! b>n1!", ""},
		{"a rail that only one peer can vouch for", 0, "a>n5! b>n5 a>n1! b>n1!", ""},
		{"a silent device that is no rail", 0, "a>n5 c>n5! a>n1 c>n1!", ""},
		{"a rail that is cut off", 0, "a>n5 b>n5! a>n1 b>n1!", "b reaches none"},
	} {
		t.Run(c.name, func(t *testing.T) {
			dir := t.TempDir()
			for name, body := range standIns {
				script := fmt.Sprintf("#!/bin/sh\necho \"%s $*\" >>$DIR/calls\n%s\n", name, body)
				if err := os.WriteFile(filepath.Join(dir, name), []byte(script), 0o755); err != nil {
					t.Fatal(err)
				}
			}
			prolog := exec.CommandContext(t.Context(), installProlog(t, dir))
			prolog.Env = []string{
				"PATH=" + dir, "DIR=" + dir, "SLURMD_NODENAME=n4", "SLURM_JOB_NODELIST=n1 n2 n3 n4 n5",
				fmt.Sprint("DOCTOR=", c.doctor), "PINGS=" + pings(t, c.pings),
			}
			output, err := prolog.CombinedOutput()
			calls, _ := os.ReadFile(filepath.Join(dir, "calls"))
			drained := strings.Contains(string(calls), "NodeName=n4 State=DRAIN Reason=rdmad prolog: "+c.reason)
			if unfit := c.reason != ""; (err != nil) != unfit || drained != unfit || len(output) > 0 {
				t.Errorf("%v: %s\n%s", err, output, calls)
			}
			if c.doctor != 1 && !strings.Contains(string(calls), "--count 3 n5 n1 n2\n") {
				t.Errorf("it pinged others than the next three:\n%s", calls)
			}
		})
	}
}
