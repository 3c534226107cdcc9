package doctor

import (
	"errors"
	"fmt"
	"strings"

	"github.com/apivip/apivip/controlplane/kernel/local"
	"github.com/apivip/apivip/controlplane/model/problem"
	"github.com/apivip/apivip/loader"
)

// needsRoot is the summary of a check that the finding not-root explains.
const needsRoot = "needs root"

type kernel struct {
	loadErr error
	diagErr error
}

func surveyKernel() kernel {
	_, err := local.ListListeners() // any sock_diag request shows whether the kernel has it
	return kernel{loadErr: loader.TryLoad(), diagErr: err}
}

func (k kernel) unprivileged() bool { return errors.Is(k.loadErr, loader.ErrPrivilege) }

func checkKernel(f *facts, r *checkResult) {
	if f.kernel.unprivileged() {
		r.say(needsRoot)
		r.find(problem.NotRoot, "this process may not use BPF, so the kernel, the hooks and the VIPs were not examined")
		return
	}
	var missing []string
	if err := f.kernel.loadErr; err != nil {
		missing = strings.Split(err.Error(), "\n")
	}
	if err := f.kernel.diagErr; err != nil {
		missing = append(missing, fmt.Sprintf("the kernel does not list sockets, which needs CONFIG_INET_TCP_DIAG: %v", err))
	}
	if len(missing) == 0 {
		r.say("has every feature, and accepts the programs")
		return
	}
	r.say("cannot run apivip")
	r.find(problem.KernelFeature, strings.Join(missing, "; "))
}
