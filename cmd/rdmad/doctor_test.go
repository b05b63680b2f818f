package main

import (
	"bufio"
	"strings"
	"testing"

	"rdmad/diagnose/doctor"
)

func TestDoctorSaysOnceThatThereIsNoDeviceAndNeverOK(t *testing.T) {
	skipped := []doctor.Finding{
		{Check: "modules", Status: doctor.Pass, Message: "all match"},
		{Check: "ports", Status: doctor.Skip, Message: "the node has no RDMA device"},
		{Check: "mtu", Status: doctor.Skip, Message: "the node has no RDMA device"},
	}
	for status, c := range map[doctor.Status]struct {
		state checkState
		start string
	}{
		doctor.Skip: {checkOK, "This node has no RDMA device"},
		doctor.Fail: {checkCritical, "RDMA CRITICAL: devices: 0 of 8"},
	} {
		devices := []doctor.Finding{{Check: "devices", Status: status, Message: "0 of 8"}}
		report := doctor.Report{Checks: append(devices, skipped...), NoDevice: true}
		result := summariseReport(report)
		var out strings.Builder
		a := &app{out: bufio.NewWriter(&out)}
		must(t, a.printReport(result, report))
		must(t, a.out.Flush())
		text := out.String()
		if result.state != c.state || !strings.HasPrefix(text, c.start) {
			t.Errorf("with devices at %s the node is %s:\n%s", status, result.state, text)
		}
		if strings.Count(text, "no RDMA device") != 1 || strings.Contains(text, "OK") || strings.Contains(text, "pass") {
			t.Errorf("with devices at %s it printed:\n%s", status, text)
		}
	}
}
