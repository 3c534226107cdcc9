package kernel_test

import (
	"crypto/tls"
	"fmt"
	"testing"
	"time"

	"golang.org/x/sys/unix"
)

func TestWaitingSocketsAreListed(t *testing.T) {
	r := newRig(t)
	server := r.listenTLS()
	r.routeHealthy(server)
	waits := func(wantAsked, wantLosing int) func() error {
		return func() error {
			all, err := r.pins.Maps().Waits()
			r.must(err)
			asked, losing := 0, 0
			for _, wait := range all {
				r.must(equal("the backend", wait.Backend, server))
				if wait.Asked {
					asked++
				}
				if wait.SinceLoss != 0 {
					losing++
				}
			}
			return equal("sockets that have asked, and that lose packets", fmt.Sprint(asked, losing), fmt.Sprint(wantAsked, wantLosing))
		}
	}

	t.Log("an answered request is no wait, and neither is something as short as a control frame")
	r.converse(new(tls.Config), request)
	r.converse(new(tls.Config), request, keystroke)
	r.Eventually(soon, waits(0, 0))
	r.Consistently(300*time.Millisecond, waits(0, 0))

	t.Log("a request is held")
	r.converse(new(tls.Config), request, heldRequest)
	r.Eventually(soon, waits(1, 0))
	r.Consistently(300*time.Millisecond, waits(1, 0))

	t.Log("a request is lost")
	fd := r.socket()
	r.must(connect(fd, service4))
	r.server.Unplug()
	_, err := unix.Write(fd, []byte(heldRequest))
	r.must(err)
	r.Eventually(soon, waits(2, 1))

	t.Log("its client gives up")
	r.must(unix.Shutdown(fd, unix.SHUT_RDWR))
	r.Eventually(soon, waits(1, 0))
}
