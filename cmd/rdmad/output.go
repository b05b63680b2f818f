package main

import (
	"cmp"
	"encoding/json"
	"fmt"
	"strconv"
	"strings"
	"text/tabwriter"
	"time"

	"rdmad/event"
)

// timeLayout is how tables show a time, in the local zone.
const timeLayout = "2006-01-02 15:04:05"

// Errors of the buffered output show when it is flushed.
func (a *app) printf(format string, args ...any) { fmt.Fprintf(a.out, format, args...) }

func (a *app) print(text string) { _, _ = a.out.WriteString(text) }

// printColumn prints text, padded to a width, and the gap after it. For a long history that
// is much quicker than printf.
func (a *app) printColumn(text string, width int) {
	a.print(text)
	a.print(strings.Repeat(" ", max(width-len(text), 0)+2))
}

// printJSON prints a value on one line.
func printJSON[T any](a *app, value T) error { return json.NewEncoder(a.out).Encode(value) }

// A table aligns rows of printable text under a header.
type table struct {
	w *tabwriter.Writer
}

func (a *app) table(header ...string) table {
	t := table{tabwriter.NewWriter(a.out, 0, 0, 2, ' ', 0)}
	if len(header) > 0 {
		t.row(header...)
	}
	return t
}

func (t table) row(cells ...string) {
	for i, cell := range cells {
		cells[i] = event.Printable(cell)
		if i < len(cells)-1 {
			cells[i] = cmp.Or(cells[i], "-")
		}
	}
	fmt.Fprintln(t.w, strings.TrimRight(strings.Join(cells, "\t"), "\t"))
}

func (t table) end() { _ = t.w.Flush() }

// number returns n in decimal, or nothing for 0.
func number[T int | uint32](n T) string {
	if n == 0 {
		return ""
	}
	return strconv.FormatInt(int64(n), 10)
}

func localTime(t time.Time) string { return t.Local().Format(timeLayout) }

// paragraph prints text under a label, wrapped and indented.
func (a *app) paragraph(label, text string) {
	const indent, width = 10, 100
	line := fmt.Sprintf("%-*s", indent-1, label)
	for word := range strings.FieldsSeq(event.Printable(text)) {
		if len(line)+1+len(word) > width && len(line) > indent {
			a.printf("%s\n", line)
			line = strings.Repeat(" ", indent-1)
		}
		line += " " + word
	}
	if text != "" {
		a.printf("%s\n", line)
	}
}

// done confirms a command, unless it failed.
func (a *app) done(message string, err error) error {
	switch {
	case err != nil:
		return err
	case a.json:
		return printJSON(a, struct {
			OK bool `json:"ok"`
		}{true})
	}
	a.printf("%s\n", message)
	return nil
}
