package config

import (
	"io/fs"
	"os"
	"path/filepath"
	"reflect"
	"regexp"
	"slices"
	"strings"
	"testing"

	"github.com/BurntSushi/toml"
	"github.com/google/go-cmp/cmp"
	"github.com/google/go-cmp/cmp/cmpopts"
	"golang.org/x/text/encoding/unicode"
)

const root = "../.."

func read(t testing.TB, path string) string {
	t.Helper()
	text, err := os.ReadFile(path)
	if err != nil {
		t.Fatal(err)
	}
	return string(text)
}

func parse(t *testing.T, text string) *Config {
	t.Helper()
	cfg, err := Parse(strings.NewReader(text))
	if err != nil {
		t.Fatal(err)
	}
	return cfg
}

func differ(a, b *Config) string {
	return cmp.Diff(a, b, cmpopts.IgnoreUnexported(Config{}), cmpopts.EquateEmpty(), cmp.Exporter(func(reflect.Type) bool { return true }))
}

func TestShippedFileShowsEveryDefault(t *testing.T) {
	shipped := read(t, root+"/rdmad.toml")
	spelt := regexp.MustCompile(`(?m)^# (\w+ = )`).ReplaceAllString(shipped, "$1")
	for _, text := range []string{shipped, spelt} {
		if diff := differ(parse(t, ""), parse(t, text)); diff != "" {
			t.Errorf("(-default +shipped):\n%s", diff)
		}
	}
	meta, err := toml.Decode(spelt, defaults())
	if err != nil {
		t.Fatal(err)
	}
	var check func(reflect.Type, ...string)
	check = func(table reflect.Type, path ...string) {
		for name, f := range fields(table) {
			key := slices.Concat(path, []string{name})
			if list := f.Type.Kind() == reflect.Slice && f.Type.Elem().Kind() == reflect.Struct; !list && !meta.IsDefined(key...) {
				t.Errorf("rdmad.toml lacks %s", toml.Key(key))
			} else if f.Type.Kind() == reflect.Struct {
				check(f.Type, key...)
			}
		}
	}
	check(reflect.TypeFor[Config]())
}

func TestEveryExampleLoads(t *testing.T) {
	examples := map[string][]string{"rdmad.toml": {strings.ReplaceAll(read(t, root+"/rdmad.toml"), "\n## ", "\n")}}
	block := regexp.MustCompile("(?s)```toml\n(.*?)```")
	err := filepath.WalkDir(root, func(path string, entry fs.DirEntry, err error) error {
		switch {
		case err == nil && entry.IsDir() && entry.Name() == ".git":
			return fs.SkipDir // Its files come and go while git runs.
		case strings.HasSuffix(path, ".md"):
			for _, match := range block.FindAllStringSubmatch(read(t, path), -1) {
				examples[path] = append(examples[path], match[1])
			}
		case strings.HasSuffix(path, ".toml") && strings.Contains(path, "/examples/"):
			examples[path] = []string{read(t, path)}
		}
		return err
	})
	if err != nil || len(examples) < 4 {
		t.Fatalf("found examples in %d files (%v)", len(examples), err)
	}
	for path, texts := range examples {
		for _, text := range texts {
			if _, err := Parse(strings.NewReader(text)); err != nil {
				t.Errorf("%s: %v, in:\n%s", path, err, text)
			}
		}
	}
}

const hook = "[[notifier]]\nname = 'n'\ntype = 'webhook'\nurl = 'https://hook.test/'\n"

func TestNoErrorQuotesAMistypedSecret(t *testing.T) {
	t.Setenv("CREDENTIALS_DIRECTORY", t.TempDir())
	for _, secret := range []string{"QZQZQZ", "QZ7QZ7QZ7QZ7QZ7", "07979797979", "7979.79.79", "7979-79-79", "0x79QZ", "https://QZ.test/QZ79"} {
		for _, line := range []string{
			"signing_secret = @", "signing_secret = \"@", "signing_secret = \"a\"@\"", "signing_secret @", `signing_secret = "\u@"`,
			`signing_secret = "\@"`, "signing_secret = ['@']", "signing_secret = 'credential:@'", "signing_secret = 'file:/@'",
			"@", "whsec_7@=", "whsec_7@==", "whsec_7@ = ''", "'Bearer @' = 1\n'Bearer @' = 2", "tls_ca = '/@'",
			"headers = 'A: @'", "headers = { A = Bearer @ }", "headers = { A: @ }", "headers = { 'A: @' = 1 }", "headers = { 'A: @' = '' }",
			"timeout = '@'", "rate_limit = '@'", "[[notifier]]\nname = 'a: @'", "[[notifier]]\nname = 'm'\ntype = '@'",
		} {
			line = strings.ReplaceAll(line, "@", secret)
			cfg, err := Parse(strings.NewReader(hook + line + "\n"))
			if err == nil {
				err = cfg.Notifiers[0].Try()
			}
			if err == nil || strings.ContainsAny(err.Error(), "QZ") || strings.Contains(err.Error(), "79") {
				t.Errorf("%s gave %v", line, err)
			}
		}
	}
}

func TestErrorNamesTheFileTheKeyAndTheFix(t *testing.T) {
	const rule = "[[rule]]\nname = 'r'\nwhen = 'true'\n"
	for text, want := range map[string]string{
		"labels = 'rack=r1'":                                "labels: this is the wrong type; write a table",
		"[[labels]]\nrack = 'r1'":                           "labels: this is the wrong type; write a table",
		"[daemon]\rnode = 'a'":                              "bare carriage return",
		"[daemon]\nnode = “a”":                              "curly quote",
		"```toml\n[daemon]":                                 "line 1, column 1: the line is not of the form",
		"daemon = 1":                                        "daemon: this is the wrong type; write a table",
		rule + "timeouts = ['1s']":                          "rule.timeouts: this is the wrong type; write a table",
		rule + "timeouts = { exec = 5 }":                    "rule.timeouts.exec: 5 has no unit",
		hook + "headers = 'A: b'\n" + hook + "headers = {}": "notifier.headers: this is the wrong type; write a table",
		hook + "when = 'value > 3'":                         `notifier "n": when: only events have value`,
		"[daemon]\nnode = 'a'\nNode = 'b'":                  "daemon.node: it is set twice",
		"[daemon]\nnode = 'a'\nnode = 'b'":                  "daemon.node: it is set twice",
		"[daemon]\nnode = seven":                            "line 2, column 8: daemon.node: expected value",
		"[demon]":                                           "demon: unknown key; use one of counters, daemon, ",
		"[daemon]\nstatedir = '/x'":                         "daemon.statedir: unknown key; use one of grace, ",
		rule + "action = ['exec']":                          "rule.action: unknown key; use one of actions, ",
		"[daemon]\ngrace = 30":                              `daemon.grace: 30 has no unit; write it as "30s"`,
		"[daemon]\ngrace = '30 minutes'":                    `line 2: daemon.grace: it is not a duration; write it as`,
		rule + "hold = 5":                                   "rule.hold: 5 has no unit",
		"[daemon]\nhistory_mib = 0":                         "daemon.history_mib: 0 is out of range; use 1 to 1024",
		"[daemon]\nhistory_mib = 'lots'":                    `line 2: daemon.history_mib: this is the wrong type; write a number`,
		"[remediation]\nmode = 'on'":                        `line 2: remediation.mode: "on" is not a mode; use observe or enforce`,
		"[remediation]\nbudget = 0":                         "remediation.budget: must be 1 or more",
		"[sources]\ndisabled = ['ebpf']":                    `sources.disabled: "ebpf" cannot be disabled; use any of `,
		"[rule]\nname = 'x'":                                "rule: this is one table; write its header as [[rule]]",
		rule + "actions = ['reboot']":                       `"reboot" is not an action; use one of notify-owner, `,
		rule + "actions = ['exec']":                         `rule "r": command: exec needs`,
		rule + "mode = 'enforce'":                           `rule "r": actions: missing`,
		rule + "threshold = 3":                              `rule "r": window: a threshold needs a window`,
		rule + rule:                                         `rule "r": name: used twice`,
		"[[rule]]\nname = 'port-dwn'\ndisabled = true":      `rule "port-dwn": when: missing, and the name is neither`,
		"[[rule]]\nname = 'r'\nwhen = 'pid == \"1\"'":       "line 3: rule.when: invalid operation: == (mismatched types int and string)",
		"[[rule]]\nname = 'r'\nwhen = 'kind == \"a.b\"'":    `rule "r": when: there is no kind "a.b"`,
		"[[notifier]]\nname = 'n'\ntype = 'webhook'":        `notifier "n": url: `,
		strings.Repeat("#\n", maxBytes):                     "larger than the limit",
		"a = " + strings.Repeat("[\n", 100000):              "nest deeper than the limit",
		strings.Repeat("a.", 100000) + "a = 1":              "nest deeper than the limit",
	} {
		path := tree(t, map[string]string{"rdmad.toml": text})
		if _, err := Load(path); err == nil || !strings.HasPrefix(err.Error(), path+": ") || !strings.Contains(err.Error(), want) {
			t.Errorf("%.60q gave %v, want %q", text, err, want)
		}
	}
}

func TestFileAsPeopleSaveItMeansTheSame(t *testing.T) {
	const clean = "[remediation]\nmode = \"enforce\"\n[[rule]]\nname = \"port.down\"\nseverity = \"critical\"\n"
	wide, err := unicode.UTF16(unicode.LittleEndian, unicode.UseBOM).NewEncoder().String(clean)
	if err != nil {
		t.Fatal(err)
	}
	for name, text := range map[string]string{
		"CRLF":        strings.ReplaceAll(clean, "\n", "\r\n"),
		"BOM":         "\ufeff" + clean,
		"UTF-16":      wide,
		"letter case": strings.NewReplacer("mode", "Mode", "enforce", "Enforce", "critical", "CRITICAL").Replace(clean),
	} {
		if diff := differ(parse(t, clean), parse(t, text)); diff != "" {
			t.Errorf("%s (-clean +got):\n%s", name, diff)
		}
	}
}

func FuzzParse(f *testing.F) {
	f.Add(strings.ReplaceAll(read(f, root+"/rdmad.toml"), "\n## ", "\n"))
	f.Add("[[rule]]\nname = 'qp.error'\nactions = ['signal-owner']\ntimeouts = { signal-owner = '1s' }")
	f.Fuzz(func(t *testing.T, text string) {
		if cfg, err := Parse(strings.NewReader(text)); err == nil && (cfg.Policy().Rules == nil || cfg.Matcher() == nil) {
			t.Error("a configuration loaded without its rules or patterns")
		}
	})
}
