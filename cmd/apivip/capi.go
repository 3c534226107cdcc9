package main

import (
	"fmt"
	"log/slog"
	"time"

	"github.com/spf13/cobra"

	"github.com/apivip/apivip/cmd/internal/cli"
	"github.com/apivip/apivip/controlplane/api/status"
	"github.com/apivip/apivip/controlplane/model"
	"github.com/apivip/apivip/controlplane/ops/capi"
)

func capiHookCommand() *cobra.Command {
	var (
		o       cli.Operator
		timing  capi.Timing
		cleanup bool
	)
	cmd := &cobra.Command{
		Use:   "capi-hook",
		Short: "Drain control-plane Machines before Cluster API deletes them",
		Long: `Keep a pre-drain hook on the control-plane Machines of a Cluster API management cluster.
When a Machine is deleted, drain its apiserver, wait for the drain window, and let the deletion go on.
If this command stops, the hooks block deletions until it runs again or you run it with --cleanup.`,
		Args: cobra.NoArgs,
		RunE: func(cmd *cobra.Command, _ []string) error {
			if err := cli.CheckWindow(timing.Window); err != nil {
				return err
			}
			if timing.Deadline < timing.Hold(0) {
				return fmt.Errorf("--deadline is %v, but a window of %v needs at least %v", timing.Deadline, timing.Window, timing.Hold(0))
			}
			api, err := o.API(cmd)
			if err != nil {
				return err
			}
			if !cleanup {
				capi.Run(cmd.Context(), api, timing, slog.New(slog.NewTextHandler(cmd.ErrOrStderr(), nil)))
				return nil
			}
			released, err := capi.Cleanup(cmd.Context(), api)
			for _, machine := range released {
				fmt.Fprintln(cmd.OutOrStdout(), "Removed the hook from", status.Printable(machine))
			}
			if err == nil {
				fmt.Fprintln(cmd.OutOrStdout(), "No Machine has apivip's hook.")
			}
			return err
		},
	}
	cmd.Flags().DurationVar(&timing.Window, "window", model.DrainWindow, "the `DURATION` of a drain: the longest drainWindow among the workload clusters")
	cmd.Flags().DurationVar(&timing.Deadline, "deadline", 2*time.Minute, "release a Machine this `DURATION` after its deletion, even if it is not drained")
	cmd.Flags().BoolVar(&cleanup, "cleanup", false, "remove the hook from every Machine, and exit; stop the Deployment first")
	o.Flags(cmd)
	return cmd
}
