package main

import (
	"fmt"
	"time"

	"github.com/spf13/cobra"

	"github.com/apivip/apivip/controlplane/host/locate"
	"github.com/apivip/apivip/controlplane/ops/uninstall"
)

func uninstallCommand() *cobra.Command {
	var (
		node          locate.Dirs
		force, dryRun bool
		handBack      time.Duration
	)
	cmd := &cobra.Command{
		Use:   "uninstall",
		Short: "Remove apivip from this node",
		Long: `Detach apivip's programs, and delete its maps, its state, and the boot unit and binary
that the agent installed. Nothing else is touched. Stop the agent first.
Open connections keep working, except those through the packet path (VM guests and
rescued dials), which are reset. New dials to a VIP are no longer steered.

It refuses if kubelet or a connected process uses a VIP that would stop working
without apivip. Give it the --state-dir, --bpffs and --cgroup that the agent had.`,
		Args: cobra.NoArgs,
		RunE: func(cmd *cobra.Command, _ []string) error {
			if dryRun {
				if err := uninstall.Check(cmd.Context(), node); err != nil {
					return err
				}
				fmt.Fprintln(cmd.OutOrStdout(), "Nothing on this node depends on apivip.")
				if handBack == 0 {
					return nil
				}
				// A failed hand-back must not hold up the removal.
				if err := uninstall.HandBack(cmd.Context(), node, handBack); err != nil {
					fmt.Fprintln(cmd.OutOrStdout(), "kubelet and kube-proxy may stay on their apiserver until they dial again:", err)
				}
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
	cmd.Flags().DurationVar(&handBack, "hand-back", 0, "after a dry run, have the agent return kubelet to its load balancer, and wait this long")
	cmd.Flags().Lookup("hand-back").Hidden = true // it is for the chart's removal Job
	cmd.MarkFlagsMutuallyExclusive("force", "dry-run")
	nodeFlags(cmd, &node)
	return cmd
}

// idleCommand is the main container of the DaemonSet that uninstalls apivip from every node.
// Its pod becomes ready once `uninstall` has run as an init container. The image has no `sleep`.
func idleCommand() *cobra.Command {
	return &cobra.Command{
		Use:    "idle",
		Hidden: true,
		Args:   cobra.NoArgs,
		Run:    func(cmd *cobra.Command, _ []string) { <-cmd.Context().Done() },
	}
}
