package reset

import (
	"errors"
	"fmt"
	"io"
	"net/netip"
	"slices"
	"sync"
	"time"

	"github.com/vishvananda/netlink/nl"
	"golang.org/x/sys/unix"

	"github.com/apivip/apivip/loader"
	"github.com/apivip/apivip/maps"
)

// How a connection is cut decides what its client does next. After SOCK_DESTROY
// it reads ECONNABORTED, and every informer lists again. After a RST it reads
// ECONNRESET, and they all resume. So we send what the server would have sent:
//
//  1. a RST to the server, which frees its end and stops its data;
//  2. after a pause for that data to land, a RST to the client, which the kernel
//     takes only with the very sequence number that it expects next;
//  3. a look at what is left. That is too busy for us to know its numbers, so a
//     filter now holds it still, and it gets the same again.
//
// A socket that outlasts all rounds, behind a firewall perhaps, is destroyed.
const (
	rounds     = 5
	firstPause = 5 * time.Millisecond // and doubled in each round
)

// Method is how a socket was dealt with.
type Method string

// The methods.
const (
	ByReset   Method = "reset"
	WhenQuiet Method = "quiet" // reset, at a moment with no request outstanding
	Destroyed Method = "destroyed"
	// An MPTCP client hangs when its only subflow is reset, so that is left alone.
	SkippedMultipath Method = "skipped_mptcp"
	Survived         Method = "survived"
)

// Cut is one socket that an eviction came to.
type Cut struct {
	PID     int
	Command string
	Method  Method
}

// Target is the connections that reached a backend through a VIP.
type Target struct {
	Backend netip.AddrPort
	Spare   []netip.AddrPort // but for these VIPs: another pool may have the same backend

	rescuedFrom netip.AddrPort // if valid, only those
}

// has goes by the tag, as a rescued socket still believes in its first backend.
func (t Target) has(s *socket) bool {
	return t.takes(Path{s.tag.VIP, s.tag.Backend}) && (!t.rescuedFrom.IsValid() || s.remote == t.rescuedFrom)
}

func (t Target) takes(path Path) bool {
	return path.Backend == t.Backend && !slices.Contains(t.Spare, path.VIP)
}

// Reset cuts those connections, and no other. With an error it still returns what it did.
func (n Node) Reset(target Target) (cuts []Cut, err error) {
	var sockets sync.WaitGroup
	sockets.Go(func() { cuts, err = n.resetSockets(target) })
	guests, guestsErr := n.resetGuests(target.hasFlow)
	sockets.Wait()
	if guestsErr != nil { // which must not pass for ErrHidden, as that is never tried again
		err = guestsErr
	}
	return append(cuts, guests...), err
}

func (n Node) resetSockets(target Target) ([]Cut, error) {
	var (
		mu   sync.Mutex // guards cuts
		cuts []Cut
	)
	var filter io.Closer
	hush := sync.OnceFunc(func() {
		filter, _ = loader.Hush(n.Maps, n.Cgroup, target.Backend) // without it, the rounds may still succeed
	})
	err := n.everywhere(func() error {
		s := sweep{maps: n.Maps, target: target, hush: hush, cuts: map[[2]uint32]Cut{}}
		err := s.run()
		mu.Lock()
		defer mu.Unlock()
		for _, cut := range s.cuts {
			cuts = append(cuts, cut)
		}
		return err
	})
	if filter != nil {
		filter.Close()
	}
	return cuts, err
}

// sweep is an eviction's work in the calling thread's namespace.
type sweep struct {
	maps   *maps.Maps
	target Target
	hush   func()
	cuts   map[[2]uint32]Cut // by socket cookie
}

func (s *sweep) run() error {
	left, err := s.look()
	if err != nil || len(left) == 0 {
		return err
	}
	wire, err := openWire(s.target.Backend.Addr())
	if err != nil {
		return errors.Join(err, s.destroy(left))
	}
	defer wire.close()

	for round := range rounds {
		for i := range left {
			left[i].resetServer(wire)
		}
		time.Sleep(firstPause << round)
		if left, err = s.look(); err != nil {
			return err
		}
		for i := range left {
			left[i].resetServer(wire) // the last chance, if the first one missed
			left[i].resetClient(wire)
		}
		if left, err = s.look(); err != nil || len(left) == 0 {
			return err
		}
		s.hush()
	}
	return s.destroy(left)
}

// look returns the sockets that are still to be cut, as they stand now.
func (s *sweep) look() ([]socket, error) {
	sockets, err := taggedSockets(s.maps)
	return slices.DeleteFunc(sockets, func(socket socket) bool {
		if !s.target.has(&socket) {
			return true
		}
		if socket.tag.Multipath {
			s.note(&socket, SkippedMultipath)
			return true
		}
		s.note(&socket, ByReset)
		return false
	}), err
}

func (s *sweep) note(socket *socket, method Method) {
	s.cuts[socket.ID.Cookie] = Cut{PID: socket.tag.PID, Command: socket.tag.Command, Method: method}
}

func (s *sweep) destroy(sockets []socket) error {
	var failure error
	for i := range sockets {
		socket := &sockets[i]
		request := newRequest(nl.SOCK_DESTROY, unix.NLM_F_ACK, diagRequest{Family: socket.Family, Protocol: unix.IPPROTO_TCP, ID: socket.ID})
		switch _, err := request.Execute(unix.NETLINK_SOCK_DIAG, 0); {
		case err == nil:
			s.note(socket, Destroyed)
		case !errors.Is(err, unix.ENOENT) && !errors.Is(err, unix.ESTALE): // or it has just gone
			s.note(socket, Survived)
			failure = fmt.Errorf("a socket ignores resets, and SOCK_DESTROY fails: %w", err)
		}
	}
	return failure
}

func (s *socket) resetServer(w wire) {
	// The server expects some number from the last that it acknowledged to the
	// last that we sent, and nearly always one of the two.
	acknowledged := s.tag.SendBase + uint32(s.info.Bytes_acked)
	sent := s.tag.SendBase + 1 + uint32(s.info.Bytes_sent-s.info.Bytes_retrans)
	for _, seq := range slices.Compact([]uint32{sent, acknowledged}) {
		w.send(segment{from: s.local, to: s.remote, seq: seq, flags: flagRST})
	}
}

func (s *socket) resetClient(w wire) {
	seq := s.tag.ReceiveBase + uint32(s.info.Bytes_received)
	if s.State == unix.BPF_TCP_SYN_SENT {
		// A RST now would read as a refusal, which client-go does not retry. So
		// the handshake is finished first.
		w.send(segment{from: s.remote, to: s.local, seq: 0, ack: s.tag.SendBase + 1, flags: flagSYN | flagACK})
		seq = 1
	}
	from := s.remote
	if s.tag.Backend.Addr() == s.local.Addr() {
		// If it was rescued to this very node, conntrack has seen its replies under this name.
		from = s.tag.Backend
	}
	w.send(segment{from: from, to: s.local, seq: seq, flags: flagRST})
}
