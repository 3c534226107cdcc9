package sockets

import (
	"context"
	"math/rand/v2"
	"sync"
	"time"

	"golang.org/x/sys/unix"

	"github.com/apivip/apivip/maps"
)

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
			if !sleep(ctx, rand.N(spread+1)) {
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
			if cut, _ := g.cut(flow, send, &all); cut {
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
	var pattern trafficPattern
	for end := time.Now().Add(within); ctx.Err() == nil && flow.Live(); sleep(ctx, sampleEvery) {
		if there, _ := g.table.Refresh(flow); !there {
			flow.Phase = maps.Closed
		}
		if quiet := flow.Phase == maps.Open && pattern.quiet(time.Now(), infoOf(flow)); quiet || time.Now().After(end) {
			return quiet
		}
	}
	return false
}

// infoOf is what the guest's kernel would say of the flow, in the fields that trafficPattern reads.
func infoOf(flow *maps.Flow) *unix.TCPInfo {
	info := &unix.TCPInfo{
		Bytes_sent:     uint64(flow.FromClient.Next),
		Bytes_received: uint64(flow.FromServer.Next),
		Last_data_sent: uint32(flow.FromClient.Silent.Milliseconds()),
		Last_data_recv: uint32(flow.FromServer.Silent.Milliseconds()),
		Unacked:        flow.FromClient.Next - flow.FromServer.Acked,
	}
	if info.Last_ack_recv = info.Last_data_recv; flow.FromClient.Silent < flow.FromServer.Silent && info.Last_ack_recv > 0 {
		info.Last_ack_recv-- // so that answered can tell who spoke last within one millisecond
	}
	return info
}
