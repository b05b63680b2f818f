package inventory

import (
	"maps"
	"slices"

	"rdmad/event"
)

// A Cable is one of a port's links. Only a bond has several.
type Cable struct {
	Port   int    `json:"port"`
	Netdev string `json:"netdev,omitempty"`
	event.Link
}

// SetCables replaces what is known of the cables of the device with that ID. The
// inventory keeps the slice.
func (inv *Inventory) SetCables(device string, cables []Cable) {
	inv.mu.Lock()
	defer inv.mu.Unlock()
	if inv.cables == nil {
		inv.cables = map[string][]Cable{}
	}
	inv.cables[device] = cables
	maps.DeleteFunc(inv.cables, func(_ string, cables []Cable) bool { return len(cables) == 0 })
}

// Cables returns the cables of the device with that ID. Callers must not change them.
func (inv *Inventory) Cables(device string) []Cable {
	inv.mu.Lock()
	defer inv.mu.Unlock()
	return inv.cables[device]
}

// CablesOf returns the cables that a fault on s is about. If its code names a member of a
// bond, that is the one.
func (inv *Inventory) CablesOf(s *event.Subject, code string) []Cable {
	cables := slices.DeleteFunc(slices.Clone(inv.Cables(s.DeviceID)), func(c Cable) bool {
		return s.Port != 0 && c.Port != s.Port
	})
	if i := slices.IndexFunc(cables, func(c Cable) bool { return code != "" && c.Netdev == code }); i >= 0 {
		return cables[i : i+1]
	}
	return cables
}

// CommonLink returns what is true of all the cables, or nil if nothing is known.
func CommonLink(cables []Cable) *event.Link {
	if len(cables) == 0 {
		return nil
	}
	link := cables[0].Link
	keepIfSame := func(common *string, other string) {
		if *common != other {
			*common = ""
		}
	}
	for _, c := range cables[1:] {
		keepIfSame(&link.Switch, c.Switch)
		keepIfSame(&link.SwitchPort, c.SwitchPort)
		keepIfSame(&link.CardSerial, c.CardSerial)
		keepIfSame(&link.CableSerial, c.CableSerial)
		keepIfSame(&link.DownReason, c.DownReason)
	}
	if link.Switch == "" {
		link.SwitchPort = ""
	}
	if link == (event.Link{}) {
		return nil
	}
	return &link
}
