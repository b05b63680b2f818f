package policy

import (
	"time"

	"rdmad/event"
)

// The keys of the stored state. Their values are JSON.
const (
	incidentPrefix = "incident/"
	faultPrefix    = "fault/"
	historyPrefix  = "history/"
	windowPrefix   = "window/"
	// nodeKey holds a [storedNode].
	nodeKey = "books"
)

// The types below are the store's format. Users' stores hold them, so a field keeps its
// name and its meaning, and a record without a newer field must still be restored.

type storedIncident struct {
	ID       string          `json:"id"`
	Order    uint64          `json:"order"`
	Cause    string          `json:"cause"`
	Revision int             `json:"revision"`
	Change   event.Change    `json:"change"`
	Severity event.Severity  `json:"severity"`
	Health   event.Health    `json:"health,omitempty"`
	Started  time.Time       `json:"started"`
	Updated  time.Time       `json:"updated"`
	Acked    bool            `json:"acked,omitempty"`
	Silenced bool            `json:"silenced,omitempty"`
	Remedy   string          `json:"remedy,omitempty"`
	PastQPs  int             `json:"past_qps,omitempty"`
	Timeline []event.Entry   `json:"timeline"`
	Evidence *event.Evidence `json:"evidence,omitempty"`
}

type storedFault struct {
	Incident string         `json:"incident"`
	Order    uint64         `json:"order"`
	Lead     event.Event    `json:"lead"`
	RaisedBy string         `json:"raised_by,omitempty"`
	Severity event.Severity `json:"severity"`
	// Acked is nil in a store that kept acknowledgements with incidents only.
	Acked    *bool        `json:"acked,omitempty"`
	Blame    event.Kind   `json:"blame,omitempty"`
	Verdict  *event.Event `json:"verdict,omitempty"`
	Episodes episodeCount `json:"episodes,omitzero"`

	Began    time.Time `json:"began,omitzero"`
	Fired    time.Time `json:"since"`
	Worsened time.Time `json:"worsened,omitzero"`
	Ended    time.Time `json:"over,omitzero"`
	Why      string    `json:"why,omitempty"`
	Gone     bool      `json:"gone,omitempty"`

	QPs        int               `json:"qps,omitempty"`
	Ladder     storedLadder      `json:"ladder"`
	Conditions []storedCondition `json:"parts"`
	// Omitted counts the conditions that were left out.
	Omitted int `json:"omitted,omitempty"`
}

type storedLadder struct {
	Rule     string     `json:"rule,omitempty"`
	Next     int        `json:"next,omitempty"`
	Repaired bool       `json:"repaired,omitempty"`
	Retrying bool       `json:"retrying,omitempty"`
	Observed bool       `json:"observed,omitempty"`
	Spared   bool       `json:"spared,omitempty"`
	Withheld waitReason `json:"withheld,omitempty"`
}

type storedCondition struct {
	Key       event.ConditionKey `json:"key"`
	Event     *event.Event       `json:"event,omitempty"`
	Source    string             `json:"source,omitempty"`
	RaisedBy  string             `json:"raised_by,omitempty"`
	Severity  event.Severity     `json:"severity"`
	Proof     event.Proof        `json:"proof,omitempty"`
	ByPeer    bool               `json:"by_peer,omitempty"`
	Lasting   bool               `json:"lasting,omitempty"`
	Confirmed bool               `json:"confirmed,omitempty"`
	Planned   bool               `json:"planned,omitempty"`
	Seen      time.Time          `json:"seen"`
}

// A storedNode is the state that belongs to no fault.
type storedNode struct {
	Charges []*charge `json:"charges,omitempty"`
	// Drained are the drains that may be in force, and Kept those that a person must end.
	Drained      []event.ActionName  `json:"owed,omitempty"`
	Kept         []event.ActionName  `json:"kept,omitempty"`
	Suppressions []storedSuppression `json:"holds,omitempty"`
	Resumed      time.Time           `json:"resumed,omitzero"`
	// Resets holds the requested resets, by card.
	Resets map[string]resetRequests `json:"resets,omitempty"`
}

type storedSuppression struct {
	activeSuppression
	// Serial stands in for Faults in a store that lacks those. The operator knew of the
	// faults whose Order is below it.
	Serial uint64 `json:"serial,omitempty"`
}
