package prose

import (
	"testing"
	"time"
)

func TestWording(t *testing.T) {
	for _, c := range []struct{ got, want string }{
		{Count(0, "device"), "0 devices"},
		{Count(1, "device"), "1 device"},
		{FirstOf("down", 1), "down"},
		{FirstOf("down", 3), "down (and 2 more)"},
		{Span(10 * time.Second), "10s"},
		{Span(10 * time.Minute), "10m"},
		{Span(2 * time.Hour), "2h"},
		{Span(90 * time.Minute), "1h30m"},
		{Clip("108 °C", 7), "108 °C"},
		{Clip("108 °C now", 8), "108 …"},
	} {
		if c.got != c.want {
			t.Errorf("got %q, want %q", c.got, c.want)
		}
	}
}
