package sockets

import (
	"errors"
	"net/netip"
	"os"
	"slices"
	"sync"
	"time"

	"github.com/apivip/apivip/loader"
	"github.com/apivip/apivip/maps"
)

// A guest's socket is out of reach, but its flow has the numbers. The flow is
// stopped first, so they stay true. The server gets a RST, by way of the node's own
// stack, as the guest's would have come. The guest gets what a socket would (see
// reset.go), straight on its link. If either end misses its RST, the kernel answers
// its next packet with another.
//
// All of it happens in the calling thread's network namespace.

// guests is some guests' flows, and the means to cut them.
type guests struct {
	table  *maps.Flows
	flows  []maps.Flow
	framed []netip.AddrPort // the VIPs that lead to the apiserver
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
	g := guests{table: table, flows: slices.DeleteFunc(flows, func(f maps.Flow) bool { return f.Rescued || !f.Live() || !match(&f) })}
	if len(g.flows) > 0 && n.Maps != nil {
		vips, _ := n.Maps.VIPs() // without them, all get a RST
		for _, vip := range vips {
			if vip.Pool == 0 {
				g.framed = append(g.framed, vip.Address)
			}
		}
	}
	return g, err
}

func (g guests) close() {
	if g.table != nil {
		g.table.Close()
	}
}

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
	var closing sync.WaitGroup
	defer closing.Wait()
	for i := range g.flows {
		if cut, cutErr := g.cut(&g.flows[i], send, &closing); cut {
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

// cut adds to closing what is left to do once the guest has had the time to close.
func (g guests) cut(flow *maps.Flow, send senders, closing *sync.WaitGroup) (bool, error) {
	var spared time.Duration
	if flow.Phase == maps.Open && slices.Contains(g.framed, flow.Dialled) {
		spared = closeWithin
	}
	if there, err := g.table.Stop(flow, spared); !there {
		return false, err
	}
	// Each end expects some number from the last that it acknowledged to the last that was sent to it.
	toGuest := func(flags byte) {
		for _, seq := range slices.Compact([]uint32{flow.FromServer.Next, flow.FromClient.Acked}) {
			send.toGuest(flow, segment{from: flow.Dialled, to: flow.Client, seq: seq, ack: flow.FromServer.Acked, flags: flags})
		}
	}
	if spared == 0 {
		toGuest(flagRST) // one that is still connecting ignores it, and its next SYN goes elsewhere
	} else {
		toGuest(flagFIN | flagACK)
		closing.Go(func() {
			time.Sleep(spared)
			toGuest(flagRST) // Linux takes one with the number of the FIN that it has had
		})
	}
	for _, seq := range slices.Compact([]uint32{flow.FromClient.Next, flow.FromServer.Acked}) {
		send.toServer(segment{from: flow.Client, to: flow.Backend, seq: seq, flags: flagRST})
	}
	return true, nil
}
