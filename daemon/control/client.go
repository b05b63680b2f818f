package control

import (
	"bufio"
	"bytes"
	"context"
	"encoding/json"
	"errors"
	"fmt"
	"io"
	"iter"
	"net"
	"net/http"
	"net/url"
	"strings"
	"time"

	"golang.org/x/sys/unix"

	"rdmad/eventsrc/qps"
	"rdmad/monitor"
	"rdmad/policy"
)

// ErrNotRunning means that no daemon listens on the socket.
var ErrNotRunning = errors.New("rdmad is not running")

// A Client talks to the daemon that has its sockets in RuntimeDir.
type Client struct {
	RuntimeDir string
}

// Status returns the node's present state.
func (c Client) Status(ctx context.Context) (*monitor.Status, error) {
	return call[*monitor.Status](ctx, c, http.MethodGet, "status", nil)
}

// NodeStatus is [monitor.Monitor.NodeStatus]. A daemon of an earlier version answers
// with all incidents.
func (c Client) NodeStatus(ctx context.Context) (*monitor.Status, error) {
	return call[*monitor.Status](ctx, c, http.MethodGet, "status?node", nil)
}

// QPs returns what the daemon knows of the QPs of the device with that index.
func (c Client) QPs(ctx context.Context, device uint32) (qps.Snapshot, error) {
	return call[qps.Snapshot](ctx, c, http.MethodGet, fmt.Sprint("qps/", device), nil)
}

// Events is [monitor.Monitor.Events]. Each record is valid until the next.
func (c Client) Events(ctx context.Context, since time.Time, follow bool) iter.Seq2[[]byte, error] {
	query := url.Values{"since": {since.Format(time.RFC3339Nano)}}
	if follow {
		query.Set("follow", "")
	}
	return c.stream(ctx, "events?"+query.Encode())
}

// Incidents is [monitor.Monitor.Incidents]. Each record is valid until the next.
func (c Client) Incidents(ctx context.Context, since time.Time) iter.Seq2[[]byte, error] {
	return c.stream(ctx, "incidents?"+url.Values{"since": {since.Format(time.RFC3339Nano)}}.Encode())
}

// Suppress puts a silence, a pause or maintenance in force.
func (c Client) Suppress(ctx context.Context, h policy.Suppression) (policy.Suppression, error) {
	body, err := json.Marshal(h)
	if err != nil {
		return h, err
	}
	return call[policy.Suppression](ctx, c, http.MethodPost, "hold", body)
}

// A Verb is a command about one incident, device or hold.
type Verb string

// The verbs.
const (
	Ack     Verb = "ack"
	Resolve Verb = "resolve"
	Forget  Verb = "forget"
	Release Verb = "release"
)

// Command has the daemon carry out a verb.
func (c Client) Command(ctx context.Context, verb Verb, target, reason string) error {
	body, err := json.Marshal(arguments{Target: target, Reason: reason})
	if err == nil {
		_, err = call[arguments](ctx, c, http.MethodPost, string(verb), body)
	}
	return err
}

func call[T any](ctx context.Context, c Client, method, path string, body []byte) (T, error) {
	var answer T
	response, err := c.send(ctx, method, path, body)
	if err != nil {
		return answer, err
	}
	defer response.Body.Close()
	err = json.NewDecoder(response.Body).Decode(&answer)
	return answer, err
}

func (c Client) stream(ctx context.Context, path string) iter.Seq2[[]byte, error] {
	return func(yield func([]byte, error) bool) {
		response, err := c.send(ctx, http.MethodGet, path, nil)
		if err != nil {
			yield(nil, err)
			return
		}
		defer response.Body.Close()
		lines := bufio.NewReaderSize(response.Body, streamBuffer)
		for {
			switch line, err := readLine(lines); {
			case errors.Is(err, io.EOF):
				if cause := response.Trailer.Get(errorTrailer); cause != "" {
					yield(nil, errors.New(cause))
				}
				return
			case err != nil:
				yield(nil, fmt.Errorf("rdmad stopped answering: %w", err))
				return
			case !yield(line[:len(line)-1], nil):
				return
			}
		}
	}
}

// readLine is [bufio.Reader.ReadBytes], but copies only a line that outgrows the buffer.
func readLine(r *bufio.Reader) ([]byte, error) {
	line, err := r.ReadSlice('\n')
	if !errors.Is(err, bufio.ErrBufferFull) {
		return line, err
	}
	head := bytes.Clone(line)
	tail, err := r.ReadBytes('\n')
	return append(head, tail...), err
}

func (c Client) send(ctx context.Context, method, path string, body []byte) (*http.Response, error) {
	request, err := http.NewRequestWithContext(ctx, method, "http://rdmad/v1/"+path, bytes.NewReader(body))
	if err != nil {
		return nil, err
	}
	socket := SocketPath(c.RuntimeDir)
	transport := &http.Transport{
		DisableKeepAlives: true, ResponseHeaderTimeout: 30 * time.Second,
		DialContext: func(ctx context.Context, _, _ string) (net.Conn, error) {
			return new(net.Dialer).DialContext(ctx, "unix", socket)
		},
	}
	response, err := transport.RoundTrip(request)
	switch {
	case errors.Is(err, unix.ENOENT), errors.Is(err, unix.ECONNREFUSED):
		return nil, fmt.Errorf("%w (nothing listens on %s); start it with systemctl start rdmad", ErrNotRunning, socket)
	case err != nil:
		return nil, fmt.Errorf("ask rdmad at %s: %w", socket, err)
	case response.StatusCode != http.StatusOK:
		defer response.Body.Close()
		reason, _ := io.ReadAll(io.LimitReader(response.Body, maxRequest)) // What was read will do.
		return nil, errors.New(strings.TrimSpace(string(reason)))
	}
	return response, nil
}
