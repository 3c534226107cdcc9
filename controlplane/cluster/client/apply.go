package client

import (
	"context"
	"encoding/json"

	apierrors "k8s.io/apimachinery/pkg/api/errors"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/types"
)

// Apply creates or replaces an object in the collection at path. That normally
// takes one request, with no resourceVersion to go stale.
//
// Where OwnerReferencesPermissionEnforcement is on, changing an object's owner takes
// the right to delete it, which agents lack. The object then keeps the owner that it has.
func (c *Client) Apply(ctx context.Context, path string, object metav1.Object) error {
	ctx, cancel := context.WithTimeout(ctx, RequestTimeout)
	defer cancel()
	refusal := c.apply(ctx, path, object)
	if !apierrors.IsForbidden(refusal) {
		return refusal
	}
	// An empty patch returns the object to an agent that has no right to get it.
	answer := c.Patch(types.MergePatchType).AbsPath(path, object.GetName()).Body([]byte("{}")).MaxRetries(0).Do(ctx)
	var stored metav1.PartialObjectMetadata
	if err := Decode(answer, &stored); err != nil {
		return refusal
	}
	object.SetOwnerReferences(stored.OwnerReferences)
	return c.apply(ctx, path, object)
}

func (c *Client) apply(ctx context.Context, path string, object metav1.Object) error {
	body, err := json.Marshal(object)
	if err != nil {
		return err
	}
	return c.Patch(types.ApplyPatchType).AbsPath(path, object.GetName()).
		Param("fieldManager", "apivip").Param("force", "true").Body(body).MaxRetries(0).Do(ctx).Error()
}
