// Command apivip is a node-local virtual IP for the Kubernetes apiserver.
package main

import (
	"context"
	"fmt"
	"log/slog"
	"os"
	"os/signal"
	"runtime"
	"runtime/debug"
	"strings"
	"syscall"

	"github.com/spf13/cobra"
	"k8s.io/klog/v2"

	"github.com/apivip/apivip/controlplane/api/status"
)

// version is set by the Makefile.
var version string

func main() {
	// client-go's log is discarded, because its failures also reach us as errors or warnings.
	klog.SetSlogLogger(slog.New(slog.DiscardHandler))
	ctx, stop := signal.NotifyContext(context.Background(), os.Interrupt, syscall.SIGTERM)
	err := rootCommand().ExecuteContext(ctx)
	stop()
	if err != nil {
		for line := range strings.SplitSeq(err.Error(), "\n") {
			fmt.Fprintln(os.Stderr, "apivip:", status.Printable(line))
		}
		os.Exit(1)
	}
}

func rootCommand() *cobra.Command {
	root := &cobra.Command{
		Use:   "apivip",
		Short: "One address for the Kubernetes apiserver that keeps working",
		Long: `apivip gives every process on a node one address for the Kubernetes apiserver.
The kernel picks a healthy apiserver inside connect(), and an agent keeps the list current.`,
		SilenceErrors: true,
		SilenceUsage:  true,
	}
	root.SetFlagErrorFunc(func(cmd *cobra.Command, err error) error {
		return fmt.Errorf("%w; see `%s --help`", err, cmd.CommandPath())
	})
	root.AddCommand(
		runCommand(), restoreCommand(), statusCommand(), doctorCommand(), forgetCommand(),
		drainCommand(), undrainCommand(), capiHookCommand(), helmHookCommand(),
		kubeconfigCommand(), configCommand(), uninstallCommand(), idleCommand(), versionCommand(),
	)
	return root
}

func versionCommand() *cobra.Command {
	return &cobra.Command{
		Use:   "version",
		Short: "Print the version",
		Args:  cobra.NoArgs,
		Run: func(cmd *cobra.Command, _ []string) {
			fmt.Fprintf(cmd.OutOrStdout(), "apivip %s (%s, %s)\n", buildVersion(), runtime.Version(), runtime.GOARCH)
		},
	}
}

func buildVersion() string {
	if version != "" {
		return version
	}
	if info, ok := debug.ReadBuildInfo(); ok && strings.HasPrefix(info.Main.Version, "v") {
		return info.Main.Version
	}
	return "devel"
}
