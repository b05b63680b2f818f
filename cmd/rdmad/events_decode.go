package main

import (
	"encoding/json"
	"strconv"

	"github.com/buger/jsonparser"

	"rdmad/event"
)

// A decoder fills in e, as far as its caller needs, from a record of the history.
type decoder func(text []byte, e *event.Event) error

func decodeAll(text []byte, e *event.Event) error { return json.Unmarshal(text, e) }

// decodeShown decodes only the fields that [app.eventPrinter] needs. A full history
// prints twice as fast as with [decodeAll].
func decodeShown(text []byte, e *event.Event) error {
	return jsonparser.ObjectEach(text, func(key, value []byte, _ jsonparser.ValueType, _ int) (err error) {
		switch string(key) {
		case "time":
			err = e.Time.UnmarshalText(value)
		case "kind":
			var kind string
			kind, err = jsonparser.ParseString(value)
			e.Kind = event.Kind(kind)
		case "severity":
			err = e.Severity.UnmarshalText(value)
		case "cleared":
			e.Cleared, err = jsonparser.ParseBoolean(value)
		case "device":
			e.Device, err = jsonparser.ParseString(value)
		case "port":
			e.Port, err = strconv.Atoi(string(value))
		case "qpn":
			var qpn uint64
			qpn, err = strconv.ParseUint(string(value), 10, 32)
			e.QPN = uint32(qpn)
		case "pci":
			e.PCI, err = jsonparser.ParseString(value)
		case "netdev":
			e.Netdev, err = jsonparser.ParseString(value)
		case "device_id":
			e.DeviceID, err = jsonparser.ParseString(value)
		case "message":
			e.Message, err = jsonparser.ParseString(value)
		case "log":
			e.Log, err = jsonparser.ParseString(value)
		}
		return err
	})
}
