package linkstats

import (
	"fmt"
	"slices"
	"strconv"
	"time"
)

// A stat describes one of a driver's statistics.
type stat struct {
	name    string
	measure Measure
	// direction is empty where the measure has none.
	direction Direction
	// priority is "0" to "7", or empty for the whole link.
	priority string
	role     role
	symptom  Symptom
	// weight turns the driver's unit into the measure's. For an [uncorrected] counter it
	// is the least number of wrong bits behind each count.
	weight float64
}

// A role says what a statistic's rise is evidence of.
type role uint8

const (
	informative role = iota
	// uncorrected counts errors of this link that forward error correction (FEC) left.
	uncorrected
	// correctedBits counts the bits that FEC repaired.
	correctedBits
	// corrupted counts bad packets, which a cut-through switch passes on from other links.
	corrupted
	// stalls counts the times that the adapter's own watchdog found it pausing without end.
	stalls
	// bounces counts the times that the link went down.
	bounces
)

// A driver lists the statistics that matter in one driver's "ethtool -S".
type driver struct {
	name string
	// signature is a statistic that no other driver has.
	signature string
	stats     []stat
	// netlinkFEC marks a driver that has its FEC statistics only in ethtool netlink.
	netlinkFEC bool
	// refresh is the period at which the driver renews its statistics, or 0 if it does at each read.
	refresh time.Duration
}

// The names that the FEC statistics of ethtool netlink get.
const (
	fecCorrected     = "fec_corrected_blocks"
	fecUncorrectable = "fec_uncorrectable_blocks"
)

const (
	microseconds = 1e-6
	// blockErrors is the fewest errors that defeat a Reed-Solomon block.
	blockErrors = 8
)

func counted(m Measure, d Direction, name string) []stat {
	return []stat{{name: name, measure: m, direction: d, weight: 1}}
}

func pauseTime(d Direction, name string) []stat {
	return []stat{{name: name, measure: PauseSeconds, direction: d, weight: microseconds}}
}

func errorCounts(r role, weight float64, names ...string) []stat {
	list := make([]stat, len(names))
	for i, name := range names {
		list[i] = stat{name: name, measure: Errors, role: r, weight: weight}
	}
	return list
}

// showing gives statistics a symptom.
func showing(symptom Symptom, lists ...[]stat) []stat {
	list := slices.Concat(lists...)
	for i := range list {
		list[i].symptom = symptom
	}
	return list
}

// byPriority repeats statistics for the eight priorities. Their names are formats.
func byPriority(formats ...[]stat) []stat {
	var list []stat
	for _, s := range slices.Concat(formats...) {
		format := s.name
		for priority := range 8 {
			s.name = fmt.Sprintf(format, priority)
			s.priority = strconv.Itoa(priority)
			list = append(list, s)
		}
	}
	return list
}

// newDrivers returns the tables for mlx5, bnxt_en and ice. Kernels, firmware and settings
// differ in which of the statistics exist.
func newDrivers() []driver {
	mlx5 := slices.Concat(
		counted(Bytes, Received, "rx_bytes_phy"),
		counted(Bytes, Sent, "tx_bytes_phy"),
		showing(BadBits,
			errorCounts(uncorrected, 1, "rx_pcs_symbol_err_phy"),
			errorCounts(corrupted, 1, "rx_crc_errors_phy"),
			errorCounts(informative, 1, "rx_symbol_err_phy"),
		),
		errorCounts(correctedBits, 1, "rx_corrected_bits_phy"),
		showing(PauseStorms,
			errorCounts(stalls, 1, "tx_pause_storm_error_events"),
			errorCounts(informative, 1, "tx_pause_storm_warning_events"),
		),
		showing(LinkLosses, errorCounts(bounces, 1, "link_down_events_phy")),
		errorCounts(informative, 1, "rx_pci_signal_integrity", "tx_pci_signal_integrity"),
		showing(Drops, counted(Discards, "", "rx_discards_phy")),
		showing(PCIeStalls,
			errorCounts(informative, 1, "outbound_pci_buffer_overflow"),
			counted(PCIeStallSeconds, Sent, "outbound_pci_stalled_rd_events"),
			counted(PCIeStallSeconds, Received, "outbound_pci_stalled_wr_events"),
		),
		pauseTime(Received, "rx_global_pause_duration"),
		pauseTime(Sent, "tx_global_pause_duration"),
		counted(PauseFrames, Received, "rx_global_pause"),
		counted(PauseFrames, Sent, "tx_global_pause"),
		byPriority(
			pauseTime(Received, "rx_prio%d_pause_duration"),
			pauseTime(Sent, "tx_prio%d_pause_duration"),
			counted(PauseFrames, Received, "rx_prio%d_pause"),
			counted(PauseFrames, Sent, "tx_prio%d_pause"),
			counted(Discards, "", "rx_prio%d_discards"),
			showing(Drops, counted(bufferDiscards, "", "rx_prio%d_buf_discard")),
			counted(priorityBytes, Received, "rx_prio%d_bytes"),
			counted(priorityBytes, Sent, "tx_prio%d_bytes"),
		),
	)
	bnxt := slices.Concat(
		counted(Bytes, Received, "rx_bytes"),
		counted(Bytes, Sent, "tx_bytes"),
		showing(BadBits,
			errorCounts(uncorrected, 1, "rx_pcs_symbol_err"),
			errorCounts(uncorrected, blockErrors, "rx_fec_uncorrectable_blocks"),
			errorCounts(corrupted, 1, "rx_fcs_err_frames"),
		),
		errorCounts(correctedBits, 1, "rx_corrected_bits"),
		errorCounts(informative, 1, "rx_fec_corrected_blocks"),
		showing(LinkLosses, errorCounts(bounces, 1, "link_down_events")),
		showing(PauseStorms, errorCounts(informative, 1, "continuous_pause_events", "continuous_roce_pause_events")),
		counted(Discards, "", "rx_stat_discard"),
		counted(PauseFrames, Received, "rx_pause_frames"),
		counted(PauseFrames, Sent, "tx_pause_frames"),
		byPriority(
			pauseTime(Received, "pfc_pri%d_rx_duration_us"),
			pauseTime(Sent, "pfc_pri%d_tx_duration_us"),
			counted(PauseFrames, Received, "rx_pfc_ena_frames_pri%d"),
			counted(PauseFrames, Sent, "tx_pfc_ena_frames_pri%d"),
			showing(Drops, counted(Discards, "", "rx_discard_packets_cos%d")),
			counted(priorityBytes, Received, "rx_bytes_pri%d"),
			counted(priorityBytes, Sent, "tx_bytes_pri%d"),
		),
	)
	ice := slices.Concat(
		counted(Bytes, Received, "rx_bytes.nic"),
		counted(Bytes, Sent, "tx_bytes.nic"),
		showing(BadBits,
			errorCounts(uncorrected, 1, "illegal_bytes.nic"),
			errorCounts(uncorrected, blockErrors, fecUncorrectable),
			errorCounts(corrupted, 1, "rx_crc_errors.nic"),
		),
		// A corrected block had one wrong bit at least.
		errorCounts(correctedBits, 1, fecCorrected),
		showing(LinkLosses, errorCounts(informative, 1, "mac_local_faults.nic")),
		errorCounts(informative, 1, "mac_remote_faults.nic"),
		showing(Drops, counted(Discards, "", "rx_dropped.nic")),
		counted(PauseFrames, Received, "link_xoff_rx.nic"),
		counted(PauseFrames, Sent, "link_xoff_tx.nic"),
		byPriority(
			counted(PauseFrames, Received, "rx_priority_%d_xoff.nic"),
			counted(PauseFrames, Sent, "tx_priority_%d_xoff.nic"),
		),
	)
	return []driver{
		{name: "mlx5", signature: "rx_bytes_phy", stats: mlx5},
		{name: "bnxt_en", signature: "rx_fcs_err_frames", stats: bnxt, refresh: time.Second},
		{name: "ice", signature: "rx_bytes.nic", stats: ice, netlinkFEC: true},
	}
}

// infinibandFiles lists the counters in an InfiniBand port's folder that count no errors.
// Its data is counted in words of four bytes.
var infinibandFiles = []stat{
	{name: "port_rcv_data", measure: Bytes, direction: Received, weight: 4},
	{name: "port_xmit_data", measure: Bytes, direction: Sent, weight: 4},
	{name: "port_xmit_wait", measure: Congestion, weight: 1},
}
