package main

import (
	"archive/tar"
	"compress/gzip"
	"encoding/json"
	"errors"
	"io"
	"os"
	"path/filepath"
	"strings"
	"testing"
	"time"

	"rdmad/event"
	"rdmad/internal/store"
)

func must(t *testing.T, err error) {
	t.Helper()
	if err != nil {
		t.Fatal(err)
	}
}

// unpack returns an archive's files, by their names below its folder.
func unpack(t *testing.T, path string) map[string]string {
	t.Helper()
	file, err := os.Open(path)
	must(t, err)
	defer file.Close()
	plain, err := gzip.NewReader(file)
	must(t, err)
	files := map[string]string{}
	for in := tar.NewReader(plain); ; {
		header, err := in.Next()
		if errors.Is(err, io.EOF) {
			return files
		}
		must(t, err)
		text, err := io.ReadAll(in)
		must(t, err)
		files[strings.TrimPrefix(header.Name, "rdmad-bundle/")] = string(text)
	}
}

// secretHistory has a secret wherever text from outside can stand.
func secretHistory() *store.Batch {
	now := time.Now()
	var batch store.Batch
	for _, e := range []event.Event{
		{Kind: event.ActionResult, Message: "PLANTED by a program", Log: "PLANTED output"},
		{Kind: event.OperatorAck, Message: "PLANTED reason"},
		{Kind: event.ConfigRejected, Message: "PLANTED value"},
		{Kind: event.SourceBlind, Message: `post https://u:PLANTED@old.invalid/PLANTED: PLANTED1path, PLANTED"&arg`},
		{Kind: event.FirmwareError, Message: "the firmware crashed", Log: "synd 0x8 PLANTEDenv password=PLANTED"},
	} {
		e.Time, e.Severity = now, event.Warning
		batch.LogEvent(&e)
	}
	batch.LogIncident(&event.Incident{
		ID: "1", Kind: event.PortDown, Severity: event.Critical, Message: "the port is down", Resolved: now, Updated: now,
		Advice: "PLANTED", Runbook: "PLANTED", Remedy: "PLANTED", Resolution: "PLANTED",
		Impact:   []event.Impact{{Kind: event.NotifierFailing, Message: "PLANTED answer"}},
		Timeline: []event.Entry{{Kind: event.ActionResult, Message: "PLANTED", Log: "PLANTED"}},
	})
	return &batch
}

func TestABundleHasNoSecret(t *testing.T) {
	t.Setenv("SITE_TOKEN", "PLANTEDenv")
	t.Setenv("HARMLESS", "PLANTED")
	const (
		mainFile = `# PLANTED in a comment
labels.owner = "PLANTED"
daemon.grace = "7m"
[[notifier]]
name = "oncall"
type = "webhook"
URL = "https://user:PLANTED@hooks.invalid/PLANTED1path?key=PLANTED"
headers = {Authorization = "Bearer PLANTED"}
`
		dropIn = `rule = [{name = "fix", when = 'kind == "port.down"', actions = ["exec"], command = ["/bin/fix", 'PLANTED"&arg']}]
[[notifier]]
name = "pager"
type = "pagerduty"
routing_key = "PLANTED0000000000000000000000000"
`
	)
	for name, third := range map[string]string{
		"valid": "", "no TOML": "url = PLANTED", "under a wrong key": "daemon.log_level = 'PLANTED'\nPLANTED = 1",
	} {
		t.Run(name, func(t *testing.T) {
			dir := storeWith(t, secretHistory())
			must(t, os.Mkdir(filepath.Join(dir, "rdmad.d"), 0o755))
			for name, text := range map[string]string{
				"rdmad.toml": mainFile, "rdmad.d/a.toml": dropIn, "rdmad.d/b.toml": third, "rdmad.d/a.toml~": dropIn,
			} {
				must(t, os.WriteFile(filepath.Join(dir, name), []byte(text), 0o644))
			}
			path := filepath.Join(dir, "support.tar.gz")
			var output strings.Builder
			args := []string{"--config", filepath.Join(dir, "rdmad.toml"), "--state-dir", dir, "--runtime-dir", dir, "bundle", path}
			if status := execute(t.Context(), args, nil, &output, &output); status != 0 {
				t.Fatalf("status %d: %s", status, &output)
			}

			files := unpack(t, path)
			for name, text := range files {
				if strings.Contains(text, "PLANTED") {
					t.Errorf("%s has a secret:\n%s", name, text)
				}
			}
			for line := range strings.Lines(files["events.jsonl"] + files["incidents.jsonl"] + files["doctor.json"]) {
				if !json.Valid([]byte(line)) {
					t.Errorf("no JSON: %s", line)
				}
			}
			want := map[string]string{
				"events.jsonl": "synd 0x8", "incidents.jsonl": "the port is down", "doctor.json": `"memlock"`,
				"system.txt": "Linux version", "missing.txt": "status.json: rdmad is not running",
			}
			if third == "" {
				want["config/rdmad.toml"], want["config/rdmad.d/a.toml"] = `"7m"`, `"pagerduty"`
			}
			for name, text := range want {
				if !strings.Contains(files[name], text) {
					t.Errorf("%s lacks %s:\n%s", name, text, files[name])
				}
			}
			if info, err := os.Stat(path); err != nil || info.Mode() != 0o600 {
				t.Errorf("others may read it: %v", err)
			}
		})
	}
}

func TestABundleReplacesOnlyARegularFile(t *testing.T) {
	if _, stderr, status := rdmad(t, "", "", "bundle", t.TempDir()); status != 1 || !strings.Contains(stderr, "not a regular file") {
		t.Errorf("status %d: %s", status, stderr)
	}
}
