package sockets

import (
	"context"
	"errors"
	"fmt"
	"net/netip"
	"slices"
	"time"

	"github.com/apivip/apivip/controlplane/host/clock"
	"github.com/apivip/apivip/controlplane/kernel/sockdiag"
)

const (
	// The kernel dates a socket's last send only to a clock tick.
	sendDatedTo = 10 * time.Millisecond
	// A socket that may be in use is cut only if no write is in flight at all, because one
	// that is in flight may be about to use it.
	unusedAfter       = time.Second
	lookEvery         = 20 * time.Millisecond
	rhythmShowsWithin = 2 * time.Second
)

// EtcdConns is the apiserver's connections to some etcd members. They are destroyed, and not
// sent a FIN, because gRPC takes every end of a connection alike and this is the quickest.
type EtcdConns struct {
	diag    *sockdiag.Client
	sockets []sockdiag.Socket
}

// FindEtcdConns lists a process's connections to these addresses, in the calling thread's namespace.
func FindEtcdConns(pid int, members ...netip.AddrPort) (*EtcdConns, error) {
	diag, err := sockdiag.Open()
	if err != nil {
		return nil, err
	}
	c := &EtcdConns{diag: diag}
	wanted, owners := map[string]uint32{}, map[uint32]descriptor{}
	err = diag.Dump(sockdiag.LiveStates, sockdiag.NoStorage, func(s *sockdiag.Socket, _ []byte) {
		if slices.Contains(members, s.Remote) {
			c.sockets, wanted[linkTo(s.Inode)] = append(c.sockets, *s), s.Inode
		}
	})
	if !claim(pid, wanted, owners) {
		err = errors.New("the agent may not read the apiserver's file descriptors")
	}
	if err != nil {
		diag.Close()
		return nil, err
	}
	c.sockets = slices.DeleteFunc(c.sockets, func(s sockdiag.Socket) bool { return owners[s.Inode].pid != pid })
	return c, nil
}

// Close leaves the connections as they are.
func (c *EtcdConns) Close() { c.diag.Close() }

// Len returns how many connections are left.
func (c *EtcdConns) Len() int { return len(c.sockets) }

// CheckCut returns an error if this kernel cannot cut them. It tries with a socket that does not exist.
func (c *EtcdConns) CheckCut() error {
	nowhere := netip.AddrPortFrom(netip.IPv4Unspecified(), 0)
	return c.destroy(new(sockdiag.Known(nowhere, nowhere, 0, 0)))
}

func (c *EtcdConns) destroy(s *sockdiag.Socket) error {
	err := c.diag.Destroy(s)
	if err != nil && !errors.Is(err, sockdiag.ErrGone) {
		return fmt.Errorf("close a socket, which needs CONFIG_INET_DIAG_DESTROY: %w", err)
	}
	return nil
}

// Cut ends all the connections at once.
func (c *EtcdConns) Cut() error {
	for len(c.sockets) > 0 {
		if err := c.cut(0); err != nil {
			return err
		}
	}
	return nil
}

func (c *EtcdConns) cut(i int) error {
	err := c.destroy(&c.sockets[i])
	if err == nil {
		c.sockets = slices.Delete(c.sockets, i, i+1)
	}
	return err
}

// CutIdle ends each connection at a moment when no write is open on it, until none is left or ctx ends.
// etcd's client repeats a read that meets a cut. The function oldestWrite asks the apiserver for the age of
// the oldest write that it is working on, which is zero if there is none.
//
// A write still fails if it reaches the apiserver in the last millisecond or so before the cut. So a busy
// connection is cut in a gap of its rhythm, if it has one. The connections are cut one at a time,
// because an apiserver that is busy with handshakes would take longer to notice.
func (c *EtcdConns) CutIdle(ctx context.Context, oldestWrite func() (time.Duration, error)) error {
	pattern := trafficPattern{rhythmOnly: true}
	for c.Len() > 0 && clock.Sleep(ctx, lookEvery) {
		for i := range c.sockets {
			_ = c.diag.Refresh(&c.sockets[i]) // the second reading meets the same error
		}
		if !slices.ContainsFunc(c.sockets, unused) {
			c.awaitGap(ctx, &c.sockets[0], &pattern)
		}
		age, err := oldestWrite()
		next := max(0, slices.IndexFunc(c.sockets, unused))
		if err == nil && ctx.Err() == nil && c.idle(c.sockets[next], age) {
			pattern, err = trafficPattern{rhythmOnly: true}, c.cut(next)
		}
		if err != nil && ctx.Err() == nil {
			return err
		}
	}
	return nil
}

func unused(s sockdiag.Socket) bool { return milliseconds(s.Info.Last_data_sent) > unusedAfter }

// awaitGap follows a socket until its next request is some way off, or until it is clear that it has no rhythm.
func (c *EtcdConns) awaitGap(ctx context.Context, s *sockdiag.Socket, pattern *trafficPattern) {
	for clock.Sleep(ctx, sampleEvery) && c.diag.Refresh(s) == nil {
		if pattern.quiet(time.Now(), &s.Info) || unused(*s) || time.Since(pattern.began) > rhythmShowsWithin {
			return
		}
	}
}

// idle takes a socket as it was read before the apiserver was asked.
func (c *EtcdConns) idle(before sockdiag.Socket, oldestWrite time.Duration) bool {
	// A write that is open on the socket reached the apiserver before the socket's last send.
	if oldestWrite != 0 && milliseconds(before.Info.Last_data_sent) <= max(oldestWrite+sendDatedTo, unusedAfter) {
		return false
	}
	now := before
	err := c.diag.Refresh(&now)
	return errors.Is(err, sockdiag.ErrGone) || err == nil && now.Info.Bytes_sent == before.Info.Bytes_sent && now.Info.Notsent_bytes == 0 && now.Unread == 0
}
