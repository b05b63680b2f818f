package qps

import (
	"context"
	"os"
	"time"

	"rdmad/event"
	"rdmad/internal/kernel/nldev"
	"rdmad/internal/kernel/sysfs"
	"rdmad/inventory"
)

// A kernel is what this package asks of [nldev.Conn]. Only a [reader] calls QPs and QP.
type kernel interface {
	Counts(ctx context.Context, device uint32) (nldev.Counts, error)
	QPs(ctx context.Context, device uint32, each func(nldev.QP) error) error
	QP(ctx context.Context, device uint32, port int, id uint32) (nldev.QP, error)
	CQs(ctx context.Context, device uint32, each func(nldev.CQ)) error
	CMIDs(ctx context.Context, device uint32, each func(nldev.CMID)) error
	Contexts(ctx context.Context, device uint32, each func(nldev.Creator)) error
	Verbs(ctx context.Context, device uint32) (string, error)
	Close() error
}

// A host is the machine, which tests replace.
type host interface {
	dial() kernel
	// hasFix reports whether a QP's destruction is known to wait for its readers.
	hasFix() bool
	// registered returns when a device appeared, or some later time.
	registered(d *inventory.Device) time.Time
	// portActive asks the driver, since the inventory can lag by seconds.
	portActive(d *inventory.Device, port int) bool
	ownerOf(tid int) event.Owner
	// exited reports whether a process has ended, or is ending.
	exited(owner *event.Owner) bool
}

type linux struct{}

func (linux) dial() kernel { return new(nldev.Conn) }

func (linux) hasFix() bool { return nldev.DestroyWaitsForReaders() }

func (linux) registered(d *inventory.Device) time.Time {
	// sysfs stamps a folder when it is first looked up.
	info, err := os.Stat(string(sysfs.Root.Device(d.Name)))
	if err != nil {
		return time.Now()
	}
	return info.ModTime()
}

func (linux) portActive(d *inventory.Device, port int) bool {
	return inventory.ParsePortState(sysfs.Root.Port(d.Name, port).Value("state")) == inventory.PortActive
}

func (linux) ownerOf(tid int) event.Owner { return inventory.OwnerOf(tid) }

func (linux) exited(owner *event.Owner) bool { return inventory.Processes.Exited(owner) }

// An ownerCache names each owner once. Ids get reused, so it serves one pass over the QPs only.
type ownerCache struct {
	host      host
	byCreator map[nldev.Creator]*event.Owner
	hasExited map[*event.Owner]bool
}

func newOwnerCache(h host) *ownerCache {
	return &ownerCache{host: h, byCreator: map[nldev.Creator]*event.Owner{}, hasExited: map[*event.Owner]bool{}}
}

// of returns nil for a creator that the kernel does not name.
func (c *ownerCache) of(creator nldev.Creator) *event.Owner {
	owner, known := c.byCreator[creator]
	switch {
	case known:
		return owner
	case creator.TID != 0:
		owner = new(c.host.ownerOf(creator.TID))
	case creator.Kernel != "":
		owner = &event.Owner{Kernel: creator.Kernel}
	}
	c.byCreator[creator] = owner
	return owner
}

// exited reports whether owner is a process that has ended, or is ending.
func (c *ownerCache) exited(owner *event.Owner) bool {
	if owner == nil || owner.PID == 0 {
		return false
	}
	exited, known := c.hasExited[owner]
	if !known {
		exited = c.host.exited(owner)
		c.hasExited[owner] = exited
	}
	return exited
}
