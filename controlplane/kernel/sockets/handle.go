package sockets

import (
	"errors"
	"sync"

	"github.com/apivip/apivip/maps"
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
	err := n.everywhere(func() error {
		d, err := openDiag()
		if err != nil {
			return err
		}
		sockets, err := d.socketsOf(n.Maps, target)
		if err != nil || len(sockets) == 0 {
			d.close()
			return err
		}
		ns := &nsHandle{diag: d, filter: shared}
		ns.raw, ns.rawErr = openRawIP(target.Backend.Addr())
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
	})
	working.Wait()
	return cuts, errors.Join(err, workErr)
}

func (d *diag) socketsOf(m *maps.Maps, target Target) (sockets []socket, err error) {
	err = d.dump(m, liveStates, func(s *socket) {
		if target.has(s) {
			sockets = append(sockets, *s)
		}
	})
	return sockets, err
}

func (ns *nsHandle) close() {
	ns.raw.close()
	ns.diag.close()
}
