package doctor

import (
	"errors"
	"fmt"
	"io/fs"
	"slices"

	"github.com/apivip/apivip/controlplane/model"
	"github.com/apivip/apivip/controlplane/model/problem"
)

func checkCredentials(f *facts, r *checkResult) {
	id := f.identity
	switch {
	case id.origin == "":
		r.say("none found")
		r.find(problem.CredentialsMissing,
			"there is no service account and no kubeconfig of kubelet's, so backends get a TCP check and no /readyz check")
		return
	case errors.Is(id.err, fs.ErrPermission) && f.kernel.unprivileged():
		r.skip("%s "+needsRoot, id.origin)
		return
	case id.err != nil:
		r.say("%s cannot be used", id.origin)
		r.find(problem.CredentialsInvalid.About(id.origin), id.err.Error())
		return
	}

	if id.certificate != nil {
		if level, when := expiry(id.certificate, f.now); level != OK {
			r.find(problem.CredentialsExpiry.At(level).About(id.origin), fmt.Sprintf("the client certificate in %s %s", id.origin, when))
		}
	}
	answers := slices.Concat(f.cluster.backends, f.cluster.fallbacks)
	switch {
	case f.cluster.api.via.IsValid():
		checkRights(f, r)
	case slices.ContainsFunc(answers, func(a answer) bool { return a.result == model.Unauthorized }):
		r.say("%s: refused", id.origin)
		r.find(problem.CredentialsRefused.About(id.origin), "no apiserver accepts the credentials in "+id.origin+": the answer is 401")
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
		r.find(problem.CredentialsForbidden.About(id.origin), "the credentials in "+id.origin+" may not read "+some(forbidden))
	case failure != nil:
		r.skip("%s: accepted, but their rights are not known: %v", id.origin, failure)
	default:
		r.say("%s: accepted, and may read what the agent reads", id.origin)
	}
}
