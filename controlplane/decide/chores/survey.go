package chores

import (
	"net/netip"
	"slices"
	"time"

	"github.com/apivip/apivip/controlplane/model"
)

const (
	surveyEvery     = 2 * time.Second
	checkIndexEvery = 10 * time.Second
	retryVIPAfter   = 5 * time.Second
)

// recheckEvery is how often an address that works is tried again. Each try costs an
// apiserver a handshake, so the agents of a large cluster try less often.
func recheckEvery(plan *model.Plan) time.Duration { return max(time.Minute, 20*plan.Jitter) }

// survey follows what the VIPs' addresses are without apivip, and tells the core of each change.
type survey struct {
	endpoints *endpoints // the same job looks at their addresses
	present   []model.Presence
	works     map[netip.AddrPort]bool
	tryAt     map[netip.AddrPort]model.Instant
	told      *model.Surveyed // nil before the first survey

	due, indexDue model.Instant
}

// newSurvey starts from what the last agent saw.
func newSurvey(start Start, endpoints *endpoints) *survey {
	s := &survey{endpoints: endpoints, works: map[netip.AddrPort]bool{}, tryAt: map[netip.AddrPort]model.Instant{}}
	for _, vip := range start.Memory.VIPs {
		s.works[vip.Address] = vip.Works
	}
	return s
}

func (s *survey) take(a *agenda, event model.Event) {
	switch e := event.(type) {
	case model.Looked:
		end[model.Survey](a)
		s.present = e.VIPs
	case model.Configured:
		end[model.Survey](a) // its answer would lack the new VIPs
		s.present, s.due = e.VIPs, a.now
	case model.KubeletRead: // the agenda has it
	case model.Tried:
		for _, trial := range end[model.TryVIPs](a).VIPs {
			s.works[trial.Address] = slices.Contains(e.Working, trial.Address)
			if !s.works[trial.Address] {
				s.tryAt[trial.Address] = a.now.Add(retryVIPAfter)
			}
		}
	default:
		return
	}
	s.tell(a)
}

// tell passes on what is known, if that has changed.
func (s *survey) tell(a *agenda) {
	now := model.Surveyed{KubeletCgroup: a.kubelet.Cgroup, Cluster: a.kubelet.Cluster, Left: a.kubelet.Left}
	for _, p := range s.present {
		vip := model.SeenVIP{Address: p.Address, Kubelet: slices.Contains(a.kubelet.VIPs, p.Address)}
		if !slices.Contains(a.last.Memory.Service, p.Address) { // the Service address is steered wherever it is
			vip.Here, vip.Listens = p.Here, p.Listens
		}
		if !worthTrying(vip) && a.roughlyReached(s.tryAt[vip.Address]) {
			s.works[vip.Address] = false
		}
		vip.Works = s.works[vip.Address]
		now.VIPs = append(now.VIPs, vip)
	}
	if t := s.told; t == nil || !slices.Equal(now.VIPs, t.VIPs) || now.KubeletCgroup != t.KubeletCgroup || !now.Cluster.Equal(t.Cluster) || now.Left != t.Left {
		s.told = &now
		a.tell(now)
	}
}

// worthTrying is false on loopback, where the kernel gives way to a listener by itself, unless kubelet dials the address.
func worthTrying(vip model.SeenVIP) bool {
	return !vip.Address.Addr().IsLoopback() || vip.Listens && vip.Kubelet
}

func (s *survey) plan(a *agenda, plan *model.Plan) {
	newVIPs := !slices.Equal(plan.Memory.Service, a.last.Memory.Service) || !slices.Equal(plan.Memory.Answers, a.last.Memory.Answers)
	if newVIPs || !running[model.Survey](a) && a.roughlyReached(s.due) {
		task := model.Survey{VIPs: a.vips, Endpoints: s.endpoints.addresses()}
		if plan.Mode != model.Observe && a.roughlyReached(s.indexDue) {
			task.CheckIndex, s.indexDue = true, a.now.Add(checkIndexEvery)
		}
		s.due = a.now.Add(surveyEvery)
		start(a, task)
	}
	if s.told != nil && !running[model.TryVIPs](a) {
		s.tryThoseDue(a, plan)
	}
}

func (s *survey) tryThoseDue(a *agenda, plan *model.Plan) {
	var task model.TryVIPs
	for _, vip := range s.told.VIPs {
		if !worthTrying(vip) || !a.roughlyReached(s.tryAt[vip.Address]) {
			continue
		}
		pooled := slices.ContainsFunc(a.settings.Recalling(plan.Memory).PooledVIPs, func(p model.PooledVIP) bool { return p.Address == vip.Address })
		trial := model.Trial{Address: vip.Address, APIServer: !pooled, Attempts: 1}
		if vip.Works {
			trial.Attempts = 2 // kube-proxy may pick a server that has just gone
		}
		task.VIPs = append(task.VIPs, trial)
		s.tryAt[vip.Address] = a.now.Add(recheckEvery(plan))
	}
	if len(task.VIPs) > 0 {
		start(a, task)
	}
}
