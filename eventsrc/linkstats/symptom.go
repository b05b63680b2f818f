package linkstats

import (
	"sync"
	"time"
)

// A Symptom groups the statistics that stand still on a sound link, for callers that take their
// own samples. The zero value has none.
type Symptom uint8

// The symptoms.
const (
	LinkLosses Symptom = iota + 1
	// BadBits are those that forward error correction (FEC) did not repair.
	BadBits
	Drops
	PauseStorms
	PCIeStalls
)

// Has reports whether the statistic that ethtool gives this name shows s.
func (s Symptom) Has(name string) bool { return s != 0 && statsByName()[name].symptom == s }

// RawBitErrorRatio returns the share of a link's bits that FEC repaired, given that a statistic rose
// in so much time. It returns 0 for a statistic that counts something else.
func RawBitErrorRatio(name string, rise uint64, bitsPerSecond float64, elapsed time.Duration) float64 {
	s := statsByName()[name]
	if s.role != correctedBits {
		return 0
	}
	return bitErrorRatio(float64(rise)*s.weight, bitsPerSecond, max(elapsed, s.refresh))
}

// A driversStat is a statistic with its driver's period of refresh.
type driversStat struct {
	stat
	refresh time.Duration
}

var statsByName = sync.OnceValue(func() map[string]driversStat {
	byName := map[string]driversStat{}
	for _, d := range newDrivers() {
		for _, s := range d.stats {
			byName[s.name] = driversStat{s, d.refresh}
		}
	}
	return byName
})
