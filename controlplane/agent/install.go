package agent

import (
	"context"
	"time"

	"github.com/apivip/apivip/controlplane/host/bootunit"
	"github.com/apivip/apivip/controlplane/model"
	"github.com/apivip/apivip/controlplane/pause"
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

	for {
		var proof time.Duration // any binary is better than none
		if host.HasBinary() {
			proof = provenAfter
		}
		if waitProven(ctx, a.working, proof); ctx.Err() != nil {
			return
		}
		err := host.Install("/proc/self/exe", a.StateDir, flags)
		a.warnings.Warn("restore-not-installed", err, "have `"+bootunit.Binary+" restore` run at boot, before you point kubelet at a VIP")
		if err == nil {
			a.Log.Info("the VIPs will be restored at boot", "binary", bootunit.Binary, "unit", bootunit.Unit)
			return
		}
		pause.For(ctx, installRetry)
	}
}

// waitProven waits until working has held for this long without a break.
func waitProven(ctx context.Context, working func() bool, proof time.Duration) {
	for lastUnwell := time.Now(); ctx.Err() == nil; pause.For(ctx, time.Second/4) {
		if !working() {
			lastUnwell = time.Now()
		} else if time.Since(lastUnwell) >= proof {
			return
		}
	}
}

// working reports whether dials are translated, to a backend that is well.
func (a *agent) working() bool {
	plan := a.latest.Load()
	return plan.Mode != model.Observe && a.ready() == nil && hasActive(plan)
}
