package sockets

import (
	"cmp"
	"errors"
	"os"
	"slices"
	"time"

	"golang.org/x/sys/unix"

	"github.com/apivip/apivip/loader"
	"github.com/apivip/apivip/maps"
)

// A guest's socket is out of reach, but its flow has the sequence numbers. The flow is stopped
// first, so that they stay true. Segments for the server go through the node's own stack, as the
// guest's would have. Segments for the guest go straight onto its link. If either end misses
// its RST, the kernel answers its next packet with another.

// withGuests runs f on the live flows that match, if there are any.
func (n Node) withGuests(match func(*maps.Flow) bool, f func(*maps.Flows, []maps.Flow) error) error {
	if n.Pins == "" || match == nil {
		return nil
	}
	table, err := loader.InspectFlows(n.Pins)
	if errors.Is(err, os.ErrNotExist) {
		return nil
	}
	if err != nil {
		return err
	}
	defer table.Close()
	flows, err := table.All()
	flows = slices.DeleteFunc(flows, func(f maps.Flow) bool { return f.Rescued || !f.Live() || !match(&f) })
	if len(flows) == 0 {
		return err
	}
	return f(table, flows)
}

func (n Node) countGuests(counts Counts) error {
	return n.withGuests(func(*maps.Flow) bool { return true }, func(_ *maps.Flows, flows []maps.Flow) error {
		for i := range flows {
			counts[Path{flows[i].Dialled, flows[i].Backend}]++
		}
		return nil
	})
}

// cutGuests runs cut on the flows that match. It sends from the calling thread's network namespace.
func (n Node) cutGuests(match func(*maps.Flow) bool, cut cutFunc) (cuts []Cut, err error) {
	err = n.withGuests(match, func(table *maps.Flows, flows []maps.Flow) (err error) {
		// If nothing can be sent, the flows are still stopped, and an idle guest learns of that when it next sends.
		raw, rawErr := openRawIP()
		defer raw.close()
		frames, framesErr := openRaw(unix.AF_PACKET, 0)
		defer unix.Close(frames)
		var vips []*maps.VIP
		if n.Maps != nil {
			vips, _ = n.Maps.VIPs() // without them, every guest gets a RST
		}
		var conns []conn
		for i := range flows {
			flow := &flows[i]
			toAPIServer := slices.ContainsFunc(vips, func(vip *maps.VIP) bool { return vip.Pool == 0 && vip.Address == flow.Dialled })
			conns = append(conns, &guestConn{id: uint64(i), flow: flow, table: table, raw: raw, frames: frames, toAPIServer: toAPIServer})
		}
		cuts, err = cut(batch{conns: conns})
		return errors.Join(rawErr, framesErr, err)
	})
	return cuts, err
}

// guestConn is the conn for a guest's flow. A stopped flow shows nothing more of the
// guest's socket, so each segment is taken to have had its effect.
type guestConn struct {
	id          uint64
	flow        *maps.Flow
	table       *maps.Flows
	raw         rawIP
	frames      int // a packet socket
	toAPIServer bool

	stopped, gentle  bool // set by hold
	sentFIN, sentRST bool // to the guest
}

func (c *guestConn) about() details {
	return details{id: c.id, command: "guest " + c.flow.Client.Addr().String(), backend: c.flow.Backend}
}

// read returns what the guest's kernel would say of the connection, as far as its packets show that.
func (c *guestConn) read() (activity, error) {
	switch {
	case c.sentRST:
		return activity{}, errGone
	case c.stopped:
		return activity{}, nil
	}
	flow := c.flow
	there, _ := c.table.Refresh(flow)
	if !there || !flow.Live() {
		return activity{}, errGone
	}
	if flow.Phase != maps.Open {
		return activity{TCPInfo: unix.TCPInfo{Unacked: 1}}, nil // its SYN
	}
	info := unix.TCPInfo{
		Bytes_sent:     uint64(flow.FromClient.Next),
		Bytes_received: uint64(flow.FromServer.Next),
		Last_data_sent: uint32(flow.FromClient.Silent.Milliseconds()),
		Last_data_recv: uint32(flow.FromServer.Silent.Milliseconds()),
		Unacked:        flow.FromClient.Next - flow.FromServer.Acked,
	}
	info.Last_ack_recv = info.Last_data_recv
	if flow.FromClient.Silent < flow.FromServer.Silent && info.Last_ack_recv > 0 {
		info.Last_ack_recv-- // so that answered can tell who sent last within one millisecond
	}
	return activity{TCPInfo: info}, nil
}

// stage is never connecting, because a flow can be stopped during its handshake. The
// guest then ignores the RST, and its next SYN goes to another backend.
func (c *guestConn) stage() stage {
	if c.sentFIN {
		return finished
	}
	return established
}

// traffic knows of no stream, because the packet path does not read what a guest sends.
func (c *guestConn) traffic() maps.Traffic { return maps.Requests }

func (c *guestConn) prepare() {}

func (c *guestConn) hold() error {
	var timeToClose time.Duration // until the kernel begins to answer the guest with RSTs
	c.gentle = c.toAPIServer && c.flow.Phase == maps.Open
	if c.gentle {
		timeToClose = closeWithin
	}
	there, err := c.table.Stop(c.flow, timeToClose)
	if !there {
		return cmp.Or(err, errGone)
	}
	c.stopped = true
	return nil
}

// release is never needed, because a cut of a stopped flow cannot miss.
func (c *guestConn) release() {}

func (c *guestConn) takesFIN() bool { return c.stopped && c.gentle }

func (c *guestConn) finishClient() {
	c.toGuest(flagFIN | flagACK)
	c.sentFIN = true
}

func (c *guestConn) resetClient() {
	c.toGuest(flagRST) // Linux accepts a RST with the sequence number of a FIN that it has had
	c.sentRST = true
}

// Each end expects some number from the last that it acknowledged to the last that was sent to it.
func (c *guestConn) toGuest(flags byte) {
	flow := c.flow
	for _, seq := range slices.Compact([]uint32{flow.FromServer.Next, flow.FromClient.Acked}) {
		seg := segment{from: flow.Dialled, to: flow.Client, seq: seq, ack: flow.FromServer.Acked, flags: flags}
		_ = unix.Sendto(c.frames, seg.frame(flow.Framing), 0, &unix.SockaddrLinklayer{Ifindex: flow.Link}) // it may be lost in any case
	}
}

func (c *guestConn) resetServer() {
	flow := c.flow
	for _, seq := range slices.Compact([]uint32{flow.FromClient.Next, flow.FromServer.Acked}) {
		c.raw.send(segment{from: flow.Client, to: flow.Backend, seq: seq, flags: flagRST})
	}
}

func (c *guestConn) destroy() error { return errors.ErrUnsupported }
