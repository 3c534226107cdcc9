package agent

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"net"
	"net/netip"
	"slices"
	"sync"
	"time"

	"github.com/apivip/apivip/controlplane/host/kubelet"
	"github.com/apivip/apivip/controlplane/kernel/sockets"
	"github.com/apivip/apivip/controlplane/model"
)

const (
	surveyEvery = 2 * time.Second
	// A dial past the hook reaches an apiserver or a balancer, and to find kubelet
	// takes a walk over the node's processes, so these two are done less often.
	dialAgainIfWorks = time.Minute
	dialAgainIfNot   = 5 * time.Second
	dialTimeout      = 1500 * time.Millisecond
	findKubeletEvery = 30 * time.Second
)

// survey looks at what the VIPs' addresses are without apivip, and tells the core.
type survey struct {
	agent *agent

	mu      sync.Mutex // guards what follows, and keeps the events in order
	works   map[netip.AddrPort]bool
	needed  []netip.AddrPort
	kubelet string // its cgroup
	last    model.Surveyed
}

// newSurvey starts from what the last agent saw.
func newSurvey(a *agent, memory model.Memory) *survey {
	s := &survey{agent: a, works: map[netip.AddrPort]bool{}, kubelet: memory.KubeletCgroup}
	for _, vip := range memory.VIPs {
		if s.works[vip.Address] = vip.Works; vip.Needed {
			s.needed = append(s.needed, vip.Address)
		}
	}
	return s
}

func (s *survey) vips() []netip.AddrPort {
	return s.agent.settings().VIPs(s.agent.latest.Load().Memory.Service)
}

// first does without dials. It looks for kubelet only where a listener makes that matter.
func (s *survey) first(ctx context.Context) model.Surveyed {
	listeners := s.listeners()
	if slices.ContainsFunc(s.current(listeners).VIPs, func(vip model.SeenVIP) bool { return vip.Listens && !vip.Kubelet }) {
		s.needed, _ = s.findKubelet(ctx, s.vips())
	}
	return s.current(listeners)
}

func (*survey) listeners() sockets.Listeners {
	listeners, _ := sockets.ListListeners() // where sockets cannot be listed, there is a warning of its own
	return listeners
}

func (s *survey) current(listeners sockets.Listeners) model.Surveyed {
	event, service := model.Surveyed{KubeletCgroup: s.kubelet}, s.agent.latest.Load().Memory.Service
	for _, vip := range s.vips() {
		seen := model.SeenVIP{Address: vip, Works: s.works[vip], Kubelet: slices.Contains(s.needed, vip)}
		// The Service address is steered wherever it is.
		seen.Here = !slices.Contains(service, vip) && sockets.IsLocal(vip.Addr())
		seen.Listens = seen.Here && listeners.Take(vip)
		event.VIPs = append(event.VIPs, seen)
	}
	return event
}

// look is quick, so that it can come before a new VIP is used.
func (s *survey) look() {
	s.mu.Lock()
	defer s.mu.Unlock()
	listeners := s.listeners()
	if event := s.current(listeners); event.KubeletCgroup != s.last.KubeletCgroup || !slices.Equal(event.VIPs, s.last.VIPs) {
		s.last = event
		s.agent.send(event)
	}
	s.agent.endpoints.look(listeners)
}

func (s *survey) keep(ctx context.Context) {
	for ; ctx.Err() == nil; idle(ctx, surveyEvery) {
		s.look()
		s.warnOfBlockedPods()
	}
}

// keepProbing does the slow part, and at once for a new VIP.
func (s *survey) keepProbing(ctx context.Context) {
	var (
		vips      []netip.AddrPort
		kubeletAt time.Time
		dialAt    = map[netip.AddrPort]time.Time{}
	)
	for ; ctx.Err() == nil; s.agent.newVIPs.wait(ctx, dialAgainIfNot) {
		current := s.vips()
		if !slices.Equal(current, vips) || time.Now().After(kubeletAt) {
			vips, kubeletAt = current, time.Now().Add(findKubeletEvery)
			needed, cgroup := s.findKubelet(ctx, vips)
			s.update(ctx, func() { s.needed, s.kubelet = needed, cmp.Or(cgroup, s.kubelet) }) // it may be restarting
		}
		var dials sync.WaitGroup
		for _, vip := range vips {
			if !vip.Addr().IsLoopback() && (!s.worked(vip) || time.Now().After(dialAt[vip])) {
				dialAt[vip] = time.Now().Add(dialAgainIfWorks)
				dials.Go(func() { s.dial(ctx, vip) })
			}
		}
		dials.Wait()
	}
}

func (s *survey) worked(vip netip.AddrPort) bool {
	s.mu.Lock()
	defer s.mu.Unlock()
	return s.works[vip]
}

func (s *survey) findKubelet(ctx context.Context, vips []netip.AddrPort) (needed []netip.AddrPort, cgroup string) {
	found := kubelet.Find(s.agent.HostRoot, s.agent.sockets().Cgroup)
	s.agent.endpoints.set("kubelet", found.Endpoint())
	for _, use := range found.Dials(ctx, vips) {
		needed = append(needed, use.VIP)
	}
	return needed, found.Cgroup
}

// dial tries twice, as kube-proxy may pick a server that has just gone.
func (s *survey) dial(ctx context.Context, vip netip.AddrPort) {
	works := s.agent.answers(ctx, vip.String()) || s.worked(vip) && s.agent.answers(ctx, vip.String())
	s.update(ctx, func() { s.works[vip] = works })
}

// answers reports whether an address takes a connection past our hook.
func (a *agent) answers(ctx context.Context, address string) bool {
	conn, err := (&net.Dialer{Timeout: dialTimeout, Control: a.routes.Bypass}).DialContext(ctx, "tcp", address)
	if err == nil {
		conn.Close()
	}
	return err == nil
}

// update drops what was found while the agent was stopping.
func (s *survey) update(ctx context.Context, change func()) {
	if ctx.Err() != nil {
		return
	}
	s.mu.Lock()
	change()
	s.mu.Unlock()
	s.look()
}

func (s *survey) warnOfBlockedPods() {
	pods, err := s.agent.pins.Maps().BlockedPods()
	if len(pods) > 0 {
		message := fmt.Sprintf("the pod of %s[%d] reaches %s but not the backends behind it, so its dials pass through and are not protected",
			pods[0].Command, pods[0].PID, pods[0].VIP)
		if len(pods) > 1 {
			message += fmt.Sprintf("; so did those of %d more in the last hour", len(pods)-1)
		}
		err = errors.New(message)
	}
	s.agent.warnings.Warn("pods-blocked", err, "let the pod's network policy allow the apiservers' own addresses and port, or set service.scope: host")
}
