//go:build amd64 || arm64

package probes

import (
	"errors"
	"fmt"
	"os"
	"time"

	"github.com/cilium/ebpf"
	"github.com/cilium/ebpf/ringbuf"
	"golang.org/x/sys/unix"

	"rdmad/internal/tick"
)

// wakeInterval is how long after one record the next may come without waking rdmad.
const wakeInterval = time.Duration(bpfWakeConstantsWAKE_INTERVAL_NS)

// A ring is the probes' queue of records. It waits in the runtime's poller: the
// library's reader would wait in a system call, and keep the daemon's one thread from
// the goroutines that it has just given work.
type ring struct {
	// reader never waits.
	reader *ringbuf.Reader
	record ringbuf.Record
	// wakes becomes readable when a probe wakes rdmad.
	wakes *os.File
}

func openRing(records *ebpf.Map) (*ring, error) {
	fd, err := unix.FcntlInt(uintptr(records.FD()), unix.F_DUPFD_CLOEXEC, 0)
	if err != nil {
		return nil, err
	}
	if err := unix.SetNonblock(fd, true); err != nil {
		return nil, errors.Join(err, unix.Close(fd))
	}
	wakes := os.NewFile(uintptr(fd), "the probes' ring")
	reader, err := ringbuf.NewReader(records)
	if err != nil {
		return nil, errors.Join(err, wakes.Close())
	}
	reader.SetDeadline(time.Now())
	return &ring{reader: reader, wakes: wakes}, nil
}

// Close ends watch. It must not overlap with drain, unless watch has called that.
func (r *ring) Close() error { return errors.Join(r.wakes.Close(), r.reader.Close()) }

// watch calls ready whenever the ring should be drained, until that fails or the ring is closed.
func (r *ring) watch(ready func() error) error {
	conn, err := r.wakes.SyscallConn()
	if err != nil {
		return err
	}
	for {
		var failure error
		err := conn.Read(func(uintptr) (done bool) {
			failure = ready()
			return failure != nil
		})
		if !errors.Is(err, os.ErrDeadlineExceeded) {
			return errors.Join(failure, err)
		}
		if err := r.wakes.SetReadDeadline(time.Time{}); err != nil {
			return err
		}
	}
}

// drain passes on the records that the ring holds now. Calls must not overlap.
func (r *ring) drain(each func(record []byte)) error {
	left := r.reader.AvailableBytes()
	if left == 0 {
		return nil
	}
	// The records that follow may wake nobody.
	if err := r.wakes.SetReadDeadline(time.Now().Add(wakeInterval)); err != nil {
		return err
	}
	var turn tick.Turn
	for read := 1; left > 0; read++ {
		if read%batchSize == 0 {
			turn.Yield()
		}
		err := r.reader.ReadInto(&r.record)
		switch {
		case err == nil:
			left -= unix.BPF_RINGBUF_HDR_SZ + len(r.record.RawSample)
			each(r.record.RawSample)
		case !errors.Is(err, os.ErrDeadlineExceeded):
			return fmt.Errorf("read the probes' records: %w", err)
		}
	}
	return nil
}
