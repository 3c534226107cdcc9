package reset

import (
	"context"
	"encoding/binary"
	"errors"
	"fmt"
	"math/rand/v2"
	"net/netip"
	"os"
	"slices"
	"sync"
	"time"

	"golang.org/x/sys/unix"

	"github.com/apivip/apivip/controlplane/pause"
	"github.com/apivip/apivip/loader"
	"github.com/apivip/apivip/maps"
)

// A guest's socket is out of reach, but its flow has the numbers. The flow is
// stopped first, so they stay true. Then each end gets a RST: the server by way of
// the node's own stack, as the guest's would have come, and the guest straight on
// its link. If either misses that, the kernel answers its next packet with another.
//
// All of it happens in the calling thread's network namespace.

// guests is some guests' flows, and the means to cut them.
type guests struct {
	table *maps.Flows
	flows []maps.Flow
}

// findGuests returns those with a live flow that matches. Close it, error or not.
func (n Node) findGuests(match func(*maps.Flow) bool) (guests, error) {
	if n.Pins == "" {
		return guests{}, nil
	}
	table, err := loader.InspectFlows(n.Pins)
	if errors.Is(err, os.ErrNotExist) {
		return guests{}, nil
	}
	if err != nil {
		return guests{}, err
	}
	flows, err := table.All()
	return guests{table, slices.DeleteFunc(flows, func(f maps.Flow) bool { return f.Rescued || !f.Live() || !match(&f) })}, err
}

func (g guests) close() {
	if g.table != nil {
		g.table.Close()
	}
}

func (t Target) hasFlow(f *maps.Flow) bool { return t.takes(Path{f.Dialled, f.Backend}) }

func (n Node) countGuests(counts Counts) error {
	g, err := n.findGuests(func(*maps.Flow) bool { return true })
	defer g.close()
	for i := range g.flows {
		counts[Path{g.flows[i].Dialled, g.flows[i].Backend}]++
	}
	return err
}

func (n Node) resetGuests(match func(*maps.Flow) bool) (cuts []Cut, err error) {
	g, err := n.findGuests(match)
	defer g.close()
	if len(g.flows) == 0 {
		return nil, err
	}
	// With no means to send, an idle guest learns of it when it next speaks.
	send, err := openSenders()
	defer send.close()
	for i := range g.flows {
		if cut, cutErr := g.cut(&g.flows[i], send); cut {
			cuts = append(cuts, cutOf(&g.flows[i], ByReset))
		} else if cutErr != nil {
			err = cutErr
		}
	}
	return cuts, err
}

func cutOf(flow *maps.Flow, method Method) Cut {
	return Cut{Command: "guest " + flow.Client.Addr().String(), Method: method}
}

func (g guests) cut(flow *maps.Flow, send senders) (bool, error) {
	if there, err := g.table.Evict(flow); !there {
		return false, err
	}
	// Each end expects some number from the last that it acknowledged to the last that was sent to it.
	for _, seq := range slices.Compact([]uint32{flow.FromClient.Next, flow.FromServer.Acked}) {
		send.toServer(segment{from: flow.Client, to: flow.Backend, seq: seq, flags: flagRST})
	}
	// A guest that is still connecting ignores these, and its next SYN goes elsewhere.
	for _, seq := range slices.Compact([]uint32{flow.FromServer.Next, flow.FromClient.Acked}) {
		send.toGuest(flow, segment{from: flow.Dialled, to: flow.Client, seq: seq, flags: flagRST})
	}
	return true, nil
}

// paceGuests is Pace up to its deadline, which ends ctx. Reset then tells of errors.
func (n Node) paceGuests(ctx context.Context, target Target, spread time.Duration) (cuts []Cut) {
	g, _ := n.findGuests(target.hasFlow)
	defer g.close()
	if len(g.flows) == 0 {
		return nil
	}
	send, _ := openSenders()
	defer send.close()
	var (
		all  sync.WaitGroup
		room = make(chan struct{}, maxFollowed)
		mu   sync.Mutex // guards cuts
	)
	for i := range g.flows {
		all.Go(func() {
			flow := &g.flows[i]
			if !pause.For(ctx, rand.N(spread+1)) {
				return
			}
			// In turns, as for sockets. An idle one needs none.
			for quiet := g.follow(ctx, flow, 0); !quiet; {
				if ctx.Err() != nil || !flow.Live() {
					return
				}
				room <- struct{}{}
				quiet = g.follow(ctx, flow, turnLasts)
				<-room
			}
			if cut, _ := g.cut(flow, send); cut {
				mu.Lock()
				defer mu.Unlock()
				cuts = append(cuts, cutOf(flow, WhenQuiet))
			}
		})
	}
	all.Wait()
	return cuts
}

// follow reports whether a quiet moment has come within the time, and returns at it.
func (g guests) follow(ctx context.Context, flow *maps.Flow, within time.Duration) bool {
	var beat rhythm
	for end := time.Now().Add(within); ctx.Err() == nil && flow.Live(); pause.For(ctx, glanceEvery) {
		if there, _ := g.table.Refresh(flow); !there {
			flow.Phase = maps.Closed
		}
		if quiet := flow.Phase == maps.Open && beat.quiet(time.Now(), infoOf(flow)); quiet || time.Now().After(end) {
			return quiet
		}
	}
	return false
}

// infoOf is what the guest's kernel would say of the flow, as far as a rhythm asks.
func infoOf(flow *maps.Flow) *unix.TCPInfo {
	info := &unix.TCPInfo{
		Bytes_sent:     uint64(flow.FromClient.Next),
		Bytes_received: uint64(flow.FromServer.Next),
		Last_data_sent: uint32(flow.FromClient.Silent.Milliseconds()),
		Last_data_recv: uint32(flow.FromServer.Silent.Milliseconds()),
		Unacked:        flow.FromClient.Next - flow.FromServer.Acked,
	}
	if info.Last_ack_recv = info.Last_data_recv; flow.FromClient.Silent < flow.FromServer.Silent && info.Last_ack_recv > 0 {
		info.Last_ack_recv-- // which is how a rhythm tells who spoke last within one millisecond
	}
	return info
}

// senders work from any thread. Each is -1 if it could not be opened.
type senders struct {
	v4, v6 wire
	frames int
}

func openSenders() (senders, error) {
	s := senders{-1, -1, -1}
	if v6, err := openWire(netip.IPv6Unspecified()); err == nil { // a node may have no IPv6
		s.v6 = v6
	}
	v4, err := openWire(netip.IPv4Unspecified())
	if err != nil {
		return s, err
	}
	s.v4 = v4
	if s.frames, err = unix.Socket(unix.AF_PACKET, unix.SOCK_RAW|unix.SOCK_NONBLOCK|unix.SOCK_CLOEXEC, 0); err != nil {
		return s, fmt.Errorf("open a packet socket: %w", err)
	}
	return s, nil
}

func (s senders) close() {
	s.v4.close()
	s.v6.close()
	unix.Close(s.frames)
}

func (s senders) toServer(seg segment) {
	if seg.to.Addr().Is4() {
		s.v4.send(seg)
	} else {
		s.v6.send(seg)
	}
}

func (s senders) toGuest(flow *maps.Flow, seg segment) {
	order, packet, kind := binary.BigEndian, seg.packet(), uint16(unix.ETH_P_IPV6)
	if seg.to.Addr().Is4() { // here no kernel fills in the header
		kind = unix.ETH_P_IP
		order.PutUint16(packet[2:], uint16(len(packet)))
		order.PutUint16(packet[10:], checksum(packet[:len(packet)-tcpHeaderSize]))
	}
	frame := slices.Concat(flow.Framing, order.AppendUint16(nil, kind), packet)
	_ = unix.Sendto(s.frames, frame, 0, &unix.SockaddrLinklayer{Ifindex: flow.Link}) // it may be lost in any case
}
