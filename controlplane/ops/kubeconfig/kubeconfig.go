// Package kubeconfig points kubeconfig files at a VIP, and back.
//
// Every file is read, edited in memory and checked. Then every new text is
// written beside its file, and only then does each take its file's place. The
// former server is recorded inside the file, so there is no backup file to keep in step.
package kubeconfig

import (
	"context"
	"errors"
	"fmt"
	"slices"

	"github.com/apivip/apivip/controlplane/api/status"
	"github.com/apivip/apivip/controlplane/host/bootunit"
	"github.com/apivip/apivip/controlplane/host/kubelet"
)

// Node is the machine whose files are changed.
type Node struct {
	Report  status.Report // from its agent, or its pins
	Root    string        // where its root directory is visible
	Kubelet kubelet.Kubelet
}

// Result describes a file after the change.
type Result struct {
	Path     string
	Server   string
	Changed  bool
	Warnings []string
}

// Point makes the current context of each file lead to the node's VIP. If it
// refuses one file, it changes none. Force overrides the refusals that depend on
// which component owns the file, but it never skips the check of the VIP.
func Point(ctx context.Context, node Node, paths []string, force bool) ([]Result, error) {
	// The agent must not remove the boot unit while kubelet's file still has its old server.
	defer bootunit.Host{Root: node.Root}.Lock()()
	files, err := editAll(paths, func(f *file) error { return node.point(ctx, f, force) })
	if err != nil {
		return nil, err
	}
	if slices.ContainsFunc(files, func(f *file) bool { return f.kubelets }) {
		if err := node.enableRestore(); err != nil {
			return nil, errors.Join(err, errUntouched)
		}
	}
	return save(ctx, files, noHook)
}

// Revert undoes Point. It needs no VIP. Unless forced, it refuses a former server
// that does not answer: after a roll of the control plane, that server is gone.
func Revert(ctx context.Context, paths []string, force bool) ([]Result, error) {
	return rewrite(ctx, paths, noHook, func(f *file) error { return revert(ctx, f, force) })
}

func (n Node) point(ctx context.Context, f *file, force bool) error {
	name, cluster, err := f.config.CurrentCluster()
	if err != nil {
		return err
	}
	if err := movable(cluster); err != nil {
		return err
	}
	who, bootstrap := n.ownerOf(f)
	aim := func(who owner) error {
		if err := n.allows(who); err != nil && !force {
			return fmt.Errorf("%w; --force changes it anyway", err)
		}
		vip, err := n.choose(cluster.Server, who, bootstrap)
		if err != nil {
			return err
		}
		f.kubelets = who == theKubelet
		f.Server = "https://" + vip.Address.String()
		if err := f.point(name, f.Server); err != nil {
			return err
		}
		// One process's dials reach every backend in turn, and with no agent some may be dead.
		return f.check(ctx, len(vip.Backends), asItsUser)
	}
	if err := aim(who); err != nil || who != anyone {
		return err
	}
	who = f.tokenOwner(ctx)
	if who == anyone {
		return nil
	}
	return aim(who)
}

func revert(ctx context.Context, f *file, force bool) error {
	name, before, noCurrent := f.config.CurrentCluster()
	if err := f.revert(); err != nil {
		return err
	}
	if noCurrent != nil {
		return nil //nolint:nilerr // the clusters are restored, and there is no context to try
	}
	f.Server = f.config.Clusters[name].Server
	if f.Server == before.Server {
		return nil
	}
	// The former server comes from the file, which anyone may have written, so it gets no credentials.
	err := f.check(ctx, 1, anonymous)
	if err != nil && !force {
		return fmt.Errorf("%w; --force goes back to it anyway", err)
	}
	if err != nil {
		f.Warnings = append(f.Warnings, err.Error())
	}
	return nil
}

// rewrite applies an edit to all the files. If it is cut short among the last
// steps, it returns the files that it did finish.
func rewrite(ctx context.Context, paths []string, before hook, edit func(*file) error) ([]Result, error) {
	files, err := editAll(paths, edit)
	if err != nil {
		return nil, err
	}
	return save(ctx, files, before)
}

// editAll reads the files and edits them in memory. It fails if any is refused.
func editAll(paths []string, edit func(*file) error) ([]*file, error) {
	var (
		files    []*file
		refusals []error
	)
	for _, path := range paths {
		f, err := read(path)
		if err == nil {
			err = edit(f)
		}
		if err != nil {
			refusals = append(refusals, fmt.Errorf("%s: %w", path, err))
		} else if !slices.ContainsFunc(files, func(other *file) bool { return other.target == f.target }) {
			files = append(files, f)
		}
	}
	if len(refusals) > 0 {
		return nil, errors.Join(append(refusals, errUntouched)...)
	}
	return files, nil
}

var errUntouched = errors.New("no file was changed")
