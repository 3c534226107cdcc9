package client

import (
	"bytes"
	"fmt"
	"io"
	"net/http"
)

// The most bytes of one response, or of one event of a watch. The commands list all Nodes or Machines.
const (
	agentResponseLimit   = 16 << 20
	commandResponseLimit = 128 << 20
)

// LimitError says that something from the cluster was refused for its size or number.
type LimitError struct {
	What  string
	Limit int
	Unit  string
}

func (e LimitError) Error() string {
	return fmt.Sprintf("%s is past the limit of %d %s", e.What, e.Limit, e.Unit)
}

// roundTripper is a function that serves as an http.RoundTripper.
type roundTripper func(*http.Request) (*http.Response, error)

func (f roundTripper) RoundTrip(request *http.Request) (*http.Response, error) { return f(request) }

// limitResponses refuses responses of more than limit bytes.
func limitResponses(next http.RoundTripper, limit int) roundTripper {
	return func(request *http.Request) (*http.Response, error) {
		response, err := next.RoundTrip(request)
		if err == nil {
			response.Body = &limitedBody{ReadCloser: response.Body, limit: limit, isWatch: request.URL.Query().Has("watch")}
		}
		return response, err
	}
}

type limitedBody struct {
	io.ReadCloser
	limit, read int
	// A watch has no end, so its count starts again at each newline, which ends an event
	// in JSON. In protobuf, client-go itself refuses an event of more than 16 MiB.
	isWatch bool
}

func (b *limitedBody) Read(p []byte) (int, error) {
	n, err := b.ReadCloser.Read(p[:min(len(p), b.limit-b.read+1)])
	b.read += n
	if b.isWatch {
		if i := bytes.LastIndexByte(p[:n], '\n'); i >= 0 {
			b.read = n - i
		}
	}
	if b.read > b.limit {
		return 0, LimitError{What: "the apiserver's response", Limit: b.limit, Unit: "bytes"}
	}
	return n, err
}
