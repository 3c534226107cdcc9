package main

import (
	"errors"
	"fmt"
	"sync"
	"sync/atomic"
	"time"

	"github.com/apivip/apivip/test/lab"
	"github.com/apivip/apivip/test/outage"
)

const (
	requestTimeout = 5 * time.Second
	newClientEvery = 500 * time.Millisecond
	clientLifetime = 10 * time.Minute
	// As many new clients as there are when every one waits for its timeout.
	mostWaiting = 4 * int64(requestTimeout/newClientEvery)
)

// A side is one of the two nodes.
type side int

const (
	withApivip side = iota
	without
	sides // how many there are
)

func (s side) String() string { return [sides]string{"with apivip", "without"}[s] }

// A route is the address that a client dials.
type route string

const (
	byBalancer route = "the balancer" // from the node itself, as kubelet does
	byService  route = "the Service"  // mostly from a pod
)

var routes = []route{byBalancer, byService}

// A group is the clients of one side that are compared with their like on the other.
type group struct {
	route route
	// old clients were connected before the fault, and read and write throughout. The others are new
	// processes, each of which makes one request on each of a few new connections.
	old bool
}

func (g group) String() string {
	if g.old {
		return "old clients of " + string(g.route)
	}
	return "new clients of " + string(g.route)
}

// A trace is the requests of one process.
type trace struct {
	side     side
	group    group
	requests []lab.Request
}

// load is the clients of a round. Each side has an old client on every server by every route, so
// that a fault finds the same victims on both. New clients start at the same moments on both.
type load struct {
	began time.Time
	old   []oldClient

	stopStarting func()
	pressure     pressure
	waiting      atomic.Int64 // new clients
	running      sync.WaitGroup
	mu           sync.Mutex // guards traces
	traces       []trace
}

type oldClient struct {
	*lab.Client
	side  side
	route route
}

func (s *stage) startLoad() *load {
	l := new(load)
	for side := range sides {
		n := s.nodes[side]
		l.startOld(s, side, byBalancer, "kubelet", n.Machine)
		l.startOld(s, side, byService, "controller", n.pod)
	}
	for _, c := range l.old {
		c.Reset()
	}
	l.began = time.Now()
	started := 0
	l.stopStarting = outage.Repeat(s.T, newClientEvery, func() {
		// Both sides skip alike. Clients that kept coming would keep an overloaded machine so for good.
		now, err := l.pressure.sample()
		s.Must(err)
		if now > 1.25*overloadedAbove || l.waiting.Load() > mostWaiting || time.Since(l.began) > clientLifetime {
			return
		}
		started++
		writes, hostNetwork := started%2 == 0, started%3 == 0
		for side := range sides {
			n := s.nodes[side]
			l.startNew(s, side, byBalancer, n.Machine, writes)
			if hostNetwork { // apivip gives such a pod other backends
				l.startNew(s, side, byService, n.Machine, writes)
			} else {
				l.startNew(s, side, byService, n.jobs, writes)
			}
		}
	})
	return l
}

func (l *load) startOld(s *stage, side side, by route, command string, on lab.Place) {
	for _, c := range s.CP.StartClientsAs(command, on, lab.ClientOptions{
		Kubeconfig: s.kubeconfigs[by], GetsPerSecond: 4, WritesPerSecond: 2, PrivateWrites: true, Informers: 1,
		Timeout: requestTimeout, Lifetime: clientLifetime, KeepRequests: true,
	}, 1) {
		l.old = append(l.old, oldClient{c, side, by})
	}
}

// startNew makes as many connections as there are servers, so that luck has little say in whether one meets a broken server.
func (l *load) startNew(s *stage, side side, by route, on lab.Place, writes bool) {
	l.waiting.Add(1)
	l.running.Go(func() {
		defer l.waiting.Add(-1)
		requests := s.CP.RunClient(on, lab.ClientOptions{Kubeconfig: s.kubeconfigs[by], Copies: len(s.Seats), PrivateWrites: writes, Timeout: requestTimeout})
		l.mu.Lock()
		defer l.mu.Unlock()
		l.traces = append(l.traces, trace{side, group{route: by}, requests})
	})
}

// served is an error while an old client has had no answer since then.
func (l *load) served(since time.Time) error {
	var errs []error
	for _, c := range l.old {
		if c.Stats().LastSuccess.Before(since) {
			errs = append(errs, fmt.Errorf("%s is waiting", c))
		}
	}
	return errors.Join(errs...)
}

// stop returns every request that has ended, and when it stopped looking at the old clients.
func (l *load) stop() (traces []trace, until time.Time) {
	l.stopStarting()
	l.running.Wait()
	until = time.Now()
	for _, c := range l.old {
		l.traces = append(l.traces, trace{c.side, group{c.route, true}, c.Stats().Requests})
	}
	return l.traces, until
}
