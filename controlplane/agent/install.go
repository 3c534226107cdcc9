package agent

import (
	"context"

	"github.com/apivip/apivip/controlplane/host/bootunit"
	"github.com/apivip/apivip/controlplane/model"
	"github.com/apivip/apivip/controlplane/model/problem"
)

// install puts on the host what brings the VIPs back after a reboot.
func (f hostFiles) install(ctx context.Context, task model.Install, at *snapshot) model.Installed {
	host, places := bootunit.Host{Root: f.root}, f.sockets.places
	var err error
	if task.Binary {
		flags := []string{"--bpffs=" + places.BPFFS}
		if places.Cgroup != "" {
			flags = append(flags, "--cgroup="+places.Cgroup)
		}
		err = host.Prepare("/proc/self/exe", places.StateDir, flags)
	}
	prepared := err == nil

	// `apivip kubeconfig` holds the lock from before it installs the unit until it has changed kubelet's file.
	defer host.Lock()()
	need := f.readKubelet(ctx, at.config.Settings, at.Memory).need()
	if prepared {
		err = f.settleBootUnit(host, need)
	}
	if err != nil && need != model.NeedsVIP {
		f.log.Info("cannot update apivip's files on the host; kubelet does not need them to boot", "error", err)
		err = nil
	}
	f.warn(problem.RestoreNotInstalled.About(bootunit.Binary), err)
	return model.Installed{Binary: prepared, Failed: err != nil}
}

// settleBootUnit installs the unit or removes it. If kubelet's server is unknown, it does neither.
func (f hostFiles) settleBootUnit(host bootunit.Host, need model.BootNeed) (err error) {
	had := host.HasUnit()
	switch {
	case need == model.NeedsVIP:
		err = host.Enable()
		if err == nil && !had {
			f.log.Info("kubelet dials a VIP, so the VIPs will be restored at boot", "unit", bootunit.Unit)
		}
	case need == model.NeedsNothing && had:
		err = host.Disable()
		if err == nil {
			f.log.Info("removed the boot unit, as kubelet needs no VIP to boot", "unit", bootunit.Unit)
		}
	}
	return err
}
