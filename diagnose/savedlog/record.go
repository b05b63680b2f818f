package savedlog

import (
	"bytes"
	"slices"

	"rdmad/internal/klog"
)

// A record gathers the fields of one entry of a structured log: journalctl's JSON, export
// and verbose forms, dmesg --json, or Docker's log file. An entry may span lines, so
// the record owns its memory.
type record struct {
	message []byte
	// line is the number of the line that has the message, and 0 if none has.
	line   int
	origin origin
	level  klog.Level
	host   []byte
	bootID []byte
	// stamp is a date, or the seconds since boot or since the epoch.
	stamp []byte
}

func (r *record) reset() {
	*r = record{
		message: r.message[:0], host: r.host[:0], bootID: r.bootID[:0], stamp: r.stamp[:0], level: klog.LevelUnknown,
	}
}

func isMessageKey(key []byte) bool {
	switch string(key) {
	case "MESSAGE", "msg", "message", "log":
		return true
	}
	return false
}

// set takes one field from the line of that number.
func (r *record) set(key, value []byte, number int) {
	if isMessageKey(key) {
		r.message = append(r.message[:0], value...)
		r.line = number
		return
	}
	switch string(key) {
	case "_HOSTNAME":
		r.host = append(r.host[:0], value...)
	case "_BOOT_ID":
		r.bootID = append(r.bootID[:0], value...)
	case "time":
		r.stamp = append(r.stamp[:0], value...)
	case "__REALTIME_TIMESTAMP":
		const micro = 6
		if len(value) > micro {
			r.stamp = slices.Insert(append(r.stamp[:0], value...), len(value)-micro, '.')
		}
	case "_TRANSPORT":
		r.setOrigin(string(value) == "kernel")
	case "fac":
		r.setOrigin(string(value) == "kern")
	case "SYSLOG_FACILITY":
		if string(value) != "0" {
			r.origin = fromProcess
		}
	case "pri", "PRIORITY":
		r.setPriority(value, string(key) == "pri")
	}
}

func (r *record) setOrigin(isKernel bool) { r.origin = max(r.origin, originOf(isKernel)) }

// setPriority takes a number, or the name of a level as dmesg -x gives it.
func (r *record) setPriority(value []byte, hasFacility bool) {
	priority, rest := cutNumber(value)
	if len(rest) > 0 {
		r.level = levelNamed(value)
		return
	}
	r.level = klog.Level(priority & 7)
	if hasFacility {
		r.setOrigin(priority>>3 == 0)
	}
}

// header returns what the record says of its message.
func (r *record) header() header {
	h := header{level: r.level, host: r.host, wall: r.stamp, origin: r.origin}
	if seconds, ok := parseSeconds(r.stamp); ok && seconds < longestUptime {
		h.wall = nil
		h.seconds, h.counts = seconds, fromBoot
	}
	return h
}

// startsFields reports whether line starts an entry of journalctl's export or verbose
// form, whose other lines are KEY=value. The verbose form's first line has a stamp.
func startsFields(line []byte) (stamp []byte, ok bool) {
	if hasPrefix(line, "__CURSOR=") {
		return nil, true
	}
	if len(line) == 0 || line[len(line)-1] != ']' {
		return nil, false
	}
	stamp, _, ok = bytes.Cut(line, []byte(" [s="))
	return stamp, ok
}
