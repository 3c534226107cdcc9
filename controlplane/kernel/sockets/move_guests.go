package sockets

import (
	"context"
	"sync"

	"golang.org/x/sys/unix"

	"github.com/apivip/apivip/maps"
)

// moveGuests is Move up to its deadline, which ends ctx. Reset then tells of errors.
func (m *mover) moveGuests(ctx context.Context, target Target) []Cut {
	g, _ := m.node.findGuests(target.hasFlow)
	defer g.close()
	if len(g.flows) == 0 {
		return nil
	}
	send, _ := openSenders()
	defer send.close()
	var closing sync.WaitGroup
	defer closing.Wait()
	return cutEach(g.flows, func(flow *maps.Flow) (made Cut, cut bool) {
		w := m.newWaiter(flow.Backend, func(bool) (activity, error) { return g.read(flow) })
		defer w.stopFollowing()
		if w.wait(ctx) == nil {
			cut, _ = g.cut(flow, send, &closing)
		}
		return cutOf(flow, WhenQuiet), cut
	})
}

// read returns what the guest's kernel would say of the flow, as far as its packets show that.
func (g guests) read(flow *maps.Flow) (activity, error) {
	if there, _ := g.table.Refresh(flow); !there || !flow.Live() {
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
	if info.Last_ack_recv = info.Last_data_recv; flow.FromClient.Silent < flow.FromServer.Silent && info.Last_ack_recv > 0 {
		info.Last_ack_recv-- // so that answered can tell who spoke last within one millisecond
	}
	return activity{TCPInfo: info}, nil
}
