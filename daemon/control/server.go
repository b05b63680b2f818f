package control

import (
	"bufio"
	"cmp"
	"context"
	"encoding/json"
	"errors"
	"iter"
	"net"
	"net/http"
	"slices"
	"strconv"
	"time"

	"rdmad/event"
	"rdmad/eventsrc/qps"
	"rdmad/monitor"
	"rdmad/peer"
	"rdmad/policy"
	"rdmad/remedy/protect"
)

// maxRequest bounds a request's header and its body, in bytes.
const maxRequest = 16 << 10

// A Daemon is what the socket gives access to.
type Daemon interface {
	Status(ctx context.Context) (*monitor.Status, error)
	NodeStatus(ctx context.Context) (*monitor.Status, error)
	Events(ctx context.Context, since time.Time, follow bool, caughtUp func()) iter.Seq2[[]byte, error]
	Incidents(ctx context.Context, since time.Time) iter.Seq2[[]byte, error]
	QPs(ctx context.Context, device uint32) (qps.Snapshot, error)
	Ping(ctx context.Context, request peer.PingRequest, root bool) ([]peer.PingResult, error)
	Protections(device uint32) map[uint32]protect.Protection
	Ack(ctx context.Context, id, reason string) error
	Resolve(ctx context.Context, id, reason string) error
	Forget(ctx context.Context, device string) error
	Suppress(ctx context.Context, h policy.Suppression) (policy.Suppression, error)
	Release(ctx context.Context, id string) error
}

// Serve answers on l, which [Listen] made, until ctx ends.
func Serve(ctx context.Context, l net.Listener, d Daemon) error {
	server := &http.Server{
		Handler:           handler(d),
		ReadHeaderTimeout: 5 * time.Second,
		IdleTimeout:       5 * time.Second,
		MaxHeaderBytes:    maxRequest,
		ConnContext: func(ctx context.Context, c net.Conn) context.Context {
			return context.WithValue(ctx, privilegeKey{}, c.(*conn).privileged)
		},
	}
	defer context.AfterFunc(ctx, func() { _ = server.Close() })()
	if err := server.Serve(l); !errors.Is(err, http.ErrServerClosed) {
		return err
	}
	return nil
}

type privilegeKey struct{}

func privileged(r *http.Request) bool { return r.Context().Value(privilegeKey{}) == true }

func handler(d Daemon) http.Handler {
	mux := http.NewServeMux()
	mux.HandleFunc("GET /v1/status", serveStatus(d))
	mux.HandleFunc("GET /v1/events", func(w http.ResponseWriter, r *http.Request) {
		serveHistory(w, r, redactEventJSON, func(since time.Time, flush func()) iter.Seq2[[]byte, error] {
			return d.Events(r.Context(), since, r.URL.Query().Has("follow"), flush)
		})
	})
	mux.HandleFunc("GET /v1/incidents", func(w http.ResponseWriter, r *http.Request) {
		serveHistory(w, r, redactIncidentJSON, func(since time.Time, _ func()) iter.Seq2[[]byte, error] {
			return d.Incidents(r.Context(), since)
		})
	})
	mux.HandleFunc("GET /v1/qps/{device}", func(w http.ResponseWriter, r *http.Request) {
		var snapshot qps.Snapshot
		device, err := strconv.ParseUint(r.PathValue("device"), 10, 32)
		if err == nil {
			snapshot, err = d.QPs(r.Context(), uint32(device))
		}
		answer(w, snapshot, err)
	})
	mux.HandleFunc("GET /v1/protections/{device}", serveProtections(d))
	mux.HandleFunc("POST /v1/ping", servePing(d))
	mux.HandleFunc("POST /v1/hold", command(d.Suppress))
	for verb, carryOut := range map[Verb]func(ctx context.Context, target, reason string) error{
		Ack:     d.Ack,
		Resolve: d.Resolve,
		Forget:  func(ctx context.Context, device, _ string) error { return d.Forget(ctx, device) },
		Release: func(ctx context.Context, id, _ string) error { return d.Release(ctx, id) },
	} {
		mux.HandleFunc("POST /v1/"+string(verb), command(func(ctx context.Context, args arguments) (arguments, error) {
			return args, carryOut(ctx, args.Target, args.Reason)
		}))
	}
	return mux
}

func serveStatus(d Daemon) http.HandlerFunc {
	return func(w http.ResponseWriter, r *http.Request) {
		read := d.Status
		if r.URL.Query().Has("node") {
			read = d.NodeStatus
		}
		status, err := read(r.Context())
		if err == nil && !privileged(r) {
			status.Incidents = slices.Clone(status.Incidents)
			for i := range status.Incidents {
				redactIncident(&status.Incidents[i])
			}
		}
		answer(w, status, err)
	}
}

// A history yields the JSON of its records since a time. It calls flush before it waits for more.
type history func(since time.Time, flush func()) iter.Seq2[[]byte, error]

// serveHistory answers with what read yields, one JSON value to a line.
func serveHistory(w http.ResponseWriter, r *http.Request, redact func([]byte) ([]byte, error), read history) {
	since, err := time.Parse(time.RFC3339Nano, r.URL.Query().Get("since"))
	if err != nil {
		http.Error(w, "since: "+err.Error(), http.StatusBadRequest)
		return
	}
	w.Header().Set("Trailer", errorTrailer)
	out := bufio.NewWriterSize(w, streamBuffer)
	// A flush fails only once the caller has gone, and that ends the request's context.
	flush := func() { _ = cmp.Or(out.Flush(), http.NewResponseController(w).Flush()) }
	defer flush()
	root := privileged(r)
	for text, err := range read(since, flush) {
		if err == nil && !root {
			text, err = redact(text)
		}
		if err == nil {
			_, _ = out.Write(text) // The next write repeats its error.
			err = out.WriteByte('\n')
		}
		if err != nil {
			w.Header().Set(errorTrailer, event.Printable(err.Error()))
			return
		}
	}
}

// command answers a request that changes something.
func command[T any](carryOut func(context.Context, T) (T, error)) http.HandlerFunc {
	return func(w http.ResponseWriter, r *http.Request) {
		if !privileged(r) {
			http.Error(w, "only root may do that", http.StatusForbidden)
			return
		}
		var request T
		err := json.NewDecoder(http.MaxBytesReader(w, r.Body, maxRequest)).Decode(&request)
		if err == nil {
			request, err = carryOut(r.Context(), request)
		}
		answer(w, request, err)
	}
}

func answer[T any](w http.ResponseWriter, value T, err error) {
	if err != nil {
		http.Error(w, err.Error(), http.StatusBadRequest)
		return
	}
	_ = json.NewEncoder(w).Encode(value) // The caller has gone.
}
