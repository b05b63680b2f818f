// Package describe puts incidents into words that all outputs share. All that it
// returns is printable text.
package describe

import (
	"strconv"
	"strings"

	"rdmad/event"
)

// Change returns an incident's headline, with how it ended or what is new.
func Change(inc *event.Incident) string {
	var detail string
	switch {
	case inc.State == event.Resolved:
		detail = inc.Resolution
	case inc.Change == event.ChangeUpdated && len(inc.Timeline) > 0:
		detail = inc.Timeline[len(inc.Timeline)-1].Message
	}
	if detail == "" || detail == inc.Message {
		return inc.Headline()
	}
	return inc.Headline() + " (" + event.Printable(detail) + ")"
}

// Impact returns a line for each of an incident's consequences.
func Impact(inc *event.Incident) []string {
	lines := make([]string, len(inc.Impact))
	for i, impact := range inc.Impact {
		lines[i] = (&event.Event{Subject: impact.Subject, Message: impact.Message}).Headline()
		if impact.Over {
			lines[i] += " (over)"
		}
	}
	return lines
}

// Fields are named values. Empty ones are left out.
type Fields map[string]string

// Set adds a text, unless it is empty.
func (f Fields) Set(name, value string) {
	if value != "" {
		f[name] = event.Printable(value)
	}
}

// SetNumber adds a number, unless it is zero.
func (f Fields) SetNumber(name string, value int) {
	if value != 0 {
		f[name] = strconv.Itoa(value)
	}
}

// Incident returns an incident's plain fields, under their names in JSON.
func Incident(inc *event.Incident) Fields {
	f := about(&inc.Subject, &inc.QP, &inc.Owner)
	f.Set("id", inc.ID)
	f.Set("state", string(inc.State))
	f.Set("kind", string(inc.Kind))
	f.Set("severity", inc.Severity.String())
	f.Set("scope", string(inc.Scope))
	f.Set("message", inc.Message)
	f.Set("advice", inc.Advice)
	f.Set("runbook", inc.Runbook)
	f.Set("code", inc.Code)
	f.Set("rule", inc.Rule)
	f.Set("resolution", inc.Resolution)
	f.Set("impact", strings.Join(Impact(inc), "; "))
	f.SetNumber("qps", inc.QPs)
	if link := inc.Link; link != nil {
		f.Set("switch", link.Switch)
		f.Set("switch_port", link.SwitchPort)
		f.Set("card_serial", link.CardSerial)
		f.Set("cable_serial", link.CableSerial)
		f.Set("down_reason", link.DownReason)
	}
	if inc.Acked {
		f.Set("acked", "true")
	}
	if inc.Silenced {
		f.Set("silenced", "true")
	}
	return f
}

// Event returns an event's plain fields, under their names in JSON.
func Event(e *event.Event) Fields {
	f := about(&e.Subject, &e.QP, &e.Owner)
	f.Set("kind", string(e.Kind))
	f.Set("severity", e.Severity.String())
	f.Set("message", e.Message)
	f.Set("code", e.Code)
	f.Set("source", e.Source)
	f.Set("incident", e.Incident)
	return f
}

func about(s *event.Subject, qp *event.QP, o *event.Owner) Fields {
	f := Fields{}
	f.Set("device", s.Device)
	f.SetNumber("port", s.Port)
	f.Set("pci", s.PCI)
	f.Set("netdev", s.Netdev)
	f.Set("driver", s.Driver)
	f.SetNumber("qpn", int(qp.QPN))
	f.Set("qp_type", qp.QPType)
	f.Set("qp_state", qp.QPState)
	f.SetNumber("peer_qpn", int(qp.PeerQPN))
	f.Set("peer", qp.Peer)
	f.Set("source_gid", qp.SourceGID)
	f.SetNumber("mtu", qp.MTU)
	f.SetNumber("traffic_class", qp.TrafficClass)
	f.Set("verdict", string(qp.Verdict))
	f.Set("suspect", qp.Suspect)
	f.SetNumber("pid", o.PID)
	f.Set("comm", o.Comm)
	f.Set("unit", o.Unit)
	f.Set("job", o.Job)
	f.Set("container", o.Container)
	f.Set("pod", o.Pod)
	f.Set("pod_name", o.PodName)
	f.Set("kernel_owner", o.Kernel)
	return f
}
