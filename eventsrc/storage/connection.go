package storage

import (
	"time"

	"rdmad/event"
)

// A state says whether a connection works. Where several lead to one target, the
// highest state counts.
type state uint8

const (
	// idle means that it is closed, and that nothing waits for it.
	idle state = iota
	up
	down
)

// A connection is one reading of a path to a storage target.
type connection struct {
	protocol protocol
	// target names the other end for people, and outlasts the connection.
	target string
	// kernelName is the kernel's, such as nvme0.
	kernelName string
	state      state
	// server is the other end's IP address, if it has one.
	server string
	// local is the device and port, if the protocol tells them.
	local event.Subject
	// lossTimeout is how long the kernel tries to reconnect before it deletes the
	// connection, or 0 for ever.
	lossTimeout time.Duration
}
