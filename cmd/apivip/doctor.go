package main

import (
	"errors"

	"github.com/spf13/cobra"

	"github.com/apivip/apivip/cmd/internal/cli"
	"github.com/apivip/apivip/controlplane/ops/doctor"
)

func doctorCommand() *cobra.Command {
	var (
		options doctor.Options
		output  cli.Format
	)
	cmd := &cobra.Command{
		Use:   "doctor",
		Short: "Check this node for problems that would keep apivip from working",
		Long: `Examine this node, and give each finding a code and a remedy. The doctor changes nothing, and
works before the install and during an outage. It exits with status 1 if a finding is an error.`,
		Example: `  sudo apivip doctor
  sudo apivip doctor --config apivip.yaml --kubeconfig admin.conf    # before the install
  kubectl -n apivip-system exec POD -- /apivip doctor`,
		Args: cobra.NoArgs,
		RunE: func(cmd *cobra.Command, _ []string) error {
			options.InPod = inPod()
			report, err := doctor.Run(cmd.Context(), options)
			if err != nil {
				return err
			}
			report.Version, report.Node = cmd.Root().Version, hostname()
			write := report.WriteTable
			if output == cli.AsJSON {
				write = report.WriteJSON
			}
			if err := write(cmd.OutOrStdout()); err != nil || report.Result != doctor.Error {
				return err
			}
			return errors.New("at least one finding is an error; see its remedy above")
		},
	}
	flags := cmd.Flags()
	cli.OutputFlag(cmd, &output)
	flags.StringVar(&options.Config, "config", "", "the config `FILE` to check against (default: the config that the agent last used)")
	flags.StringVar(&options.Kubeconfig, "kubeconfig", "", "the `FILE` with the agent's credentials (default: the pod's, the systemd unit's or kubelet's)")
	hostRootFlag(cmd, &options.HostRoot)
	placeFlags(cmd, &options.StateDir, &options.BPFFS, &options.Cgroup)
	listenFlag(cmd, &options.Listen)
	return cmd
}
