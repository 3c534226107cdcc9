package main

import (
	"errors"
	"os"
	"path/filepath"

	"github.com/spf13/cobra"

	"github.com/apivip/apivip/controlplane/api/status"
	"github.com/apivip/apivip/controlplane/host/locate"
)

// The flags that several commands share.

func stateDirFlag(cmd *cobra.Command, target *string) {
	directoryFlag(cmd, target, "state-dir", "/var/lib/apivip", "where the last-known-good backends are kept")
}

func bpffsFlag(cmd *cobra.Command, target *string) {
	directoryFlag(cmd, target, "bpffs", "/sys/fs/bpf/apivip", "where programs and maps are pinned")
}

func placeFlags(cmd *cobra.Command, stateDir, bpffs, cgroup *string) {
	stateDirFlag(cmd, stateDir)
	bpffsFlag(cmd, bpffs)
	directoryFlag(cmd, cgroup, "cgroup", "", "the cgroup v2 that contains all of the node's processes (default: detected)")
}

func hostRootFlag(cmd *cobra.Command, target *string) {
	root := "/"
	if inPod() {
		root = "/proc/1/root"
	}
	directoryFlag(cmd, target, "host-root", root, "where the host's root file system is (/proc/1/root in a pod)")
}

func inPod() bool { return os.Getenv("KUBERNETES_SERVICE_HOST") != "" }

// nodeFlags are for a command that looks for an existing installation.
func nodeFlags(cmd *cobra.Command, node *locate.Dirs) {
	placeFlags(cmd, &node.StateDir, &node.BPFFS, &node.Cgroup)
	hostRootFlag(cmd, &node.HostRoot)
}

func listenFlag(cmd *cobra.Command, target *string) {
	cmd.Flags().StringVar(target, "listen", status.DefaultListen, "the `ADDRESS` of the agent's /healthz, /readyz, /status and /metrics")
}

func directoryFlag(cmd *cobra.Command, target *string, name, value, usage string) {
	*target = value
	cmd.Flags().Var((*directory)(target), name, usage)
}

// directory is a flag that holds a clean, absolute path.
type directory string

func (d *directory) String() string { return string(*d) }
func (d *directory) Type() string   { return "DIR" }

func (d *directory) Set(text string) error {
	if text == "" {
		return errors.New("the path is empty")
	}
	path, err := filepath.Abs(text)
	*d = directory(path)
	return err
}
