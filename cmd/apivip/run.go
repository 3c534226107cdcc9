package main

import (
	"cmp"
	"log/slog"
	"os"
	"strings"

	"github.com/spf13/cobra"
	"k8s.io/klog/v2"

	"github.com/apivip/apivip/controlplane/agent"
)

func runCommand() *cobra.Command {
	var options agent.Options
	cmd := &cobra.Command{
		Use:   "run",
		Short: "Run the agent",
		Long: `Run the agent, which finds and probes the apiservers and keeps the VIPs true.
The VIPs go on working when it stops: only "apivip uninstall" removes them.`,
		Example: "  apivip run --kubeconfig /etc/kubernetes/apivip.conf",
		Args:    cobra.NoArgs,
		RunE: func(cmd *cobra.Command, _ []string) error {
			hostname, _ := os.Hostname() // the name is optional
			options.NodeName = cmp.Or(options.NodeName, strings.ToLower(hostname))
			options.Version = buildVersion()
			options.Log = slog.New(slog.NewTextHandler(cmd.ErrOrStderr(), nil))
			// What client-go would log, the agent says in its own warnings.
			klog.SetSlogLogger(slog.New(slog.DiscardHandler))
			return agent.Run(cmd.Context(), options)
		},
	}
	flags := cmd.Flags()
	flags.StringVar(&options.Config, "config", "", "the config `FILE` (default: none is needed)")
	flags.StringVar(&options.Kubeconfig, "kubeconfig", "", "the `FILE` with the cluster's CA and credentials (default: the pod's)")
	flags.StringVar(&options.NodeName, "node-name", "", "this Node's `NAME` (default: the hostname)")
	flags.BoolVar(&options.Heartbeat, "heartbeat", false, "watch the apiserver and etcd on this machine, and report to all agents")
	flags.StringVar(&options.MetricsListen, "metrics-listen", "", "a second `ADDRESS`, which serves /metrics alone")
	stateDirFlag(cmd, &options.StateDir)
	bpffsFlag(cmd, &options.BPFFS)
	cgroupFlag(cmd, &options.Cgroup)
	listenFlag(cmd, &options.Listen)
	return cmd
}
