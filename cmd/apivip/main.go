// Command apivip is a node-local virtual IP for the Kubernetes apiserver.
package main

import (
	"github.com/spf13/cobra"

	"github.com/apivip/apivip/cmd/internal/cli"
)

// version is set by the Makefile.
var version string

func main() { cli.Main(rootCommand()) }

func rootCommand() *cobra.Command {
	root := cli.Root(version)
	root.AddCommand(
		runCommand(), restoreCommand(), statusCommand(), doctorCommand(), forgetCommand(),
		capiHookCommand(), helmHookCommand(), kubeconfigCommand(), configCommand(), uninstallCommand(), idleCommand(),
	)
	return root
}
