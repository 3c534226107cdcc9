package main

import (
	"cmp"
	"fmt"

	"github.com/spf13/cobra"

	"github.com/apivip/apivip/cmd/internal/cli"
	"github.com/apivip/apivip/controlplane/api/status"
	"github.com/apivip/apivip/controlplane/ops/kubeconfig"
)

func kubeconfigCommand() *cobra.Command {
	var (
		agent         statusOptions
		node          kubeconfig.Node
		revert, force bool
	)
	cmd := &cobra.Command{
		Use:   "kubeconfig FILE...",
		Short: "Point kubeconfig files at the VIP",
		Long: `Point the current context of each file at this node's VIP, after checking that the VIP
works with the file's own CA and credentials. If one file is refused, none is changed.
Other settings, comments and the order of keys are kept; indentation may change.
Afterwards, restart the programs that use the files.

Before it changes kubelet's file, it installs the boot unit that the agent has prepared. It
refuses kubelet's file if the boot unit cannot be installed, and it refuses a control-plane
machine's own files. --force overrides both refusals.`,
		Args: func(cmd *cobra.Command, args []string) error {
			return cli.Takes(max(1, len(args)), "one FILE or more")(cmd, args)
		},
		RunE: func(cmd *cobra.Command, paths []string) (err error) {
			var results []kubeconfig.Result
			if revert {
				results, err = kubeconfig.Revert(cmd.Context(), paths, force)
			} else {
				node.Report, err = agent.fetch(cmd.Context())
				if err != nil {
					return fmt.Errorf("found no VIP on this node: %w", err)
				}
				node.Root, node.Kubelet = agent.node.HostRoot, agent.node.Kubelet()
				results, err = kubeconfig.Point(cmd.Context(), node, paths, force)
			}
			for _, result := range results {
				printKubeconfig(cmd, result, revert)
			}
			return err
		},
	}
	cmd.Flags().BoolVar(&revert, "revert", false, "put back the server that each file had")
	cmd.Flags().BoolVar(&force, "force", false, "change a file that would be refused, or revert to a server that does not answer")
	listenFlag(cmd, &agent.listen)
	nodeFlags(cmd, &agent.node)
	return cmd
}

func printKubeconfig(cmd *cobra.Command, result kubeconfig.Result, revert bool) {
	outcome := "already points at"
	switch {
	case result.Changed:
		outcome = "now points at"
	case revert:
		outcome = "has nothing to revert, and points at"
	}
	server := cmp.Or(result.Server, "no server, as it has no current context")
	fmt.Fprintln(cmd.OutOrStdout(), status.Printable(fmt.Sprintf("%s %s %s", result.Path, outcome, server)))
	for _, warning := range result.Warnings {
		fmt.Fprintln(cmd.ErrOrStderr(), status.Printable(fmt.Sprintf("apivip: warning: %s: %s", result.Path, warning)))
	}
}
