package doctor

import (
	"errors"
	"fmt"
	"io/fs"
	"slices"

	"github.com/apivip/apivip/controlplane/model"
)

func checkCredentials(f *facts, v *verdict) {
	id := f.identity
	switch {
	case id.origin == "":
		v.say("none found")
		v.find(Warning, credentialsMissing, "", "there is no service account and no kubeconfig of kubelet's, so backends can only be dialled",
			"pass --kubeconfig FILE, or run the doctor in the agent's pod")
		return
	case errors.Is(id.err, fs.ErrPermission) && f.kernel.unprivileged():
		v.skip("%s "+needsRoot, id.origin)
		return
	case id.err != nil:
		v.say("%s cannot be used", id.origin)
		v.find(Error, credentialsInvalid, id.origin, id.err.Error(), "mend them, or pass others with --kubeconfig FILE")
		return
	}

	if id.certificate != nil {
		if level, problem := expiry(id.certificate, f.now); level != OK {
			v.find(level, credentialsExpiry, id.origin, fmt.Sprintf("the client certificate in %s %s", id.origin, problem),
				"check this node's clock, then renew the certificate; the agent reads it again by itself")
		}
	}
	answers := slices.Concat(f.cluster.backends, f.cluster.entrances)
	switch {
	case f.cluster.api.via.IsValid():
		checkRights(f, v)
	case slices.ContainsFunc(answers, func(a answer) bool { return a.result == model.Unauthorized }):
		v.say("%s: refused", id.origin)
		v.find(Error, credentialsRefused, id.origin, "no apiserver accepts the credentials in "+id.origin+": the answer is 401",
			"renew them, or delete the agent's pod for a new token; the VIPs go on working meanwhile")
	default:
		v.skip("%s: no apiserver is ready to try them on", id.origin)
	}
}

func checkRights(f *facts, v *verdict) {
	id := f.identity
	forbidden, failure := f.cluster.api.failures()
	switch {
	case id.borrowed:
		v.say("%s: accepted (they are kubelet's, and not the agent's)", id.origin)
	case len(forbidden) > 0:
		v.say("%s: accepted, with too few rights", id.origin)
		v.find(Error, credentialsForbidden, id.origin, "the credentials in "+id.origin+" may not read "+some(forbidden),
			"grant the roles in docs/install.md; under systemd, `kubectl apply -f deploy/systemd/rbac.yaml`")
	case failure != nil:
		v.skip("%s: accepted, but their rights are not known: %v", id.origin, failure)
	default:
		v.say("%s: accepted, and may read what the agent reads", id.origin)
	}
}
