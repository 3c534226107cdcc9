package agent

import (
	"context"
	"errors"
	"time"

	"k8s.io/apimachinery/pkg/util/wait"

	"github.com/apivip/apivip/controlplane/host/bootunit"
	"github.com/apivip/apivip/controlplane/model"
	"github.com/apivip/apivip/controlplane/model/problem"
)

const (
	// The binary on the host is what brings the node back after a reboot, so a new
	// release has to work for this long before it takes that one's place.
	provenAfter   = 30 * time.Second
	installRetry  = time.Minute
	bootUnitEvery = 10 * time.Minute
)

// installRestore puts this binary on the host. From then on it keeps the boot unit
// installed for just as long as kubelet needs a VIP to boot.
func (a *agent) installRestore(ctx context.Context) {
	host := bootunit.Host{Root: a.HostRoot}
	flags := []string{"--bpffs=" + a.BPFFS}
	if a.Cgroup != "" {
		flags = append(flags, "--cgroup="+a.Cgroup)
	}

	for prepared := false; ctx.Err() == nil; {
		var err error
		if !prepared {
			var proof time.Duration // any binary is better than none
			if host.HasBinary() {
				proof = provenAfter
			}
			if waitProven(ctx, a.working, proof); ctx.Err() != nil {
				return
			}
			err = host.Prepare("/proc/self/exe", a.StateDir, flags)
			prepared = err == nil
		}
		needed, unitErr := a.settleBootUnit(ctx, host, prepared)
		err = errors.Join(err, unitErr)
		pause := bootUnitEvery
		if err != nil && needed {
			pause = installRetry
		} else if err != nil {
			a.Log.Info("cannot update apivip's files on the host; kubelet does not need them to boot", "error", err)
			err = nil
		}
		a.warnings.Warn(problem.RestoreNotInstalled.About(bootunit.Binary), err)
		a.bootNeedChanged.wait(ctx, pause)
	}
}

// settleBootUnit installs the unit or removes it. Where it cannot be told what kubelet dials, it does neither.
func (a *agent) settleBootUnit(ctx context.Context, host bootunit.Host, prepared bool) (needed bool, err error) {
	// `apivip kubeconfig` holds the lock from before it installs the unit until it has changed kubelet's file.
	defer host.Lock()()
	k, had := a.readKubelet(ctx, a.latest.Load().Memory), host.HasUnit()
	switch {
	case !prepared:
	case k.needsVIP:
		if err = host.Enable(); err == nil && !had {
			a.Log.Info("kubelet dials a VIP, so the VIPs will be restored at boot", "unit", bootunit.Unit)
		}
	case had && k.Err == nil && len(k.Kubeconfigs) > 0:
		if err = host.Disable(); err == nil {
			a.Log.Info("removed the boot unit, as kubelet needs no VIP to boot", "unit", bootunit.Unit)
		}
	}
	return k.needsVIP, err
}

// waitProven waits until working has held for this long without a break.
func waitProven(ctx context.Context, working func() bool, proof time.Duration) {
	lastFailure := time.Now()
	_ = wait.PollUntilContextCancel(ctx, time.Second/4, true, func(context.Context) (bool, error) { // fails only when ctx ends
		if !working() {
			lastFailure = time.Now()
			return false, nil
		}
		return time.Since(lastFailure) >= proof, nil
	})
}

// working reports whether dials are translated, to a backend that is active.
func (a *agent) working() bool {
	plan := a.latest.Load()
	return plan.Mode != model.Observe && a.ready() == nil && hasActive(plan)
}
