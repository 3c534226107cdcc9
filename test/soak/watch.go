package main

import (
	"errors"
	"fmt"
	"net/netip"
	"slices"
	"sync"
	"time"

	"github.com/apivip/apivip/test/lab"
	"github.com/apivip/apivip/test/outage"
)

const watchEvery = 500 * time.Millisecond

// An observer is a client-go process that uses a VIP, and the canaries beside it.
type observer struct {
	worker *outage.Worker
	host   *lab.Host
	vip    netip.AddrPort
	client *lab.Client
	born   time.Time

	last     lab.ClientStats
	wait     wait
	canaries []canarySet
}

func (p *observer) String() string { return fmt.Sprintf("a client of %s on %s", p.vip, p.host) }

func (p *observer) lastKnownWell() time.Time {
	if p.last.LastSuccess.IsZero() {
		return p.born
	}
	return p.last.LastSuccess
}

// watch runs the checks that hold at all times.
type watch struct {
	stop  func()
	judge func(*observer, canarySet)

	mu        sync.Mutex // guards observers, and all in them
	observers []*observer
}

func startWatch(s *soak) *watch {
	w, memories := &watch{judge: s.judgeCanaries}, map[*outage.Worker]*memory{}
	for _, worker := range s.Workers {
		memories[worker] = new(memory)
	}
	stop := outage.Repeat(s.T, watchEvery, func() {
		for worker, memory := range memories {
			s.checkMemory(worker, memory)
		}
		w.mu.Lock()
		defer w.mu.Unlock()
		for _, p := range w.observers {
			stats := p.client.Reset()
			s.score.requested(stats)
			s.checkRecovery(p, stats)
			s.checkConnection(p, stats)
			s.checkCanaries(p)
			p.last = stats
		}
	})
	w.stop = func() {
		stop()
		w.dismiss(func(*observer) bool { return true })
	}
	return w
}

// startLoad starts the clients that a worker always has.
func (s *soak) startLoad(w *outage.Worker) {
	s.startObserver(w, &w.Host, lab.Loopback4)
	s.startObserver(w, &w.Host, s.CP.Service())
	s.startObserver(w, &w.Pod.Host, s.CP.Service())
}

func (s *soak) startObserver(w *outage.Worker, host *lab.Host, vip netip.AddrPort) {
	client := s.CP.StartClient(host, lab.ClientOptions{
		Kubeconfig: s.CP.Kubeconfig(vip), GetsPerSecond: 4, WritesPerSecond: 1, PrivateWrites: true, Informers: 1, Lifetime: 2 * longestRun,
	})
	now := time.Now()
	p := &observer{worker: w, host: host, vip: vip, client: client, born: now, wait: wait{since: now, looked: now}}
	s.watch.mu.Lock()
	defer s.watch.mu.Unlock()
	s.watch.observers = append(s.watch.observers, p)
}

// dismiss takes a last look at the observers whose processes are about to be killed.
func (w *watch) dismiss(doomed func(*observer) bool) {
	w.mu.Lock()
	defer w.mu.Unlock()
	for _, p := range w.observers {
		for _, f := range p.canaries {
			if doomed(p) {
				w.judge(p, f)
			}
		}
	}
	w.observers = slices.DeleteFunc(w.observers, doomed)
}

// served returns an error while a client that is owed an answer has had none since then.
func (w *watch) served(since time.Time) error {
	w.mu.Lock()
	defer w.mu.Unlock()
	var errs []error
	for _, p := range w.observers {
		if p.last.LastSuccess.Before(since) && !p.wait.hopeless && !p.wait.reported {
			errs = append(errs, fmt.Errorf("%s is waiting", p))
		}
	}
	return errors.Join(errs...)
}
