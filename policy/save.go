package policy

import (
	"encoding/json"
	"errors"
	"strings"
)

// maxStoredConditions bounds the conditions that are stored with a fault. Their source
// reports the others again after a restart.
const maxStoredConditions = 64

func (p *Policy) markUnsaved(key string) { p.unsaved[key] = struct{}{} }

// Unsaved reports whether [Policy.Save] has anything to put.
func (p *Policy) Unsaved() bool { return len(p.unsaved) > 0 }

// Discard forgets what is unsaved, for callers that store nothing.
func (p *Policy) Discard() {
	// Clearing takes as long as the map has ever been large.
	if p.Unsaved() {
		p.unsaved = map[string]struct{}{}
	}
}

// Save calls put with each piece of state that has changed since the last call. A
// nil value deletes the key.
func (p *Policy) Save(put func(key string, value []byte)) error {
	var errs []error
	for key := range p.unsaved {
		value, err := p.encode(key)
		if err != nil {
			errs = append(errs, err)
			continue
		}
		put(key, value)
	}
	p.Discard()
	return errors.Join(errs...)
}

// encode returns the value of a key, or nil if there is none.
func (p *Policy) encode(key string) ([]byte, error) {
	prefix, name := splitKey(key)
	switch prefix {
	case incidentPrefix:
		if inc := p.incidents[name]; inc != nil {
			return json.Marshal(inc.stored())
		}
	case faultPrefix:
		if f := p.faults[name]; f != nil {
			return json.Marshal(f.stored())
		}
	case historyPrefix:
		if h := p.histories.byKey[name]; h != nil {
			return json.Marshal(h)
		}
	case windowPrefix:
		if w := p.windows[name]; w != nil {
			return json.Marshal(w)
		}
	case nodeKey:
		return json.Marshal(p.storedNode())
	}
	return nil, nil
}

// splitKey cuts a key after its first slash, if it has one.
func splitKey(key string) (prefix, name string) {
	before, after, found := strings.Cut(key, "/")
	if !found {
		return key, ""
	}
	return before + "/", after
}

func (inc *incident) stored() storedIncident {
	return storedIncident{
		ID: inc.id, Order: inc.order, Cause: inc.cause.key, Revision: inc.revision, Change: inc.change,
		Severity: inc.status.severity, Health: inc.status.health, Acked: inc.status.acked, Silenced: inc.status.silenced,
		Started: inc.started, Updated: inc.updated,
		Remedy: inc.remedy, PastQPs: inc.pastQPs, Timeline: inc.timeline, Evidence: inc.evidence,
	}
}

func (f *fault) stored() storedFault {
	l := &f.ladder
	stored := storedFault{
		Incident: f.incident.id, Order: f.order, Lead: f.lead, RaisedBy: f.raisedBy,
		Severity: f.severity, Acked: &f.acked, Blame: f.blame, Verdict: f.verdict, Episodes: f.episodes,
		Began: f.began, Fired: f.fired, Worsened: f.worsened, Ended: f.ended, Why: f.why, Gone: f.state == gone,
		QPs: f.qps, Omitted: max(0, len(f.conditions)-maxStoredConditions),
		Ladder: storedLadder{
			Rule: l.rule, Next: l.next, Repaired: l.last == repaired, Retrying: l.last == retrying,
			Observed: l.preview == wouldRun, Spared: l.preview == wouldSpare, Withheld: l.withheld,
		},
	}
	for c := range f.conditions {
		if len(stored.Conditions) == maxStoredConditions {
			break
		}
		stored.Conditions = append(stored.Conditions, storedCondition{
			Key: c.key, Event: c.event, Source: c.source, RaisedBy: c.raisedBy, Severity: c.severity,
			Proof: c.proof, ByPeer: c.byPeer, Lasting: c.basis == watched, Confirmed: c.basis == confirmed,
			Planned: c.planned, Seen: c.seen,
		})
	}
	return stored
}

func (p *Policy) storedNode() storedNode {
	stored := storedNode{
		Charges: p.budget.charges, Drained: p.drains.names(), Resumed: p.suppressions.resumed, Resets: p.resets.requested,
	}
	for _, name := range stored.Drained {
		if p.drains.states[name] == drainedUntilEnded {
			stored.Kept = append(stored.Kept, name)
		}
	}
	for _, h := range p.suppressions.active {
		stored.Suppressions = append(stored.Suppressions, storedSuppression{activeSuppression: h})
	}
	return stored
}
