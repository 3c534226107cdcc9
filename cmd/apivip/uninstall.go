package main

import (
	"fmt"

	"github.com/spf13/cobra"

	"github.com/apivip/apivip/controlplane/host/locate"
	"github.com/apivip/apivip/controlplane/ops/uninstall"
)

func uninstallCommand() *cobra.Command {
	var (
		node          locate.Dirs
		force, dryRun bool
	)
	cmd := &cobra.Command{
		Use:   "uninstall",
		Short: "Remove apivip from this node",
		Long: `Detach apivip's programs, and delete its maps, its state, and the boot unit and binary
that the agent installed. Nothing else is touched. Stop the agent first.
Open connections keep working, except those through the packet path (VM guests and
rescued dials), which are reset.
New dials to a VIP are no longer steered.

It refuses if kubelet or a connected process uses a VIP that would stop working
without apivip. Give it the --state-dir, --bpffs and --cgroup that the agent had.`,
		Args: cobra.NoArgs,
		RunE: func(cmd *cobra.Command, _ []string) error {
			if dryRun {
				if err := uninstall.Check(cmd.Context(), node); err != nil {
					return err
				}
				fmt.Fprintln(cmd.OutOrStdout(), "Nothing on this node depends on apivip.")
				return nil
			}
			if err := uninstall.Run(cmd.Context(), node, force); err != nil {
				return err
			}
			fmt.Fprintln(cmd.OutOrStdout(), "apivip is removed from this node.")
			return nil
		},
	}
	cmd.Flags().BoolVar(&force, "force", false, "go ahead even if the node's clients depend on a VIP")
	cmd.Flags().BoolVar(&dryRun, "dry-run", false, "only check that nothing depends on apivip; the agent may be running")
	cmd.MarkFlagsMutuallyExclusive("force", "dry-run")
	nodeFlags(cmd, &node)
	return cmd
}

// idleCommand is the main container of the DaemonSet that cleans a fleet: its
// pod is ready once `uninstall` has run before it. The image has no shell.
func idleCommand() *cobra.Command {
	return &cobra.Command{
		Use:    "idle",
		Hidden: true,
		Args:   cobra.NoArgs,
		Run:    func(cmd *cobra.Command, _ []string) { <-cmd.Context().Done() },
	}
}
