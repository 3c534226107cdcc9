package decide

import (
	"github.com/apivip/apivip/controlplane/decide/witness"
	"github.com/apivip/apivip/controlplane/model"
	"github.com/apivip/apivip/controlplane/model/problem"
)

// A backend's 401s are its own fault only if another backend accepts the same
// credentials in between. If none does, the credentials are at fault, and a good certificate counts as a pass.

func (p *pool) credentialsAccepted(b *backend, e model.Probed) {
	b.rejections = witness.Test{}
	for _, other := range p.backends {
		other.rejections.Offer(b.address, e.Probe.Began, p.now)
	}
}

func (p *pool) credentialsRejected(b *backend, e model.Probed) {
	rejections := &b.rejections
	if p.credentialsBad() && p.some(func(o *backend) bool { return o != b && o.unauthorized() }) {
		rejections.Dismiss() // the witness rejects them too by now, so this backend was merely first
	}
	rejections.Fail(e.Probe.Began, p.now)
	if rejections.Proven() {
		p.erred(b, e)
		return
	}
	if rejections.Failures() == 1 {
		p.hurryOthers(b)
	}
	b.probes.note(e)
	if p.credentialsBad() {
		p.passed(b, e)
	}
}

func (b *backend) unauthorized() bool { return b.probes.last == model.Unauthorized }

func (p *pool) credentialsBad() bool {
	return !p.some((*backend).passing) && p.some((*backend).unauthorized)
}

func (p *pool) warnOfCredentials() {
	if p.credentialsBad() {
		p.warn(problem.CredentialsRejected,
			"every backend rejects the agent's credentials (401), so backends are judged by their certificates alone")
	}
}
