// Package relay lets a worker learn about the control plane from the heartbeats alone.
//
// Each agent's watch costs the control plane something, and with thousands of agents it takes
// minutes to restart them all. So only the agents beside the apiservers watch the sources. Each of
// them puts a snapshot of the cluster, a model.Picture, in its heartbeat, and workers go by that.
package relay

import (
	"maps"
	"net/netip"
	"slices"
	"time"

	"github.com/apivip/apivip/controlplane/model"
)

const (
	// HeartbeatLasts is how long a heartbeat counts as live without being renewed.
	HeartbeatLasts = model.HeartbeatPeriod * 3 / 2
	// An agent stops relaying once its own watch of the Nodes has been down for this long.
	nodesLast = 10 * time.Second
)

// Relay knows which heartbeats are live, and how new the lists are that the node holds.
type Relay struct {
	heard    map[string]heard // by Node
	listed   version
	machines version

	nodesLost model.Instant // since when this agent's own watch of the Nodes has been down
}

// heard is the latest heartbeat of one Node.
type heard struct {
	until   model.Instant
	picture *model.Picture
}

// version is the resource version of a list that the node holds. Several agents relay each list, some of them late.
type version struct {
	number    uint64
	confirmed model.Instant
}

// admit reports whether a list replaces the one that is held. Unless it is known to be current, an older
// list does so only when nobody repeats the newer one any more, as after etcd was restored.
func (v *version) admit(number uint64, current bool, now model.Instant) bool {
	if !current && number < v.number && now.Sub(v.confirmed) < HeartbeatLasts {
		return false
	}
	*v = version{number, now}
	return true
}

// Held is what the node believes at present, and how it reads the sources.
type Held struct {
	Listed      []netip.AddrPort
	HeardListed bool // an empty Listed is the EndpointSlice's own answer
	Machines    []model.Machine
	Reading     model.Reading
}

// Admit reports whether to believe an event from this agent's own reading of the
// sources. A watch is always believed. Only an occasional list can be out of date.
func (r *Relay) Admit(event model.Event, held Held, now model.Instant) bool {
	admit := func(v *version, number uint64, same bool) bool {
		return v.admit(number, same || held.Reading != model.Relayed, now)
	}
	switch e := event.(type) {
	case model.Nominated:
		return !e.Pool.Extra() && (e.Source != model.SourceEndpoints || admit(&r.listed, e.Version, slices.Equal(e.Backends, held.Listed)))
	case model.Machines:
		return e.Source != model.SourceNode || admit(&r.machines, e.Version, model.SameMachines(e.Nodes, held.Machines))
	}
	return true
}

// Hear notes a live heartbeat, and returns the snapshot that the same Node sent before, or nil.
// The age of a listed heartbeat may be misjudged. That costs some needless watches at worst,
// or has a dead heartbeat trusted until it lapses.
func (r *Relay) Hear(e model.Reported, now model.Instant) *model.Picture {
	if r.heard == nil {
		r.heard = map[string]heard{}
	}
	before := r.heard[e.Report.Node]
	r.heard[e.Report.Node] = heard{max(before.until, now.Add(HeartbeatLasts-e.Age)), e.Picture}
	return before.picture
}

// Unpack returns what is new in a snapshot, as the events that the agent's own watches would have sent.
func (r *Relay) Unpack(picture, before *model.Picture, held Held, now model.Instant) (news []model.Event) {
	isNews := func(v *version, number uint64, same bool) bool {
		return (held.Reading != model.Watched || number > v.number) && v.admit(number, same, now) && !same
	}
	if isNews(&r.listed, picture.ListedVersion, held.HeardListed && slices.Equal(picture.Listed, held.Listed)) {
		news = append(news, model.Nominated{Source: model.SourceEndpoints, Backends: picture.Listed})
	}
	if isNews(&r.machines, picture.MachinesVersion, model.SameMachines(picture.Machines, held.Machines)) {
		news = append(news, model.Machines{Source: model.SourceNode, Nodes: picture.Machines})
	}

	// The rest has no version and seldom changes, so the latest change counts.
	if before == nil {
		before = new(model.Picture)
	}
	if picture.Nodes != before.Nodes && picture.Nodes > 0 {
		news = append(news, model.Counted{Nodes: picture.Nodes})
	}
	if !slices.Equal(picture.Service, before.Service) {
		news = append(news, model.ServiceFound{Addresses: picture.Service})
	}
	if !slices.Equal(picture.Identities, before.Identities) {
		news = append(news, model.Nominated{Source: model.SourceIdentity, Backends: picture.Identities})
	}
	if !model.SameMachines(picture.Hosts, before.Hosts) {
		news = append(news, model.Machines{Source: model.SourceIdentity, Nodes: picture.Hosts})
	}
	return news
}

// NodesWatched notes whether this agent's own watch of the Nodes is established.
func (r *Relay) NodesWatched(up bool, now model.Instant) {
	if up {
		r.nodesLost = 0
	} else if r.nodesLost == 0 {
		r.nodesLost = now
	}
}

// Stamp adds the versions to a snapshot that this agent is about to relay. It returns nil if the snapshot may be stale.
func (r *Relay) Stamp(picture model.Picture, now model.Instant) *model.Picture {
	if r.nodesLost != 0 && now.Sub(r.nodesLost) >= nodesLast {
		return nil
	}
	picture.ListedVersion, picture.MachinesVersion = r.listed.number, r.machines.number
	return &picture
}

// Reset forgets everything. It is for when the heartbeats came from another cluster, whose
// resource versions mean nothing in ours.
func (r *Relay) Reset() { *r = Relay{} }

// Expire forgets the heartbeats that are no longer renewed.
func (r *Relay) Expire(now model.Instant) {
	maps.DeleteFunc(r.heard, func(_ string, h heard) bool { return now >= h.until })
}

// Hears reports whether that Node has a live heartbeat.
func (r *Relay) Hears(node string) bool {
	_, live := r.heard[node]
	return live
}

// HearsAny reports whether any Node has a live heartbeat.
func (r *Relay) HearsAny() bool { return len(r.heard) > 0 }

// Suffices reports whether a worker can do without watches of its own. With two or more
// machines that takes two snapshots, as a heartbeat may go silent along with its machine.
func (r *Relay) Suffices(machines int) bool {
	pictures := 0
	for _, h := range r.heard {
		if h.picture != nil {
			pictures++
		}
	}
	return pictures >= min(2, max(1, machines))
}
