package nldev

import (
	"strings"
	"testing"

	"github.com/google/go-cmp/cmp"
	"github.com/mdlayher/netlink"
)

func encodeDevice(t testing.TB, d Device) []byte {
	return encode(t, func(e *netlink.AttributeEncoder) {
		e.Uint32(attrDevIndex, d.Index)
		e.String(attrDevName, d.Name)
		e.Uint32(attrPortIndex, 1)
		e.String(attrFirmware, d.Firmware)
		e.Uint64(attrNodeGUID, d.GUID)
		e.String(attrParentName, d.Parent)
		e.String(attrDevProtocol, d.Protocol)
	})
}

var someDevice = Device{Index: 7, Name: "smi0", GUID: 0xb83fd20300a1b2c3, Firmware: "28.41.1000", Protocol: "ib",
	Parent: "mlx5_0"}

func TestParseDevice(t *testing.T) {
	data := encodeDevice(t, someDevice)
	if diff := cmp.Diff(someDevice, parseDevice(data)); diff != "" {
		t.Error(diff)
	}
	if name := Changed(netlink.Message{Data: data}); name != someDevice.Name {
		t.Errorf("Changed = %q", name)
	}
}

func FuzzParseDevice(f *testing.F) {
	f.Add(encodeDevice(f, someDevice))
	f.Fuzz(func(t *testing.T, data []byte) {
		d := parseDevice(data)
		if text := d.Name + d.Firmware + d.Protocol + d.Parent; len(text) > len(data) || strings.Contains(text, "\x00") {
			t.Errorf("text ran over its end: %+v", d)
		}
	})
}
