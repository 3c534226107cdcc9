package main

import (
	"fmt"

	"github.com/spf13/cobra"

	"github.com/apivip/apivip/controlplane/state"
	"github.com/apivip/apivip/loader"
)

func uninstallCommand() *cobra.Command {
	var bpffs, stateDir string
	cmd := &cobra.Command{
		Use:   "uninstall",
		Short: "Remove the VIPs and the state from this node",
		Long: `Detach apivip's programs, and delete its maps and its state. Nothing else is touched.
Stop the agent first. Open connections go on; new dials to a VIP are no longer steered.`,
		Args: cobra.NoArgs,
		RunE: func(cmd *cobra.Command, _ []string) error {
			if err := loader.Uninstall(bpffs); err != nil {
				return err
			}
			if err := state.Remove(stateDir); err != nil {
				return err
			}
			fmt.Fprintln(cmd.OutOrStdout(), "Nothing of apivip is left in the kernel or in", stateDir)
			return nil
		},
	}
	bpffsFlag(cmd, &bpffs)
	stateDirFlag(cmd, &stateDir)
	return cmd
}
