package reset

import (
	"cmp"
	"errors"
	"fmt"
	"net"
	"net/netip"
	"slices"
	"sync"

	"github.com/vishvananda/netlink/nl"
	"golang.org/x/sys/unix"
)

// User is a process with a connection through a VIP.
type User struct {
	PID     int
	Command string
	VIP     netip.AddrPort
}

func (u User) String() string { return fmt.Sprintf("%s[%d]", u.Command, u.PID) }

// Path is the way that a connection took.
type Path struct{ VIP, Backend netip.AddrPort }

// Counts is how many sockets took each way.
type Counts map[Path]int

// Of returns how many a target has.
func (c Counts) Of(target Target) (sockets int) {
	for path, n := range c {
		if target.takes(path) {
			sockets += n
		}
	}
	return sockets
}

// Connections counts the sockets, and guests' flows. With an error it still returns those that it could count.
func (n Node) Connections() (Counts, error) {
	counts := Counts{}
	return counts, errors.Join(n.eachSocket(func(s *socket) { counts[Path{s.tag.VIP, s.tag.Backend}]++ }), n.countGuests(counts))
}

// Users returns the processes that are connected through the VIPs that match.
func (n Node) Users(match func(vip netip.AddrPort) bool) ([]User, error) {
	var users []User
	err := n.eachSocket(func(s *socket) {
		if match(s.tag.VIP) {
			users = append(users, User{PID: s.tag.PID, Command: s.tag.Command, VIP: s.tag.VIP})
		}
	})
	slices.SortFunc(users, func(a, b User) int { return cmp.Or(a.PID-b.PID, a.VIP.Compare(b.VIP)) })
	return slices.CompactFunc(users, func(a, b User) bool { return a.PID == b.PID }), err
}

// eachSocket calls f for one socket at a time.
func (n Node) eachSocket(f func(*socket)) error {
	var mu sync.Mutex // guards f
	return n.everywhere(func() error {
		sockets, err := taggedSockets(n.Maps)
		mu.Lock()
		defer mu.Unlock()
		for i := range sockets {
			f(&sockets[i])
		}
		return err
	})
}

// Listens reports whether a dial to this address would, but for a VIP, reach a
// listener in the calling thread's network namespace.
func Listens(address netip.AddrPort) (bool, error) {
	local, err := isLocal(address.Addr())
	if !local {
		return false, err
	}
	listens := false
	for _, family := range []uint8{unix.AF_INET, unix.AF_INET6} {
		request := newRequest(nl.SOCK_DIAG_BY_FAMILY, unix.NLM_F_DUMP, diagRequest{
			Family: family, Protocol: unix.IPPROTO_TCP, States: 1 << unix.BPF_TCP_LISTEN,
		})
		err = errors.Join(err, request.ExecuteIter(unix.NETLINK_SOCK_DIAG, 0, func(message []byte) bool {
			s := parseSocket(message)
			// A listener on :: takes IPv4 too, unless it has asked not to.
			wildcard := s.local.Addr().IsUnspecified() && (family == unix.AF_INET6 || address.Addr().Is4())
			listens = listens || s.local == address || wildcard && s.local.Port() == address.Port()
			return true
		}))
	}
	return listens, err
}

func isLocal(ip netip.Addr) (bool, error) {
	addresses, err := net.InterfaceAddrs()
	return ip.IsLoopback() || slices.ContainsFunc(addresses, func(a net.Addr) bool {
		prefix, err := netip.ParsePrefix(a.String())
		return err == nil && prefix.Addr() == ip
	}), err
}
