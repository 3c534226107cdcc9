package main

import (
	"errors"
	"net/netip"
	"os"
	"time"

	"golang.org/x/sys/unix"
)

// unsentError is one from the call of connect itself.
type unsentError struct{ error }

func (e unsentError) Unwrap() error { return e.error }

// connect does without package net, which would turn an IPv4-mapped address
// into IPv4 and might dial twice.
func connect(to netip.AddrPort, udp bool, deadline time.Time) (*os.File, error) {
	family, address := sockaddr(to)
	kind, await := unix.SOCK_STREAM, awaitHandshake
	if udp {
		kind, await = unix.SOCK_DGRAM, awaitEcho
	}
	fd, err := unix.Socket(family, kind|unix.SOCK_NONBLOCK|unix.SOCK_CLOEXEC, 0)
	if err != nil {
		return nil, err
	}
	if err := unix.Connect(fd, address); err != nil && !errors.Is(err, unix.EINPROGRESS) {
		unix.Close(fd)
		return nil, unsentError{err}
	}
	socket := os.NewFile(uintptr(fd), to.String())
	if err := errors.Join(socket.SetDeadline(deadline), await(socket), socket.SetDeadline(time.Time{})); err != nil {
		socket.Close()
		return nil, err
	}
	return socket, nil
}

func awaitHandshake(socket *os.File) error {
	raw, err := socket.SyscallConn()
	if err != nil {
		return err
	}
	var failure error
	err = raw.Write(func(fd uintptr) (done bool) {
		if code, _ := unix.GetsockoptInt(int(fd), unix.SOL_SOCKET, unix.SO_ERROR); code != 0 {
			failure = unix.Errno(code)
			return true
		}
		_, err := unix.Getpeername(int(fd))
		return err == nil
	})
	return errors.Join(err, failure)
}

func awaitEcho(socket *os.File) error {
	datagram := []byte("anyone there?")
	if _, err := socket.Write(datagram); err != nil {
		return err
	}
	_, err := socket.Read(datagram)
	return err
}

// names returns what getsockname and getpeername say, or nothing for a socket
// that has been reset already.
func names(socket *os.File) (local, peer netip.AddrPort) {
	if raw, err := socket.SyscallConn(); err == nil {
		_ = raw.Control(func(fd uintptr) {
			own, _ := unix.Getsockname(int(fd))
			other, _ := unix.Getpeername(int(fd))
			local, peer = addrPort(own), addrPort(other)
		})
	}
	return local, peer
}

func sockaddr(a netip.AddrPort) (family int, address unix.Sockaddr) {
	if a.Addr().Is4() {
		return unix.AF_INET, &unix.SockaddrInet4{Addr: a.Addr().As4(), Port: int(a.Port())}
	}
	return unix.AF_INET6, &unix.SockaddrInet6{Addr: a.Addr().As16(), Port: int(a.Port())}
}

func addrPort(address unix.Sockaddr) netip.AddrPort {
	switch a := address.(type) {
	case *unix.SockaddrInet4:
		return netip.AddrPortFrom(netip.AddrFrom4(a.Addr), uint16(a.Port))
	case *unix.SockaddrInet6:
		return netip.AddrPortFrom(netip.AddrFrom16(a.Addr), uint16(a.Port))
	}
	return netip.AddrPort{}
}
