// Package prose writes numbers, durations and long texts as messages show them.
package prose

import (
	"strconv"
	"strings"
	"time"
)

// Count returns a number with its noun, as in "1 device" and "2 devices".
func Count(n int, noun string) string {
	if n != 1 {
		noun += "s"
	}
	return strconv.Itoa(n) + " " + noun
}

// FirstOf returns the text of the first of several things, and counts the others.
func FirstOf(text string, total int) string {
	if total < 2 {
		return text
	}
	return text + " (and " + strconv.Itoa(total-1) + " more)"
}

// Span writes a duration as a person would: 10m, not 10m0s.
func Span(d time.Duration) string {
	text := d.String()
	if strings.HasSuffix(text, "m0s") {
		text = strings.TrimSuffix(text, "0s")
	}
	if strings.HasSuffix(text, "h0m") {
		text = strings.TrimSuffix(text, "0m")
	}
	return text
}

// Clip cuts s to at most limit bytes, between characters, and marks the cut.
func Clip(s string, limit int) string {
	const mark = "…"
	if len(s) <= limit {
		return s
	}
	return strings.ToValidUTF8(s[:limit-len(mark)], "") + mark
}
