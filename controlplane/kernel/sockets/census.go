package sockets

import (
	"cmp"
	"fmt"
	"net/netip"
	"slices"
)

// User is a process with a connection through a VIP.
type User struct {
	PID     int
	Command string
	VIP     netip.AddrPort
}

func (u User) String() string { return fmt.Sprintf("%s[%d]", u.Command, u.PID) }

// Counts is the number of connections on each path.
type Counts map[Path]int

// To returns the number of connections that reached a backend through any VIP but these.
func (c Counts) To(backend netip.AddrPort, exceptVIPs ...netip.AddrPort) (sockets int) {
	for path, n := range c {
		if path.leadsTo(backend, exceptVIPs) {
			sockets += n
		}
	}
	return sockets
}

// Census is the node's connections at one time.
type Census struct {
	Counts Counts // of sockets, and guests' flows

	own         uint64 // the node's namespace
	users       map[User]bool
	unprotected []*socket
}

// Census counts the connections through the VIPs. It also notes the connections to the
// watched addresses that no eviction of these backends would move, which is all of them if
// Maps is nil. With an error it still returns what it could see.
func (n Node) Census(backends, watched []netip.AddrPort) (Census, error) {
	sockets, err := n.findAll(usersOf(watched), watched)
	own, _ := ownNamespace() // if this fails, so has the search
	c := Census{own: own, Counts: Counts{}, users: map[User]bool{}}
	for _, s := range sockets {
		movable := s.origin == steered || s.origin == early && slices.Contains(backends, s.tag.Backend)
		if movable {
			c.Counts[s.path()]++
		}
		if s.origin == steered {
			c.users[User{PID: s.tag.PID, Command: s.tag.Command, VIP: s.tag.VIP}] = true
		}
		ownLoopback := s.namespace != own && s.Remote.Addr().IsLoopback() // a pod's loopback is not the node's
		if (!movable || s.tag.Multipath) && s.Established() && slices.Contains(watched, s.tag.VIP) && !ownLoopback {
			c.unprotected = append(c.unprotected, s)
		}
	}
	return c, joinErrors(err, n.countGuests(c.Counts))
}

// Users returns the processes that are connected through the VIPs that match.
func (c Census) Users(match func(vip netip.AddrPort) bool) []User {
	var users []User
	for user := range c.users {
		if match(user.VIP) {
			users = append(users, user)
		}
	}
	slices.SortFunc(users, func(a, b User) int {
		return cmp.Or(a.PID-b.PID, a.VIP.Compare(b.VIP), cmp.Compare(a.Command, b.Command))
	})
	return slices.CompactFunc(users, func(a, b User) bool { return a.PID == b.PID })
}
