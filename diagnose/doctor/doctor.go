// Package doctor says whether a node is set up for RDMA jobs, and how to mend what is not.
// It only reads, and needs no daemon, vendor tool or privilege.
package doctor

import (
	"context"
	"fmt"
	"slices"
	"strings"

	"rdmad/eventsrc/links"
)

// A Status is the outcome of a check.
type Status string

// The statuses.
const (
	Pass Status = "pass"
	// Warn means that jobs will be slow, or that some will fail.
	Warn Status = "warn"
	// Fail means that jobs cannot work, or that the configuration's expectation is not met.
	Fail Status = "fail"
	// Skip means that the check does not apply here, or cannot see.
	Skip Status = "skip"
)

// A Finding is one line of the report. A check gives one for each fault, or else one in all.
type Finding struct {
	// Check is the check's name.
	Check  string `json:"name"`
	Status Status `json:"status"`
	// Device is empty for what concerns the whole node.
	Device  string `json:"device"`
	Message string `json:"message"`
	// Advice says how to mend a fault.
	Advice string `json:"advice"`
}

// A Report is the findings of all checks.
type Report struct {
	Checks []Finding `json:"checks"`
	// NoDevice means that the node has no RDMA device, so that nearly every check was skipped.
	NoDevice bool `json:"-"`
}

// Faults returns the warnings and failures.
func (r Report) Faults() []Finding { return faultsIn(r.Checks) }

// A check examines one aspect of a node. It returns the faults, or one finding that says why
// there are none.
type check struct {
	name string
	run  func(*node) []Finding
}

// checks are in the order of the report. All but the first two need an RDMA device.
var checks = []check{
	{"devices", checkDevices},
	{"modules", checkModules},
	{"ports", checkPorts},
	{"rate", rate.check},
	{"firmware", firmware.check},
	{"flaps", checkFlaps},
	{"errors", checkErrors},
	{"discards", discards.check},
	{"pause", pauseStorms.check},
	{"optics", checkOptics},
	{"mtu", checkMTU},
	{"gids", checkGIDs},
	{"arp", checkARP},
	{"routes", checkRoutes},
	{"pfc", checkPFC},
	{"ecn", checkECN},
	{"pcie", checkPCIe},
	{"pcie-stalls", pcieStalls.check},
	{"acs", checkACS},
	{"iommu", checkIOMMU},
	{"gpu-memory", checkGPUMemory},
	{"permissions", checkPermissions},
	{"memlock", checkMemlock},
	{"visibility", checkVisibility},
}

// checksWithoutDevice is how many of the first checks can tell why a node has no device.
const checksWithoutDevice = 2

// A Config is what the checks take from rdmad's configuration.
type Config struct {
	links.Config
	// RawBER is the limit for the share of a link's bits that forward error correction repairs.
	// With 0 there is none.
	RawBER float64
}

// Run runs every check. It fails only if the devices cannot be listed, or ctx ends.
func Run(ctx context.Context, h *Host, cfg Config) (Report, error) {
	n, err := readNode(ctx, h, cfg)
	if err != nil {
		return Report{}, err
	}
	// Even a read of a bridge's registers waits while the bridge is being reset.
	done := make(chan Report, 1)
	go func() { done <- n.runChecks() }()
	select {
	case report := <-done:
		return report, nil
	case <-ctx.Done():
		return Report{}, ctx.Err()
	}
}

func (n *node) runChecks() Report {
	report := Report{NoDevice: len(n.devices) == 0}
	for i, c := range checks {
		findings := skip("the node has no RDMA device")
		if !report.NoDevice || i < checksWithoutDevice {
			findings = c.run(n)
		}
		for _, f := range findings {
			f.Check = c.name
			report.Checks = append(report.Checks, f)
		}
	}
	return report
}

func pass(format string, args ...any) []Finding {
	return []Finding{{Status: Pass, Message: fmt.Sprintf(format, args...)}}
}

func skip(reason string) []Finding { return []Finding{{Status: Skip, Message: reason}} }

// either returns the faults if there are any, and otherwise well.
func either(faults, well []Finding) []Finding {
	if len(faults) > 0 {
		return faults
	}
	return well
}

func isFault(f Finding) bool { return f.Status == Warn || f.Status == Fail }

// faultsIn returns the warnings and failures among findings.
func faultsIn(findings ...[]Finding) []Finding {
	return slices.DeleteFunc(slices.Concat(findings...), func(f Finding) bool { return !isFault(f) })
}

// distinct lists the different values in a row, sorted.
func distinct(values []string) string {
	return strings.Join(slices.Compact(slices.Sorted(slices.Values(values))), ", ")
}
