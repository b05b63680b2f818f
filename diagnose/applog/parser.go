// Package applog finds RDMA faults in the output of applications and their libraries,
// and tells for a job with many ranks where the trouble began.
//
// A library's words count wherever they stand in a line, since launchers, loggers and
// other ranks all write before them. So the package serves saved logs only: any program
// can print these words.
package applog

import (
	"bytes"
	"cmp"
	"regexp"
	"slices"
	"strconv"
	"sync"

	"rdmad/event"
)

// Source is the Source of this package's events.
const Source = "application"

// The ids in the index that are no rule's. A rule's id is its place in rules.
const (
	// idLibrary marks any line of a library that the rules know.
	idLibrary = -1 - iota
	// idQuiet marks a level at which libraries log the calls that they expect to fail.
	idQuiet
	// idDiagnostic marks UCX's level for such calls and for failed connections alike.
	idDiagnostic
	// idLoud marks a warning or an error, which another rank's quiet line may precede.
	idLoud
	// idAddress marks a line in which a host gives its own address.
	idAddress
	// idBuild marks a line of a program's source or of its build.
	idBuild
	// idDump marks the line before libmlx5's dump of a completion.
	idDump
	// idFailure marks a line that says that something failed.
	idFailure
	// idObject marks a line that names one of RDMA's objects.
	idObject
	// idWanted marks a line that shows that the job's settings name RDMA devices.
	idWanted
	// idPort marks a line in which a tool may give a port's state.
	idPort
	// idEcho marks a line that may only pass on the failure before it.
	idEcho
	// idRequest marks the line in which UCX shows the request that has failed.
	idRequest
)

var markers = map[int][]string{
	idLibrary: {
		"NCCL version", "libfabric:", "libibverbs", "NVSHMEM", "transfer_engine", "rdma_transport", "rdma_context",
		"nixl_agent", "OpenFabrics", "Open MPI", "nvmf_rdma", "nvme_rdma", "gloo/transport", "RDMA_Write", "RDMA_Read",
		"ibv_devinfo", "_pingpong", "ib_write_", "ib_read_", "ib_send_", "rping -", "ucmatose", "cmatose:",
	},
	idQuiet: {
		"NCCL INFO", "NCCL TRACE", "UCX  INFO", "UCX  DEBUG", "UCX  TRACE", "UCX  DATA", "UCX  REQ",
		"UCX INFO", "UCX DEBUG", "UCX TRACE", "NVSHMEM INFO", "<info> ", "<debug>", "<trace>", "*DEBUG*", "*INFO*:",
	},
	idDiagnostic: {"UCX  DIAG", "UCX DIAG"},
	idLoud:       {"NCCL WARN", "UCX  WARN", "UCX  ERROR", "UCX  FATAL", "UCX ERROR", "UCX WARN"},
	idAddress:    {"Bootstrap : Using", "Bootstrap: Using", "NET/IB : Using", "NET/Socket : Using"},
	idDump:       {"got completion with error:"},
	idFailure:    failureWords,
	idObject:     objectWords,
	idWanted:     {"NCCL_IB_HCA set to"},
	idPort:       portWords,
	idEcho:       echoWords,
	idRequest:    {"[rqpn 0x"},
	idBuild: {
		"undefined reference", "declared", "declaration", "#include", "#define", "case IBV_",
		"checking for", "checking whether",
	},
}

var keywords = sync.OnceValue(func() *index {
	x := &index{}
	for id, words := range markers {
		for _, word := range words {
			x.add(word, id)
		}
	}
	for id := range rules {
		for _, word := range rules[id].keywords {
			x.add(word, id)
		}
	}
	return x
})

// A Parser reads the lines of one job, which may be in several files. It is not safe for
// concurrent use.
type Parser struct {
	index *index
	// found holds the ids of the last line's keywords.
	found []int
	// compiled holds the expressions that have been needed so far.
	compiled map[string]*regexp.Regexp
	// hosts gives the host that has an address.
	hosts map[string]string
	// blames holds who blamed which address or name. The [Job] adds those of the events.
	blames map[blame]bool
	// accusers holds UCX's threads that have blamed a peer, and have yet to name it.
	accusers map[string]bool
	// shapes holds the general rules to try on a line of each shape, and shape is the last line's.
	shapes map[string][]rule
	shape  []byte
	dump   dump
	ports  ports
	// echoLines is how many more lines may be echoes of the last fault.
	echoLines int
	// wantsRDMA means that the job's settings name RDMA devices, so that finding none is a fault.
	wantsRDMA bool
	// known counts the lines of known libraries.
	known int
}

// NewParser returns a parser that has read nothing.
func NewParser() *Parser {
	return &Parser{
		index: keywords(), compiled: map[string]*regexp.Regexp{}, hosts: map[string]string{}, shapes: map[string][]rule{},
		blames: map[blame]bool{}, accusers: map[string]bool{},
	}
}

// Known returns how many lines so far came from a library that p knows, with or without a fault.
func (p *Parser) Known() int { return p.known }

// WasClose reports whether the last line had some of the words of a fault.
func (p *Parser) WasClose() bool { return len(p.found) > 0 && !p.has(idQuiet) }

// Parse returns the event that line stands for, or nil. The event has the host, the peer,
// the device and the time, as far as the line gives them.
func (p *Parser) Parse(line []byte) *event.Event { return p.parse(line, true) }

// ParseKnown is like [Parser.Parse], but takes only the wordings of known libraries. It is for
// a line that may be a driver's, whose failures are often harmless.
func (p *Parser) ParseKnown(line []byte) *event.Event { return p.parse(line, false) }

// EndFile returns the event that only the whole of a file shows, or nil.
func (p *Parser) EndFile() *event.Event {
	p.echoLines = 0
	return p.endPorts()
}

func (p *Parser) parse(line []byte, anyProgram bool) *event.Event {
	mayEcho := p.echoLines > 0
	if mayEcho {
		p.echoLines--
	}
	p.found = p.index.find(p.found[:0], line)
	if hasFailureAtEdge(line) {
		p.found = append(p.found, idFailure)
	}
	if len(p.found) == 0 {
		return p.parseDump(line)
	}
	if len(p.found) == 1 && p.found[0] == idQuiet { // As most lines of a large log are.
		p.known++
		return nil
	}
	if mayEcho && p.has(idEcho) {
		p.echoLines = maxEchoGap
		p.known++
		return nil
	}
	line = p.withoutLinks(line)
	p.learnFrom(line)
	problem := p.problemIn(line)
	switch {
	case problem == withoutRDMA && p.wantsRDMA && bytes.Contains(line, []byte("NET/IB")):
		problem = noDevice
	case problem == nil && anyProgram:
		problem = p.generalProblemIn(line)
	case problem == libraryError: // The general rules may know what failed.
		if exact := p.generalProblemIn(line); exact != nil && exact.Severity != event.Info {
			problem = exact
		}
	}
	if problem != nil || slices.ContainsFunc(p.found, marksLibrary) {
		p.known++
	}
	if problem == nil {
		return nil
	}
	if problem.Severity != event.Info && !problem.isEffect {
		p.echoLines = maxEchoGap
	}
	e := p.newEvent(problem, line)
	p.expectRequest(problem, line)
	if p.has(idDump) {
		p.dump = dump{linesLeft: maxDumpLines, host: e.Host}
	}
	return e
}

// withoutLinks undoes the links into which a bug tracker turns addresses and the names of files.
func (p *Parser) withoutLinks(line []byte) []byte {
	if !bytes.Contains(line, []byte("](http")) {
		return line
	}
	return p.regexp(`\[([^\[\]]+)\]\(https?://[^ )]*\)`).ReplaceAll(line, []byte("$1"))
}

// learnFrom keeps what line says of the job, apart from any fault.
func (p *Parser) learnFrom(line []byte) {
	if p.has(idAddress) {
		p.learnAddress(line)
	}
	if p.has(idWanted) {
		p.wantsRDMA = true
	}
	if p.has(idPort) {
		p.readPort(line)
	}
	if p.has(idRequest) {
		p.learnRequest(line)
	}
}

func marksLibrary(id int) bool {
	return id < 0 && id != idBuild && id != idFailure && id != idObject && id != idPort
}

func (p *Parser) has(id int) bool { return slices.Contains(p.found, id) }

// problemIn tries the rules whose keywords line has.
func (p *Parser) problemIn(line []byte) *Problem {
	slices.Sort(p.found)
	for _, id := range p.found {
		if id < 0 || p.isMuted(&rules[id]) {
			continue
		}
		problem := p.apply(&rules[id], line)
		switch {
		case problem == nil:
			continue
		case p.isSourceCode(line):
			return nil
		case rules[id].isLoss:
		case problem.Kind == event.VerbsFailed && problem.Severity != event.Info && p.isExpected(line):
			return fallback
		}
		return problem
	}
	return nil
}

// isMuted reports whether the line's level, or the log so far, rules out what r would find.
func (p *Parser) isMuted(r *rule) bool {
	if r.isVague && p.known == 0 {
		return true
	}
	return p.has(idQuiet) && !p.has(idLoud) && r.problem != withoutRDMA
}

// isSourceCode recognises the code that people paste beside a program's output.
func (p *Parser) isSourceCode(line []byte) bool {
	return p.has(idBuild) || bytes.HasSuffix(line, []byte(");")) || bytes.HasSuffix(line, []byte(") {"))
}

// isExpected reports whether the library goes on after the failed call in line.
func (p *Parser) isExpected(line []byte) bool {
	const glogInfo = `(?-i:(?:^|\s)I\d{4,8} \d\d:\d\d:\d\d\.)`
	return p.has(idDiagnostic) || p.regexp(goesOn+`|`+glogInfo).Match(line)
}

// apply returns the problem that r finds in line, or nil.
func (p *Parser) apply(r *rule, line []byte) *Problem {
	expr := p.regexp(r.expr)
	groups := expr.FindSubmatch(line)
	if groups == nil || !p.regexp(r.also).Match(line) || (r.except != "" && p.regexp(r.except).Match(line)) {
		return nil
	}
	for _, reason := range r.reasons {
		if p.regexp(reason.expr).Match(line) {
			return reason.problem
		}
	}
	if i := expr.SubexpIndex("status"); i > 0 {
		status := parseStatus(groups[i])
		if status == 0 {
			return nil
		}
		return cmp.Or(byStatus[status], errorCompletion)
	}
	if i := expr.SubexpIndex("syndrome"); i > 0 {
		return cmp.Or(byStatus[syndromes[parseHex(groups[i])]], errorCompletion)
	}
	return r.problem
}

func (p *Parser) regexp(expr string) *regexp.Regexp {
	if p.compiled[expr] == nil {
		p.compiled[expr] = regexp.MustCompile(`(?i)` + expr)
	}
	return p.compiled[expr]
}

func (p *Parser) newEvent(problem *Problem, line []byte) *event.Event {
	e := &event.Event{
		Kind: problem.Kind, Severity: problem.Severity, Scope: problem.Scope, Message: problem.Title,
		Source: Source, Code: problem.Code, Log: string(line),
	}
	p.describe(e, line)
	return e
}

// parseStatus reads a decimal number, or a hexadecimal one after 0x.
func parseStatus(digits []byte) int {
	if bytes.HasPrefix(digits, []byte("0x")) {
		return int(parseHex(digits))
	}
	status, _ := strconv.Atoi(string(digits)) // One that is too large is no status.
	return status
}

// parseHex returns 0 for a number that does not fit in 32 bits.
func parseHex(digits []byte) uint32 {
	n, err := strconv.ParseUint(string(bytes.TrimPrefix(digits, []byte("0x"))), 16, 32)
	if err != nil {
		return 0
	}
	return uint32(n)
}
