package client

import (
	"context"
	"fmt"
	"slices"

	corev1 "k8s.io/api/core/v1"
	"k8s.io/apimachinery/pkg/runtime"
	"k8s.io/client-go/rest"
	"k8s.io/utils/ptr"
)

// Compact is an Accept header for lists that may be long.
const Compact = runtime.ContentTypeProtobuf + ", " + runtime.ContentTypeJSON

// CountNodes counts the Nodes at the cost of fetching only one.
func CountNodes(ctx context.Context, api *rest.RESTClient) (int, error) {
	var page corev1.NodeList
	err := api.Get().AbsPath(NodesPath).Param("limit", "1").Timeout(RequestTimeout).MaxRetries(0).Do(ctx).Into(&page)
	return len(page.Items) + int(ptr.Deref(page.RemainingItemCount, 0)), err
}

// Nodes returns all Nodes, sorted by name, without the large fields that trim drops.
func (a *API) Nodes(ctx context.Context) (nodes []corev1.Node, err error) {
	for next := ""; ; {
		var page corev1.NodeList
		err := a.Get().AbsPath(NodesPath).Param("limit", "500").Param("continue", next).SetHeader("Accept", Compact).
			Timeout(RequestTimeout).Do(ctx).Into(&page)
		if err != nil {
			return nil, fmt.Errorf("list the Nodes: %w", err)
		}
		for _, node := range page.Items {
			trim(&node)
			nodes = append(nodes, node)
		}
		next = page.Continue
		if next == "" {
			return nodes, nil
		}
	}
}

// IsReady reports whether a Node's Ready condition is true.
func IsReady(node *corev1.Node) bool {
	return slices.ContainsFunc(node.Status.Conditions, func(c corev1.NodeCondition) bool {
		return c.Type == corev1.NodeReady && c.Status == corev1.ConditionTrue
	})
}
