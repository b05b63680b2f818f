package applog

import "rdmad/event"

// UCX follows a failed completion with a line that shows the request. Only that line has the peer.
var (
	requestGID = newForm("dgid", `\[rqpn .*dgid[ =]`+ipAddress)
	requestLID = newForm("lid", `\[rqpn \S+ (?:rlid |dlid=)([1-9]\d*)`)
)

// expectRequest notes whose request the line after a problem may show.
func (p *Parser) expectRequest(problem *Problem, e *event.Event) {
	p.accuser = ""
	if problem.blamesPeer {
		p.accuser = e.Host
	}
}

// learnRequest keeps the peer of the request that line shows, if its failure was the peer's fault.
func (p *Parser) learnRequest(line []byte) {
	if p.accuser == "" || p.hostIn(line) != p.accuser || len(p.blames) >= maxPairs {
		return
	}
	if gid := requestGID.find(line); gid != "" {
		p.blames[blame{p.accuser, plainAddress(gid)}] = true
	} else if lid := requestLID.find(line); lid != "" {
		p.blames[blame{p.accuser, "LID " + lid}] = true
	}
}
