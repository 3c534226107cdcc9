package probe

import (
	"context"
	"net"
	"net/netip"

	"github.com/apivip/apivip/controlplane/model"
)

// Where a tenth of the packets is lost, this many dials all get through at the
// first try about once in five thousand times.
const lossDials = 40

// sample finds out whether packets to a backend are being lost.
func (p *Prober) sample(ctx context.Context, backend netip.AddrPort) model.Result {
	results := make(chan model.Result, lossDials)
	for range lossDials {
		go func() { results <- p.dialOnce(ctx, backend) }()
	}
	count := map[model.Result]int{}
	for range lossDials {
		count[<-results]++
	}
	switch lossDials {
	case count[model.Passed]:
		return model.Passed
	case count[model.Unanswered]:
		return model.Unanswered
	}
	return model.Lossy
}

func (p *Prober) dialOnce(ctx context.Context, backend netip.AddrPort) model.Result {
	conn, err := p.dialer.Dial(ctx, backend)
	if err != nil && ctx.Err() != nil {
		return model.Unanswered
	}
	if err != nil {
		return model.Passed // it failed, but lost no packet
	}
	defer conn.Close()
	if tcp, ok := conn.(*net.TCPConn); ok && infoOf(tcp).Total_retrans > 0 {
		return model.Lossy
	}
	return model.Passed
}
