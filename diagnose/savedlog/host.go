package savedlog

import (
	"fmt"

	"rdmad/internal/klog"
)

// A host is what the log has shown of one machine's present boot.
type host struct {
	boot Boot
	// bootID is the journal's name for the boot, where the log has it.
	bootID  string
	log     *klog.Log
	clock   clock
	retries klog.Retries
	oops    oops
	flaps   flaps
	// isReconnecting means that NVMe has been retrying a lost connection.
	isReconnecting bool
	// reconnects is NVMe's own count of its failed retries.
	reconnects int64
	hasEvents  bool
}

// follow moves to the host, the boot and the time of m.
func (s *scanner) follow(m *message) error {
	name := m.header.host
	if len(name) == 0 {
		name = m.wrapper.label
	}
	if err := s.switchTo(name); err != nil {
		return err
	}
	if s.host.clock.wentBack(&m.header) || startsBoot(m.text) {
		s.host.reboot(s.matcher)
	}
	s.host.clock.advance(&m.header)
	return nil
}

// switchTo makes the named host the present one. A line that names none belongs to
// the host of the line before.
func (s *scanner) switchTo(name []byte) error {
	if s.host != nil && (len(name) == 0 || string(name) == s.host.boot.Host) {
		return nil
	}
	s.host = s.hosts[string(name)]
	if s.host != nil {
		return nil
	}
	if len(s.hosts) == MaxHosts {
		return fmt.Errorf("the log names over %d hosts; split it by host", MaxHosts)
	}
	s.host = &host{boot: Boot{Host: string(name), Number: 1}, log: s.matcher.NewLog()}
	s.host.oops.linesLeft = maxOopsLines // People often quote a report without its start.
	s.hosts[s.host.boot.Host] = s.host
	return nil
}

// startsBoot recognises the kernel's banner and journalctl's separators.
func startsBoot(text []byte) bool {
	return hasPrefix(text, "Linux version ") ||
		hasPrefix(text, "-- Boot ") || hasPrefix(text, "-- Reboot --")
}

func (h *host) reboot(matcher *klog.Matcher) {
	if h.hasEvents {
		h.boot.Number++
	}
	*h = host{boot: h.boot, bootID: h.bootID, log: matcher.NewLog()}
}
