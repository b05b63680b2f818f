package main

import (
	"encoding/json"
	"testing"
)

func TestExplainGivesEachMeaning(t *testing.T) {
	const retries = "transport retry counter exceeded"
	for query, want := range map[string][]string{
		"0x15":                           {"2 meanings. Which one holds depends on who printed it. Syndrome 0x15", retries, "IBV_WC_GENERAL_ERR"},
		"12":                             {"printed it. Completion status 12", "ENOMEM"},
		"129":                            {"Vendor error 0x81", retries},
		"0x81":                           {"Vendor error 0x81", retries},
		"vendor err 81":                  {"Vendor error 0x51 (81)", "Vendor error 0x81 (129)"},
		"4126":                           {"security group"},
		"retry exceeded":                 {retries},
		"port error":                     {"the port went down"},
		"limits exceeded":                {"verbs.failed"},
		"IBV_EVENT_QP_FATAL":             {"catastrophic"},
		"local_ack_timeout_err":          {"Counter of mlx5", "not acknowledged in time"},
		"SymbolErrorCounter:.........7":  {"corrupted on the cable"},
		"hw_counters/out_of_buffer":      {"no receive buffer"},
		"Unknown symbol ib_reg (err -2)": {"driver.mismatch"},
		"HMC Error":                      {"the RDMA engine failed"},
		ncclError(1, "n1", "n2", 13):     {"RNR"},
		"[1.0] mlx5_core 0000:3b:00.0: f:1:(pid 0): Fatal error 1 detected": {"firmware.error"},
	} {
		out, stderr, _ := rdmad(t, "", "", "explain", query)
		expectWords(t, out+stderr, want...)
	}
	out, _, _ := rdmad(t, "", "", "explain", "--json", "12")
	var got answer
	if err := json.Unmarshal([]byte(out), &got); err != nil || got.Name != "RETRY_EXC_ERR" || len(got.Meanings) < 2 {
		t.Errorf("got %s, %v", out, err)
	}
}
