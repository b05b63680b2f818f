package thermal

import (
	"errors"
	"slices"
	"strconv"

	"rdmad/internal/kernel/optics"
	"rdmad/inventory"
)

// A survey is all the sensors that one device answers for.
type survey struct {
	sensors []sensor
	// refusals says why ethtool could not read a module. Drivers log each failure, so it is
	// not asked again until something changes.
	refusals map[cage]error
	// shared means that another function reads the card's chip.
	shared bool
}

// A cage is the place of an Ethernet port's module.
type cage struct {
	// code is the module's, numbered by its function and port as cards usually do. ethtool
	// does not give the firmware's number.
	code   string
	netdev string
}

// readable reports whether rdmad reads d's sensors at all.
func readable(d *inventory.Device) bool { return d.PCI != "" && !d.Managed && !d.Transient }

// survey finds and reads d's sensors, with their limits. All functions of a card show its
// chip, so that is left to the first; each has its own module. It can hang in the driver,
// and leaves last as it is.
func (s *Source) survey(d *inventory.Device, last survey) survey {
	view := s.inv.View()
	if !view.FirstOnFunction(d) {
		return survey{shared: true}
	}
	v := surveyor{Source: s, device: d, last: last}
	v.found = survey{refusals: map[cage]error{}, shared: s.chipIsShared(view, d)}
	v.addFunction(d.PCI, d.Ports, !v.found.shared)
	for _, pci := range view.BareFunctions(s.root, d) {
		var ports []inventory.Port
		if slices.ContainsFunc(d.Ports, func(p inventory.Port) bool { return p.HasEthtool(p.Netdev) }) {
			ports = []inventory.Port{s.ownPort(pci)}
		}
		v.addFunction(pci, ports, false)
	}
	return v.found
}

// chipIsShared reports whether an earlier device of d's card has sensors.
func (s *Source) chipIsShared(view inventory.View, d *inventory.Device) bool {
	for _, other := range view.Devices {
		if other.Index == d.Index {
			break
		}
		if readable(&other) && other.Card == d.Card && findSensors(s.root, other.PCI) != nil {
			return true
		}
	}
	return false
}

// ownPort returns the Ethernet port of a function that is part of a bond, or has no device.
func (s *Source) ownPort(pci string) inventory.Port {
	function := s.root.Function(pci)
	p := inventory.Port{Transport: inventory.RoCE, Netdev: inventory.FunctionNetdev(function, 1)}
	if function.Join("net", p.Netdev).OperUp() {
		p.State = inventory.PortActive
	}
	return p
}

// A surveyor makes one survey.
type surveyor struct {
	*Source
	device      *inventory.Device
	last, found survey
}

// addFunction adds the modules of a PCI function with these ports, and its other sensors
// if all is set.
func (v *surveyor) addFunction(pci string, ports []inventory.Port, all bool) {
	hwmonModule := -1
	for _, s := range findSensors(v.root, pci) {
		if wanted := all || s.isModule(); !wanted || v.found.has(s.code) {
			continue
		}
		s.readLimits()
		s.readValue()
		if s.isModule() {
			hwmonModule = len(v.found.sensors)
		}
		if s.isModule() && v.device.Driver == "mlx5" {
			// What mlx5 calls a module's critical level is its warning level.
			s.warning, s.limit = s.limit, 0
		}
		v.found.sensors = append(v.found.sensors, s)
	}
	for i, p := range ports {
		if p.Netdev != "" && v.root.Netdev(p.Netdev).Join("bonding").Exists() {
			p = v.ownPort(pci)
		}
		function := int(pci[len(pci)-1] - '0')
		c := cage{code: modulePrefix + strconv.Itoa(function+i), netdev: p.Netdev}
		switch active := p.State == inventory.PortActive; {
		case !p.HasEthtool(p.Netdev):
		case hwmonModule < 0:
			v.addModule(c, active)
		case i == 0:
			v.addAlarm(&v.found.sensors[hwmonModule], c)
		}
	}
}

// addModule adds a module that hwmon lacks, as ethtool reads it.
func (v *surveyor) addModule(c cage, active bool) {
	// The cage of a port that is down may be empty. But heat may be what brought it down.
	known := v.last.has(c.code)
	if worthAsking := active || known; !worthAsking || v.found.has(c.code) {
		return
	}
	t, err := v.ask(c)
	failing := known && active && !errors.Is(err, optics.ErrNoSensor)
	switch {
	case err == nil, failing:
		module := sensor{code: c.code, value: t.Value, err: err, limit: t.Alarm, warning: t.Warning}
		v.found.sensors = append(v.found.sensors, module)
	case active:
		v.found.refusals[c] = err
	}
}

// addAlarm gives a module that has only a warning level the limit that ethtool reads.
func (v *surveyor) addAlarm(module *sensor, c cage) {
	if !module.conclusive() || module.limit > 0 {
		return
	}
	c.code = module.code
	t, err := v.ask(c)
	switch {
	case err != nil:
		v.found.refusals[c] = err
	case t.Alarm > module.warning:
		module.limit = t.Alarm
	}
}

// ask reads a module through ethtool, unless it refused last time.
func (v *surveyor) ask(c cage) (optics.Temperature, error) {
	if err := v.last.refusals[c]; err != nil {
		return optics.Temperature{}, err
	}
	return v.readModule(c.netdev)
}

func (v survey) find(code string) (sensor, bool) {
	for _, s := range v.sensors {
		if s.code == code {
			return s, true
		}
	}
	return sensor{}, false
}

func (v survey) has(code string) bool {
	_, ok := v.find(code)
	return ok
}

// refreshed returns the survey with new values for all but modules. It can hang in the driver.
func (v survey) refreshed() survey {
	v.sensors = slices.Clone(v.sensors)
	for i := range v.sensors {
		// A sensor that has failed waits for the next survey.
		if s := &v.sensors[i]; !s.isModule() && s.err == nil {
			s.readValue()
		}
	}
	return v
}

// limits says what the survey cannot see.
func (v survey) limits() []string {
	var limits []string
	if !v.shared && !slices.ContainsFunc(v.sensors, func(s sensor) bool { return !s.isModule() }) {
		limits = append(limits, "the driver has no sensor for the chip")
	}
	for _, s := range v.sensors {
		switch {
		case s.err != nil:
			limits = append(limits, "cannot read the sensor of "+s.code+": "+s.err.Error())
		case !s.conclusive() && !s.isModule():
			limits = append(limits, "the sensor of "+s.code+" gives no limit")
		}
	}
	for c, err := range v.refusals {
		nothingToRead := errors.Is(err, optics.ErrNoSensor) || errors.Is(err, errors.ErrUnsupported)
		if !nothingToRead && !v.has(c.code) {
			limits = append(limits, "cannot read the module of "+c.netdev+": "+err.Error())
		}
	}
	slices.Sort(limits)
	return limits
}
