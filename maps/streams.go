package maps

import (
	"errors"

	"github.com/cilium/ebpf"

	"github.com/apivip/apivip/bpf"
)

// Traffic is what a socket appears to carry: see bpf/streams.h.
type Traffic int

// The kinds of traffic.
const (
	Requests Traffic = iota // it has shown no sign of being a stream
	Waiting                 // it could be a stream, but looks like an HTTP/1.1 client that waits for a response
	Stream                  // an exec, attach or port-forward, or an HTTP/1.1 client that cannot be told from one
)

// A stream takes up to this many turns for its handshake and its upgrade.
const upgradeTurns = 3

// TrafficOf judges the socket with this cookie.
func (m *Maps) TrafficOf(cookie uint64) Traffic {
	var s bpf.ApivipStream
	switch {
	case m.raw.ApivipStreams == nil || m.raw.ApivipStreams.Lookup(cookie, &s) != nil:
		return Requests
	case s.Certain:
		return Stream
	// Python's and curl's pooled connections name their protocol, which most clients of streams do not.
	case s.Early || s.Turns == 0 || s.Alpn && s.Turns > upgradeTurns:
		return Requests
	case s.Answered:
		return Stream
	}
	return Waiting
}

// WatchTraffic has a socket judged whose handshake the hooks did not see. Its next ping shows a stream.
func (m *Maps) WatchTraffic(cookie uint64) {
	if m.raw.ApivipStreams != nil { // it fails if the socket is watched already, or the map is full
		_ = m.raw.ApivipStreams.Update(cookie, bpf.ApivipStream{Early: true, Answered: true}, ebpf.UpdateNoExist)
	}
}

// PruneTraffic forgets the sockets that have closed without the hooks' knowledge.
func (m *Maps) PruneTraffic(open func(cookie uint64) bool) (failure error) {
	if m.raw.ApivipStreams == nil {
		return nil
	}
	err := eachEntry(m.raw.ApivipStreams, func(cookie uint64, _ *bpf.ApivipStream) {
		if !open(cookie) {
			failure = errors.Join(failure, unlessMissing(m.raw.ApivipStreams.Delete(cookie)))
		}
	})
	return wrap("prune the map of streams", errors.Join(err, failure))
}
