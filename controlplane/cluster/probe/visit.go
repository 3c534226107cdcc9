package probe

import (
	"context"
	"errors"
	"fmt"
	"net/http/httptrace"
	"sync/atomic"
	"time"

	"github.com/apivip/apivip/controlplane/model"
)

// visit reads on a connection of its own. A held connection can pass while every new client is
// turned away, as when the server's certificate has expired or its conntrack table is full.
// The handshakes get half of the time.
func (p *Prober) visit(ctx context.Context, probe model.Probe) model.Probed {
	transport := p.dialer.Transport(probe.Backend)
	defer transport.Close()
	ctx, cancel := context.WithCancelCause(ctx)
	defer cancel(nil)

	var opened atomic.Bool
	late := fmt.Errorf("no handshake in %s", probe.Timeout/2)
	timer := time.AfterFunc(probe.Timeout/2, func() { cancel(late) })
	defer timer.Stop()
	trace := &httptrace.ClientTrace{GotConn: func(httptrace.GotConnInfo) {
		opened.Store(true)
		timer.Stop()
	}}

	probed := p.ask(httptrace.WithClientTrace(ctx, trace), transport, probe)
	switch r := probed.Result; {
	case errors.Is(context.Cause(ctx), late):
		return outcome(model.Unopened, late)
	case !opened.Load() && (r == model.Unanswered || r == model.Failed):
		probed.Result = model.Unopened
	}
	return probed
}
