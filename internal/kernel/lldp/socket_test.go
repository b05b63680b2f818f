package lldp

import (
	"errors"
	"io/fs"
	"net"
	"path/filepath"
	"syscall"
	"testing"

	"golang.org/x/sys/unix"

	"rdmad/internal/testkit/testenv"
)

func TestSystemdIsGivenASocketWhoseFilterStays(t *testing.T) {
	path := filepath.Join(t.TempDir(), "notify")
	systemd, err := net.ListenUnixgram("unixgram", &net.UnixAddr{Name: path, Net: "unixgram"})
	if err != nil {
		t.Fatal(err)
	}
	defer systemd.Close()
	t.Setenv("NOTIFY_SOCKET", path)
	if err := HandOver(); errors.Is(err, fs.ErrPermission) || errors.Is(err, syscall.EAFNOSUPPORT) {
		testenv.Missing(t, "the right to open a packet socket")
	} else if err != nil {
		t.Fatal(err)
	}

	state, rights := make([]byte, 64), make([]byte, unix.CmsgSpace(4))
	for _, want := range []string{"FDSTOREREMOVE=1\nFDNAME=lldp", "FDSTORE=1\nFDNAME=lldp"} {
		if n, _, _, _, err := systemd.ReadMsgUnix(state, rights); err != nil || string(state[:n]) != want {
			t.Fatalf("got %q, %v; want %q", state, err, want)
		}
	}
	messages, err := unix.ParseSocketControlMessage(rights)
	if err != nil {
		t.Fatal(err)
	}
	files, err := unix.ParseUnixRights(&messages[0])
	if err != nil {
		t.Fatal(err)
	}
	defer func() { _ = unix.Close(files[0]) }()
	if err := unix.SetsockoptInt(files[0], unix.SOL_SOCKET, unix.SO_DETACH_FILTER, 0); !errors.Is(err, unix.EPERM) {
		t.Errorf("removing the filter gave %v", err)
	}
}
