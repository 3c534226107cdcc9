package main

import (
	"log/slog"

	"github.com/spf13/cobra"

	"github.com/apivip/apivip/controlplane/agent"
)

func restoreCommand() *cobra.Command {
	var (
		places   agent.Places
		hostRoot string
	)
	cmd := &cobra.Command{
		Use:   "restore",
		Short: "Bring the VIPs back after a reboot, and exit",
		Long: `Program the kernel with the last-known-good backends in the state directory.
It needs no network and no credentials, and is meant to run before kubelet starts.
It restores nothing if kubelet's kubeconfig now names another cluster.`,
		Args: cobra.NoArgs,
		RunE: func(cmd *cobra.Command, _ []string) error {
			return agent.Restore(cmd.Context(), places, hostRoot, slog.New(slog.NewTextHandler(cmd.ErrOrStderr(), nil)))
		},
	}
	placeFlags(cmd, &places.StateDir, &places.BPFFS, &places.Cgroup)
	hostRootFlag(cmd, &hostRoot)
	return cmd
}
