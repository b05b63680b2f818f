package remedy

import (
	"testing"

	"github.com/BurntSushi/toml"

	"rdmad/event"
	"rdmad/remedy/fleet"
)

func TestConfigurationErrorsNameTheKey(t *testing.T) {
	for text, words := range map[string]string{
		`fleet_limit = 4`:                          "",
		`fleet_limit = "25%"`:                      "",
		`fleet_limit = 0`:                          "is not a limit",
		`fleet_limit = "101%"`:                     "is not a limit",
		`protected_units = ["a[.service"]`:         "protected_units:",
		`slurm.node = "n[1-9]"`:                    "slurm.node:",
		`slurm.bin_dir = "bin"`:                    "slurm.bin_dir:",
		`kubernetes.in_cluster = true`:             "",
		`kubernetes.server = "http://127.0.0.1:1"`: "kubernetes.server:",
		`kubernetes.server = "https://127.0.0.1"`:  "kubernetes.token_file:",
		`kubernetes.token_file = "/token"`:         "kubernetes.server:",
		`kubernetes.cert_file = "/cert"`:           "kubernetes.cert_file:",
		`kubernetes.namespace = "a/../b"`:          "kubernetes.namespace:",
	} {
		cfg := DefaultConfig()
		_, err := toml.Decode(text, &cfg)
		if err == nil {
			err = cfg.Validate()
		}
		wantError(t, err, words)
	}
}

func TestAStepThatCannotWorkIsCaughtAtLoad(t *testing.T) {
	for _, tc := range []struct {
		action event.Action
		words  string
	}{
		{event.Action{Name: event.SignalOwner}, ""},
		{event.Action{Name: event.SignalOwner, Signal: "SIGUSR1"}, ""},
		{event.Action{Name: event.SignalOwner, Signal: "SIGNONE"}, "signal:"},
		{event.Action{Name: event.Exec}, "command:"},
		{event.Action{Name: event.Exec, Command: []string{"fix --now"}}, "command:"},
		{event.Action{Name: event.KubernetesCordon}, "needs a cluster"},
	} {
		wantError(t, DefaultConfig().ValidateStep(&tc.action), tc.words)
	}
}

func TestTheLimitAlwaysAllowsOneNode(t *testing.T) {
	for nodes, want := range map[int]int{1: 1, 2: 1, 19: 1, 20: 2, 1000: 100} {
		if got := DefaultConfig().FleetLimit.Of(nodes); got != want {
			t.Errorf("of %d nodes: got %d, want %d", nodes, got, want)
		}
	}
	if got := (fleet.Limit{N: 4}).Of(1000); got != 4 {
		t.Errorf("a limit of 4 allows %d", got)
	}
}
