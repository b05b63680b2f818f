package thermal

import (
	"fmt"
	"path/filepath"
	"slices"
	"strconv"
	"strings"

	"rdmad/event"
	"rdmad/internal/kernel/sysfs"
)

// findSensors lists the sensors of a PCI function, without reading any.
func findSensors(root sysfs.Dir, pci string) []sensor {
	var sensors []sensor
	for _, input := range root.Function(pci).Glob("hwmon/hwmon*/temp*_input") {
		prefix := strings.TrimSuffix(string(input), "input")
		label := sysfs.Dir(prefix + "label").Value("") // Most drivers have none.
		channel := strings.Trim(filepath.Base(prefix), "temp_")
		code := codeOf(label, channel)
		if slices.ContainsFunc(sensors, func(s sensor) bool { return s.code == code }) {
			code += " (channel " + channel + ")"
		}
		sensors = append(sensors, sensor{code: code, input: input})
	}
	if sensors != nil {
		return sensors
	}
	// cxgb4, and mlx5 around Linux 6.5, have a thermal zone named after the function.
	for _, zone := range root.Glob("class/thermal/thermal_zone*") {
		if strings.HasSuffix(zone.Value("type"), "_"+pci) {
			return []sensor{{code: chip, input: zone.Join("temp")}}
		}
	}
	return nil
}

// codeOf names a hwmon channel. mlx5's labels come from firmware, as "asic" and
// "Module0", or else are "sensor" and an index, of which modules have those from 64.
func codeOf(label, channel string) string {
	const firstModule = 64
	label = strings.ToLower(label)
	word := strings.TrimRight(label, "0123456789")
	n, _ := strconv.Atoi(label[len(word):]) // No number is 0.
	word = strings.TrimSpace(word)
	switch {
	case label == "" && channel != "1":
		return "sensor " + channel
	case label == "", label == "asic", word == "sensor" && n == 0:
		return chip
	case word == "module":
		return modulePrefix + strconv.Itoa(n)
	case word == "sensor" && n >= firstModule:
		return modulePrefix + strconv.Itoa(n-firstModule)
	case word == "sensor":
		return "sensor " + strconv.Itoa(n)
	}
	return event.Printable(label)
}

// readValue takes a reading, at the cost of a firmware command.
func (s *sensor) readValue() { s.value, s.err = readDegrees(s.input) }

// readLimits takes the sensor's levels, which cost a firmware command each.
func (s *sensor) readLimits() {
	prefix, isHwmon := strings.CutSuffix(string(s.input), "input")
	limitFile := prefix + "crit"
	if isHwmon {
		s.warning, _ = readDegrees(sysfs.Dir(prefix + "max")) // Most drivers have none.
	} else {
		limitFile = filepath.Join(filepath.Dir(prefix), "trip_point_0_temp")
	}
	limit, err := readDegrees(sysfs.Dir(limitFile))
	if err != nil {
		limit = s.warning
	}
	s.limit = limit
}

func readDegrees(file sysfs.Dir) (float64, error) {
	text, err := file.Text("")
	if err != nil {
		return 0, err
	}
	// A card that is failing, or has fallen off the bus, can return anything.
	milli, err := strconv.Atoi(text)
	if err != nil || milli < -100_000 || milli > 200_000 {
		return 0, fmt.Errorf("%.20q is no temperature", text)
	}
	return float64(milli) / 1000, nil
}
