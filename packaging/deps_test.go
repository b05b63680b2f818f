package packaging_test

import (
	"os"
	"os/exec"
	"path/filepath"
	"strings"
	"testing"
)

// installs runs the step of a make target that installs programs, on a machine that lacks the tools
// from conda-forge, and returns what the step asked the package managers about.
func installs(t *testing.T, target, tools string) string {
	t.Helper()
	plan, err := exec.CommandContext(t.Context(), "make", "-s", "-n", "-C", "..", target, "TOOLS="+tools).Output()
	step, _, _ := strings.Cut(string(plan), "\n")
	if err != nil || !strings.HasPrefix(step, ".ci/deps ") {
		t.Fatalf("make -n %s gave %v:\n%s", target, err, plan)
	}
	bin := t.TempDir()
	const standIn = "#!/bin/sh\necho \"$*\" >>\"$ASKED\"\necho installed\n"
	for _, name := range []string{"dpkg-query", "micromamba"} {
		if err := os.WriteFile(filepath.Join(bin, name), []byte(standIn), 0o700); err != nil {
			t.Fatal(err)
		}
	}
	cmd := exec.CommandContext(t.Context(), "bash", strings.Fields(step)...)
	cmd.Dir = ".."
	cmd.Env = []string{"PATH=" + bin, "ASKED=" + filepath.Join(bin, "asked")}
	if output, err := cmd.CombinedOutput(); err != nil {
		t.Fatalf("%s: %v\n%s", step, err, output)
	}
	asked, _ := os.ReadFile(filepath.Join(bin, "asked"))
	return string(asked)
}

func TestPackagingInstallsNoneOfTheTestsPrograms(t *testing.T) {
	tools := t.TempDir()
	asked := installs(t, "package", tools)
	if !strings.Contains(asked, "conda-forge zig=") || strings.Contains(asked, "kube") || strings.Contains(asked, "qemu") {
		t.Errorf("make package asked for:\n%s", asked)
	}

	// The tests' programs then join zig in its folder.
	for _, name := range []string{"bin/zig", "conda-meta"} {
		if err := os.MkdirAll(filepath.Join(tools, name), 0o700); err != nil {
			t.Fatal(err)
		}
	}
	asked = installs(t, "deps", tools)
	for _, want := range []string{"qemu-system-x86", "\ninstall ", "kubernetes-server=", "golangci-lint="} {
		if !strings.Contains(asked, want) || strings.Contains(asked, "zig") {
			t.Errorf("make deps, which should ask for %q and not for zig, asked for:\n%s", want, asked)
		}
	}
}
