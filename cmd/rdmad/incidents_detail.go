package main

import (
	"fmt"
	"strings"

	"rdmad/event"
)

// verdictOf gives an incident's verdict and its suspect, if it has them.
func verdictOf(inc *event.Incident) string {
	return strings.TrimSpace(string(inc.Verdict) + " " + inc.Suspect)
}

// pathOf says what a connection was made with, if the probes saw that.
func pathOf(qp *event.QP) string {
	if qp.MTU == 0 {
		return ""
	}
	path := fmt.Sprintf("MTU %d, traffic class %d", qp.MTU, qp.TrafficClass)
	if qp.SourceGID != "" {
		path += ", from " + qp.SourceGID
	}
	return path
}

// printIncident prints all that is known of an incident.
func (a *app) printIncident(inc *event.Incident) {
	a.printf("Incident %s: %s, %s, scope %s, %s\n", inc.ID, inc.Kind, inc.Severity, inc.Scope, stateOf(inc))
	a.paragraph("What:", inc.Headline())
	a.paragraph("Card:", inc.PCI)
	if link := inc.Link; link != nil {
		a.paragraph("Reason:", link.DownReason)
		a.paragraph("Switch:", strings.TrimSpace(link.Switch+" "+link.SwitchPort))
		a.paragraph("Serial:", serialNumbers(link))
	}
	a.paragraph("Peer:", inc.Peer)
	a.paragraph("Path:", pathOf(&inc.QP))
	a.paragraph("Verdict:", verdictOf(inc))
	a.paragraph("Hit:", ownerNames(inc.Processes))
	a.paragraph("Maybe:", ownerNames(inc.Candidates))
	a.paragraph("Ended:", inc.Resolution)
	a.paragraph("Action:", inc.Remedy)
	a.paragraph("Next:", inc.Advice)
	a.paragraph("Runbook:", inc.Runbook)
	a.printf("Timeline:\n")
	for _, entry := range inc.Timeline {
		a.printf("  %s  %s\n", localTime(entry.Time), event.Printable(entry.Message))
		a.printLog(entry.Log)
	}
	if inc.Evidence != nil {
		a.printEvidence(inc.Evidence)
	}
	a.printf("\n")
}

func serialNumbers(link *event.Link) string {
	var known []string
	if link.CardSerial != "" {
		known = append(known, "card "+link.CardSerial)
	}
	if link.CableSerial != "" {
		known = append(known, "cable "+link.CableSerial)
	}
	return strings.Join(known, ", ")
}

func ownerNames(list []event.Owner) string {
	names := make([]string, len(list))
	for i := range list {
		names[i] = list[i].Who()
	}
	return strings.Join(names, "; ")
}

func (a *app) printEvidence(e *event.Evidence) {
	heading := "Evidence:\n"
	line := func(format string, args ...any) {
		a.printf("%s  %s\n", heading, event.Printable(fmt.Sprintf(format, args...)))
		heading = ""
	}
	if e.Firmware != "" {
		line("firmware %s", e.Firmware)
	}
	for _, c := range e.Counters {
		line("counter %s of %s port %d rose by %d to %d", c.Name, c.Device, c.Port, c.Rise, c.Total)
	}
	for _, qp := range e.QPs {
		line("QP %d: %s in %s%s", qp.Number, qp.Type, qp.State, attributes(qp.Driver))
	}
	for _, cq := range e.CQs {
		line("CQ %d: %d entries%s", cq.Number, cq.Entries, attributes(cq.Driver))
	}
	for _, text := range e.Log {
		line("log: %s", text)
	}
}

func attributes(list []event.Attribute) string {
	var text strings.Builder
	for _, attribute := range list {
		fmt.Fprintf(&text, " driver.%s=%s", attribute.Name, attribute.Value)
	}
	return text.String()
}
