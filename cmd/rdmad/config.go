package main

import (
	"fmt"
	"strings"

	"github.com/BurntSushi/toml"
	"github.com/spf13/cobra"

	"rdmad/daemon/config"
	"rdmad/event"
	"rdmad/internal/prose"
	"rdmad/policy"
)

func (a *app) configCommand() *cobra.Command {
	cmd := &cobra.Command{Use: "config", Short: "Check the configuration, or print the rules", Args: cobra.NoArgs, RunE: showHelp}
	cmd.AddCommand(&cobra.Command{
		Use:   "check [FILE]",
		Short: "Check a configuration file, with the drop-ins in rdmad.d beside it",
		Args:  cobra.MaximumNArgs(1),
		RunE: func(_ *cobra.Command, args []string) error {
			if len(args) == 1 {
				a.configPath = args[0]
			}
			for _, path := range config.Misnamed(a.configPath) {
				fmt.Fprintf(a.stderr, "rdmad: %s is not read, since its name does not end in .toml\n", event.Printable(path))
			}
			cfg, err := a.loadConfig()
			if err != nil {
				return err
			}
			if err := cfg.TryNotifiers(); err != nil {
				return err
			}
			rules := cfg.Policy()
			return a.done(fmt.Sprintf("The configuration is valid: %s, %s and %s. Actions: %s.",
				prose.Count(len(cfg.Rules), "rule"), prose.Count(len(cfg.Patterns), "pattern"),
				prose.Count(len(cfg.Notifiers), "notifier"), describeEnforcement(rules.Enforcing())), nil)
		},
	}, &cobra.Command{
		Use:   "rules",
		Short: "Print the built-in and the configured rules, in the order in which they apply",
		Args:  cobra.NoArgs,
		RunE: func(*cobra.Command, []string) error {
			cfg, err := a.readableConfig()
			if err != nil {
				return err
			}
			return a.printRules(cfg.Policy().Rules.List())
		},
	})
	return cmd
}

// printRules gives JSON the keys and the values that the configuration has.
func (a *app) printRules(rules []policy.Rule) error {
	var text strings.Builder
	encoder := toml.NewEncoder(&text)
	encoder.Indent = ""
	if err := encoder.Encode(map[string][]policy.Rule{"rule": rules}); err != nil {
		return err
	}
	if !a.json {
		a.printf("%s", &text)
		return nil
	}
	var tables map[string][]map[string]any
	if _, err := toml.Decode(text.String(), &tables); err != nil {
		return err
	}
	return printJSON(a, tables["rule"])
}
