// Package control is the way for root on a node to give the agent an order. It is a
// socket in the state directory: the HTTP port is open to every local user, and
// to pods on the host's network.
package control

import (
	"context"
	"encoding/json"
	"errors"
	"fmt"
	"io"
	"io/fs"
	"net"
	"net/netip"
	"os"
	"time"

	"golang.org/x/sys/unix"

	"github.com/apivip/apivip/controlplane/host/state"
)

const (
	version    = 1
	maxMessage = 64 << 10
	timeout    = 5 * time.Second
)

type request struct {
	Version int            `json:"version"`
	Forget  netip.AddrPort `json:"forget"`
}

type response struct {
	Forgotten []netip.AddrPort `json:"forgotten,omitempty"`
	Error     string           `json:"error,omitempty"`
}

// A Forgetter drops a backend, or with port zero all at an address, and returns them.
type Forgetter func(netip.AddrPort) ([]netip.AddrPort, error)

// Serve takes orders until ctx ends. Only the holder of the agent's lock may call it.
func Serve(ctx context.Context, stateDir string, forget Forgetter) error {
	if err := os.MkdirAll(stateDir, 0o700); err != nil {
		return err
	}
	dir, path, err := open(stateDir)
	if err != nil {
		return err
	}
	defer dir.Close()
	_ = os.Remove(path) // what a killed agent left; if it stays, listening says so
	listener, err := new(net.ListenConfig).Listen(ctx, "unix", path)
	if err != nil {
		return fmt.Errorf("listen in %s: %w", stateDir, err)
	}
	defer listener.Close()
	defer context.AfterFunc(ctx, func() { listener.Close() })()
	if err := os.Chmod(path, 0o600); err != nil {
		return err
	}
	for {
		conn, err := listener.Accept()
		if ctx.Err() != nil {
			return nil // that closed the listener
		}
		if err != nil {
			return err
		}
		answer(conn.(*net.UnixConn), forget)
	}
}

func answer(conn *net.UnixConn, forget Forgetter) {
	defer conn.Close()
	_ = conn.SetDeadline(time.Now().Add(timeout)) // fails only for one that is closed
	var (
		order request
		reply response
	)
	err := json.NewDecoder(io.LimitReader(conn, maxMessage)).Decode(&order)
	switch {
	case !fromRoot(conn):
		err = errors.New("only root may give the agent orders")
	case err != nil:
	case order.Version != version || !order.Forget.IsValid():
		err = errors.New("the agent does not know that order; use the apivip of its release")
	default:
		reply.Forgotten, err = forget(order.Forget)
	}
	if err != nil {
		reply.Error = err.Error()
	}
	_ = json.NewEncoder(conn).Encode(reply) // the caller has gone
}

// fromRoot does not rely on the file's mode, which others can change.
func fromRoot(conn *net.UnixConn) (root bool) {
	if raw, err := conn.SyscallConn(); err == nil {
		_ = raw.Control(func(fd uintptr) {
			peer, err := unix.GetsockoptUcred(int(fd), unix.SOL_SOCKET, unix.SO_PEERCRED)
			root = err == nil && peer.Uid == 0
		})
	}
	return root
}

// Forget has the agent with that state directory drop a backend.
func Forget(ctx context.Context, stateDir string, backend netip.AddrPort) ([]netip.AddrPort, error) {
	conn, err := dial(ctx, stateDir)
	switch {
	case errors.Is(err, fs.ErrPermission):
		return nil, fmt.Errorf("only root may reach the agent through %s", stateDir)
	case errors.Is(err, fs.ErrNotExist), errors.Is(err, unix.ECONNREFUSED):
		return nil, fmt.Errorf("no agent is running with the state directory %s", stateDir)
	case err != nil:
		return nil, err
	}
	defer conn.Close()

	var reply response
	err = errors.Join(conn.SetDeadline(time.Now().Add(timeout)), json.NewEncoder(conn).Encode(request{Version: version, Forget: backend}))
	if err == nil {
		err = json.NewDecoder(io.LimitReader(conn, maxMessage)).Decode(&reply)
	}
	if err != nil {
		return nil, fmt.Errorf("the agent does not answer: %w", err)
	}
	if reply.Error != "" {
		return nil, errors.New(reply.Error)
	}
	return reply.Forgotten, nil
}

func dial(ctx context.Context, stateDir string) (net.Conn, error) {
	dir, path, err := open(stateDir)
	if err != nil {
		return nil, err
	}
	defer dir.Close()
	return new(net.Dialer).DialContext(ctx, "unix", path)
}

// open gives the socket a name that holds while dir is open. Its own may be too
// long for a socket's address.
func open(stateDir string) (dir *os.File, path string, err error) {
	if dir, err = os.Open(stateDir); err != nil {
		return nil, "", err
	}
	return dir, fmt.Sprintf("/proc/self/fd/%d/%s", dir.Fd(), state.SocketFile), nil
}
