package kmsg

import (
	"errors"
	"fmt"
	"io"
	"os"

	"golang.org/x/sys/unix"

	"rdmad/internal/klog"
	"rdmad/inventory"
)

const (
	devicePath = "/dev/kmsg"
	// maxRecord is the largest record of any kernel. A smaller buffer loses records.
	maxRecord = 8192
)

// A device is the real ring. It has two places in the log, because stamps could not
// tell old records from new: no clock of user space is printk's.
type device struct {
	boot string
	// old goes through the records from before the device was opened.
	old *os.File
	// live starts after them.
	live *os.File
	// started is set once old has been read.
	started bool
	// firstLive is live's first record, from when it is read until it is handed out.
	firstLive *klog.Record

	// batch holds the results of the latest reads of live, of which taken have been handed out.
	batch []result
	taken int

	oldBuffer  [maxRecord]byte
	liveBuffer [2 * maxRecord]byte
}

// A result is what one read gave.
type result struct {
	data []byte
	err  error
}

func openDevice() (ring, error) {
	boot, err := inventory.Processes.BootID()
	if err != nil {
		return nil, err
	}
	live, err := openAt(io.SeekEnd)
	if err != nil {
		return nil, err
	}
	// SEEK_DATA skips what an operator has cleared with dmesg -C.
	old, err := openAt(unix.SEEK_DATA)
	if err != nil {
		return nil, errors.Join(err, live.Close())
	}
	return &device{boot: boot, old: old, live: live}, nil
}

func openAt(whence int) (*os.File, error) {
	file, err := os.OpenFile(devicePath, os.O_RDONLY|unix.O_NONBLOCK, 0)
	if err != nil {
		return nil, err
	}
	if _, err := file.Seek(0, whence); err != nil {
		return nil, errors.Join(err, file.Close())
	}
	return file, nil
}

func (d *device) bootID() string { return d.boot }

func (d *device) readOld() (klog.Record, error) {
	record, err := parse(readNow(d.old, d.oldBuffer[:]))
	if !d.started && errors.Is(err, errOverrun) { // The ring wrapped at some time since it was cleared.
		record, err = parse(readNow(d.old, d.oldBuffer[:]))
	}
	d.started = true
	if err != nil {
		return record, err
	}
	// If record is new, live has it too by now.
	if d.firstLive == nil {
		switch first, err := parse(readNow(d.live, d.liveBuffer[:])); {
		case err == nil:
			d.firstLive = new(first)
		case !errors.Is(err, errCaughtUp):
			return record, err
		}
	}
	if d.firstLive != nil && record.Sequence >= d.firstLive.Sequence {
		return record, errCaughtUp
	}
	return record, nil
}

func (d *device) read() (klog.Record, error) {
	if first := d.firstLive; first != nil {
		d.firstLive = nil
		return *first, nil
	}
	if d.taken == len(d.batch) {
		if err := d.readBatch(); err != nil {
			return parse(nil, err)
		}
	}
	next := d.batch[d.taken]
	d.taken++
	return parse(next.data, next.err)
}

// readBatch waits for a record, and takes with it those that have come too, as far as there
// is room. The kernel gives one to a read, and drivers log in bursts.
func (d *device) readBatch() error {
	d.batch, d.taken = d.batch[:0], 0
	conn, err := d.live.SyscallConn()
	if err != nil {
		return err
	}
	return conn.Read(func(fd uintptr) (done bool) {
		for free := d.liveBuffer[:]; len(free) >= maxRecord; {
			n, err := unix.Read(int(fd), free)
			if n <= 0 {
				if !errors.Is(err, unix.EAGAIN) {
					d.batch = append(d.batch, result{err: err})
				}
				break
			}
			d.batch = append(d.batch, result{data: free[:n]})
			free = free[n:]
		}
		return len(d.batch) > 0
	})
}

func (d *device) Close() error { return errors.Join(d.old.Close(), d.live.Close()) }

// readNow reads without waiting.
func readNow(file *os.File, buffer []byte) ([]byte, error) {
	conn, err := file.SyscallConn()
	if err != nil {
		return nil, err
	}
	var n int
	if closed := conn.Control(func(fd uintptr) { n, err = unix.Read(int(fd), buffer) }); closed != nil {
		return nil, closed
	}
	return buffer[:max(n, 0)], err
}

// parse turns the result of a read into a record.
func parse(data []byte, err error) (klog.Record, error) {
	switch {
	case err == nil:
	case errors.Is(err, unix.EAGAIN):
		return klog.Record{}, errCaughtUp
	case errors.Is(err, unix.EPIPE): // The kernel has moved us on to its oldest record.
		return klog.Record{}, errOverrun
	default:
		return klog.Record{}, fmt.Errorf("reading the kernel log: %w", err)
	}
	record, ok := klog.ParseRecord(data)
	if !ok {
		return record, fmt.Errorf("%s gave %d bytes that are no kernel record", devicePath, len(data))
	}
	return record, nil
}
