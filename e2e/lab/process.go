package lab

import (
	"fmt"
	"os"
	"os/exec"
	"path/filepath"
	"slices"
	"strconv"
	"strings"
	"syscall"
	"time"
)

// A Process is a program that runs beside the test. A test that fails shows its output.
type Process struct {
	// PID is that of the first process, if systemd restarts it.
	PID int

	lab    *Lab
	output string
	wait   func() int
}

// Background starts a program. Its unit is that of the tests, guest-tests.service.
func (l *Lab) Background(name string, args ...string) *Process {
	l.t.Helper()
	p := l.newProcess(name)
	output, err := os.OpenFile(p.output, os.O_WRONLY|os.O_APPEND, 0)
	l.check(err)
	defer output.Close()

	cmd := exec.Command(name, args...)
	cmd.Stdout, cmd.Stderr = output, output
	cmd.SysProcAttr = &syscall.SysProcAttr{Setpgid: true}
	l.check(cmd.Start())
	exited := make(chan struct{})
	go func() {
		_ = cmd.Wait() // Wait reports the status.
		close(exited)
	}()
	p.PID = cmd.Process.Pid
	p.wait = func() int {
		select {
		case <-exited:
		case <-time.After(WaitTimeout):
			l.t.Fatalf("gave up after %s waiting for %s to exit", WaitTimeout, name)
		}
		return cmd.ProcessState.ExitCode()
	}
	l.t.Cleanup(func() {
		_ = syscall.Kill(-p.PID, syscall.SIGKILL) // It may have exited.
		p.wait()
	})
	return p
}

// Service starts a program as a transient unit, such as storage.service.
// The command may begin with options of systemd-run, such as --uid=nobody.
func (l *Lab) Service(unit string, command ...string) *Process {
	l.t.Helper()
	p := l.newProcess(unit)
	l.t.Cleanup(func() { l.Try("systemctl", "stop", unit) }) // It may have exited.
	l.Run("systemd-run", slices.Concat([]string{
		"--quiet", "--collect", "--unit=" + unit, "--property=StandardOutput=append:" + p.output,
	}, command)...)
	p.PID = l.MainPID(unit)
	p.wait = func() int {
		l.Eventually(unit+" to exit", func() bool { return l.MainPID(unit) == 0 })
		return 0
	}
	return p
}

// Signal sends a process a signal.
func (l *Lab) Signal(pid int, signal syscall.Signal) {
	l.t.Helper()
	l.check(syscall.Kill(pid, signal))
}

// MainPID returns a unit's main process, or 0 if it has none.
func (l *Lab) MainPID(unit string) int {
	l.t.Helper()
	pid, err := strconv.Atoi(l.Property(unit, "MainPID"))
	l.check(err)
	return pid
}

// Property returns one of the properties that `systemctl show` lists.
func (l *Lab) Property(unit, name string) string {
	l.t.Helper()
	return l.Run("systemctl", "show", "--value", "--property="+name, unit)
}

func (l *Lab) newProcess(name string) *Process {
	l.t.Helper()
	p := &Process{lab: l, output: filepath.Join(l.t.TempDir(), "output")}
	l.check(os.WriteFile(p.output, nil, 0o644))
	l.t.Cleanup(func() {
		if l.t.Failed() {
			l.t.Logf("output of %s:\n%s", name, tail(p.Output()))
		}
	})
	return p
}

// Output returns all that the process has printed, errors included.
func (p *Process) Output() string {
	p.lab.t.Helper()
	return p.lab.ReadFile(p.output)
}

// Expect waits for the process to print text, and returns the first line that has it.
func (p *Process) Expect(text string) (line string) {
	p.lab.t.Helper()
	p.lab.Eventually(fmt.Sprintf("process %d to print %q", p.PID, text), func() bool {
		for line = range strings.SplitSeq(p.Output(), "\n") {
			if strings.Contains(line, text) {
				return true
			}
		}
		return false
	})
	return line
}

// Signal sends the process a signal.
func (p *Process) Signal(signal syscall.Signal) {
	p.lab.t.Helper()
	p.lab.Signal(p.PID, signal)
}

// Wait waits for the process to exit, and returns its status. A service's is always 0.
func (p *Process) Wait() int {
	p.lab.t.Helper()
	return p.wait()
}

// Kill ends the process as `kill -9` does, and waits until it is gone.
func (p *Process) Kill() {
	p.lab.t.Helper()
	p.Signal(syscall.SIGKILL)
	p.Wait()
}

// tail returns as much of text's end as is worth showing in a failed test.
func tail(text string) string {
	lines := strings.Split(text, "\n")
	return strings.Join(lines[max(0, len(lines)-80):], "\n")
}
