package kmsg

import (
	"errors"
	"fmt"
	"os"
	"strings"
	"testing"
	"time"

	"golang.org/x/sys/unix"
)

// socketDevice returns a device whose live log is what is written to kernel. Like
// /dev/kmsg, the socket gives one record to a read.
func socketDevice(t *testing.T) (d *device, kernel *os.File) {
	t.Helper()
	fds, err := unix.Socketpair(unix.AF_UNIX, unix.SOCK_SEQPACKET|unix.SOCK_NONBLOCK|unix.SOCK_CLOEXEC, 0)
	if err != nil {
		t.Fatal(err)
	}
	live, kernel := os.NewFile(uintptr(fds[0]), "live"), os.NewFile(uintptr(fds[1]), "kernel")
	t.Cleanup(func() { _ = errors.Join(live.Close(), kernel.Close()) })
	return &device{live: live}, kernel
}

func TestABurstIsReadWholeAndInOrder(t *testing.T) {
	const records = 300
	textOf := func(sequence int) string {
		lengths := []int{1, 80, 900, maxRecord - 20}
		return strings.Repeat(string(rune('a'+sequence%26)), lengths[sequence%len(lengths)])
	}
	d, kernel := socketDevice(t)
	go func() {
		for sequence := range records {
			fmt.Fprintf(kernel, "3,%d,0,-;%s\n", sequence, textOf(sequence))
		}
		_ = kernel.Close()
	}()
	for sequence := range records {
		record, err := d.read()
		if err != nil || record.Sequence != uint64(sequence) || string(record.Text) != textOf(sequence) {
			t.Fatalf("record %d has the number %d and %d bytes (%v)", sequence, record.Sequence, len(record.Text), err)
		}
	}
	if _, err := d.read(); err == nil {
		t.Error("the end of the file is no error")
	}
}

func TestClosingEndsAReadThatWaits(t *testing.T) {
	d, _ := socketDevice(t)
	time.AfterFunc(10*time.Millisecond, func() { _ = d.Close() })
	if _, err := d.read(); err == nil {
		t.Error("a closed log gave a record")
	}
}
