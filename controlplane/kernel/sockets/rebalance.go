package sockets

import (
	"context"
	"errors"
	"net/netip"
	"slices"
	"sync"
	"time"

	"github.com/apivip/apivip/controlplane/model"
	"github.com/apivip/apivip/maps"
)

// One process's cuts are this far apart, so that it has dialled again before the next is aimed.
const redialWithin = 2 * time.Second

var errStays = errors.New("the connection need not move")

// A Surplus chooses the connections that move, and their destinations.
type Surplus interface {
	Destination(model.Connection) netip.AddrPort // invalid for a connection that may stay
	Claim(model.Connection)
}

// Rebalance moves the surplus among these commands' steered connections, as Move does. It directs
// each client's next dial to the chosen destination.
func (n Node) Rebalance(ctx context.Context, commands []string, policy Policy, choose func([]model.Connection) Surplus) (Moves, error) {
	ctx, cancel := context.WithDeadline(ctx, policy.Deadline)
	defer cancel()
	vips, err := n.Maps.VIPs()
	if err != nil {
		return Moves{}, err
	}
	var (
		p         = &placer{candidates: map[uint64]*candidate{}, aimedAt: map[int]time.Time{}}
		addresses []netip.AddrPort
		all       []model.Connection
	)
	vips = slices.DeleteFunc(vips, func(vip *maps.VIP) bool { return vip.Pool != 0 || !vip.Terms.Healthy })
	for _, vip := range vips {
		addresses = append(addresses, vip.Address)
	}
	target := dialledBy(commands, steered, addresses...)
	sockets, listErr := n.findAll(target.socket, nil)
	stays := func(s *socket) bool {
		return !s.Established() || s.tag.Multipath || n.Maps.TrafficOf(s.Cookie()) != maps.Requests
	}
	for _, s := range slices.DeleteFunc(sockets, stays) {
		rotation, err := n.Maps.RotationOf(s.tag, vips[slices.Index(addresses, s.tag.VIP)])
		if err != nil {
			listErr = joinErrors(listErr, err)
			break
		}
		c := model.Connection{ID: s.Cookie(), Backend: s.tag.Backend, Choices: slices.SortedFunc(slices.Values(rotation.Backends), netip.AddrPort.Compare)}
		p.candidates[c.ID], all = &candidate{Connection: c, rotation: rotation}, append(all, c)
	}
	p.surplus = choose(all)

	m := newMover(n, policy)
	m.placer = p
	cuts, _, err := m.pass(ctx, target)
	return Moves{Cuts: cuts, Finished: ctx.Err() == nil}, joinErrors(listErr, err, p.err)
}

// placer says where redials go. A nil placer lets every connection move, and directs no redial.
type placer struct {
	mu         sync.Mutex // guards the rest
	surplus    Surplus
	candidates map[uint64]*candidate // by cookie
	aimedAt    map[int]time.Time     // by process
	err        error
}

type candidate struct {
	model.Connection
	rotation maps.Rotation
	claimed  netip.AddrPort // its destination, from the first attempt to cut it
}

func (p *placer) wants(about details) bool {
	if p == nil {
		return true
	}
	p.mu.Lock()
	defer p.mu.Unlock()
	c := p.candidates[about.id]
	return c != nil && p.err == nil && (c.claimed.IsValid() || p.surplus.Destination(c.Connection).IsValid())
}

// aim comes just before a cut, and reports whether that may go ahead.
func (p *placer) aim(about details) bool {
	if p == nil {
		return true
	}
	p.mu.Lock()
	defer p.mu.Unlock()
	c := p.candidates[about.id]
	if !c.claimed.IsValid() {
		destination := p.surplus.Destination(c.Connection)
		if !destination.IsValid() || time.Since(p.aimedAt[about.pid]) < redialWithin {
			return false
		}
		c.claimed = destination
		p.surplus.Claim(c.Connection)
	}
	p.aimedAt[about.pid] = time.Now()
	p.err = errors.Join(p.err, c.rotation.Aim(c.claimed, redialWithin))
	return p.err == nil
}
