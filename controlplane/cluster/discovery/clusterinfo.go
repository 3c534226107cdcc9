package discovery

import (
	"context"
	"time"

	corev1 "k8s.io/api/core/v1"
	apierrors "k8s.io/apimachinery/pkg/api/errors"
	"k8s.io/client-go/tools/clientcmd"

	"github.com/apivip/apivip/controlplane/cluster/client"
)

const clusterInfoEvery = 30 * time.Minute

// ClusterInfo reads the server in kube-public/cluster-info now and then, until ctx ends.
// kubeadm gives kube-proxy the same one. It is empty in a cluster that has none.
func (c Cluster) ClusterInfo(ctx context.Context, handle func(server string)) {
	report := WarnUnreadable(c.Warn, "source-cluster-info", "the ConfigMap kube-public/cluster-info, which tells what kube-proxy dials")
	if c.Late {
		c.Conn.Pause(ctx, 0)
	}
	c.repeat(ctx, clusterInfoEvery, report, func(ctx context.Context, api *client.Client) error {
		var info corev1.ConfigMap
		err := api.Get().AbsPath("/api/v1/namespaces/kube-public/configmaps/cluster-info").Param("resourceVersion", "0").
			Timeout(client.RequestTimeout).MaxRetries(0).Do(ctx).Into(&info)
		if err != nil && !apierrors.IsNotFound(err) {
			return err
		}
		handle(serverIn(info.Data["kubeconfig"]))
		return nil
	})
}

// serverIn returns nothing for what is not a kubeconfig with one cluster. No kubeadm could join by that.
func serverIn(kubeconfig string) (server string) {
	if file, err := clientcmd.Load([]byte(kubeconfig)); err == nil && len(file.Clusters) == 1 {
		for _, cluster := range file.Clusters {
			server = cluster.Server
		}
	}
	return server
}
