package receiver

import (
	"bytes"
	"cmp"
	"context"
	"crypto/tls"
	"encoding/base64"
	"encoding/json"
	"errors"
	"fmt"
	"io"
	"maps"
	"net/http"
	"net/url"
	"slices"
	"strconv"
	"strings"
	"time"

	"rdmad/event"
	"rdmad/internal/prose"
)

const (
	// Of an answer, only maxHeader and maxBody bytes are read, and the body gets
	// only bodyTimeout, since the status has said all that matters.
	maxHeader   = 64 << 10
	maxBody     = 4 << 10
	bodyTimeout = time.Second
	// maxQuote bounds the receiver's text in an answer or an error, in bytes.
	maxQuote      = 300
	maxRetryAfter = time.Hour
)

// An Endpoint is an address to post to.
type Endpoint struct {
	URL     *url.URL
	Header  http.Header
	Timeout time.Duration
	// Transport is that of [NewTransport], outside tests.
	Transport http.RoundTripper
	// Secrets are kept out of answers and errors, as are the URL and the headers.
	Secrets []string
}

// NewTransport returns a transport that honours HTTPS_PROXY, and holds nothing
// while there are no alerts.
func NewTransport(config *tls.Config) http.RoundTripper {
	return &http.Transport{
		Proxy:                  http.ProxyFromEnvironment,
		TLSClientConfig:        config,
		TLSHandshakeTimeout:    time.Minute,
		IdleConnTimeout:        30 * time.Second,
		MaxResponseHeaderBytes: maxHeader,
		DisableCompression:     true,
	}
}

// postJSON posts a value.
func (e *Endpoint) postJSON(ctx context.Context, value any) (Answer, error) {
	body, err := json.Marshal(value)
	if err != nil {
		return Answer{}, rejected(err)
	}
	return e.post(ctx, body, nil)
}

func (e *Endpoint) post(ctx context.Context, body []byte, header http.Header) (Answer, error) {
	ctx, cancel := context.WithTimeoutCause(ctx, e.Timeout, fmt.Errorf("no answer within %s", e.Timeout))
	defer cancel()
	request, err := http.NewRequestWithContext(ctx, http.MethodPost, e.URL.String(), bytes.NewReader(body))
	if err != nil {
		return Answer{}, e.unreachable(err)
	}
	request.Header = http.Header{"Content-Type": {"application/json"}, "User-Agent": {"rdmad"}}
	maps.Copy(request.Header, e.Header)
	maps.Copy(request.Header, header)
	request.Host = cmp.Or(e.Header.Get("Host"), request.Host)

	// A redirect would take the headers elsewhere, or turn the post into a get.
	client := http.Client{Transport: e.Transport, CheckRedirect: func(*http.Request, []*http.Request) error {
		return http.ErrUseLastResponse
	}}
	response, err := client.Do(request)
	if err != nil {
		return Answer{}, e.unreachable(err)
	}
	defer response.Body.Close()
	defer time.AfterFunc(bodyTimeout, cancel).Stop()
	text, _ := io.ReadAll(io.LimitReader(response.Body, maxBody)) // What came is enough.
	answer := Answer{Status: response.StatusCode, Body: e.quote(string(bytes.TrimSpace(text)))}
	answer.date, _ = http.ParseTime(response.Header.Get("Date")) // It is optional.
	return answer, classify(answer, response.Header.Get("Retry-After"))
}

func (e *Endpoint) unreachable(err error) *Failure {
	if wrapper, ok := errors.AsType[*url.Error](err); ok {
		err = wrapper.Err
	}
	return &Failure{Class: Unavailable, Reason: e.quote(err.Error())}
}

// classify is the one place that decides what a status means.
func classify(answer Answer, retryAfter string) error {
	reason := fmt.Sprintf("HTTP %d %s", answer.Status, http.StatusText(answer.Status))
	failure := &Failure{Reason: strings.TrimSpace(reason)}
	switch status := answer.Status; {
	case status/100 == 2:
		return nil
	case status/100 == 3:
		failure.Class = Refused
		failure.Reason += " (redirects are not followed; set url to the final address)"
	case status == http.StatusBadRequest, status == http.StatusRequestEntityTooLarge,
		status == http.StatusConflict, status == http.StatusUnprocessableEntity:
		failure.Class = Rejected
	case status == http.StatusGone:
		failure.Class = Gone
	case status == http.StatusTooManyRequests:
		failure.Class = Throttled
	case status/100 == 4 && status != http.StatusRequestTimeout:
		failure.Class = Refused
	}
	if answer.Body != "" {
		failure.Reason += ": " + answer.Body
	}
	if seconds, err := strconv.ParseUint(retryAfter, 10, 32); err == nil {
		failure.RetryAfter = time.Duration(seconds) * time.Second
	} else if date, err := http.ParseTime(retryAfter); err == nil {
		// The date is by the receiver's clock, which ours may be far from.
		failure.RetryAfter = date.Sub(cmp.Or(answer.date, time.Now()))
	}
	failure.RetryAfter = max(0, min(failure.RetryAfter, maxRetryAfter))
	return failure
}

// quote makes text from the network or the receiver fit to show. Either may echo
// any part of the request.
func (e *Endpoint) quote(text string) string {
	// Shorter pieces are words such as "api", whose loss would garble the text.
	const minSecret = 6
	password, _ := e.URL.User.Password()
	user := e.URL.User.Username()
	secrets := slices.Concat(
		e.Secrets,
		[]string{e.URL.String(), e.URL.RequestURI(), e.URL.Path, e.URL.Hostname()},
		[]string{user, password, base64.StdEncoding.EncodeToString([]byte(user + ":" + password))},
		strings.Split(e.URL.Path, "/"),
		strings.Split(e.URL.RawQuery, "&"),
	)
	for _, values := range e.URL.Query() {
		secrets = append(secrets, values...)
	}
	for _, values := range e.Header {
		secrets = append(secrets, strings.Fields(strings.Join(values, " "))...)
	}
	slices.SortFunc(secrets, func(a, b string) int { return len(b) - len(a) })
	for _, secret := range secrets {
		if len(secret) >= minSecret {
			text = strings.ReplaceAll(text, secret, "<secret>")
		}
	}
	return prose.Clip(event.Printable(text), maxQuote)
}
