package fakeapi

import (
	"crypto/tls"
	"fmt"
	"io"
	"log"
	"net"
	"net/http"
	"net/http/httptest"
	"net/netip"
	"strings"
	"sync/atomic"
	"testing"
)

// Protocol is what a server speaks.
type Protocol string

// The protocols.
const (
	HTTP1 Protocol = "http/1.1"
	HTTP2 Protocol = "h2"
)

// EachProtocol runs a test for each protocol, in parallel.
func EachProtocol(t *testing.T, test func(*testing.T, Protocol)) {
	for _, protocol := range []Protocol{HTTP1, HTTP2} {
		t.Run(string(protocol), func(t *testing.T) {
			t.Parallel()
			test(t, protocol)
		})
	}
}

// Server is a TLS server on loopback, which lasts as long as its test.
type Server struct {
	*httptest.Server
	Address netip.AddrPort
	// Counts of connections.
	Accepted, Open atomic.Int32

	settings atomic.Pointer[tls.Config] // nil until Show
}

// Serve starts a server that shows this certificate, and asks for the client's.
func Serve(t testing.TB, protocol Protocol, certificate tls.Certificate, handler http.HandlerFunc) *Server {
	s := &Server{Server: httptest.NewUnstartedServer(handler)}
	s.Address = netip.MustParseAddrPort(s.Listener.Addr().String())
	s.EnableHTTP2 = protocol == HTTP2
	s.TLS = &tls.Config{Certificates: []tls.Certificate{certificate}, ClientAuth: tls.RequestClientCert}
	s.TLS.GetConfigForClient = func(*tls.ClientHelloInfo) (*tls.Config, error) { return s.settings.Load(), nil }
	s.Config.ErrorLog = log.New(io.Discard, "", 0)
	s.Config.ConnState = func(_ net.Conn, state http.ConnState) {
		switch state {
		case http.StateNew:
			s.Accepted.Add(1)
			s.Open.Add(1)
		case http.StateClosed:
			s.Open.Add(-1)
		}
	}
	s.StartTLS()
	t.Cleanup(s.Exit)
	return s
}

// Show changes the certificate for new connections.
func (s *Server) Show(certificate tls.Certificate) {
	settings := s.TLS.Clone()
	settings.Certificates = []tls.Certificate{certificate}
	s.settings.Store(settings)
}

// Exit closes the port and every connection, as a process does that dies.
func (s *Server) Exit() {
	s.Listener.Close()
	s.CloseClientConnections()
	s.Close()
}

// List returns the JSON of a list, at resourceVersion 7.
func List(apiVersion, kind string, items ...string) string {
	return fmt.Sprintf(`{"apiVersion": %q, "kind": "%sList", "metadata": {"resourceVersion": "7"}, "items": [%s]}`,
		apiVersion, kind, strings.Join(items, ","))
}

// Event returns the JSON of a watch event.
func Event(kind, object string) string {
	return fmt.Sprintf(`{"type": %q, "object": %s}`, kind, object)
}

// Status returns the JSON of a failure.
func Status(code int, message string) string {
	return fmt.Sprintf(`{"apiVersion": "v1", "kind": "Status", "status": "Failure", "code": %d, "message": %q}`, code, message)
}

// Answer writes JSON.
func Answer(w http.ResponseWriter, code int, body string) {
	w.Header().Set("Content-Type", "application/json")
	w.WriteHeader(code)
	fmt.Fprint(w, body)
}

// Collection answers a list with list, and a watch with what comes on events.
func Collection(list string, events <-chan string) http.HandlerFunc {
	return func(w http.ResponseWriter, r *http.Request) {
		if !r.URL.Query().Has("watch") {
			Answer(w, http.StatusOK, list)
			return
		}
		Answer(w, http.StatusOK, "")
		for http.NewResponseController(w).Flush() == nil {
			select {
			case event := <-events:
				fmt.Fprintln(w, event)
			case <-r.Context().Done():
				return
			}
		}
	}
}
