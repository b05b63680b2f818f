package counters

import (
	"context"
	"errors"

	"rdmad/internal/kernel/nldev"
)

// A kernel answers one device's RDMA netlink requests. Only PortCounters reaches the
// driver, so only it can hang.
type kernel interface {
	PortCounters(device uint32, port int, each func(name []byte, value uint64)) error
	Counts(ctx context.Context, device uint32) (nldev.Counts, error)
	Close() error
}

type netlinkKernel struct {
	*nldev.StatConn
	nldev.Conn
}

func dialKernel() (kernel, error) {
	stats, err := nldev.DialStat()
	return &netlinkKernel{StatConn: stats}, err
}

func (k *netlinkKernel) Close() error { return errors.Join(k.StatConn.Close(), k.Conn.Close()) }
