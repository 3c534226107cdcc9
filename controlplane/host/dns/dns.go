// Package dns looks up host names, with a limit on the time and on the size of the answer.
package dns

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"net"
	"net/netip"
	"slices"
	"time"

	"github.com/apivip/apivip/controlplane/host/parallel"
)

// The limits of one look-up.
const (
	Timeout      = 10 * time.Second
	MaxAddresses = 64
)

// Resolver has the signature of net.Resolver.LookupNetIP.
type Resolver func(ctx context.Context, network, host string) ([]netip.Addr, error)

// System is this machine's resolver.
var System Resolver = net.DefaultResolver.LookupNetIP

// Lookup returns a host's addresses, sorted and without duplicates. It refuses an answer
// with more than MaxAddresses.
func (r Resolver) Lookup(ctx context.Context, host string) ([]netip.Addr, error) {
	ctx, cancel := context.WithTimeout(ctx, Timeout)
	defer cancel()
	ips, err := r(ctx, "ip", host)
	if failure, ok := errors.AsType[*net.DNSError](err); ok && !failure.IsNotFound {
		// The original text has a new source port each time, so it would be logged again on every retry.
		err = errors.New("lookup " + host + ": no answer from " + cmp.Or(failure.Server, "DNS"))
	}
	if len(ips) > MaxAddresses {
		return nil, fmt.Errorf("the DNS answer for %s is past the limit of %d addresses", host, MaxAddresses)
	}
	var answer []netip.Addr
	for _, ip := range ips {
		answer = append(answer, ip.Unmap())
	}
	slices.SortFunc(answer, netip.Addr.Compare)
	return slices.Compact(answer), err
}

// Answer is the outcome of looking up one host.
type Answer struct {
	Addresses []netip.Addr
	Err       error
}

// LookupAll looks up the hosts in parallel, so that a slow name delays no other.
func (r Resolver) LookupAll(ctx context.Context, hosts []string) map[string]Answer {
	return parallel.Map(hosts, func(host string) Answer {
		addresses, err := r.Lookup(ctx, host)
		return Answer{addresses, err}
	})
}

// WithPort joins each address to a port.
func WithPort(ips []netip.Addr, port uint16) (addresses []netip.AddrPort) {
	for _, ip := range ips {
		addresses = append(addresses, netip.AddrPortFrom(ip, port))
	}
	return addresses
}
