package counters

import (
	"context"
	"testing"
	"time"

	"rdmad/eventsrc"
	"rdmad/eventsrc/sourcetest"
	"rdmad/internal/kernel/nldev"
	"rdmad/inventory"
)

// A peer reads 12 counters and the state of each port each second: 13 firmware commands.
// This counts the worst case, in which each refresh of mlx5's hw_counters costs three.
func TestEightBusyAdaptersCostHalfTheFirmwareCommandsOfPollingFiles(t *testing.T) {
	const seconds, commandsPerRefresh, leftForOthers = 120, 3, 1
	onNode(t, 8, func(f *node) {
		f.start()
		for _, d := range f.Devices {
			f.takeRequests(d.Index)
		}
		// Each file rises by one a second, so each new reading is a read.
		fileReads, seen := 0, map[Reading]bool{}
		for _, r := range f.source.Readings() {
			seen[r] = true
		}
		for second := 1; second <= seconds; second++ {
			for _, s := range pma {
				f.setPMA(s.name, second)
			}
			f.Sleep(time.Second)
			for _, r := range f.source.Readings() {
				if !seen[r] {
					seen[r] = true
					fileReads++
				}
			}
		}
		commands := fileReads * len(f.Devices)
		for _, d := range f.Devices {
			commands += commandsPerRefresh * f.takeRequests(d.Index)
		}
		perPort := float64(commands) / seconds / float64(len(f.Devices))
		f.T.Logf("%.2f firmware commands a second for each port", perPort)
		if perPort > 13.0/2-leftForOthers || fileReads == 0 {
			f.T.Errorf("%.2f commands a second, with %d reads of files", perPort, fileReads)
		}
	})
}

// stillKernel has a busy device whose counters never change.
type stillKernel [][]byte

func (k stillKernel) PortCounters(_ uint32, _ int, each func([]byte, uint64)) error {
	for _, name := range k {
		each(name, 7)
	}
	return nil
}

func (stillKernel) Counts(context.Context, uint32) (nldev.Counts, error) {
	return nldev.Counts{QPs: 100}, nil
}

func (stillKernel) Close() error { return nil }

func BenchmarkTripwire(b *testing.B) {
	var k stillKernel
	for _, s := range drivers["mlx5"].port {
		k = append(k, []byte(s.name))
	}
	sink := new(sourcetest.Sink)
	d := inventory.Device{Driver: "mlx5", Ports: []inventory.Port{{Number: 1, Transport: inventory.RoCE,
		State: inventory.PortActive}}}
	p := newPoller(New(DefaultConfig(), new(inventory.Inventory)), k, sink, &eventsrc.Limits{Sink: sink}, d)
	p.followInventory()
	b.ReportAllocs()
	for b.Loop() {
		p.sets[0].lastRead, p.notBefore = time.Time{}, time.Time{}
		if err := p.poll(b.Context()); err != nil {
			b.Fatal(err)
		}
	}
}
