package agent

import (
	"context"
	"time"

	"k8s.io/apimachinery/pkg/util/wait"

	"github.com/apivip/apivip/controlplane/host/bootunit"
	"github.com/apivip/apivip/controlplane/model"
)

const (
	// The binary on the host is what brings the node back after a reboot, so a new
	// release has to work for this long before it takes that one's place.
	provenAfter  = 30 * time.Second
	installRetry = time.Minute
)

// installRestore puts this binary on the host, to run `restore` at boot.
func (a *agent) installRestore(ctx context.Context) {
	host := bootunit.Host{Root: a.HostRoot}
	flags := []string{"--bpffs=" + a.BPFFS}
	if a.Cgroup != "" {
		flags = append(flags, "--cgroup="+a.Cgroup)
	}

	_ = wait.PollUntilContextCancel(ctx, installRetry, true, func(ctx context.Context) (bool, error) { // fails only when ctx ends
		var proof time.Duration // any binary is better than none
		if host.HasBinary() {
			proof = provenAfter
		}
		if waitProven(ctx, a.working, proof); ctx.Err() != nil {
			return false, ctx.Err()
		}
		err := host.Install("/proc/self/exe", a.StateDir, flags)
		a.warnings.Warn("restore-not-installed", err, "have `"+bootunit.Binary+" restore` run at boot, before you point kubelet at a VIP")
		if err == nil {
			a.Log.Info("the VIPs will be restored at boot", "binary", bootunit.Binary, "unit", bootunit.Unit)
		}
		return err == nil, nil
	})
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
