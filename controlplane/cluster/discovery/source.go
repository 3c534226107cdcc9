// Package discovery listens to the voices that name backends. Each sends the whole
// of what it names, whenever that changes. None can admit or remove a backend.
package discovery

import (
	"context"
	"fmt"
	"net/netip"
	"sync"

	apierrors "k8s.io/apimachinery/pkg/api/errors"

	"github.com/apivip/apivip/controlplane/cluster/client"
	"github.com/apivip/apivip/controlplane/model"
)

// Cluster is the sources that live in the API.
type Cluster struct {
	Lane *client.Lane
	Send func(model.Event)
	Warn model.Warner
}

// Run follows them all until ctx ends.
func (c Cluster) Run(ctx context.Context) {
	var all sync.WaitGroup
	for _, follow := range []func(context.Context){c.service, c.endpoints, c.nodes, c.identities, c.size} {
		all.Go(func() { follow(ctx) })
	}
	all.Wait()
}

// Reporter turns the failures to read one kind of object into a warning.
func Reporter(warn model.Warner, code, what string) func(error) {
	return func(err error) {
		remedy := "it is tried again by itself; if this lasts, check the control plane"
		if apierrors.IsForbidden(err) {
			remedy = "grant the agent the roles in docs/install.md"
		}
		if err != nil {
			err = fmt.Errorf("cannot read %s: %w", what, err)
		}
		warn(code, err, remedy)
	}
}

// parseIP returns an invalid address for text that is none.
func parseIP(text string) netip.Addr {
	ip, _ := netip.ParseAddr(text)
	return ip.Unmap()
}

// withPort joins those of ips that are addresses to a port, if that is one.
func withPort(ips []string, port int32) []netip.AddrPort {
	var addresses []netip.AddrPort
	for _, text := range ips {
		if ip := parseIP(text); ip.IsValid() && port > 0 && port < 1<<16 {
			addresses = append(addresses, netip.AddrPortFrom(ip, uint16(port)))
		}
	}
	return addresses
}

// httpsPort picks the port named https, or else the first.
func httpsPort[P any](ports []P, read func(P) (name string, number int32)) int32 {
	var chosen int32
	for i, port := range ports {
		if name, number := read(port); i == 0 || name == "https" {
			chosen = number
		}
	}
	return chosen
}

// Background runs f until the returned function is called, which waits for it.
func Background(ctx context.Context, f func(context.Context)) (stop func()) {
	ctx, cancel := context.WithCancel(ctx)
	done := make(chan struct{})
	go func() {
		defer close(done)
		f(ctx)
	}()
	return func() {
		cancel()
		<-done
	}
}
