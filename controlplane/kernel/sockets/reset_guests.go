package sockets

import (
	"errors"
	"os"
	"slices"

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
	if there, err := g.table.Stop(flow); !there {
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
