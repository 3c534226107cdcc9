package probe

import (
	"context"
	"net"
	"net/netip"

	"github.com/apivip/apivip/controlplane/model"
)

// sample finds out whether packets to a backend are being lost.
func (p *Prober) sample(ctx context.Context, backend netip.AddrPort) model.Probed {
	results := make(chan model.Result, model.LossDials)
	for range model.LossDials {
		go func() { results <- p.dialOnce(ctx, backend) }()
	}
	count := map[model.Result]int{}
	for range model.LossDials {
		count[<-results]++
	}
	probed := model.Probed{Result: model.Lossy, Lost: model.LossDials - count[model.Passed]}
	for result, n := range count {
		if n == model.LossDials {
			probed.Result = result
		}
	}
	return probed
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
