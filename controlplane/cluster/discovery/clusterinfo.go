package discovery

import (
	"cmp"
	"context"
	"fmt"
	"slices"
	"time"

	"go.yaml.in/yaml/v3"
	corev1 "k8s.io/api/core/v1"
	apierrors "k8s.io/apimachinery/pkg/api/errors"

	"github.com/apivip/apivip/controlplane/cluster/client"
	"github.com/apivip/apivip/controlplane/model/problem"
)

const (
	clusterInfoEvery = 30 * time.Minute
	// This limit leaves room for about forty CA certificates.
	maxClusterInfo = 64 << 10
)

// ClusterInfo reads the server in kube-public/cluster-info now and then, until ctx ends.
// kubeadm gives kube-proxy the same server. The server is empty if that ConfigMap does not exist.
func (c Cluster) ClusterInfo(ctx context.Context, handle func(server string)) {
	report := WarnUnreadable(c.Warn, problem.SourceClusterInfo, "the ConfigMap kube-public/cluster-info, which tells what kube-proxy dials")
	if c.Late {
		c.Conn.Pause(ctx, 0)
	}
	c.repeat(ctx, clusterInfoEvery, report, func(ctx context.Context, api *client.Client) error {
		var info corev1.ConfigMap
		err := api.Read(ctx, "/api/v1/namespaces/kube-public/configmaps/cluster-info", client.FromCache, &info)
		if err != nil && !apierrors.IsNotFound(err) {
			return err
		}
		server, err := serverIn(info.Data["kubeconfig"])
		if err == nil {
			handle(server)
		}
		return err
	})
}

// serverIn returns nothing for YAML that is not a kubeconfig with one cluster. kubeadm could not join with it either.
//
// It walks the syntax tree, because client-go's loader expands every alias, and a small file can then take gigabytes.
func serverIn(kubeconfig string) (string, error) {
	if len(kubeconfig) > maxClusterInfo {
		return "", client.LimitError{What: "its kubeconfig", Limit: maxClusterInfo, Unit: "bytes"}
	}
	var document yaml.Node
	if err := yaml.Unmarshal([]byte(kubeconfig), &document); err != nil {
		return "", fmt.Errorf("its kubeconfig is not YAML: %.200q", err.Error())
	}
	if len(document.Content) == 0 {
		return "", nil
	}
	clusters := field(document.Content[0], "clusters")
	if clusters.Kind != yaml.SequenceNode || len(clusters.Content) != 1 {
		return "", nil
	}
	return field(field(clusters.Content[0], "cluster"), "server").Value, nil
}

// field returns a mapping's value for a key, or an empty node.
func field(mapping *yaml.Node, key string) *yaml.Node {
	mapping = cmp.Or(mapping.Alias, mapping)
	if mapping.Kind == yaml.MappingNode {
		for pair := range slices.Chunk(mapping.Content, 2) {
			if pair[0].Value == key {
				return cmp.Or(pair[1].Alias, pair[1])
			}
		}
	}
	return new(yaml.Node)
}
