package main

import (
	"cmp"
	"log/slog"
	"os"
	"runtime"
	"runtime/debug"
	"strings"

	"github.com/spf13/cobra"

	"github.com/apivip/apivip/controlplane/agent"
)

func runCommand() *cobra.Command {
	var (
		options agent.Options
		verbose bool
	)
	cmd := &cobra.Command{
		Use:   "run",
		Short: "Run the agent",
		Long: `Run the agent, which finds and probes the apiservers and keeps the VIPs current.
The VIPs go on working when it stops: only "apivip uninstall" removes them.`,
		Example: "  apivip run --kubeconfig /etc/kubernetes/apivip.conf",
		Args:    cobra.NoArgs,
		RunE: func(cmd *cobra.Command, _ []string) error {
			options.NodeName = cmp.Or(options.NodeName, hostname())
			options.Version = cmd.Root().Version
			level := slog.LevelInfo
			if verbose {
				level = slog.LevelDebug
			}
			options.Log = slog.New(slog.NewTextHandler(cmd.ErrOrStderr(), &slog.HandlerOptions{Level: level}))
			keepSmall()
			return agent.Run(cmd.Context(), options)
		},
	}
	flags := cmd.Flags()
	flags.StringVar(&options.Config, "config", "", "the config `FILE` (default: built-in settings)")
	flags.StringVar(&options.Kubeconfig, "kubeconfig", "", "the `FILE` with the cluster's CA and credentials (default: the pod's)")
	flags.StringVar(&options.NodeName, "node-name", "", "this Node's `NAME` (default: the hostname)")
	flags.BoolVar(&options.Heartbeat, "heartbeat", false, "on a control-plane node: check its apiserver and etcd, and publish their health to all agents")
	flags.StringVar(&options.EtcdLayout, "etcd-layout", "auto", "with --heartbeat, the `INSTALLER` of this host, which determines where etcd's client files are: auto, kubeadm, k3s, rke2 or none")
	flags.StringVar(&options.MetricsListen, "metrics-listen", "", "a second `ADDRESS`, which serves only /metrics")
	flags.BoolVar(&options.InstallRestore, "install-restore", false, "copy this binary to the host; while kubelet dials a VIP, also install a systemd unit that restores the VIPs at boot")
	flags.BoolVar(&verbose, "verbose", false, "log every probe")
	hostRootFlag(cmd, &options.HostRoot)
	placeFlags(cmd, &options.StateDir, &options.BPFFS, &options.Cgroup)
	listenFlag(cmd, &options.Listen)
	return cmd
}

// keepSmall tunes the Go runtime for a process that mostly waits, unless the environment
// has its own settings. By default the runtime keeps a cache and a thread for each core.
func keepSmall() {
	if os.Getenv("GOMAXPROCS") == "" {
		runtime.GOMAXPROCS(min(2, runtime.GOMAXPROCS(0)))
	}
	if os.Getenv("GOGC") == "" {
		debug.SetGCPercent(50)
	}
}

// hostname is the name that kubelet would give this Node.
func hostname() string {
	name, _ := os.Hostname() // a worker's agent can run without a name
	return strings.ToLower(name)
}
