package sysfs_test

import (
	"context"
	"errors"
	"slices"
	"strings"
	"testing"
	"testing/synctest"
	"time"

	"rdmad/internal/kernel/sysfs"
	"rdmad/internal/testkit/fakenode"
)

func TestUintReadsOnlyNumbers(t *testing.T) {
	n := fakenode.New(t)
	for text, want := range map[string]uint64{"17": 17, "0x1f": 31, "18446744073709551615": 1<<64 - 1} {
		n.Write("file", text)
		if got, err := n.Sys.Uint("file"); got != want || err != nil {
			t.Errorf("%q: got %d, %v", text, got, err)
		}
	}
	for _, text := range []string{"", "N/A (no PMA)", "-1"} {
		n.Write("file", text)
		if _, err := n.Sys.Uint("file"); err == nil || !strings.Contains(err.Error(), "/file") {
			t.Errorf("%q: got %v, want an error that names the file", text, err)
		}
	}
}

func TestWhatIsMissingIsEmpty(t *testing.T) {
	n := fakenode.New(t)
	n.Write("class/net/eth0/operstate", "up")
	n.Write("class/net/eth1/operstate", "dormant")
	var up []bool
	for _, netdev := range append(n.Sys.Glob("class/net/eth*"), n.Sys.Netdev("eth2")) {
		up = append(up, netdev.OperUp())
	}
	if !slices.Equal(up, []bool{true, false, false}) {
		t.Errorf("which are up: %v", up)
	}
	if value, found := n.Sys.Value("none"), n.Sys.Glob("class/["); value != "" || found != nil {
		t.Errorf("got %q and %q", value, found)
	}
}

func TestLinkGivesTheTargetsName(t *testing.T) {
	n := fakenode.New(t)
	n.AddFunction("0000:3b:00.0", "ice")
	function := n.Sys.Function("0000:3b:00.0")
	if driver, none := function.Link("driver"), function.Link("physfn"); driver != "ice" || none != "" {
		t.Errorf("got %q and %q", driver, none)
	}
}

func TestHungReadHoldsUpOnlyItsOwnKeyAndOnlyOnce(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		var guard sysfs.Guard
		read := func(key string, f func() (int, error)) (time.Duration, error) {
			start := time.Now()
			_, err := sysfs.Read(t.Context(), &guard, key, f)
			return time.Since(start), err
		}
		release := make(chan struct{})
		hang := func() (int, error) { <-release; return 0, nil }
		answer := func() (int, error) { return 1, nil }

		if took, err := read("a", hang); took != sysfs.Timeout || !errors.Is(err, sysfs.ErrHung) {
			t.Errorf("the hung read: %v after %v", err, took)
		}
		if took, err := read("a", hang); took != 0 || !errors.Is(err, sysfs.ErrHung) {
			t.Errorf("the next read: %v after %v", err, took)
		}
		if _, err := read("b", answer); err != nil {
			t.Errorf("another key: %v", err)
		}
		close(release)
		synctest.Wait()
		if _, err := read("a", answer); err != nil {
			t.Errorf("after the hang: %v", err)
		}
	})
}

func TestReadEndsWithItsContext(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		ctx, cancel := context.WithTimeout(t.Context(), time.Second)
		defer cancel()
		_, err := sysfs.Read(ctx, new(sysfs.Guard), "a", func() (int, error) { <-t.Context().Done(); return 0, nil })
		if !errors.Is(err, context.DeadlineExceeded) {
			t.Errorf("got %v", err)
		}
	})
}
