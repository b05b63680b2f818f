package mad

import (
	"bytes"
	"encoding/binary"
	"errors"
	"fmt"
	"io"
	"time"
)

// Subnet management packets (SMPs) with a directed route go through QP 0, and need no LID.
const (
	directedClass   = 0x81
	directedVersion = 1
	permissiveLID   = 0xffff

	attributeNodeDescription = 0x10
	attributeNodeInfo        = 0x11

	smpTimeout = time.Second
)

// timeoutOffset is in struct ib_user_mad_hdr, and the others in struct ib_smp.
const (
	timeoutOffset = 8

	smpStatusOffset      = 4
	smpHopCountOffset    = 7
	smpTransactionOffset = 8
	smpAttributeOffset   = 16
	smpLIDsOffset        = 32
	smpDataOffset        = 64
	smpPathOffset        = 128
)

// A FarEnd is the node at the other end of an InfiniBand cable.
type FarEnd struct {
	// Description is the node's own, and can be any bytes. Many switches share a default one.
	Description string
	GUID        uint64
	Port        int
}

// AskFarEnd asks the other end of a port's cable what it is, in two packets that are never
// repeated. It needs root. A node that demands a management key does not answer.
func AskFarEnd(device string, port int) (FarEnd, error) {
	file, agent, err := openAgent(device, port, registration{class: directedClass, classVersion: directedVersion})
	if err != nil {
		return FarEnd{}, err
	}
	defer file.Close()
	// The kernel reports each packet's timeout. This only covers its own failure to.
	if err := file.SetDeadline(time.Now().Add(3 * smpTimeout)); err != nil {
		return FarEnd{}, err
	}
	return askFarEnd(file, agent, port)
}

func askFarEnd(umad io.ReadWriter, agent uint32, port int) (FarEnd, error) {
	const guidOffset, portOffset = 12, 36 // In struct ib_node_info.
	info, err := getFromFarEnd(umad, agent, port, attributeNodeInfo)
	if err != nil {
		return FarEnd{}, err
	}
	description, err := getFromFarEnd(umad, agent, port, attributeNodeDescription)
	if err != nil {
		return FarEnd{}, err
	}
	description, _, _ = bytes.Cut(description, []byte{0})
	return FarEnd{
		Description: string(bytes.TrimSpace(description)),
		GUID:        binary.BigEndian.Uint64(info[guidOffset:]),
		Port:        int(info[portOffset]),
	}, nil
}

// getFromFarEnd returns the 64 bytes of an attribute of the node that is one hop away.
func getFromFarEnd(umad io.ReadWriter, agent uint32, port int, attribute uint16) ([]byte, error) {
	var p packet
	binary.NativeEndian.PutUint32(p[agentOffset:], agent)
	binary.NativeEndian.PutUint32(p[timeoutOffset:], uint32(smpTimeout.Milliseconds()))
	binary.BigEndian.PutUint16(p[lidOffset:], permissiveLID)
	smp := p[madOffset:]
	copy(smp, []byte{1, directedClass, directedVersion, methodGet})
	smp[smpHopCountOffset] = 1
	binary.BigEndian.PutUint64(smp[smpTransactionOffset:], uint64(attribute))
	binary.BigEndian.PutUint16(smp[smpAttributeOffset:], attribute)
	binary.BigEndian.PutUint32(smp[smpLIDsOffset:], permissiveLID<<16|permissiveLID)
	smp[smpPathOffset+1] = byte(port) // Hops count from 1.
	if _, err := umad.Write(p[:]); err != nil {
		return nil, err
	}

	n, err := umad.Read(p[:])
	const returning = 0x8000
	status := binary.BigEndian.Uint16(smp[smpStatusOffset:]) &^ returning
	switch {
	case err != nil:
		return nil, err
	case binary.NativeEndian.Uint32(p[statusOffset:]) != 0:
		return nil, errors.New("the other end does not answer")
	case n < len(p), binary.BigEndian.Uint16(smp[smpAttributeOffset:]) != attribute:
		return nil, errors.New("the other end's answer is malformed")
	case status != 0:
		return nil, fmt.Errorf("the other end refuses, with status %#x", status)
	}
	return smp[smpDataOffset:smpPathOffset], nil
}
