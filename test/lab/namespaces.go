package lab

import (
	"context"
	"errors"
	"fmt"
	"net"
	"net/netip"
	"os"
	"runtime"
	"sync"

	"golang.org/x/sys/unix"
)

// Go cannot end the main thread, so namespaces must never get hold of it.
func init() { runtime.LockOSThread() }

const ownNetwork = "/proc/thread-self/ns/net"

var errGone = errors.New("the machine is gone")

// namespaces is a thread with network, mount and host name namespaces of its
// own. They have no name, so they go when the thread and its children do. The
// children die with the thread, so a run that is killed leaves none behind.
type namespaces struct {
	network *os.File
	calls   chan func()
	closed  chan struct{}
	close   func()
}

func (l *Lab) newNamespaces() *namespaces {
	l.t.Helper()
	n := &namespaces{calls: make(chan func()), closed: make(chan struct{})}
	n.close = sync.OnceFunc(func() {
		close(n.closed)
		n.network.Close()
	})
	go n.serve()
	err := n.run(n.unshare)
	l.t.Cleanup(n.close)
	l.check(err, "make namespaces")
	return n
}

func (n *namespaces) serve() {
	runtime.LockOSThread() // for good: the thread ends with this goroutine
	for {
		select {
		case call := <-n.calls:
			call()
		case <-n.closed:
			return
		}
	}
}

func (n *namespaces) unshare() (err error) {
	if err := unix.Unshare(unix.CLONE_NEWNET | unix.CLONE_NEWNS | unix.CLONE_NEWUTS); err != nil {
		return err
	}
	if err := unix.Mount("", "/", "", unix.MS_REC|unix.MS_SLAVE, ""); err != nil {
		return fmt.Errorf("keep mounts from showing outside: %w", err)
	}
	if n.network, err = os.Open(ownNetwork); err != nil {
		return err
	}
	return startLoopback()
}

// run calls f on the thread, in all of the namespaces.
func (n *namespaces) run(f func() error) error {
	result := make(chan error)
	select {
	case n.calls <- func() { result <- f() }:
		return <-result
	case <-n.closed:
		return errGone
	}
}

// visit calls f on the caller's goroutine, in the network namespace only. Unlike
// with run, f may block, and may end the goroutine as Fatalf does.
func (n *namespaces) visit(f func()) error {
	runtime.LockOSThread()
	defer runtime.UnlockOSThread()
	home, err := os.Open(ownNetwork)
	if err != nil {
		return err
	}
	defer home.Close()
	if err := enterNetwork(n.network); err != nil {
		return fmt.Errorf("enter the network namespace: %w", err)
	}
	defer func() {
		if err := enterNetwork(home); err != nil {
			panic(fmt.Sprintf("a thread is stuck in the lab's network: %v", err))
		}
	}()
	f()
	return nil
}

func enterNetwork(namespace *os.File) error {
	raw, err := namespace.SyscallConn()
	if err != nil {
		return err
	}
	closed := raw.Control(func(fd uintptr) { err = unix.Setns(int(fd), unix.CLONE_NEWNET) })
	return errors.Join(closed, err)
}

// dial makes a TCP connection from inside. It takes no host names: those would
// be resolved on other threads, outside the lab.
func (n *namespaces) dial(ctx context.Context, _, address string) (conn net.Conn, err error) {
	if _, err := netip.ParseAddrPort(address); err != nil {
		return nil, err
	}
	gone := n.visit(func() { conn, err = new(net.Dialer).DialContext(ctx, "tcp", address) })
	return conn, errors.Join(gone, err)
}
