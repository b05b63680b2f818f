package metrics

import (
	"strings"
	"testing"

	"rdmad/event"
	"rdmad/eventsrc/counters"
)

func TestCongestionAndTrafficAreNotExportedAsErrors(t *testing.T) {
	port := event.Subject{Device: "efa_0", Port: 1}
	page := scrape(exporterOf(Snapshot{Counters: []counters.Reading{
		{Subject: port, Name: "np_cnp_sent", Class: counters.Congestion, Value: 7},
		{Subject: port, Name: "tx_bytes", Class: counters.BytesSent, Value: 9},
	}})).Body.String()
	for _, line := range []string{
		`rdmad_link_congestion_total{device="efa_0",port="1",netdev="",counter="np_cnp_sent"} 7`,
		`rdmad_link_bytes_total{device="efa_0",port="1",netdev="",direction="tx"} 9`,
	} {
		if !strings.Contains(page, "\n"+line+"\n") {
			t.Errorf("there is no line %s", line)
		}
	}
	if t.Failed() || strings.Contains(page, "rdmad_port_errors_total{") {
		t.Errorf("the page, which must show no errors, is:\n%s", page)
	}
}
