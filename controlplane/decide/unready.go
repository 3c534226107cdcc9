package decide

import (
	"github.com/apivip/apivip/controlplane/decide/health"
	"github.com/apivip/apivip/controlplane/decide/witness"
	"github.com/apivip/apivip/controlplane/model"
	"github.com/apivip/apivip/controlplane/model/problem"
)

// /readyz can fail on every apiserver while the API still serves, as when one stored object cannot be decrypted. A
// node that has used those servers keeps them. A new node takes the ones through which a quorum read passes.

func (b *backend) unready() bool {
	return b.probes.last == model.Failed && b.health.State() == health.Failed
}

func (p *pool) tryUnready() {
	if p.some((*backend).passing) {
		return
	}
	for _, b := range p.where((*backend).unready) {
		switch due := b.schedule.Read().Ended.Add(routinePeriod); {
		case b.served() || b.works() || !b.membership.vouched || b.schedule.Read().Out || b.schedule.OwesReadyz():
		case b.schedule.Read().Ended != 0 && p.now < due:
			p.wakeAt(due)
		default:
			p.orderInSlot(b, model.Quorum, witness.ReadTimeout)
		}
	}
}

func (p *pool) warnOfAllUnready() {
	unready := p.where(func(b *backend) bool { return b.unready() && b.served() })
	if len(unready) > 0 && !p.some(func(b *backend) bool { return b.passing() || b.healthy() }) {
		p.warn(problem.AllUnready, "no apiserver is ready, so dials go to those that still answer")
	}
}
