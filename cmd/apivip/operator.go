package main

import (
	"errors"

	"github.com/spf13/cobra"
	"k8s.io/client-go/tools/clientcmd"

	"github.com/apivip/apivip/controlplane/cluster/client"
)

// operator is whoever runs a command, with the credentials that kubectl would find.
type operator struct{ kubeconfig, context string }

func (o *operator) flags(cmd *cobra.Command) {
	cmd.Flags().StringVar(&o.kubeconfig, "kubeconfig", "", "the `FILE` with your credentials (default: $KUBECONFIG, ~/.kube/config, or the pod's)")
	cmd.Flags().StringVar(&o.context, "context", "", "the `NAME` of the kubeconfig context to use (default: the current context)")
}

func (o *operator) api() (*client.API, error) {
	rules := clientcmd.NewDefaultClientConfigLoadingRules()
	rules.ExplicitPath, rules.MigrationRules = o.kubeconfig, nil
	config, err := clientcmd.NewNonInteractiveDeferredLoadingClientConfig(rules, &clientcmd.ConfigOverrides{CurrentContext: o.context}).ClientConfig()
	if clientcmd.IsEmptyConfig(err) {
		return nil, errors.New("no cluster is configured; use --kubeconfig, $KUBECONFIG or ~/.kube/config, with --context if there is no current context")
	}
	if err != nil {
		return nil, err
	}
	config.UserAgent = "apivip/" + buildVersion()
	return client.NewAPI(config)
}
