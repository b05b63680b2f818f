package peer

import (
	"context"
	"errors"
	"fmt"
	"math/rand/v2"
	"slices"
	"sync"
	"time"

	"golang.org/x/time/rate"

	"rdmad/internal/kernel/mad"
	"rdmad/internal/kernel/sysfs"
	"rdmad/internal/tick"
	"rdmad/inventory"
)

const (
	// pingInterval lies between two pings to one address.
	pingInterval = 100 * time.Millisecond
	// pingTimeout follows the last ping. It allows a second for finding a neighbour.
	pingTimeout = 2 * time.Second

	maxPingCount   = 1000
	maxPingTargets = 8192
)

// A Target is one peer to ping.
type Target struct {
	// Name is the user's word for it.
	Name string `json:"name"`
	// Addrs are its addresses, in the forms of [mad.ParseAddr].
	Addrs []string `json:"addrs"`
	// Routes are ways to it that a daemon knows.
	Routes map[PortID]mad.Route `json:"-"`
}

// A PingRequest says what to ping.
type PingRequest struct {
	Targets []Target `json:"targets"`
	// Device, if set, is the only one to send from.
	Device string `json:"device,omitempty"`
	Count  int    `json:"count"`
}

// Validate reports whether r is within the limits.
func (r *PingRequest) Validate() error {
	switch {
	case r.Count < 1 || r.Count > maxPingCount:
		return fmt.Errorf("the count must be from 1 to %d", maxPingCount)
	case len(r.Targets) > maxPingTargets:
		return fmt.Errorf("at most %d peers can be pinged at once", maxPingTargets)
	}
	return nil
}

// A PingResult tells of the pings from one port to one address. A target that no port
// could ping has one result, with only Peer and Error.
type PingResult struct {
	Peer     string `json:"peer"`
	Address  string `json:"address,omitempty"`
	Device   string `json:"device,omitempty"`
	Port     int    `json:"port,omitempty"`
	Sent     int    `json:"sent"`
	Answered int    `json:"answered"`
	// The round-trip times are in microseconds.
	MinMicros  int64 `json:"min_us,omitempty"`
	MeanMicros int64 `json:"mean_us,omitempty"`
	MaxMicros  int64 `json:"max_us,omitempty"`
	// Error says why nothing could be sent.
	Error string `json:"error,omitempty"`
}

// A Pace bounds the pings of one or more requests.
type Pace struct {
	*rate.Limiter
	// MaxPings is the most that one request may send.
	MaxPings int
}

// RootPace returns the pace for root, which only spares the adapter's queue.
func RootPace() Pace { return Pace{Limiter: rate.NewLimiter(1000, 50), MaxPings: 1 << 20} }

// A pingPort is a local port that is open for pings.
type pingPort struct {
	Port
	device string
	conn   *mad.Conn
}

// A series is the pings from one port to one address.
type series struct {
	PingResult
	port  *pingPort
	from  mad.Local
	route mad.Route
	total time.Duration
}

// Ping pings the kernels of other nodes, which need no rdmad. It needs root.
func Ping(ctx context.Context, devices []inventory.Device, request PingRequest, pace Pace) ([]PingResult, error) {
	if err := request.Validate(); err != nil {
		return nil, err
	}
	var receivers sync.WaitGroup
	defer receivers.Wait()
	ports, err := openPorts(devices, request.Device)
	for _, p := range ports {
		defer p.conn.Close()
	}
	if err != nil {
		return nil, err
	}

	var all []*series
	for _, target := range request.Targets {
		all = append(all, plot(ports, target, request.Device != "")...)
	}
	if pings := len(all) * request.Count; pings > pace.MaxPings {
		return nil, fmt.Errorf("that would be %d pings, and you may send %d at a time", pings, pace.MaxPings)
	}
	run := &pingRun{outstanding: map[uint64]sentPing{}, progress: tick.NewSignal()}
	for _, p := range ports {
		receivers.Go(func() { run.receive(p.conn) })
	}
	if err := run.send(ctx, all, request.Count, pace); err != nil {
		return nil, err
	}
	return run.results(ctx, all), nil
}

// HasMADs reports whether a port's transport has management datagrams.
func HasMADs(p inventory.Port) bool {
	return p.Transport == inventory.InfiniBand || p.Transport == inventory.RoCE
}

// ReadPort returns a port of d with its present addresses.
func ReadPort(d *inventory.Device, p inventory.Port) Port {
	return Port{
		ID:    PortID{Device: d.Index, Port: p.Number},
		Up:    p.State == inventory.PortActive || p.State == inventory.PortUnknown,
		Addrs: mad.ReadTable(sysfs.Root.Port(d.Name, p.Number)),
	}
}

// openPorts returns the ports that it has opened, even with an error.
func openPorts(devices []inventory.Device, only string) ([]*pingPort, error) {
	var ports []*pingPort
	for i := range devices {
		d := &devices[i]
		for _, p := range d.Ports {
			if (only != "" && d.Name != only) || d.Managed || !HasMADs(p) {
				continue
			}
			conn, err := mad.Dial(d.Name, p.Number)
			if err != nil {
				return ports, fmt.Errorf("%s port %d: %w", d.Name, p.Number, err)
			}
			ports = append(ports, &pingPort{Port: ReadPort(d, p), device: d.Name, conn: conn})
		}
	}
	switch {
	case len(ports) > 0:
		return ports, nil
	case only != "":
		return nil, fmt.Errorf("this node has no InfiniBand or RoCE device %q; rdmad status lists them", only)
	}
	return nil, errors.New("this node has no InfiniBand or RoCE port, and only those can ping")
}

// plot returns a series for each rail that should reach a target. For each address those
// are the ports on its link, or else all that have a route to it.
func plot(ports []*pingPort, target Target, chosen bool) []*series {
	var all []*series
	add := func(p *pingPort, route mad.Route) {
		if !slices.ContainsFunc(all, func(s *series) bool { return s.port == p && s.route.Remote == route.Remote }) {
			all = append(all, newSeries(p, target.Name, route))
		}
	}
	for _, p := range ports {
		if route, ok := target.Routes[p.ID]; ok {
			add(p, route)
		}
	}
	for _, text := range target.Addrs {
		addr, err := mad.ParseAddr(text)
		if err != nil {
			continue
		}
		var byDistance [mad.Unreachable + 1][]*pingPort
		for _, p := range ports {
			if from, bits := p.Addrs.Nearest(addr); bits >= 0 {
				distance := p.conn.Distance(from, addr)
				byDistance[distance] = append(byDistance[distance], p)
			}
		}
		nearest := byDistance[mad.OnLink]
		if len(nearest) == 0 {
			nearest = byDistance[mad.BehindRouter]
		}
		for _, p := range nearest {
			from, _ := p.Addrs.Nearest(addr)
			add(p, mad.Route{Remote: addr, GIDIndex: from.GIDIndex})
		}
	}
	if len(all) > 0 {
		return all
	}
	return []*series{{PingResult: PingResult{Peer: target.Name, Error: whyNoRail(ports, target, chosen)}}}
}

func whyNoRail(ports []*pingPort, target Target, chosen bool) string {
	reason := "no port has a route to it"
	if len(target.Addrs) == 0 {
		reason = "that name has no known address"
	} else if chosen {
		reason = "that device has no route to it"
	}
	if slices.ContainsFunc(ports, func(p *pingPort) bool { return len(p.Addrs) > 0 && p.Addrs[0].LID != 0 }) {
		return reason + "; on InfiniBand, give its LID"
	}
	// A node's name usually stands for its address on the management network.
	if !chosen && !slices.Contains(target.Addrs, target.Name) {
		return reason + "; give its address on a rail"
	}
	return reason
}

func newSeries(p *pingPort, name string, route mad.Route) *series {
	s := &series{port: p, route: route}
	s.PingResult = PingResult{Peer: name, Address: route.Remote.String(), Device: p.device, Port: p.ID.Port}
	from, ok := p.Addrs.Source(route)
	s.from = from
	if !p.Up || !ok {
		s.Error = "the port is down"
	}
	return s
}

// A pingRun matches echoes to pings.
type pingRun struct {
	// progress tells that an echo has come.
	progress tick.Signal

	// mu guards outstanding, and the counts of every series.
	mu          sync.Mutex
	outstanding map[uint64]sentPing
}

type sentPing struct {
	series *series
	time   time.Time
}

func (run *pingRun) send(ctx context.Context, all []*series, count int, pace Pace) error {
	rounds := rate.NewLimiter(rate.Every(pingInterval), 1)
	for range count {
		if err := rounds.Wait(ctx); err != nil {
			return err
		}
		for _, s := range all {
			if s.Error != "" {
				continue
			}
			if err := pace.Wait(ctx); err != nil {
				return err
			}
			nonce := rand.Uint64()
			run.mu.Lock()
			run.outstanding[nonce] = sentPing{series: s, time: time.Now()}
			s.Sent++
			run.mu.Unlock()
			s.port.conn.Send(s.from, mad.Datagram{Route: s.route, Kind: mad.Ping, Payload: pingPayload(nonce)})
		}
	}
	return nil
}

func (run *pingRun) receive(conn *mad.Conn) {
	for {
		d, err := conn.Receive()
		if err != nil {
			return
		}
		run.record(nonceOf(d.Payload), time.Now())
		run.progress.Raise()
	}
}

func (run *pingRun) record(nonce uint64, now time.Time) {
	run.mu.Lock()
	defer run.mu.Unlock()
	ping, ok := run.outstanding[nonce]
	if !ok {
		return
	}
	delete(run.outstanding, nonce)
	s, trip := ping.series, now.Sub(ping.time)
	s.Answered++
	s.total += trip
	s.MeanMicros = s.total.Microseconds() / int64(s.Answered)
	s.MaxMicros = max(s.MaxMicros, trip.Microseconds())
	if s.Answered == 1 || trip.Microseconds() < s.MinMicros {
		s.MinMicros = trip.Microseconds()
	}
}

// results waits for the outstanding echoes.
func (run *pingRun) results(ctx context.Context, all []*series) []PingResult {
	ctx, cancel := context.WithTimeout(ctx, pingTimeout)
	defer cancel()
	run.mu.Lock()
	defer run.mu.Unlock()
	for len(run.outstanding) > 0 && ctx.Err() == nil {
		run.mu.Unlock()
		select {
		case <-run.progress:
		case <-ctx.Done():
		}
		run.mu.Lock()
	}
	results := make([]PingResult, len(all))
	for i, s := range all {
		results[i] = s.PingResult
		if s.Sent > 0 && s.Answered == 0 && s.port.conn.SendError() != nil {
			results[i].Error = s.port.conn.SendError().Error()
		}
	}
	return results
}
