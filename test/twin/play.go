package main

import (
	"net/netip"
	"slices"
	"time"

	"github.com/apivip/apivip/test/outage"
)

const (
	// The balancer takes up to 4 s to leave a server, and a request 5 s to time out. With the pause before
	// the repair, this also keeps clear of 6.2 and 12.6 s, at which TCP retransmits. A repair
	// near one of those would give one side 6 s more by luck.
	stand = 8 * time.Second
	// The clients run on while the balancer and the agents take a server back.
	aftermath = 2 * time.Second
	// A client that is still waiting this long after the repair has a gap until then.
	recoverWithin = 8 * time.Second
)

// play plays a round once, prints it, and returns what it showed.
func (r *rig) play(title string, p plan) outcome {
	s := r.newStage()
	round, err := s.draw(p)
	r.Must(err)
	r.T.Logf("%s  %s, seed %d: %s; %s leads etcd, %s", time.Now().Format(time.TimeOnly), title, p.seed, round, s.leader, s.failoverInWords())
	for _, f := range round {
		if f.Prepare != nil {
			f.Prepare()
		}
	}
	s.start()
	servers := s.addressesByName()
	clients := s.startLoad()

	var struck time.Time
	s.Play(round, func() {
		struck = time.Now()
		time.Sleep(stand)
	})
	mended := s.Notef("all is mended")
	time.Sleep(aftermath)
	_ = outage.Await(recoverWithin, func() error { return clients.served(mended) }) // the judge sees who is still waiting

	e := evidence{from: clients.began}
	e.traces, e.until = clients.stop()
	for name, address := range s.addressesByName() {
		servers[name] = address
	}
	e.ours = func(server string) bool { return servers[server].IsValid() }
	e.broken = func(server string, by time.Time) bool {
		harms := s.Ledger.Between(e.from, by)
		return harms.Hit(s.worker, servers[server]) || harms.Some(func(h outage.Harm) bool { return h.Isolated })
	}
	r.Must(e.complete())
	result := outcome{findings: e.judge(), overloaded: clients.pressure.mean() > overloadedAbove}
	s.print(e, result.findings, clients.pressure.mean())
	if c := e.conceded(round, struck); c != nil && len(result.findings) > 0 {
		result.conceded = true
		r.T.Logf("  CONCEDED for the first %v: %s", c.lasts, c.why)
	}

	s.remove()
	for _, f := range slices.Backward(round) {
		if f.Tidy != nil {
			f.Tidy()
		}
	}
	s.deleteWritten()
	return result
}

func (s *stage) addressesByName() map[string]netip.AddrPort {
	addresses := map[string]netip.AddrPort{}
	for _, server := range s.Servers() {
		addresses[server.Name] = server.Backend()
	}
	return addresses
}

func (s *stage) failoverInWords() string {
	if s.failover && !s.options.released {
		return "with etcd failover"
	}
	return "without etcd failover"
}
