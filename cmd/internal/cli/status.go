package cli

import (
	"github.com/spf13/cobra"

	"github.com/apivip/apivip/controlplane/api/status"
	"github.com/apivip/apivip/controlplane/ops/fleet"
)

// ClusterStatus is `status --cluster`.
type ClusterStatus struct {
	operator Operator
}

// Flags adds its flags to a command.
func (c *ClusterStatus) Flags(cmd *cobra.Command) {
	c.operator.Flags(cmd)
}

// Show reads the cluster's status, and prints it.
func (c *ClusterStatus) Show(cmd *cobra.Command, output Format) error {
	api, err := c.operator.API(cmd)
	if err != nil {
		return err
	}
	report, err := fleet.Read(cmd.Context(), api)
	switch {
	case err != nil:
		return err
	case output == AsTable:
		return report.WriteTable(cmd.OutOrStdout())
	}
	return status.WriteJSON(cmd.OutOrStdout(), report, "  ")
}
