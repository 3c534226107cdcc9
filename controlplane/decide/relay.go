package decide

import (
	"slices"

	"github.com/apivip/apivip/controlplane/decide/health"
	"github.com/apivip/apivip/controlplane/model"
)

// A watch costs the control plane something for each agent, and at thousands of agents
// it takes minutes to restart them all. So only the agents beside the apiservers watch the
// sources. Each relays the whole picture in its heartbeat, and a worker goes by that.
type relay struct {
	heard    map[string]heard // by Node
	listed   version
	machines version

	nodesLost model.Instant // since when this agent's own watch of the Nodes has been down
}

// heard is a reporter's latest heartbeat.
type heard struct {
	until   model.Instant // it counts as live
	picture *model.Picture
}

// version is that of a source's word in force. Several agents relay it, some late.
type version struct {
	number    uint64
	confirmed model.Instant
}

// admit reports whether a word takes the place of that one. An older one does only when
// nobody repeats the newer, as after etcd was restored.
func (v *version) admit(number uint64, same bool, now model.Instant) bool {
	if !same && number < v.number && now.Sub(v.confirmed) < heartbeatLasts {
		return false
	}
	*v = version{number, now}
	return true
}

// admitOwn is for what this agent has read itself. Its own watch is always right.
func (p *pool) admitOwn(v *version, number uint64, same bool) bool {
	if p.watches.sources != model.Relayed {
		*v = version{}
	}
	return v.admit(number, same, p.now)
}

func (p *pool) sliceRead(e model.Nominated) {
	if p.admitOwn(&p.relay.listed, e.Version, slices.Equal(e.Backends, p.named[e.Source])) {
		p.nominated(e)
	}
}

func (p *pool) nodesRead(e model.Machines) {
	if p.admitOwn(&p.relay.machines, e.Version, model.SameMachines(e.Nodes, p.labelled)) {
		p.machinesListed(e)
	}
}

func (r *relay) nodesWatched(up bool, now model.Instant) {
	if up {
		r.nodesLost = 0
	} else if r.nodesLost == 0 {
		r.nodesLost = now
	}
}

// picture is what a reporter relays: nil until it has read the sources, and once it has lost them.
func (p *pool) picture() *model.Picture {
	listed, heardSlice := p.named[model.SourceEndpoints]
	machines, heardNodes := p.machines[model.SourceNode]
	lost := p.relay.nodesLost != 0 && p.now.Sub(p.relay.nodesLost) >= witnessLasts
	if !heardSlice || !heardNodes || len(p.service) == 0 || lost {
		return nil
	}
	return &model.Picture{
		Nodes: p.budget.Nodes(), Service: p.service, Identities: p.named[model.SourceIdentity], Hosts: p.machines[model.SourceIdentity],
		Listed: listed, ListedVersion: p.relay.listed.number, Machines: machines, MachinesVersion: p.relay.machines.number,
		Doubted: addresses(p.where(p.doubts)),
	}
}

// doubts is for a server that is cut off from its peers, whose agent cannot write the bad news.
func (p *pool) doubts(b *backend) bool {
	return b.served() && !b.isOutsider() && !p.isHere(b) && b.health.State() == health.Failed && b.server.report.saysReady(p.now) && p.shared.calm(p.now)
}

// heartbeatHeard takes the picture of a heartbeat that is live. A listed one's age may be
// misjudged, at the cost of some needless watches, or of trusting it until it lapses.
func (p *pool) heartbeatHeard(e model.Reported) {
	r, node := &p.relay, e.Report.Node
	if e.Age >= heartbeatLasts || p.find(e.Report.Address) == nil {
		return
	}
	if r.heard == nil {
		r.heard = map[string]heard{}
	}
	before := r.heard[node]
	r.heard[node] = heard{max(before.until, p.now.Add(heartbeatLasts-e.Age)), e.Picture}
	if e.Picture != nil && p.local.reporter == nil {
		p.takePicture(e.Picture, before.picture)
	}
}

func (p *pool) takePicture(picture, before *model.Picture) {
	watched := p.watches.sources == model.Watched
	admit := func(v *version, number uint64, same bool) bool {
		return (!watched || number > v.number) && v.admit(number, same, p.now) && !same
	}
	listed, heard := p.named[model.SourceEndpoints]
	if admit(&p.relay.listed, picture.ListedVersion, heard && slices.Equal(picture.Listed, listed)) {
		p.nominated(model.Nominated{Source: model.SourceEndpoints, Backends: picture.Listed})
	}
	if admit(&p.relay.machines, picture.MachinesVersion, model.SameMachines(picture.Machines, p.labelled)) {
		p.machinesListed(model.Machines{Source: model.SourceNode, Nodes: picture.Machines})
	}

	for _, address := range picture.Doubted {
		if b := p.find(address); b != nil {
			b.server.report.doubt()
		}
	}

	// The rest has no version, and seldom changes. The latest change counts.
	if before == nil {
		before = new(model.Picture)
	}
	if picture.Nodes != before.Nodes && picture.Nodes > 0 {
		p.budget.Count(picture.Nodes)
	}
	if !slices.Equal(picture.Service, before.Service) {
		p.serviceFound(model.ServiceFound{Addresses: picture.Service})
	}
	if !slices.Equal(picture.Identities, before.Identities) {
		p.nominated(model.Nominated{Source: model.SourceIdentity, Backends: picture.Identities})
	}
	if !model.SameMachines(picture.Hosts, before.Hosts) {
		p.machinesListed(model.Machines{Source: model.SourceIdentity, Nodes: picture.Hosts})
	}
}

// reset is for when what was heard came from another cluster, whose resource versions mean nothing in ours.
func (r *relay) reset() { *r = relay{} }

// expire forgets the heartbeats that are no longer renewed.
func (r *relay) expire(now model.Instant) {
	for node, h := range r.heard {
		if now >= h.until {
			delete(r.heard, node)
		}
	}
}

// relayed reports whether a worker can do without watches of its own. That takes two
// pictures where there are two machines, as one may go silent with its machine.
func (p *pool) relayed() bool {
	pictures := 0
	for _, h := range p.relay.heard {
		if h.picture != nil {
			pictures++
		}
	}
	return pictures >= min(2, max(1, len(p.machines[model.SourceNode])))
}
