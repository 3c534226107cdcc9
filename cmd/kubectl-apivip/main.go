// Command kubectl-apivip is the kubectl plugin. It has those of apivip's commands that need only
// the API, and runs on Linux, macOS and Windows.
package main

import (
	"github.com/spf13/cobra"

	"github.com/apivip/apivip/cmd/internal/cli"
)

// version is set by `make release`.
var version string

func main() {
	root := cli.Root(version)
	root.Annotations = map[string]string{cobra.CommandDisplayNameAnnotation: "kubectl apivip"}
	root.AddCommand(statusCommand())
	cli.Main(root)
}

func statusCommand() *cobra.Command {
	var (
		cluster cli.ClusterStatus
		output  cli.Format
	)
	cmd := &cobra.Command{
		Use:   "status",
		Short: "Show what all agents have reported, and what is wrong",
		Args:  cobra.NoArgs,
		RunE:  func(cmd *cobra.Command, _ []string) error { return cluster.Show(cmd, output) },
	}
	cmd.Flags().Bool("cluster", true, "this is implied")
	cli.OutputFlag(cmd, &output)
	cluster.Flags(cmd)
	return cmd
}
