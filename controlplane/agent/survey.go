package agent

import (
	"context"
	"errors"
	"fmt"
	"net"
	"net/netip"
	"os"
	"slices"
	"sync"
	"time"

	"github.com/apivip/apivip/controlplane/cluster/client"
	"github.com/apivip/apivip/controlplane/cluster/endpoint"
	"github.com/apivip/apivip/controlplane/kernel/local"
	"github.com/apivip/apivip/controlplane/model"
	"github.com/apivip/apivip/controlplane/model/problem"
	"github.com/apivip/apivip/maps"
)

const (
	dialTimeout = 1500 * time.Millisecond
	// A balancer with no backend left accepts a connection, and closes it within this time.
	closesWithin = 500 * time.Millisecond
)

// surveyor looks at what the VIPs' addresses are without apivip.
type surveyor struct {
	dialer  client.Dialer
	direct  *net.Dialer // past the hooks
	sockets *nodeSockets
	warn    model.Warner
}

func (s surveyor) survey(task model.Survey) model.Looked {
	s.warnOfBlockedPods()
	listeners := listListeners()
	return model.Looked{
		VIPs:            presencesOf(task.VIPs, listeners),
		Endpoints:       presencesOf(task.Endpoints, listeners),
		IndexIncomplete: task.CheckIndex && !s.sockets.node().Complete(),
	}
}

// surveyVIPs is quick, so that it can come before the VIPs of a new config are steered.
func surveyVIPs(settings model.Settings, memory model.Memory) []model.Presence {
	return presencesOf(settings.Recalling(memory).VIPs(memory.Service), listListeners())
}

func listListeners() local.Listeners {
	listeners, _ := local.ListListeners() // a failure to list sockets has a warning of its own
	return listeners
}

func presenceOf(address netip.AddrPort, listeners local.Listeners) model.Presence {
	here := local.HasAddress(address.Addr())
	return model.Presence{Address: address, Here: here, Listens: here && listeners.Take(address)}
}

func presencesOf(addresses []netip.AddrPort, listeners local.Listeners) (all []model.Presence) {
	for _, address := range addresses {
		all = append(all, presenceOf(address, listeners))
	}
	return all
}

func (s surveyor) try(ctx context.Context, task model.TryVIPs) (tried model.Tried) {
	var dials sync.WaitGroup
	works := make([]bool, len(task.VIPs))
	for i, trial := range task.VIPs {
		dials.Go(func() {
			for range trial.Attempts {
				works[i] = works[i] || s.serves(ctx, trial)
			}
		})
	}
	dials.Wait()
	for i, trial := range task.VIPs {
		if works[i] {
			tried.Working = append(tried.Working, trial.Address)
		}
	}
	return tried
}

// serves reports whether a client would be served at a VIP's address without apivip.
func (s surveyor) serves(ctx context.Context, trial model.Trial) bool {
	if trial.APIServer {
		return endpoint.Serves(ctx, s.dialer, trial.Address)
	}
	// The protocol is not known, so a connection that stays open has to do.
	conn, err := s.direct.DialContext(ctx, "tcp", trial.Address.String())
	if err != nil {
		return false
	}
	defer conn.Close()
	err = conn.SetReadDeadline(time.Now().Add(closesWithin))
	if err == nil {
		_, err = conn.Read(make([]byte, 1))
	}
	return err == nil || errors.Is(err, os.ErrDeadlineExceeded)
}

func (s surveyor) warnOfBlockedPods() {
	pods, err := s.sockets.pins.Maps().BlockedPods()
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
	s.warn(problem.PodsBlocked, err)
}
