package sockets

import (
	"errors"
	"sync"

	"github.com/apivip/apivip/maps"
)

// A post is a foothold in one network namespace. Its descriptors work from any
// thread, so none has to stay there, and all namespaces can wait at the same time.
type post struct {
	*diag
	wire    wire
	wireErr error   // why nothing can be sent
	filter  *filter // shared by all namespaces
}

// eachPost calls work, all at once, for each namespace that has some of a target's
// sockets. It returns all their cuts.
func (n Node) eachPost(target Target, work func(*post, []socket) ([]Cut, error)) ([]Cut, error) {
	var (
		working sync.WaitGroup
		mu      sync.Mutex // guards the next two
		cuts    []Cut
		workErr error
	)
	shared := &filter{node: n}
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
		p := &post{diag: d, filter: shared}
		p.wire, p.wireErr = openWire(target.Backend.Addr())
		working.Go(func() {
			defer p.close()
			some, err := work(p, sockets)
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

func (p *post) close() {
	p.wire.close()
	p.diag.close()
}
