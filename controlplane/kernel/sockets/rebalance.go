package sockets

import (
	"context"
	"errors"
	"math/rand/v2"
	"net/netip"
	"slices"
	"sync"
	"time"

	"github.com/apivip/apivip/maps"
)

const (
	// One process's cuts are this far apart, so that it has dialled again before the next is aimed.
	redialWithin = 2 * time.Second
	// The processes of a node begin within this time.
	rebalanceSpread = 2 * time.Second
)

// Rebalance puts the connections of these commands where a new process's would be: the first
// at its home, and the others round robin from there. It cuts only those that are elsewhere,
// each at a quiet moment, and none once ctx has ended. It also reports whether all were in place.
func (n Node) Rebalance(ctx context.Context, commands []string) (cuts []Cut, even bool, err error) {
	vips, err := n.Maps.VIPs()
	r := rebalancer{room: make(chan struct{}, maxFollowed), even: true}
	var all sync.WaitGroup
	for _, vip := range vips {
		if vip.Pool != 0 || !vip.Terms.Healthy {
			continue
		}
		p := &pacer{node: n, target: Target{vip: vip.Address, origin: steered, commands: commands}, room: r.room}
		all.Go(func() {
			_, err := n.eachNamespace(p.target, func(ns *nsHandle, sockets []socket) ([]Cut, error) {
				var processes sync.WaitGroup
				for _, own := range byProcess(sockets) {
					processes.Go(func() { r.sendHome(ctx, p, ns, vip, own) })
				}
				processes.Wait()
				return nil, nil
			})
			r.note(func() { r.err = errors.Join(r.err, err) })
		})
	}
	all.Wait()
	return r.cuts, r.even, errors.Join(err, r.err)
}

// rebalancer is one pass over the node.
type rebalancer struct {
	room chan struct{}

	mu   sync.Mutex // guards the rest
	cuts []Cut
	even bool
	err  error
}

func (r *rebalancer) note(f func()) {
	r.mu.Lock()
	defer r.mu.Unlock()
	f()
}

func byProcess(sockets []socket) map[int][]socket {
	groups := map[int][]socket{}
	for _, s := range sockets {
		if s.established() && !s.tag.Multipath {
			groups[s.tag.PID] = append(groups[s.tag.PID], s)
		}
	}
	return groups
}

func (r *rebalancer) sendHome(ctx context.Context, p *pacer, ns *nsHandle, vip *maps.VIP, sockets []socket) {
	rotation, err := p.node.Maps.RotationOf(sockets[0].tag, vip)
	astray, vacant := misplaced(sockets, rotation.Backends)
	err = errors.Join(err, ns.rawErr)
	for i, pause := 0, rand.N(rebalanceSpread); i < len(astray) && err == nil && sleep(ctx, pause); i, pause = i+1, redialWithin {
		astray[i].aim = func() error {
			err = rotation.Aim(vacant[i], redialWithin)
			return err
		}
		if p.cutWhenQuiet(ctx, ns, &astray[i]) {
			r.note(func() { r.cuts = append(r.cuts, astray[i].cut(WhenQuiet)) })
		}
	}
	r.note(func() { r.even, r.err = r.even && len(astray) == 0, errors.Join(r.err, err) })
}

// misplaced deals a process's sockets round its backends. It returns those that are not
// on one of the places, and as many places that are left.
func misplaced(sockets []socket, backends []netip.AddrPort) (astray []socket, vacant []netip.AddrPort) {
	if len(backends) == 0 {
		return nil, nil
	}
	for i := range sockets {
		vacant = append(vacant, backends[i%len(backends)])
	}
	for _, s := range sockets {
		if i := slices.Index(vacant, s.tag.Backend); i >= 0 {
			vacant = slices.Delete(vacant, i, i+1)
		} else {
			astray = append(astray, s)
		}
	}
	return astray, vacant
}
