// Package bundle writes the archive that an adapter's vendor asks for with a support case.
//
// Secrets stay out in two ways. Only listed files and fields go in, and never text that an
// operator, a program or a receiver wrote. What does go in is then searched for known secrets.
package bundle

import (
	"archive/tar"
	"bytes"
	"compress/gzip"
	"context"
	"encoding/json"
	"errors"
	"fmt"
	"io"
	"iter"
	"slices"
	"strings"
	"time"

	"rdmad/diagnose/doctor"
	"rdmad/event"
	"rdmad/internal/kernel/devlink"
	"rdmad/monitor"
)

// folder holds every file of the archive.
const folder = "rdmad-bundle/"

// A Node is all that a bundle is gathered from.
type Node struct {
	Host   *doctor.Host
	Doctor doctor.Config
	// Version is rdmad's.
	Version string
	// Config has the configuration's files, already without secrets.
	Config []File
	// Secrets are those of the configuration. They are taken out of all other files.
	Secrets []string
	// Environment is the caller's. It is only searched for more secrets.
	Environment []string

	Status    func(context.Context) (*monitor.Status, error)
	Reporters func(context.Context) ([]devlink.Reporter, error)
	Events    iter.Seq2[event.Event, error]
	Incidents iter.Seq2[event.Incident, error]
}

// A File is one of the archive's.
type File struct {
	Name string
	Text string
}

// A part makes one file. With an error it may still have written some of it.
type part struct {
	name  string
	write func(*Node, context.Context, *bytes.Buffer) error
}

// parts begin with those that ask no adapter, which may hang until ctx ends.
var parts = []part{
	{"system.txt", (*Node).writeSystem},
	{"kernel.log", (*Node).writeKernelLog},
	{"status.json", (*Node).writeStatus},
	{"incidents.jsonl", (*Node).writeIncidents},
	{"events.jsonl", (*Node).writeEvents},
	{"doctor.json", (*Node).writeDoctor},
	{"devlink.json", (*Node).writeReporters},
	{"adapters.txt", (*Node).writeAdapters},
}

// Write writes a tar.gz. A part that cannot be read does not fail it: gaps says what is missing
// and why, as does the archive's missing.txt.
func Write(ctx context.Context, w io.Writer, n *Node) (gaps []string, err error) {
	scrub := n.scrubber()
	files := slices.Clone(n.Config)
	for _, p := range parts {
		var content bytes.Buffer
		if err := p.write(n, ctx, &content); err != nil {
			gaps = append(gaps, event.Printable(scrub(fmt.Sprintf("%s: %v", p.name, err))))
		}
		if content.Len() > 0 {
			files = append(files, File{p.name, scrub(content.String())})
		}
	}
	if len(gaps) > 0 {
		files = append(files, File{"missing.txt", strings.Join(gaps, "\n") + "\n"})
	}
	return gaps, archive(w, files)
}

func archive(w io.Writer, files []File) error {
	compressed := gzip.NewWriter(w)
	out := tar.NewWriter(compressed)
	now := time.Now().Truncate(time.Second)
	for _, f := range files {
		header := &tar.Header{Name: folder + f.Name, Mode: 0o600, Size: int64(len(f.Text)), ModTime: now}
		if err := out.WriteHeader(header); err != nil {
			return err
		}
		if _, err := io.WriteString(out, f.Text); err != nil {
			return err
		}
	}
	return errors.Join(out.Close(), compressed.Close())
}

// writeJSON leaves & and < as they are, so that a secret is spelt as in the configuration.
func writeJSON[T any](w io.Writer, value T) error {
	encoder := json.NewEncoder(w)
	encoder.SetEscapeHTML(false)
	return encoder.Encode(value)
}

func (n *Node) writeDoctor(ctx context.Context, w *bytes.Buffer) error {
	report, err := doctor.Run(ctx, n.Host, n.Doctor)
	if err != nil {
		return err
	}
	return writeJSON(w, report)
}

func (n *Node) writeReporters(ctx context.Context, w *bytes.Buffer) error {
	reporters, err := n.Reporters(ctx)
	if err != nil || len(reporters) == 0 {
		return err
	}
	return writeJSON(w, reporters)
}
