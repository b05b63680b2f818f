package kube

import (
	"fmt"
	"strings"

	"rdmad/event"
	"rdmad/internal/prose"
)

// maxNote is the server's limit for an event's note, in bytes.
const maxNote = 1024

// A nodeEvent is an Event of events.k8s.io/v1.
type nodeEvent struct {
	Metadata   metadata  `json:"metadata"`
	Time       string    `json:"eventTime"`
	Type       string    `json:"type"`
	Reason     string    `json:"reason"`
	Action     string    `json:"action"`
	Note       string    `json:"note"`
	Controller string    `json:"reportingController"`
	Instance   string    `json:"reportingInstance"`
	Regarding  reference `json:"regarding"`
}

type reference struct {
	// APIVersion is among what `kubectl events --for` selects by.
	APIVersion string `json:"apiVersion"`
	Kind       string `json:"kind"`
	Name       string `json:"name"`
	UID        string `json:"uid"`
}

// eventOf describes inc's latest change. Sending it twice makes one Event, since
// its name comes from the incident and the revision.
func eventOf(inc *event.Incident, n *node) nodeEvent {
	name := n.Metadata.Name
	e := nodeEvent{
		Metadata:   metadata{Name: fmt.Sprintf("%.200s.%s.%d", name, strings.ToLower(inc.ID), inc.Revision)},
		Time:       inc.Updated.UTC().Format("2006-01-02T15:04:05.000000Z"),
		Type:       "Warning",
		Reason:     reasonOf(inc.Kind),
		Action:     string(inc.Change),
		Note:       clip(inc.Headline()),
		Controller: manager,
		Instance:   fmt.Sprintf("%.128s", name),
		Regarding:  reference{APIVersion: "v1", Kind: "Node", Name: name, UID: n.Metadata.UID},
	}
	if inc.State == event.Resolved {
		e.Type = "Normal"
		e.Reason += "Resolved"
		e.Note = clip(fmt.Sprintf("resolved (%s): %s", event.Printable(inc.Resolution), inc.Headline()))
	}
	return e
}

// reasonOf spells a kind as Kubernetes spells reasons: port.down is RDMAPortDown.
func reasonOf(kind event.Kind) string {
	var b strings.Builder
	for word := range strings.FieldsFuncSeq(string(kind), func(r rune) bool { return r == '.' || r == '_' }) {
		b.WriteString(strings.ToUpper(word[:1]) + word[1:])
	}
	return fmt.Sprintf("RDMA%.100s", b.String())
}

func clip(text string) string { return prose.Clip(text, maxNote) }
