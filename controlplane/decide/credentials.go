package decide

import "github.com/apivip/apivip/controlplane/model"

// A 401 is the backend's fault only if another backend takes the same
// credentials afterwards. If none does, they are at fault, and the certificate
// that the backend showed has to do in place of a pass.

// accepted notes that a backend took our credentials.
func (c *poolCore) accepted(b *backend, e model.Probed) {
	b.unauthorized, b.singledOut = 0, 0
	for _, other := range c.backends {
		if other.unauthorized != 0 && other.singledOut == 0 && e.Probe.Began >= other.unauthorized {
			other.singledOut = c.now
		}
	}
}

// rejected takes a 401.
func (c *poolCore) rejected(b *backend, e model.Probed) {
	if c.credentialsBad() && c.some(func(o *backend) bool { return o != b && o.last == model.Unauthorized }) {
		b.singledOut = 0 // it was only the first
	}
	if b.singledOut != 0 && e.Probe.Began >= b.singledOut {
		c.erred(b, e)
		return
	}
	if b.unauthorized == 0 {
		b.unauthorized = c.now
		c.promptOthers(b)
	}
	b.last, b.lastDetail = e.Result, e.Detail
	if c.credentialsBad() {
		c.pass(b, e)
	}
}

func (c *poolCore) credentialsBad() bool {
	return !c.some((*backend).passing) && c.some(func(b *backend) bool { return b.last == model.Unauthorized })
}

func (c *poolCore) warnOfCredentials() {
	if c.credentialsBad() {
		c.plan.Warnings = append(c.plan.Warnings, model.Warning{
			Code:    "credentials-rejected",
			Message: "every backend that answers says 401, so backends are admitted on their certificates alone",
			Remedy:  "renew the agent's token or client certificate; it reads them again by itself",
		})
	}
}
