package tick

import (
	"runtime"
	"time"
)

const turnTime = time.Millisecond

// A Turn lets a long loop share the daemon's one thread. Left alone, Go gives each busy
// goroutine 10 ms at a time, and in a storm an alert would queue behind several of them.
// The zero value is ready to use.
type Turn struct {
	ends time.Time
}

// Yield lets the other goroutines run, if the caller has had the thread for a millisecond.
func (t *Turn) Yield() {
	switch now := time.Now(); {
	case t.ends.IsZero():
		t.ends = now.Add(turnTime)
	case now.After(t.ends):
		runtime.Gosched()
		t.ends = time.Now().Add(turnTime)
	}
}
