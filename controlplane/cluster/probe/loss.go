package probe

import (
	"context"
	"sync"
	"sync/atomic"

	"github.com/apivip/apivip/controlplane/model"
)

// sample finds out whether packets to a backend are being lost. A dial that is refused has lost none.
func (p *Prober) sample(ctx context.Context, probe model.Probe) model.Probed {
	var dials sync.WaitGroup
	var lost atomic.Int32
	for range model.LossDials {
		dials.Go(func() {
			if p.dial(ctx, probe).Result == model.Unanswered {
				lost.Add(1)
			}
		})
	}
	dials.Wait()

	probed := model.Probed{Result: model.Lossy, Lost: int(lost.Load())}
	switch probed.Lost {
	case 0:
		probed.Result = model.Passed
	case model.LossDials:
		probed.Result = model.Unanswered
	}
	return probed
}
