// Package savedlog finds the events in a saved log: the output of dmesg or journalctl, a
// syslog file, a copy of /dev/kmsg, or an application's output.
package savedlog

import (
	"bytes"
	"cmp"
	"errors"
	"fmt"
	"io"
	"time"

	"rdmad/diagnose/applog"
	"rdmad/event"
	"rdmad/internal/klog"
)

// MaxHosts is the most hosts that one log may name.
const MaxHosts = 50000

// A Boot is one run of one host's kernel. Events of different boots have nothing
// to do with each other. Hosts may interleave; a host's boots do not.
type Boot struct {
	// File is for callers that scan several.
	File string
	// Host is empty if the log names none.
	Host string
	// Number counts the host's boots that have events, from 1.
	Number int
}

// A Summary says what [Scan] read.
type Summary struct {
	Lines int
	// Related counts the lines of RDMA drivers and libraries, with or without an event.
	Related int
	// Stamped counts the lines whose header shows them to be the kernel's.
	Stamped int
	// TooLong counts the lines over [MaxLine] bytes, which were skipped.
	TooLong int
	// Unread counts the lines that have a driver's words for a fault behind a header that
	// is not known to be the kernel's. FirstUnread is the number of the first.
	Unread, FirstUnread int
}

// IsKnownLog reports whether any line came from the kernel or from a known library.
func (s *Summary) IsKnownLog() bool { return s.Related+s.Stamped > 0 }

// Scan calls found with each event in r, in the log's order, and stops at its first
// error. Memory does not grow with the log's length.
//
// Each event has its Line, and the Host if the log names it. Its Time is zero if
// the line has no stamp, and an offset from the Unix epoch if the stamp counts from
// boot: see [SinceBoot]. A stamp with no zone is local time, and one with no year is
// in the past twelve months. The events that apps makes come with the zero Boot.
func Scan(r io.Reader, matcher *klog.Matcher, apps *applog.Parser, found func(Boot, event.Event) error) (Summary, error) {
	lines, err := newLineReader(r)
	if err != nil {
		return Summary{}, err
	}
	s := scanner{
		matcher: matcher, apps: apps, found: found, now: time.Now(),
		hosts: map[string]*host{}, anyHost: matcher.NewLog(), harmless: map[errorKey]bool{},
	}
	s.record.reset()
	knownBefore := apps.Known()
	err = s.scanAll(lines)
	s.summary.Lines = lines.number
	s.summary.TooLong = lines.tooLong
	s.summary.Related += apps.Known() - knownBefore
	return s.summary, err
}

const longestUptime = 20 * 365 * 24 * time.Hour

// SinceBoot returns an event's time as the time since boot, if it is that.
func SinceBoot(t time.Time) (time.Duration, bool) {
	since := t.Sub(time.Unix(0, 0))
	return since, since >= 0 && since < longestUptime
}

type scanner struct {
	matcher *klog.Matcher
	apps    *applog.Parser
	found   func(Boot, event.Event) error
	now     time.Time
	hosts   map[string]*host
	// host is that of the last line.
	host *host
	// anyHost knows the adapters of all labelled lines.
	anyHost *klog.Log
	quote   quote
	record  record
	wrap    wrap
	// harmless spares the expressions a log in which a monitor causes one error a million times.
	harmless map[errorKey]bool
	// inFields means that the lines are the KEY=value fields of record.
	inFields bool
	// lastFound is the last line that had an event, or that was counted as unread.
	lastFound int
	summary   Summary
}

// A message is what one line or record says.
type message struct {
	wrapper wrapper
	header  header
	// whole is the message with its header, and text without.
	whole, text []byte
	number      int
	margin      int
	// isFault means that the message has had an event that is no info.
	isFault bool
	// isUnfinished means that it has some of the words of a fault, and the next line may have the rest.
	isUnfinished bool
}

func (s *scanner) scanAll(lines *lineReader) error {
	for {
		line, err := lines.next()
		if errors.Is(err, io.EOF) {
			return s.end(lines.number)
		}
		if err != nil {
			return err
		}
		m := message{number: lines.number, margin: lines.margin}
		m.whole = m.wrapper.cut(line)
		if err := s.scanLine(&m); err != nil {
			return err
		}
	}
}

// end reports what only the whole log shows, at its last line.
func (s *scanner) end(lastLine int) error {
	if err := s.endRecord(wrapper{}); err != nil {
		return err
	}
	_, err := s.reportApplication(&message{number: lastLine}, s.apps.EndFile())
	return err
}

// scanLine reads a line, which is a message or a part of a record.
func (s *scanner) scanLine(m *message) error {
	if stamp, ok := startsFields(m.whole); ok {
		err := s.endRecord(m.wrapper)
		s.record.stamp = append(s.record.stamp, stamp...)
		s.inFields = true
		return err
	}
	if s.inFields {
		if key, value, ok := bytes.Cut(m.whole, []byte("=")); ok && !bytes.Contains(key, space) {
			s.record.set(key, value, m.number)
			return nil
		}
		if err := s.endRecord(m.wrapper); err != nil {
			return err
		}
	}
	if isJSON(m.whole) {
		return s.scanJSON(m)
	}
	if isRanks(m.whole) {
		m.text = m.whole
		return s.scanProgram(m)
	}
	m.text = m.header.cut(m.whole)
	if m.header.origin == fromUnknown && s.quote.room <= 0 && isDaemons(m.text) {
		return s.scanProgram(m)
	}
	return s.scanMessage(m)
}

// scanMessage reads m, which may be several messages that were run together.
func (s *scanner) scanMessage(m *message) error {
	for !s.quote.covers(&m.header, m.text, m.margin) {
		rest := m.cutAtNextStamp()
		if err := s.scanText(m); err != nil {
			return err
		}
		if err := s.followWrap(m); err != nil {
			return err
		}
		if rest == nil {
			return s.scanHidden(m)
		}
		*m = message{wrapper: m.wrapper, whole: rest, number: m.number, margin: m.margin}
		m.text = m.header.cut(rest)
	}
	return nil
}

// scanText reads m as the kernel's if it can be, and otherwise as an application's.
func (s *scanner) scanText(m *message) error {
	if m.header.origin == fromKernel {
		s.summary.Stamped++
	}
	if !s.mayBeKernels(m) {
		return s.scanOther(m)
	}
	if err := s.follow(m); err != nil {
		return fmt.Errorf("line %d: %w", m.number, err)
	}
	s.host.followReconnect(m.text)
	if e := s.host.oops.follow(m.text); e != nil {
		s.summary.Related++
		return s.report(m, e)
	}
	line := s.host.log.Parse(m.text)
	if line == nil && m.module().name == "" {
		return s.scanOther(m)
	}
	return s.scanDriver(m, line)
}

// scanOther reads a message that does not start as an RDMA driver's.
func (s *scanner) scanOther(m *message) error {
	_, err := s.reportApplication(m, s.apps.Parse(m.whole))
	m.isUnfinished = s.apps.WasClose()
	return err
}

// mayBeKernels keeps the many tasks of a job from each becoming a host.
func (s *scanner) mayBeKernels(m *message) bool {
	if m.header.origin == fromUnknown && len(m.wrapper.label) > 0 {
		return s.anyHost.Parse(m.text) != nil
	}
	return m.header.origin != fromProcess
}

// scanDriver reads a message of an RDMA module. line is nil if no pattern comes close to it.
func (s *scanner) scanDriver(m *message, line *klog.Line) error {
	m.isUnfinished = true
	if line != nil && startsAdapter(line.Words()) {
		s.host.flaps.hasStart = true
		s.host.flaps.start = s.timeOf(m)
	}
	e, hasPattern := s.eventOf(m, line)
	// libmlx5 and other libraries start their lines with a module's name too.
	if !hasPattern && m.header.origin != fromKernel && (line == nil || line.Subject.PCI == "") {
		if found, err := s.reportApplication(m, s.apps.ParseKnown(m.whole)); found {
			return err
		}
	}
	s.summary.Related++
	if e == nil {
		return nil
	}
	return s.report(m, e)
}

// report passes on an event of the kernel.
func (s *scanner) report(m *message, e *event.Event) error {
	e.Line = m.number
	e.Host = s.host.boot.Host
	e.Time = s.timeOf(m)
	s.host.promote(e)
	s.host.hasEvents = true
	s.markFound(m, e)
	return s.found(s.host.boot, *e)
}

// timeOf returns the time of a message of the kernel, or zero.
func (s *scanner) timeOf(m *message) time.Time {
	t := s.host.clock.time(&m.header, s.now)
	if t.IsZero() {
		t, _ = parseWall(m.wrapper.wall, s.now)
	}
	return t
}

// reportApplication passes on an event of an application, unless it is nil.
func (s *scanner) reportApplication(m *message, e *event.Event) (found bool, err error) {
	if e == nil {
		return false, nil
	}
	s.markFound(m, e)
	e.Line = m.number
	e.Host = cmp.Or(e.Host, string(m.header.host), string(m.wrapper.label))
	// A runtime's stamp has a zone, and is more exact than most libraries'.
	if t, ok := parseWall(m.wrapper.wall, s.now); ok {
		e.Time = t
	} else if e.Time.IsZero() {
		e.Time, _ = parseWall(m.header.wall, s.now)
	}
	return true, s.found(Boot{}, *e)
}

func (s *scanner) markFound(m *message, e *event.Event) {
	s.lastFound = m.number
	if e.Severity != event.Info {
		m.isFault = true
	}
}
