package failover

import (
	"time"

	"github.com/apivip/apivip/controlplane/model"
)

// New takes over the route that an earlier agent left in the kernel, which may be zero. Unless
// that agent was running a moment ago, its peer has to answer before it is used again.
func New(epoch time.Time, inherited model.EtcdRoute, recent bool) *Failover {
	f := &Failover{epoch: epoch, obstacle: "the agent has only just started"}
	f.begin(model.APIServerProcess{Started: inherited.Started, Endpoint: inherited.Endpoint})
	f.connected, f.away, f.since = inherited.Started != 0, inherited.Away, inherited.Since
	ms := &f.members
	ms.cluster, ms.local.ID, ms.sumOfIDs = model.EtcdID(inherited.ClusterID), model.EtcdID(inherited.MemberID), model.EtcdID(inherited.SumOfIDs)
	if inherited.Peer.IsValid() {
		entry := model.EtcdMember{ID: model.EtcdID(inherited.PeerID), Name: inherited.Peer.Addr().String(), Host: inherited.Peer.String()}
		f.last = &member{EtcdMember: entry, address: inherited.Peer, listed: true, used: true, took: longestTimeout}
		if inherited.Usable && recent {
			f.last.condition = well
		}
		ms.peers = []*member{f.last}
	}
	return f
}

// route is what the kernel does with the dials, and all that the next agent will know.
func (f *Failover) route() model.EtcdRoute {
	route := model.EtcdRoute{
		Started: f.process.Started, Endpoint: f.process.Endpoint, Usable: f.peer != nil, Away: f.away, Since: f.since,
		ClusterID: uint64(f.members.cluster), MemberID: uint64(f.members.local.ID), SumOfIDs: uint64(f.members.sumOfIDs),
	}
	if f.last != nil {
		route.Peer, route.PeerID = f.last.address, uint64(f.last.ID)
	}
	return route
}
