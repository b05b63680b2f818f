package linkstats

import "rdmad/event"

// A Measure is what a [Reading] measures.
type Measure uint8

// The measures. Those up to PCIeStallSeconds are totals.
const (
	Bytes Measure = iota
	// Errors and Congestion have the driver's name for the counter as their detail.
	Errors
	Congestion
	// PauseSeconds, PauseFrames and Discards have the priority, unless they are of the whole link.
	PauseSeconds
	PauseFrames
	Discards
	// PCIeStallSeconds counts the seconds in which PCIe held up the traffic of one direction.
	PCIeStallSeconds
	// BitErrorRatio is that of the last interval. Its detail is "raw" or "effective".
	BitErrorRatio
	// OpticalWatts has the lane as its detail, and OpticalLimitWatts "low" or "high".
	OpticalWatts
	OpticalLimitWatts

	// priorityBytes only tells a pause storm from congestion.
	priorityBytes
	// bufferDiscards is only a [Symptom].
	bufferDiscards
)

// A Direction is seen from this node.
type Direction string

// The directions.
const (
	Received Direction = "rx"
	Sent     Direction = "tx"
)

func (d Direction) opposite() Direction {
	if d == Received {
		return Sent
	}
	return Received
}

// A Reading is the last known value of one measure of a link.
type Reading struct {
	// Subject's Netdev is that of the cable, which in a bond is a member's.
	event.Subject
	Measure   Measure
	Direction Direction
	Detail    string
	Value     float64
}

// reading returns a value of the statistic in its measure's unit.
func (s *stat) reading(value uint64) Reading {
	r := Reading{Measure: s.measure, Direction: s.direction, Detail: s.priority, Value: float64(value) * s.weight}
	if s.measure == Errors || s.measure == Congestion {
		r.Detail, r.Value = s.name, float64(value)
	}
	return r
}
