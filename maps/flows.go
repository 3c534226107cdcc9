package maps

import (
	"errors"
	"fmt"
	"net/netip"
	"slices"
	"time"

	"github.com/cilium/ebpf"

	"github.com/apivip/apivip/bpf"
)

// Flows is the maps of the packet path. It is safe for concurrent use.
type Flows struct{ raw bpf.PacketMaps }

// NewFlows takes ownership of loaded maps. It needs only the packet path's own.
func NewFlows(raw bpf.PacketMaps) *Flows { return &Flows{raw: raw} }

// Close gives up the descriptors. Pinned maps stay as they are.
func (f *Flows) Close() error { return f.raw.Close() }

// Phase is how far a flow has come.
type Phase string

// The phases.
const (
	Opening Phase = "opening" // its handshake is not over
	Open    Phase = "open"
	Closing Phase = "closing" // both ends have sent a FIN
	Closed  Phase = "closed"  // and have had it acknowledged, or one has sent a RST
	Stopped Phase = "stopped" // by Stop: the kernel answers both ends with a RST
)

// Side is what one end of a flow has sent.
type Side struct {
	Next  uint32 // the sequence number after its last
	Acked uint32 // the last that it has acknowledged
	// Silent is how long it has sent no data.
	Silent time.Duration
}

// Flow is a TCP connection that is translated packet by packet.
type Flow struct {
	// Link is the index of the interface that faces the client. It is zero for a
	// flow that is rescued on its way out of the node.
	Link    int
	Rescued bool // or else a guest's

	Client  netip.AddrPort
	Dialled netip.AddrPort // a guest's VIP, or the backend that a flow was rescued from
	Backend netip.AddrPort

	Phase                  Phase
	Idle                   time.Duration
	FromClient, FromServer Side
	// Framing starts an Ethernet frame to a guest: addresses and any VLAN tags.
	Framing []byte

	key     bpf.PacketFlowKey
	opening uint32
}

// Live reports whether a client may be waiting on the flow.
func (f *Flow) Live() bool { return f.Phase == Opening || f.Phase == Open }

// All returns every flow in the table.
func (f *Flows) All() (flows []Flow, err error) {
	now := kernelTime()
	err = eachEntry(f.raw.ApivipFlows, func(key bpf.PacketFlowKey, flow *bpf.PacketFlow) { flows = append(flows, decodeFlow(key, flow, now)) })
	if err != nil {
		return nil, fmt.Errorf("read the flows: %w", err)
	}
	return flows, nil
}

func decodeFlow(key bpf.PacketFlowKey, value *bpf.PacketFlow, now time.Duration) Flow {
	since := func(then uint64) time.Duration { return max(0, now-time.Duration(then)) }
	framing := slices.Concat(value.Macs[6:], value.Macs[:6])
	for _, tag := range value.Vlans {
		if tag != [4]byte{} {
			framing = append(framing, tag[:]...)
		}
	}
	return Flow{
		Link:       int(key.Link),
		Rescued:    key.Rescued,
		Client:     decodeEndpoint(bpf.ApivipEndpoint(key.Client)),
		Dialled:    decodeEndpoint(bpf.ApivipEndpoint(key.Server)),
		Backend:    decodeEndpoint(bpf.ApivipEndpoint(value.Backend)),
		Phase:      phaseOf(value),
		Idle:       since(value.Seen),
		FromClient: Side{value.Client.Next, value.Client.Acked, since(value.Client.Spoke)},
		FromServer: Side{value.Server.Next, value.Server.Acked, since(value.Server.Spoke)},
		Framing:    framing,
		key:        key,
		opening:    value.Opening,
	}
}

func phaseOf(flow *bpf.PacketFlow) Phase {
	finished := flow.Client.Finished && flow.Server.Finished
	switch {
	case flow.Evicted:
		return Stopped
	case flow.Reset, finished && flow.Client.Acked == flow.Server.Next && flow.Server.Acked == flow.Client.Next:
		return Closed
	case finished:
		return Closing
	case flow.Answered && (flow.Client.Next != flow.Opening+1 || flow.Client.Acked != flow.Server.Next-1):
		return Open
	}
	return Opening
}

// current returns nil if the flow has gone, or another has taken its place.
func (f *Flows) current(flow *Flow) (*bpf.PacketFlow, error) {
	var value bpf.PacketFlow
	err := f.raw.ApivipFlows.Lookup(flow.key, &value)
	if err != nil || value.Opening != flow.opening || decodeEndpoint(bpf.ApivipEndpoint(value.Backend)) != flow.Backend {
		return nil, unlessMissing(err)
	}
	return &value, nil
}

// Refresh brings a flow up to date, and returns false if it has gone.
func (f *Flows) Refresh(flow *Flow) (bool, error) {
	value, err := f.current(flow)
	if value == nil {
		return false, err
	}
	*flow = decodeFlow(flow.key, value, kernelTime())
	return true, nil
}

// Stop blocks a guest's flow: nothing more reaches either end, and whatever
// either sends is answered with a RST. The guest gets no RST for the given time,
// unless it closes. Stop then refreshes the flow, as Refresh does.
func (f *Flows) Stop(flow *Flow, spared time.Duration) (bool, error) {
	now := kernelTime()
	value, err := f.current(flow)
	if value == nil {
		return false, err
	}
	value.Evicted, value.Seen, value.QuietUntil = true, uint64(now), uint64(now+spared)
	if err := unlessMissing(f.raw.ApivipFlows.Update(flow.key, value, ebpf.UpdateExist)); err != nil {
		return false, fmt.Errorf("stop the flow from %s: %w", flow.Client, err)
	}
	return f.Refresh(flow)
}

// Remove takes a flow out of the table, unless another has taken its place.
func (f *Flows) Remove(flow *Flow) error {
	value, err := f.current(flow)
	if value == nil {
		return err
	}
	reply := flow.key
	reply.Server = value.Backend
	err = errors.Join(unlessMissing(f.raw.ApivipReplies.Delete(reply)), unlessMissing(f.raw.ApivipFlows.Delete(flow.key)))
	return wrap("remove the flow from "+flow.Client.String(), err)
}
