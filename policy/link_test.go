package policy_test

import (
	"testing"
	"time"

	"rdmad/event"
)

func TestAPortsIncidentHasItsLinkAtOnceAndItsReasonLater(t *testing.T) {
	n := newNode(t, "")
	down := lasting(event.PortDown, event.Subject{Device: "mlx5_0", Port: 1})
	down.Link = &event.Link{Switch: "leaf3"}
	n.see(down)
	equal(t, "the first link", *n.told("fired warning port.down")[0].Link, *down.Link)

	withReason := event.Link{Switch: "leaf3", DownReason: "no cable is plugged in"}
	n.p.AddEvidence(n.open().ID, &event.Evidence{Link: &withReason})
	n.flush()
	n.wait(time.Minute)
	equal(t, "the updated link", *n.told("updated warning port.down")[0].Link, withReason)
	n.restart()
	equal(t, "the stored link", *n.open().Link, withReason)
}

func TestAPortsReasonOutlastsANewerDescriptionOfItsState(t *testing.T) {
	n := newNode(t, "")
	down := lasting(event.PortDown, event.Subject{Device: "mlx5_0", Port: 1})
	down.Link = &event.Link{Switch: "leaf3"}
	n.see(down)
	withReason := event.Link{Switch: "leaf3", DownReason: "no cable is plugged in"}
	n.p.AddEvidence(n.open().ID, &event.Evidence{Link: &withReason})

	down.Message = "the port is down, and polling for its peer"
	n.see(down)
	equal(t, "the message", n.open().Message, down.Message)
	equal(t, "the link", *n.open().Link, withReason)
}
