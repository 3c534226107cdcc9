package client

import (
	"context"
	"fmt"
	"slices"

	corev1 "k8s.io/api/core/v1"
	"k8s.io/utils/ptr"
)

// CountNodes counts the Nodes at the cost of fetching only one.
func (r Requester) CountNodes(ctx context.Context) (int, error) {
	var page corev1.NodeList
	err := r.Read(ctx, NodesPath, Query{"limit": "1"}, &page)
	return len(page.Items) + int(ptr.Deref(page.RemainingItemCount, 0)), err
}

// Nodes returns the Nodes that a label selector matches, sorted by name, without the large fields that trim drops.
func (a *API) Nodes(ctx context.Context, labels string) (nodes []corev1.Node, err error) {
	err = EachPage(ctx, a, NodesPath, labels, func(page *corev1.NodeList) {
		for _, node := range page.Items {
			trim(&node)
			nodes = append(nodes, node)
		}
	})
	if err != nil {
		return nil, fmt.Errorf("list the Nodes: %w", err)
	}
	return nodes, nil
}

// IsReady reports whether a Node's Ready condition is true.
func IsReady(node *corev1.Node) bool {
	return slices.ContainsFunc(node.Status.Conditions, func(c corev1.NodeCondition) bool {
		return c.Type == corev1.NodeReady && c.Status == corev1.ConditionTrue
	})
}
