package agent

import (
	"context"
	"errors"
	"fmt"
	"net"
	"net/netip"
	"os"
	"reflect"
	"slices"
	"sync"
	"time"

	"github.com/apivip/apivip/controlplane/cluster/client"
	"github.com/apivip/apivip/controlplane/cluster/endpoint"
	"github.com/apivip/apivip/controlplane/kernel/sockets"
	"github.com/apivip/apivip/controlplane/model"
	"github.com/apivip/apivip/controlplane/model/problem"
	"github.com/apivip/apivip/maps"
)

const (
	surveyEvery    = 2 * time.Second
	dialAgainIfNot = 5 * time.Second
	dialTimeout    = 1500 * time.Millisecond
	// A balancer with no backend left accepts a connection, and closes it within this time.
	closesWithin = 500 * time.Millisecond
)

// survey looks at what the VIPs' addresses are without apivip, and tells the core.
type survey struct {
	agent *agent

	mu      sync.Mutex // guards what follows, and keeps the events in order
	works   map[netip.AddrPort]bool
	needed  []netip.AddrPort
	kubelet string // its cgroup
	cluster model.KubeletCluster
	left    bool
	last    model.Surveyed
}

// newSurvey starts from what the last agent saw.
func newSurvey(a *agent, memory model.Memory, k kubeletReading) *survey {
	s := &survey{agent: a, works: map[netip.AddrPort]bool{}, kubelet: memory.KubeletCgroup, cluster: memory.Cluster}
	for _, vip := range memory.VIPs {
		if s.works[vip.Address] = vip.Works; vip.Needed {
			s.needed = append(s.needed, vip.Address)
		}
	}
	s.takeKubelet(k)
	return s
}

func (s *survey) vips() []netip.AddrPort {
	return s.agent.settings().VIPs(s.agent.latest.Load().Memory.Service)
}

// first does without dials.
func (s *survey) first() model.Surveyed { return s.current(s.listeners()) }

func (*survey) listeners() sockets.Listeners {
	listeners, _ := sockets.ListListeners() // where sockets cannot be listed, there is a warning of its own
	return listeners
}

func (s *survey) current(listeners sockets.Listeners) model.Surveyed {
	event, service := model.Surveyed{KubeletCgroup: s.kubelet, Cluster: s.cluster, Left: s.left}, s.agent.latest.Load().Memory.Service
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
	if event := s.current(listeners); !reflect.DeepEqual(event, s.last) {
		s.last = event
		s.agent.send(event)
	}
	s.agent.endpoints.look(listeners)
}

func (s *survey) keep(ctx context.Context) {
	if err := s.agent.pins.Maps().SteerNewPods(); err != nil {
		s.agent.Log.Warn("cannot clear an earlier verdict on blocked pods, so new pods may not be steered", "error", err)
	}
	for ; ctx.Err() == nil; idle(ctx, surveyEvery) {
		s.look()
		s.warnOfBlockedPods()
	}
}

// recheckEvery is how often an address that works is tried again. Each try costs an
// apiserver a handshake, so the agents of a large cluster try less often.
func recheckEvery(plan *model.Plan) time.Duration { return max(time.Minute, 20*plan.Jitter) }

// keepProbing tries each VIP's address without apivip, and a new one at once.
func (s *survey) keepProbing(ctx context.Context, dialer client.Dialer) {
	due := map[netip.AddrPort]time.Time{}
	for ; ctx.Err() == nil; s.agent.newVIPs.wait(ctx, dialAgainIfNot) {
		s.look()
		var dials sync.WaitGroup
		for _, vip := range s.seen() {
			if vip.Works && time.Now().Before(due[vip.Address]) {
				continue
			}
			due[vip.Address] = time.Now().Add(recheckEvery(s.agent.latest.Load()))
			dials.Go(func() {
				// Twice, as kube-proxy may pick a server that has just gone.
				works := s.serves(ctx, dialer, vip) || vip.Works && s.serves(ctx, dialer, vip)
				if works != vip.Works {
					s.update(ctx, func() { s.works[vip.Address] = works })
				}
			})
		}
		dials.Wait()
	}
}

func (s *survey) seen() []model.SeenVIP {
	s.mu.Lock()
	defer s.mu.Unlock()
	return s.last.VIPs
}

// serves reports whether a client would be served at a VIP's address without apivip.
func (s *survey) serves(ctx context.Context, dialer client.Dialer, vip model.SeenVIP) bool {
	// On loopback the kernel gives way to a listener by itself, unless kubelet dials the address.
	if vip.Address.Addr().IsLoopback() && (!vip.Listens || !vip.Kubelet) {
		return false
	}
	if !slices.ContainsFunc(s.agent.settings().PooledVIPs, func(p model.PooledVIP) bool { return p.Address == vip.Address }) {
		return endpoint.Serves(ctx, dialer, vip.Address)
	}
	// The protocol is not known, so a connection that stays open has to do.
	conn, err := s.agent.dialPastHook(ctx, vip.Address.String())
	if err != nil {
		return false
	}
	defer conn.Close()
	if err = conn.SetReadDeadline(time.Now().Add(closesWithin)); err == nil {
		_, err = conn.Read(make([]byte, 1))
	}
	return err == nil || errors.Is(err, os.ErrDeadlineExceeded)
}

func (a *agent) dialPastHook(ctx context.Context, address string) (net.Conn, error) {
	return (&net.Dialer{Timeout: dialTimeout, Control: a.routes.Bypass}).DialContext(ctx, "tcp", address)
}

// answers reports whether an address takes a connection past our hook.
func (a *agent) answers(ctx context.Context, address string) bool {
	conn, err := a.dialPastHook(ctx, address)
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
		if slices.ContainsFunc(pods, func(pod maps.BlockedPod) bool { return pod.AffectsNewPods }) {
			message += "; for a day, the dials of this node's new pods pass through too"
		}
		err = errors.New(message)
	}
	s.agent.warnings.Warn(problem.PodsBlocked, err)
}
