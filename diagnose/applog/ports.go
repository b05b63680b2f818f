package applog

import "rdmad/event"

// ports follows the output of ibstat, ibstatus, ibv_devinfo and rdma link. Many nodes have a
// port that is not in use, so only a list with no active port is a fault.
type ports struct {
	// unconfirmed is ibstat's last state, which is too common a phrase to count without the
	// physical state that follows it.
	unconfirmed string
	// firstDown is the line of the first port that is not active.
	firstDown string
	hasActive bool
}

var portWords = []string{
	"State: Down", "State: Init", "State: Active", "Physical state: ", "PORT_DOWN (1)", "PORT_INIT (2)",
	"PORT_ACTIVE (4)", "1: DOWN", "2: INIT", "4: ACTIVE", " physical_state ",
}

// readPort takes a line that has one of portWords.
func (p *Parser) readPort(line []byte) {
	const (
		ibstat = `(?-i:^State: \w+$)`
		others = `^state:\s+(?:PORT_\w+ \(\d\)|\d: [A-Z]+)$|\blink \S+/\d+ .*state \w+ physical_state`
		active = `^state:.*ACTIVE| state ACTIVE`
	)
	state := string(line)
	switch {
	case p.regexp(ibstat).Match(line):
		p.ports.unconfirmed = state
		return
	case p.regexp(`^Physical state: `).Match(line) && p.ports.unconfirmed != "":
		state = p.ports.unconfirmed
		p.ports.unconfirmed = ""
	case !p.regexp(others).Match(line):
		return
	}
	p.known++
	if p.regexp(active).MatchString(state) {
		p.ports.hasActive = true
	} else if p.ports.firstDown == "" {
		p.ports.firstDown = state
	}
}

// endPorts returns the event of a list with no active port, or nil.
func (p *Parser) endPorts() *event.Event {
	listed := p.ports
	p.ports = ports{}
	if listed.hasActive || listed.firstDown == "" {
		return nil
	}
	return p.newEvent(noActivePort, []byte(listed.firstDown))
}
