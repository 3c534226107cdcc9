package sockets

import (
	"slices"

	"github.com/apivip/apivip/controlplane/kernel/sockdiag"
	"github.com/apivip/apivip/maps"
)

// An nsHandle is a handle on one network namespace. Its descriptors work from any
// thread, so no thread has to stay there, and all namespaces can be cut at the same time.
type nsHandle struct {
	maps   *maps.Maps
	diag   *sockdiag.Client
	raw    rawIP
	filter *dropFilter // shared by all namespaces
}

// cutSockets runs cut, all at once, for each namespace that has sockets that match.
func (n Node) cutSockets(match matcher, cut cutFunc) ([]Cut, error) {
	var cutting tasks[Cut]
	filter := &dropFilter{node: n}
	defer filter.close()
	findErr := n.findEach(match, func(sockets []*socket) error {
		d, err := sockdiag.Open()
		if err != nil {
			return err
		}
		// The Tracker's sockets may have been found long ago.
		sockets = slices.DeleteFunc(sockets, func(s *socket) bool { return !s.indexed && s.hasClosed(d) })
		if len(sockets) == 0 {
			d.Close()
			return nil
		}
		raw, sendErr := openRawIP()
		ns := &nsHandle{maps: n.Maps, diag: d, raw: raw, filter: filter}
		findAgain := func(conns []conn) ([]conn, error) {
			sockets, err := n.findAgain(d, match, socketsOf(conns))
			return ns.conns(sockets), err
		}
		cutting.start(func() ([]Cut, error) {
			defer d.Close()
			defer raw.close()
			return cut(batch{conns: ns.conns(sockets), sendErr: sendErr, findAgain: findAgain})
		})
		return nil
	})
	cuts, err := cutting.wait()
	return cuts, joinErrors(findErr, err)
}

func (ns *nsHandle) conns(sockets []*socket) (conns []conn) {
	for i := range sockets {
		conns = append(conns, &socketConn{socket: sockets[i], ns: ns})
	}
	return conns
}

func socketsOf(conns []conn) (sockets []*socket) {
	for _, c := range conns {
		sockets = append(sockets, c.(*socketConn).socket)
	}
	return sockets
}

// socketConn is the conn for a socket on this node.
type socketConn struct {
	*socket
	ns   *nsHandle
	held bool // by the drop filter
	// resetAfter is one more than the bytes that had been sent, and all acknowledged, when the server was sent a RST.
	resetAfter uint64
}

func (c *socketConn) about() details {
	return details{id: c.Cookie(), pid: c.tag.PID, command: c.tag.Command, backend: c.tag.Backend, multipath: c.tag.Multipath}
}

func (c *socketConn) read() (activity, error) {
	err := c.ns.diag.Refresh(&c.Socket)
	return activity{c.Info, c.Unread}, err
}

func (c *socketConn) stage() stage {
	switch {
	case c.Connecting():
		return connecting
	case c.Established():
		return established
	case c.Closed():
		return clientClosed
	}
	return finished
}

func (c *socketConn) traffic() maps.Traffic { return c.ns.maps.TrafficOf(c.Cookie()) }

func (c *socketConn) prepare() { c.ns.filter.attach() }

// hold never fails, because a socket that is not held can still be cut with a RST.
func (c *socketConn) hold() error {
	c.held = c.ns.filter.attach() && c.ns.filter.Hold(c.Cookie()) == nil
	return nil
}

func (c *socketConn) release() { c.held = c.held && c.ns.filter.Release(c.Cookie()) != nil }

// takesFIN is true only for a client of the apiserver, which can tell a cut response by TLS and
// HTTP. Other pools may speak any protocol. Unless the socket is held, the server's RST would follow the FIN.
func (c *socketConn) takesFIN() bool { return c.held && c.tag.Pool == 0 }

func (c *socketConn) acknowledged() uint32 { return c.tag.SendBase + uint32(c.Info.Bytes_acked) }

func (c *socketConn) expected() uint32 { return c.tag.ReceiveBase + uint32(c.Info.Bytes_received) }

func (c *socketConn) finishClient() {
	c.toClient(c.ns.raw, segment{seq: c.expected(), ack: c.acknowledged(), flags: flagFIN | flagACK})
}

func (c *socketConn) resetClient() {
	seq := c.expected()
	if c.Connecting() {
		// A RST now would read as a refusal, which client-go does not retry. So
		// the handshake is finished first.
		c.ns.raw.send(segment{from: c.Remote, to: c.Local, seq: 0, ack: c.tag.SendBase + 1, flags: flagSYN | flagACK})
		seq = 1
	}
	c.toClient(c.ns.raw, segment{seq: seq, flags: flagRST})
}

func (c *socketConn) resetServer() {
	if c.resetAfter == c.Info.Bytes_sent+1 {
		return // the last RST had the right number
	}
	if c.Established() && c.Info.Unacked == 0 {
		c.resetAfter = c.Info.Bytes_sent + 1
	}
	// The server expects some number from the last that it acknowledged to the
	// last that the client sent, and nearly always one of those two.
	sent := c.tag.SendBase + 1 + uint32(c.Info.Bytes_sent-c.Info.Bytes_retrans)
	for _, seq := range slices.Compact([]uint32{sent, c.acknowledged()}) {
		c.ns.raw.send(segment{from: c.Local, to: c.Remote, seq: seq, flags: flagRST})
	}
}

func (c *socketConn) destroy() error { return c.ns.diag.Destroy(&c.Socket) }
