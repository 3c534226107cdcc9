package doctor

import (
	"errors"
	"fmt"
	"io/fs"
	"slices"

	"github.com/apivip/apivip/controlplane/cluster/client"
	"github.com/apivip/apivip/controlplane/model"
)

func checkCredentials(f *facts, r *checkResult) {
	id := f.identity
	switch {
	case id.origin == "":
		r.say("none found")
		r.find(Warning, credentialsMissing, "", "there is no service account and no kubeconfig of kubelet's, so backends get a TCP check and no /readyz check",
			"pass --kubeconfig FILE, or run the doctor in the agent's pod")
		return
	case errors.Is(id.err, fs.ErrPermission) && f.kernel.unprivileged():
		r.skip("%s "+needsRoot, id.origin)
		return
	case id.err != nil:
		r.say("%s cannot be used", id.origin)
		r.find(Error, credentialsInvalid, id.origin, id.err.Error(), "fix the credentials, or pass others with --kubeconfig FILE")
		return
	}

	if id.certificate != nil {
		if level, problem := expiry(id.certificate, f.now); level != OK {
			r.find(level, credentialsExpiry, id.origin, fmt.Sprintf("the client certificate in %s %s", id.origin, problem),
				"check this node's clock, then renew the certificate; the agent needs no restart")
		}
	}
	answers := slices.Concat(f.cluster.backends, f.cluster.fallbacks)
	switch {
	case f.cluster.api.via.IsValid():
		checkRights(f, r)
	case slices.ContainsFunc(answers, func(a answer) bool { return a.result == model.Unauthorized }):
		r.say("%s: refused", id.origin)
		r.find(Error, credentialsRefused, id.origin, "no apiserver accepts the credentials in "+id.origin+": the answer is 401",
			"renew them, or delete the agent's pod for a new token; the VIPs go on working meanwhile")
	default:
		r.skip("%s: no apiserver is ready to try them on", id.origin)
	}
}

func checkRights(f *facts, r *checkResult) {
	id := f.identity
	forbidden, failure := f.cluster.api.failures()
	switch {
	case id.borrowed:
		r.say("%s: accepted (they are kubelet's, and not the agent's)", id.origin)
	case len(forbidden) > 0:
		r.say("%s: accepted, with too few rights", id.origin)
		r.find(Error, credentialsForbidden, id.origin, "the credentials in "+id.origin+" may not read "+some(forbidden),
			client.GrantRoles)
	case failure != nil:
		r.skip("%s: accepted, but their rights are not known: %v", id.origin, failure)
	default:
		r.say("%s: accepted, and may read what the agent reads", id.origin)
	}
}
