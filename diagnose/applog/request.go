package applog

// UCX follows a failed completion with a line that shows the request. Only that line has the peer.
var (
	requestLID = newForm("lid", `\[rqpn \S+ (?:rlid |dlid=)([1-9]\d*)`)
	// ucxThread pairs the two lines, between which those of other ranks may come.
	ucxThread = newForm("ib_mlx5_log", `\[([a-zA-Z][\w.-]* *: *\d+ *(?::[ \d]+)*)\]`)
)

// expectRequest notes that the thread which printed a problem accuses the peer of its next request.
func (p *Parser) expectRequest(problem *Problem, line []byte) {
	if !problem.blamesPeer || len(p.accusers) >= maxPairs {
		return
	}
	if thread := ucxThread.find(line); thread != "" {
		p.accusers[thread] = true
	}
}

// learnRequest keeps the peer of the request that line shows, if its thread accuses that.
func (p *Parser) learnRequest(line []byte) {
	thread := ucxThread.find(line)
	if !p.accusers[thread] || len(p.blames) >= maxPairs {
		return
	}
	delete(p.accusers, thread)
	if gid := first(peerForms, line); gid != "" {
		p.blames[blame{p.hostIn(line), plainAddress(gid)}] = true
	} else if lid := requestLID.find(line); lid != "" {
		p.blames[blame{p.hostIn(line), "LID " + lid}] = true
	}
}
