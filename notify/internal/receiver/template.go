package receiver

import (
	"bytes"
	"encoding/json"
	"fmt"
	"regexp"
	"strings"
	"text/template"

	"rdmad/event"
)

// maxTemplateField bounds each value that a template sees, in bytes.
const maxTemplateField = 2000

// A Template makes a JSON body of a message.
type Template struct{ parsed *template.Template }

// jsonText prints as the inside of a JSON string, so that no value can end the
// string that a template puts it in. It holds only printable text.
type jsonText string

func (t jsonText) String() string {
	return strings.NewReplacer(`\`, `\\`, `"`, `\"`).Replace(string(t))
}

// ParseTemplate reads a template, and tries it for misspelt names and broken JSON.
func ParseTemplate(source string) (*Template, error) {
	parsed, err := template.New("body").Funcs(template.FuncMap{"json": func(value any) (string, error) {
		text, err := json.Marshal(value)
		return string(text), err
	}}).Option("missingkey=error").Parse(source)
	if err != nil {
		return nil, err
	}
	t := &Template{parsed}
	// Any label may be named, as a fleet's nodes can differ in theirs.
	labels := Labels{}
	for _, match := range regexp.MustCompile(`label_(\w+)`).FindAllStringSubmatch(source, -1) {
		labels[match[1]] = "text"
	}
	for _, state := range []event.State{event.Firing, event.Resolved} {
		if _, err := t.render(&Message{Incident: sample(state), Node: "node", Labels: labels}); err != nil {
			return nil, err
		}
	}
	parsed.Option("missingkey=zero") // A real incident has only some of the fields.
	return t, nil
}

func (t *Template) render(m *Message) ([]byte, error) {
	fields := m.fields(maxTemplateField)
	fields.Set("status", m.status())
	fields.Set("change", string(m.Change))
	for name, value := range m.Labels {
		fields.Set("label_"+name, value)
	}
	data := make(map[string]jsonText, len(fields))
	for name, value := range fields {
		data[name] = jsonText(value)
	}
	var body bytes.Buffer
	if err := t.parsed.Execute(&body, data); err != nil {
		return nil, err
	}
	if err := json.Unmarshal(body.Bytes(), new(json.RawMessage)); err != nil {
		return nil, fmt.Errorf(`the result is not JSON (%w); put values in quotes, as in "{{.message}}"`, err)
	}
	return body.Bytes(), nil
}

// sample returns an incident with every field that a template can name.
func sample(state event.State) event.Incident {
	const x = "text"
	return event.Incident{
		ID: x, State: state, Change: event.ChangeFired, Kind: event.QPError, Severity: event.Warning, Scope: event.ScopeNode,
		Message: x, Advice: x, Runbook: x, Code: x, Rule: x, Resolution: x, Acked: true, Silenced: true, QPs: 1,
		Subject: event.Subject{Device: x, Port: 1, PCI: x, Netdev: x, Driver: x},
		QP: event.QP{
			QPN: 1, QPType: x, QPState: x, PeerQPN: 1, Peer: x,
			SourceGID: x, MTU: 1, TrafficClass: 1, Verdict: x, Suspect: x,
		},
		Link:   &event.Link{Switch: x, SwitchPort: x, CardSerial: x, CableSerial: x, DownReason: x},
		Owner:  event.Owner{PID: 1, Comm: x, Unit: x, Job: x, Container: x, Pod: x, PodName: x, Kernel: x},
		Impact: []event.Impact{{Message: x}},
	}
}
