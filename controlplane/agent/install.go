package agent

import (
	"context"
	"errors"
	"log/slog"
	"time"

	"k8s.io/apimachinery/pkg/util/wait"

	"github.com/apivip/apivip/controlplane/host/bootunit"
	"github.com/apivip/apivip/controlplane/model"
	"github.com/apivip/apivip/controlplane/model/problem"
)

const (
	// The binary on the host is what brings the node back after a reboot, so a new
	// release has to work for this long before it replaces that binary.
	provenAfter   = 30 * time.Second
	installRetry  = time.Minute
	bootUnitEvery = 10 * time.Minute
)

// installer keeps on the host what brings the VIPs back after a reboot.
type installer struct {
	places      Places
	kubelet     kubeletFiles
	needChanged wakeup
	working     func() bool
	latest      func() *snapshot
	warn        model.Warner
	log         *slog.Logger
}

// keep puts this binary on the host. From then on it keeps the boot unit
// installed for just as long as kubelet needs a VIP to boot.
func (in installer) keep(ctx context.Context) {
	host := bootunit.Host{Root: in.kubelet.hostRoot}
	flags := []string{"--bpffs=" + in.places.BPFFS}
	if in.places.Cgroup != "" {
		flags = append(flags, "--cgroup="+in.places.Cgroup)
	}

	for prepared := false; ctx.Err() == nil; {
		var err error
		if !prepared {
			var proof time.Duration // any binary is better than none
			if host.HasBinary() {
				proof = provenAfter
			}
			waitProven(ctx, in.working, proof)
			if ctx.Err() != nil {
				return
			}
			err = host.Prepare("/proc/self/exe", in.places.StateDir, flags)
			prepared = err == nil
		}
		needed, unitErr := in.settleBootUnit(ctx, host, prepared)
		err = errors.Join(err, unitErr)
		pause := bootUnitEvery
		if err != nil && needed {
			pause = installRetry
		} else if err != nil {
			in.log.Info("cannot update apivip's files on the host; kubelet does not need them to boot", "error", err)
			err = nil
		}
		in.warn(problem.RestoreNotInstalled.About(bootunit.Binary), err)
		in.needChanged.wait(ctx, pause)
	}
}

// settleBootUnit installs the unit or removes it. If kubelet's server is unknown, it does neither.
func (in installer) settleBootUnit(ctx context.Context, host bootunit.Host, prepared bool) (needed bool, err error) {
	// `apivip kubeconfig` holds the lock from before it installs the unit until it has changed kubelet's file.
	defer host.Lock()()
	at := in.latest()
	k, had := in.kubelet.read(ctx, at.config.Settings, at.Memory), host.HasUnit()
	switch {
	case !prepared:
	case k.needsVIP:
		err = host.Enable()
		if err == nil && !had {
			in.log.Info("kubelet dials a VIP, so the VIPs will be restored at boot", "unit", bootunit.Unit)
		}
	case had && k.Err == nil && len(k.Kubeconfigs) > 0:
		err = host.Disable()
		if err == nil {
			in.log.Info("removed the boot unit, as kubelet needs no VIP to boot", "unit", bootunit.Unit)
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
