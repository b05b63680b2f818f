package inventory

import (
	"os"
	"path/filepath"
	"strconv"
	"strings"

	"rdmad/event"
)

// A Proc is the root of procfs, or of a test's imitation.
type Proc string

// Processes is the real procfs.
const Processes Proc = "/proc"

// OwnerOf describes the process that a thread belongs to. See [Proc.Owner].
func OwnerOf(tid int) event.Owner { return Processes.Owner(tid) }

// Owner describes the process that a thread belongs to. If the thread is gone or
// hidden, only PID is set, to tid; Birth is then 0.
func (p Proc) Owner(tid int) event.Owner {
	owner := event.Owner{PID: tid}
	for line := range strings.Lines(p.read(tid, "status")) {
		switch fields := strings.Fields(line); {
		case len(fields) < 2:
		case fields[0] == "Tgid:":
			owner.PID, _ = strconv.Atoi(fields[1])
		case fields[0] == "Uid:":
			if uid, err := strconv.ParseUint(fields[1], 10, 32); err == nil {
				owner.UID = new(uint32(uid))
			}
		}
	}
	stat, _ := parseStat(p.read(owner.PID, "stat"))
	owner.Comm, owner.Birth = stat.comm, stat.birth
	var paths []string
	for line := range strings.Lines(p.read(owner.PID, "cgroup")) {
		if fields := strings.SplitN(strings.TrimSuffix(line, "\n"), ":", 3); len(fields) == 3 {
			paths = append(paths, fields[2])
		}
	}
	return InCgroups(owner, paths...)
}

// Exited reports whether a process has begun to exit, or is gone. A Birth of 0 matches any process
// with its pid.
func (p Proc) Exited(owner *event.Owner) bool {
	stat, found := parseStat(p.read(owner.PID, "stat"))
	reused := owner.Birth != 0 && owner.Birth != stat.birth
	return !found || stat.exiting || reused
}

// read returns one of a process's files, or "" if the process is gone.
func (p Proc) read(pid int, name string) string {
	b, _ := os.ReadFile(filepath.Join(string(p), strconv.Itoa(pid), name))
	return string(b)
}

// A processStat is what rdmad needs of /proc/PID/stat.
type processStat struct {
	comm    string
	birth   uint64
	exiting bool
}

// parseStat reports false unless it is given the text of that file.
func parseStat(text string) (processStat, bool) {
	// proc(5) counts fields from 1, and the third follows the name.
	const flagsField, startTimeField = 9 - 3, 22 - 3
	const pfExiting = 0x4
	// The name, which its owner chooses, ends at the last parenthesis.
	open, end := strings.IndexByte(text, '('), strings.LastIndexByte(text, ')')
	fields := strings.Fields(text[end+1:])
	if open < 0 || end < open || len(fields) <= startTimeField {
		return processStat{}, false
	}
	flags, _ := strconv.ParseUint(fields[flagsField], 10, 64)
	birth, _ := strconv.ParseUint(fields[startTimeField], 10, 64)
	return processStat{comm: text[open+1 : end], birth: birth, exiting: flags&pfExiting != 0}, true
}
