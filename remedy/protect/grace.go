package protect

import "time"

const (
	// reconnectGrace is how long the libraries get to come back after a start.
	reconnectGrace = 10 * time.Second
	// The grace goes on until no QP has waited to be verified for graceLull.
	graceLull = 2 * time.Second
	// maxGrace ends it in any case. It is enough to verify all the QPs that a user may have.
	maxGrace = reconnectGrace + maxUserQPs/readRate*time.Second
)

// A grace is the time after a start in which no peer is told that a QP is absent, which
// would end its protection. The zero value is that of a server that is not running.
type grace struct {
	started, ends time.Time
	// holds counts the verifications that began in the grace and have not ended.
	holds int
}

func (g *grace) running() bool { return !g.started.IsZero() }

func (g *grace) over() bool {
	return g.running() && (time.Since(g.started) >= maxGrace || (g.holds == 0 && !time.Now().Before(g.ends)))
}

func (s *Server) setGrace(g grace) {
	s.mu.Lock()
	defer s.mu.Unlock()
	s.grace = &g
}

// holdGrace keeps the grace from ending until graceLull after release. It does not reopen one that is over.
func (s *Server) holdGrace() (release func()) {
	s.mu.Lock()
	defer s.mu.Unlock()
	g := s.grace
	if g.over() {
		return func() {}
	}
	g.holds++
	return func() {
		s.mu.Lock()
		defer s.mu.Unlock()
		g.holds--
		if ends := time.Now().Add(graceLull); ends.After(g.ends) {
			g.ends = ends
		}
	}
}
