package sockets

import (
	"errors"
	"slices"
	"sync"
)

// An nsHandle is a handle on one network namespace. Its descriptors work from any
// thread, so none has to stay there, and all namespaces can wait at the same time.
type nsHandle struct {
	*diag
	raw    rawSocket
	rawErr error       // why nothing can be sent
	filter *dropFilter // shared by all namespaces
}

// eachNamespace calls work, all at once, for each namespace that has some of a target's
// sockets. It returns all their cuts.
func (n Node) eachNamespace(target Target, work func(*nsHandle, []socket) ([]Cut, error)) ([]Cut, error) {
	var (
		working sync.WaitGroup
		mu      sync.Mutex // guards the next two
		cuts    []Cut
		workErr error
	)
	shared := &dropFilter{node: n}
	defer shared.close()
	begin := func(sockets []socket) error {
		d, err := openDiag()
		if err != nil {
			return err
		}
		ns := &nsHandle{diag: d, filter: shared}
		if sockets = ns.stillLive(sockets); len(sockets) == 0 {
			d.close()
			return nil
		}
		ns.raw, ns.rawErr = openRawIP(sockets[0].remote.Addr())
		working.Go(func() {
			defer ns.close()
			some, err := work(ns, sockets)
			mu.Lock()
			defer mu.Unlock()
			if cuts = append(cuts, some...); workErr == nil {
				workErr = err
			}
		})
		return nil
	}
	err := n.eachGroup(target, begin)
	working.Wait()
	return cuts, joinErrors(err, workErr)
}

// eachGroup runs f in each namespace that has some of a target's sockets, with those.
func (n Node) eachGroup(target Target, f func([]socket) error) error {
	if sockets, tracked := n.tracked(target.has); tracked {
		_, err := n.among(sockets, f)
		return err
	}
	return n.everywhere(func(*namespace) error {
		d, err := openDiag()
		if err != nil {
			return err
		}
		defer d.close()
		sockets, err := d.socketsOf(n, target)
		if err != nil || len(sockets) == 0 {
			return err
		}
		return f(sockets)
	})
}

func (d *diag) socketsOf(n Node, target Target) (sockets []socket, err error) {
	err = d.dump(n.Maps, liveStates, func(s *socket) {
		if n.Tracker.recall(s); target.has(s) {
			sockets = append(sockets, *s)
		}
	})
	return sockets, err
}

// stillLive drops the sockets that have closed since they were found, which may be long ago.
func (d *diag) stillLive(sockets []socket) []socket {
	return slices.DeleteFunc(sockets, func(s socket) bool {
		return !s.indexed && (errors.Is(d.refresh(&s), errGone) || s.closed())
	})
}

func (ns *nsHandle) close() {
	ns.raw.close()
	ns.diag.close()
}
