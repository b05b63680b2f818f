package lab

import (
	"fmt"
	"strings"
	"time"
)

// A Pair is two connected QPs that qpfault drove into a fault.
type Pair struct {
	Requester, Responder uint32
	// At is the moment before the fault.
	At time.Time
}

// Pairs waits until the process, which runs qpfault, has raised all its faults.
func (p *Process) Pairs() []Pair {
	p.lab.t.Helper()
	p.Expect("ready pid=")
	var pairs []Pair
	for line := range strings.Lines(p.Output()) {
		var pair Pair
		var at float64
		if _, err := fmt.Sscanf(line, "fault mode=%s pid=%d requester=%d responder=%d at=%f",
			new(string), new(int), &pair.Requester, &pair.Responder, &at); err == nil {
			pair.At = time.UnixMicro(int64(at * 1e6))
			pairs = append(pairs, pair)
		}
	}
	return pairs
}

// Connected waits until the process, which runs qpfault -w, has connected. It returns the first QP's number.
func (p *Process) Connected() (qpn uint32) {
	p.lab.t.Helper()
	_, err := fmt.Sscanf(p.Expect("connected"), "connected qp=%d", &qpn)
	p.lab.check(err)
	return qpn
}
