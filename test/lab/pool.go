package lab

import (
	"errors"
	"fmt"
	"slices"
	"sync"
)

// Pool lends labs with a running control plane to one test after another, which
// saves each of them a boot. A borrower has the lab to itself, and may add machines
// and break those. It must break no server and leave no object in the cluster.
type Pool struct {
	Options ControlPlaneOptions

	mu   sync.Mutex // guards idle
	idle []*pooledLab
}

// pooledLab is a lab that outlives the test that made it. It is the lab's T while
// the control plane boots, so that the cleanups of the boot wait for remove.
type pooledLab struct {
	T        // the latest borrower
	cleanups []func()

	cp      *ControlPlane
	daemons []*Process // etcd and the apiservers, as they were started
}

func (p *pooledLab) Cleanup(f func()) { p.cleanups = append(p.cleanups, f) }

// Borrow lends a lab until t ends. It boots another if none is idle.
func (pool *Pool) Borrow(t T) (*Lab, *ControlPlane) {
	t.Helper()
	p := pool.takeIdle()
	if p == nil {
		p = new(pooledLab)
	}
	p.T = t
	t.Cleanup(func() { pool.takeBack(p) })
	if p.cp == nil {
		p.cp = New(p).StartControlPlane(pool.Options)
		p.daemons = slices.Clone(p.cp.lab.processes)
	}
	p.cp.lab.t = t
	p.cp.startChurn = sync.OnceFunc(p.cp.churn) // the churn ends with each borrower
	return p.cp.lab, p.cp
}

func (pool *Pool) takeIdle() *pooledLab {
	pool.mu.Lock()
	defer pool.mu.Unlock()
	if len(pool.idle) == 0 {
		return nil
	}
	p := pool.idle[0]
	pool.idle = pool.idle[1:]
	return p
}

// takeBack keeps the lab only if its borrower passed, so that one failure causes no other.
func (pool *Pool) takeBack(p *pooledLab) {
	if p.cp != nil && !p.Failed() {
		err := errors.Join(p.checkServers(), p.removeBorrowersMachines())
		if err == nil {
			pool.mu.Lock()
			defer pool.mu.Unlock()
			pool.idle = append(pool.idle, p)
			return
		}
		p.Errorf("return the shared control plane: %v", err)
	}
	p.remove(p.T)
}

// Close removes the labs. Call it when every borrower has ended.
func (pool *Pool) Close(t T) {
	for p := pool.takeIdle(); p != nil; p = pool.takeIdle() {
		p.remove(t)
	}
}

func (p *pooledLab) remove(t T) {
	if p.cp != nil {
		p.cp.lab.t = t
	}
	for _, cleanup := range slices.Backward(p.cleanups) {
		cleanup()
	}
}

// checkServers returns an error if the borrower did to a server what the next one would notice.
func (p *pooledLab) checkServers() error {
	l := p.cp.lab
	l.mu.Lock()
	defer l.mu.Unlock()
	var errs []error
	for _, process := range l.processes {
		isDaemon := slices.Contains(p.daemons, process)
		onServer := slices.ContainsFunc(p.cp.Servers, func(s *Server) bool { return process.host == &s.Host })
		switch {
		case isDaemon && !process.Running():
			errs = append(errs, fmt.Errorf("%s has ended", process))
		case onServer && !isDaemon:
			errs = append(errs, fmt.Errorf("the test started %s", process))
		}
	}
	if len(l.faults) > 0 {
		errs = append(errs, errors.New("the test left a fault in the network"))
	}
	return errors.Join(errs...)
}

// removeBorrowersMachines finishes what the borrower's own cleanups began, which closed their namespaces.
func (p *pooledLab) removeBorrowersMachines() error {
	l := p.cp.lab
	l.mu.Lock()
	defer l.mu.Unlock()
	var errs []error
	for number, m := range l.machines {
		if m != nil && !slices.ContainsFunc(p.cp.Servers, func(s *Server) bool { return s.Machine == m }) {
			errs = append(errs, removeCgroup(m.Cgroup))
			l.machines[number] = nil
		}
	}
	l.processes, l.journal = slices.Clone(p.daemons), nil
	return errors.Join(errs...)
}
