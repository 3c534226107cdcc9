// Package uninstall removes apivip from one node. It needs no agent and no API.
package uninstall

import (
	"context"
	"errors"
	"fmt"
	"os"
	"slices"
	"strings"
	"syscall"

	"github.com/apivip/apivip/controlplane/api/rootsocket"
	"github.com/apivip/apivip/controlplane/host/bootunit"
	"github.com/apivip/apivip/controlplane/host/config"
	"github.com/apivip/apivip/controlplane/host/locate"
	"github.com/apivip/apivip/controlplane/host/safefile"
	"github.com/apivip/apivip/controlplane/host/state"
	"github.com/apivip/apivip/loader"
)

// installation is where apivip is on the node.
type installation struct{ locate.Dirs }

// Check fails if Run would refuse. It changes nothing, and works
// beside an agent.
func Check(ctx context.Context, dirs locate.Dirs) error {
	return installation{dirs.Resolve()}.check(ctx, false)
}

// Run removes all of apivip from the node, and succeeds only if it then sees
// nothing left. Unless forced, it refuses while a client of the node's own would be
// cut off.
func Run(ctx context.Context, dirs locate.Dirs, force bool) error {
	n := installation{dirs.Resolve()}
	if err := n.check(ctx, force); err != nil {
		return err
	}
	if n.Cgroup == "" {
		// A host with only cgroup v1 needs apivip's own mount of cgroup v2. If such a host has no
		// pins it has no programs either, so nothing is mounted.
		_, err := loader.LookForCgroup()
		if loader.HasPins(n.BPFFS) || errors.Is(err, loader.ErrPrivateCgroup) {
			n.Cgroup, err = loader.FindCgroup()
			if err != nil {
				return fmt.Errorf("%w, or pass --cgroup", err)
			}
		}
	}
	after := n
	if n.Cgroup != "" {
		// apivip's own mount is removed with the pins, so keep the cgroup open for the checks that follow.
		cgroup, err := os.Open(n.Cgroup)
		if err != nil {
			return err
		}
		defer cgroup.Close()
		after.Cgroup = fmt.Sprint("/proc/self/fd/", cgroup.Fd())
	}

	if err := loader.Uninstall(n.BPFFS, n.release); err != nil {
		return err
	}
	if after.Cgroup != "" {
		if err := loader.DetachStrays(n.BPFFS, after.Cgroup); err != nil {
			return err
		}
	}
	if err := errors.Join(bootunit.Host{Root: n.HostRoot}.Remove(), removeState(n.StateDir)); err != nil {
		return err
	}
	return after.checkGone()
}

func (n installation) check(ctx context.Context, force bool) error {
	if err := n.checkFlags(); err != nil || force {
		return err
	}
	err := n.checkDependents(ctx)
	if safefile.Missing(n.StateDir) && loader.HasPins(n.BPFFS) {
		err = errors.Join(err, fmt.Errorf("apivip is installed, but %s does not exist: pass the --state-dir that the agent had", n.StateDir))
	}
	if err != nil {
		return fmt.Errorf("%w\nnothing was removed; --force removes it anyway", err)
	}
	return nil
}

// checkFlags fails if the flags do not lead to the installation. --force cannot help with that.
func (n installation) checkFlags() error {
	if _, err := os.Stat(n.HostRoot); err != nil {
		return fmt.Errorf("--host-root: %w", err)
	}
	programs, err := n.programs()
	if err != nil {
		return err
	}
	if slices.ContainsFunc(programs, func(p loader.Leftover) bool { return p.Linked }) && !loader.HasPins(n.BPFFS) {
		return fmt.Errorf("apivip's programs are attached, but nothing is pinned in %s: "+
			"pass the --bpffs that the agent had, and from a pod --host-root=/proc/1/root", n.BPFFS)
	}
	return nil
}

func (n installation) programs() ([]loader.Leftover, error) {
	if n.Cgroup == "" {
		return nil, nil
	}
	programs, err := loader.Leftovers(n.Cgroup)
	if err != nil {
		return nil, fmt.Errorf("%w; run as root, with the --cgroup that the agent had", err)
	}
	return programs, nil
}

// checkGone looks again, because an agent may have started meanwhile, or a second
// agent may have had pins elsewhere.
func (n installation) checkGone() error {
	programs, err := n.programs()
	if err != nil {
		return err
	}
	left := slices.Concat(bootunit.Host{Root: n.HostRoot}.Installed(), stateFiles(n.StateDir))
	if loader.HasPins(n.BPFFS) {
		left = append(left, "BPF maps and programs in "+n.BPFFS)
	}
	for _, program := range programs {
		left = append(left, "the program "+program.Name)
	}
	slices.Sort(left)
	if len(left) > 0 {
		return fmt.Errorf("these are still on the node: %s; stop every agent, and run this again with the flags of each",
			strings.Join(slices.Compact(left), ", "))
	}
	return nil
}

// stateFiles asks each package that keeps files in the state directory for the paths of its files.
func stateFiles(dir string) []string {
	return slices.Concat(state.Files(dir), config.Files(dir), rootsocket.Files(dir))
}

// removeState deletes the state files, and then the directory if it is empty.
func removeState(dir string) error {
	err := safefile.Remove(stateFiles(dir))
	_ = syscall.Rmdir(dir) // fails unless it is an empty directory; os.Remove would also delete a link or a file
	return err
}
