// Package sockdiag asks the kernel about TCP sockets, through netlink's sock_diag.
//
// All namespaces share one table of TCP sockets, and a dump walks the whole table to find
// the sockets of one namespace. On a node full of pods that is slow, so a caller should
// dump a namespace once at most, and from then on ask about single sockets.
//
// The netlink package's sock_diag calls would not do: they cannot ask for BPF storage,
// and they work only in the calling thread's namespace.
package sockdiag

import (
	"encoding/binary"
	"errors"
	"fmt"
	"sync"
	"syscall"

	"github.com/vishvananda/netlink/nl"
	"golang.org/x/sys/unix"
)

// From linux/inet_diag.h and linux/sock_diag.h.
const (
	diagDump            = 18 // TCPDIAG_GETSOCK, which alone takes both families in one walk
	diagInfo            = 2  // INET_DIAG_INFO
	diagStorages        = 20 // INET_DIAG_SK_BPF_STORAGES
	diagCgroup          = 21 // INET_DIAG_CGROUP_ID
	diagRequestStorages = 2  // INET_DIAG_REQ_SK_BPF_STORAGES
	storageRequestMap   = 1  // SK_DIAG_BPF_STORAGE_REQ_MAP_FD
	storageEntry        = 1  // SK_DIAG_BPF_STORAGE
	storageValue        = 3  // SK_DIAG_BPF_STORAGE_MAP_VALUE
)

// diagID is struct inet_diag_sockid.
type diagID struct {
	LocalPort, RemotePort [2]byte
	Local, Remote         [16]byte
	Interface             uint32
	Cookie                [2]uint32
}

// dumpRequest is struct inet_diag_req.
type dumpRequest struct {
	_      [4]uint8
	_      diagID
	States uint32
	_      uint32
}

// socketRequest is a netlink header and struct inet_diag_req_v2. An eviction sends several for each socket, so it is built in place.
type socketRequest struct {
	Header                          unix.NlMsghdr
	Family, Protocol, Extensions, _ uint8
	_                               uint32
	ID                              diagID
}

// ErrGone says that a socket no longer exists.
var ErrGone = errors.New("the connection has closed")

// errConnected is an error because the end of a handshake may change the socket's storage, which only a dump fetches.
var errConnected = errors.New("the socket has connected since it was listed")

// Client asks the kernel about the TCP sockets of the namespace that it was opened
// in. It works from any thread.
type Client struct {
	mu sync.Mutex // guards the rest, from a question to its answer
	fd int
	// The kernel makes no batch larger than this, unless its reader has offered more.
	batch [8 << 10]byte
}

// Open returns a Client for the calling thread's namespace.
func Open() (*Client, error) {
	fd, err := unix.Socket(unix.AF_NETLINK, unix.SOCK_DGRAM|unix.SOCK_NONBLOCK|unix.SOCK_CLOEXEC, unix.NETLINK_SOCK_DIAG)
	if err != nil {
		return nil, fmt.Errorf("open a sock_diag socket: %w", err)
	}
	return &Client{fd: fd}, nil
}

// Close releases the netlink socket.
func (d *Client) Close() { unix.Close(d.fd) }

// NoStorage is the map descriptor for a Dump that needs no BPF storage.
const NoStorage = -1

// Dump calls f for each socket in one of the states, with the socket's value in a map of BPF socket
// storage, or nil. Both are valid only during the call. A socket has no Info until it is refreshed.
func (d *Client) Dump(states uint32, storageFD int, f func(s *Socket, storage []byte)) error {
	request := nl.NewNetlinkRequest(diagDump, unix.NLM_F_DUMP)
	request.AddRawData(bytesOf(&dumpRequest{States: states}))
	if storageFD != NoStorage {
		storages := nl.NewRtAttr(diagRequestStorages|unix.NLA_F_NESTED, nil)
		storages.AddRtAttr(storageRequestMap, nl.Uint32Attr(uint32(storageFD)))
		request.AddRawData(storages.Serialize())
	}
	var s Socket
	err := d.ask(request.Serialize(), func(message []byte) { f(&s, s.parse(message)) })
	if err != nil {
		return fmt.Errorf("list sockets, which needs CONFIG_INET_TCP_DIAG: %w", err)
	}
	return nil
}

// DumpHere calls f for each socket of the calling thread's namespace that is in one of the states.
func DumpHere(states uint32, f func(*Socket)) error {
	d, err := Open()
	if err != nil {
		return err
	}
	defer d.Close()
	return d.Dump(states, NoStorage, func(s *Socket, _ []byte) { f(s) })
}

// Refresh brings a socket's State, Unread and Info up to date.
func (d *Client) Refresh(s *Socket) error {
	var now Socket
	err := d.askAbout(s, nl.SOCK_DIAG_BY_FAMILY, 0, func(message []byte) { now.parse(message) })
	switch {
	case err != nil:
		return err
	case (LiveStates|closedStates)&(1<<now.State) == 0:
		return ErrGone
	case s.Connecting() && now.Closed():
		return ErrGone
	case s.Connecting() && !now.Connecting():
		return errConnected
	}
	s.State, s.Unread, s.Info = now.State, now.Unread, now.Info
	return nil
}

// Destroy aborts a socket, whose process then gets ECONNABORTED.
func (d *Client) Destroy(s *Socket) error {
	return d.askAbout(s, nl.SOCK_DESTROY, unix.NLM_F_ACK, func([]byte) {})
}

func (d *Client) askAbout(s *Socket, kind, flags uint16, f func(message []byte)) error {
	request := socketRequest{Family: s.family, Protocol: unix.IPPROTO_TCP, Extensions: 1 << (diagInfo - 1), ID: s.id}
	request.Header = unix.NlMsghdr{Len: uint32(len(bytesOf(&request))), Type: kind, Flags: unix.NLM_F_REQUEST | flags}
	err := d.ask(bytesOf(&request), f)
	if errors.Is(err, unix.ENOENT) || errors.Is(err, unix.ESTALE) {
		return ErrGone
	}
	return err
}

// ask never blocks. The kernel makes the first batch of its answer during the write,
// and each further batch during the previous read.
func (d *Client) ask(request []byte, f func(message []byte)) error {
	d.mu.Lock()
	defer d.mu.Unlock()
	if _, err := unix.Write(d.fd, request); err != nil {
		return err
	}
	for {
		size, err := unix.Read(d.fd, d.batch[:])
		if err != nil {
			return err
		}
		messages, err := syscall.ParseNetlinkMessage(d.batch[:size])
		if err != nil {
			return err
		}
		for _, message := range messages {
			if message.Header.Type == unix.NLMSG_DONE || message.Header.Type == unix.NLMSG_ERROR {
				return errorIn(message.Data)
			}
			f(message.Data)
			if message.Header.Flags&unix.NLM_F_MULTI == 0 {
				return nil
			}
		}
	}
}

func errorIn(lastMessage []byte) error {
	var code int32
	if _, err := binary.Decode(lastMessage, binary.NativeEndian, &code); err != nil || code == 0 {
		return err
	}
	return unix.Errno(-code)
}

// The first call sets a global without a lock, so it is made before any goroutine can race for it.
var _ = nl.NativeEndian()
