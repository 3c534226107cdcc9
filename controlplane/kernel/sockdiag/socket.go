package sockdiag

import (
	"encoding/binary"
	"net/netip"
	"unsafe"

	"github.com/vishvananda/netlink/nl"
	"golang.org/x/sys/unix"
)

// LiveStates are the states in which a process may be waiting for the other end.
const LiveStates = 1<<unix.BPF_TCP_SYN_SENT | 1<<unix.BPF_TCP_ESTABLISHED | 1<<unix.BPF_TCP_CLOSE_WAIT

// closedStates follow LiveStates, while the kernel may still have data to send.
const closedStates = 1<<unix.BPF_TCP_FIN_WAIT1 | 1<<unix.BPF_TCP_CLOSING | 1<<unix.BPF_TCP_LAST_ACK

// Socket is a TCP socket.
type Socket struct {
	Local, Remote netip.AddrPort
	State         uint8  // one of unix.BPF_TCP_*
	Unread        uint32 // the bytes in the receive queue
	Inode         uint32
	Cgroup        uint64 // the ID of the cgroup in which it was made
	Info          unix.TCPInfo

	family uint8
	id     diagID
}

// Known returns an established socket that can be refreshed or destroyed without a dump.
func Known(local, remote netip.AddrPort, boundInterface uint32, cookie uint64) Socket {
	s := Socket{Local: local, Remote: remote, State: unix.BPF_TCP_ESTABLISHED, family: unix.AF_INET6}
	if remote.Addr().Is4() { // AF_INET also finds an IPv6 socket with a mapped address
		s.family = unix.AF_INET
	}
	copy(s.id.Local[:], local.Addr().AsSlice())
	copy(s.id.Remote[:], remote.Addr().AsSlice())
	binary.BigEndian.PutUint16(s.id.LocalPort[:], local.Port())
	binary.BigEndian.PutUint16(s.id.RemotePort[:], remote.Port())
	s.id.Interface, s.id.Cookie = boundInterface, [2]uint32{uint32(cookie), uint32(cookie >> 32)}
	return s
}

// Connecting reports whether the socket is waiting for an answer to its SYN.
func (s *Socket) Connecting() bool { return s.State == unix.BPF_TCP_SYN_SENT }

// Established reports whether the handshake is over, and neither end has sent a FIN.
func (s *Socket) Established() bool { return s.State == unix.BPF_TCP_ESTABLISHED }

// Closed reports whether the process has closed the socket, though the kernel may still have data to send.
func (s *Socket) Closed() bool { return closedStates&(1<<s.State) != 0 }

// Cookie is the kernel's unique number for the socket.
func (s *Socket) Cookie() uint64 { return uint64(s.id.Cookie[1])<<32 | uint64(s.id.Cookie[0]) }

// IsIPv6 reports whether a dumped socket is of the family AF_INET6, whatever its addresses are.
func (s *Socket) IsIPv6() bool { return s.family == unix.AF_INET6 }

// diagMessage is struct inet_diag_msg.
type diagMessage struct {
	Family, State, _, _ uint8
	ID                  diagID
	_                   uint32
	Unread              uint32 // the receive queue
	_                   [2]uint32
	Inode               uint32
}

// parse sets s from a message, and returns the BPF storage in the message, if it has any.
func (s *Socket) parse(message []byte) (storage []byte) {
	var m diagMessage
	attributes := message[copy(bytesOf(&m), message):]
	*s = Socket{
		Local: m.endpoint(m.ID.Local, m.ID.LocalPort), Remote: m.endpoint(m.ID.Remote, m.ID.RemotePort),
		State: m.State, Unread: m.Unread, Inode: m.Inode, family: m.Family, id: m.ID,
	}
	copy(bytesOf(&s.Cgroup), Attribute(attributes, diagCgroup))
	copy(bytesOf(&s.Info), Attribute(attributes, diagInfo)) // the kernel's struct grows from release to release
	return Attribute(Attribute(Attribute(attributes, diagStorages), storageEntry), storageValue)
}

func (m *diagMessage) endpoint(ip [16]byte, port [2]byte) netip.AddrPort {
	addr := netip.AddrFrom16(ip).Unmap()
	if m.Family == unix.AF_INET {
		addr = netip.AddrFrom4([4]byte(ip[:4]))
	}
	return netip.AddrPortFrom(addr, binary.BigEndian.Uint16(port[:]))
}

// Attribute returns the value of the first netlink attribute of a type, or nil. It
// runs for every socket of the node, and unlike the netlink package it allocates nothing.
func Attribute(data []byte, kind uint16) []byte {
	for len(data) >= unix.NLA_HDRLEN {
		size := int(binary.NativeEndian.Uint16(data))
		if size < unix.NLA_HDRLEN || size > len(data) {
			break
		}
		if binary.NativeEndian.Uint16(data[2:])&nl.NLA_TYPE_MASK == kind {
			return data[unix.NLA_HDRLEN:size]
		}
		data = data[min(len(data), (size+unix.NLA_ALIGNTO-1)&^(unix.NLA_ALIGNTO-1)):]
	}
	return nil
}

// bytesOf is for the kernel's structs. They have padding that package binary would not skip.
func bytesOf[T diagMessage | dumpRequest | socketRequest | unix.TCPInfo | uint64](value *T) []byte {
	return unsafe.Slice((*byte)(unsafe.Pointer(value)), unsafe.Sizeof(*value))
}
