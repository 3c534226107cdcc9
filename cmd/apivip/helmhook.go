package main

import (
	"fmt"
	"time"

	"github.com/spf13/cobra"
	"k8s.io/client-go/rest"

	"github.com/apivip/apivip/controlplane/ops/uninstall/clusterwide"
)

// helmHookCommand is the Job that `helm uninstall` runs. It is hidden because it
// needs the other objects of that hook.
func helmHookCommand() *cobra.Command {
	var (
		seeds    []string
		patience time.Duration
	)
	cmd := &cobra.Command{
		Use:    "helm-hook",
		Short:  "Remove apivip from every node",
		Hidden: true,
		Args:   cobra.NoArgs,
		RunE: func(cmd *cobra.Command, _ []string) error {
			service, err := rest.InClusterConfig()
			if err != nil {
				return fmt.Errorf("%w; this command is for `helm uninstall` to run", err)
			}
			service.UserAgent = "apivip/" + cmd.Root().Version
			client, err := clusterwide.Connect(cmd.Context(), service, seeds)
			if err != nil {
				return fmt.Errorf("%w\nno node was changed; run `helm uninstall` again once this node can reach the API", err)
			}
			return clusterwide.Uninstall(cmd.Context(), client, patience, cmd.OutOrStdout())
		},
	}
	cmd.Flags().StringArrayVar(&seeds, "seed", nil, "an apiserver's `ADDRESS`, for when the Service address does not work")
	cmd.Flags().DurationVar(&patience, "patience", clusterwide.DefaultNodeTimeout, "the `DURATION` that a node has for each step")
	return cmd
}
