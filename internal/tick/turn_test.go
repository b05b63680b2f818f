package tick

import (
	"runtime"
	"sync/atomic"
	"testing"
	"time"
)

func TestALongLoopSharesTheThread(t *testing.T) {
	defer runtime.GOMAXPROCS(runtime.GOMAXPROCS(1))
	var ran atomic.Bool
	go ran.Store(true)
	// The scheduler now and then picks a goroutine that has just yielded.
	for range 3 {
		spent := Turn{ends: time.Now().Add(-turnTime)}
		spent.Yield()
	}
	if !ran.Load() {
		t.Error("no other goroutine ran after the end of a turn")
	}
}
