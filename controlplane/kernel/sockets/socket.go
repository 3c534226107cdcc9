package sockets

import (
	"golang.org/x/sys/unix"

	"github.com/apivip/apivip/controlplane/kernel/sockdiag"
	"github.com/apivip/apivip/maps"
)

// stateClosed marks a socket that no process holds any more.
const stateClosed = unix.BPF_TCP_CLOSE

// origin is how a socket came to its server.
type origin int

const (
	unsteered origin = iota // it is connected to the address that it dialled
	agents                  // it is the agent's own, and bypassed the hook
	steered                 // it came through a VIP, and has a tag
	early                   // see early.go
)

// socket is a TCP socket, with what the hooks know of it.
type socket struct {
	sockdiag.Socket
	namespace uint64 // the inode of its network namespace
	origin    origin
	outcome   maps.Outcome // why it is unsteered, if the hook saw its dial
	indexed   bool         // the kernel's index has an entry for it that is up to date
	tag       maps.Tag     // for an unsteered socket, only the address that was dialled and the process
}

// socketOf returns the socket for an entry of the index. The index does not follow an unsteered socket's handshake.
func socketOf(e *maps.Entry) socket {
	s := socket{Socket: sockdiag.Known(e.Local, e.Remote, e.Interface, e.Cookie), namespace: e.Namespace, outcome: e.Outcome, indexed: true, tag: e.Tag}
	if e.Outcome == maps.Steered {
		s.origin = steered
	}
	if e.Connecting {
		s.State = unix.BPF_TCP_SYN_SENT
	}
	return s
}

// dumpedSocket returns the socket for a result of a dump, whose storage is from the map of tags.
func dumpedSocket(dumped *sockdiag.Socket, storage []byte) socket {
	s := socket{Socket: *dumped}
	if storage == nil {
		return s
	}
	s.origin = agents
	tag, ok := maps.DecodeTag(storage)
	if ok {
		s.origin, s.tag = steered, tag
	}
	return s
}

func (s *socket) throughVIP() bool { return s.origin == steered || s.origin == early }

func (s *socket) path() Path { return Path{s.tag.VIP, s.tag.Backend} }

func (s *socket) toClient(raw rawIP, seg segment) {
	seg.from, seg.to, seg.urgent = s.Remote, s.Local, maps.Signature
	if s.origin == steered && s.tag.Backend.Addr() == s.Local.Addr() {
		// If it was rescued to this very node, conntrack has seen its replies under this name.
		seg.from = s.tag.Backend
	}
	raw.send(seg)
}
