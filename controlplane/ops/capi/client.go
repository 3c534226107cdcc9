package capi

import (
	"context"
	"encoding/json"
	"errors"
	"fmt"
	"time"

	apierrors "k8s.io/apimachinery/pkg/api/errors"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/runtime"
	"k8s.io/apimachinery/pkg/runtime/schema"
	"k8s.io/apimachinery/pkg/types"
	"k8s.io/apimachinery/pkg/watch"
	"k8s.io/client-go/rest"
	"k8s.io/client-go/tools/cache"

	"github.com/apivip/apivip/controlplane/cluster/client"
)

const (
	group     = "cluster.x-k8s.io"
	groupPath = "/apis/" + group
	// An apiserver without etcd keeps a watch open and silent, so each watch is restarted after this long.
	watchFor = time.Minute
	// A write waits for Cluster API's webhooks, and other writes wait for it.
	writeTimeout = 5 * time.Second
)

var errNoClusterAPI = errors.New("this cluster has no Cluster API: run this in the management cluster")

// machineClient reads and writes Machines in one API version.
type machineClient struct{ rest *rest.RESTClient }

// newMachineClient asks which version to use, as Cluster API is upgraded in place.
func newMachineClient(ctx context.Context, api *client.API) (machineClient, error) {
	var versions metav1.APIGroup
	err := api.Get().AbsPath(groupPath).Timeout(client.RequestTimeout).Do(ctx).Into(&versions)
	if apierrors.IsNotFound(err) {
		return machineClient{}, errNoClusterAPI
	}
	if err != nil {
		return machineClient{}, fmt.Errorf("find the version of Cluster API: %w", err)
	}
	version, scheme := schema.GroupVersion{Group: group, Version: versions.PreferredVersion.Version}, runtime.NewScheme()
	scheme.AddKnownTypeWithName(version.WithKind("Machine"), &machine{})
	scheme.AddKnownTypeWithName(version.WithKind("MachineList"), &machineList{})
	metav1.AddToGroupVersion(scheme, version)
	typed, err := api.ForCustomResources(version, scheme)
	return machineClient{typed}, err
}

func (c machineClient) get(selector string) *rest.Request {
	return c.rest.Get().Resource("machines").Param("labelSelector", selector)
}

// list never reads from the apiserver's cache, which may not yet show a deletion.
func (c machineClient) list(ctx context.Context, selector string) (*machineList, error) {
	machines := &machineList{}
	return machines, c.get(selector).Timeout(client.RequestTimeout).Do(ctx).Into(machines)
}

// count returns how many Machines are in the same cluster as m.
func (c machineClient) count(ctx context.Context, m machine) (int, error) {
	var all machineList
	err := c.get(clusterLabel + "=" + m.Spec.ClusterName).Namespace(m.Namespace).Timeout(client.RequestTimeout).Do(ctx).Into(&all)
	return len(all.Items), err
}

// sync keeps store up to date with the control-plane Machines. It returns nil
// when it is time to list them again.
func (c machineClient) sync(ctx context.Context, store cache.ReflectorStore) error {
	ctx, cancel := context.WithTimeout(ctx, watchFor)
	defer cancel()
	source := listThenWatch{&cache.ListWatch{
		ListWithContextFunc: func(ctx context.Context, _ metav1.ListOptions) (runtime.Object, error) {
			return c.list(ctx, controlPlaneLabel)
		},
		WatchFuncWithContext: func(ctx context.Context, options metav1.ListOptions) (watch.Interface, error) {
			return c.get(controlPlaneLabel).Param("watch", "true").Param("resourceVersion", options.ResourceVersion).Watch(ctx)
		},
	}}
	return cache.NewReflector(source, &machine{}, store, 0).ListAndWatchWithContext(ctx)
}

// listThenWatch turns off streamed lists, which stay silent where a plain list fails.
type listThenWatch struct{ *cache.ListWatch }

func (listThenWatch) IsWatchListSemanticsUnSupported() bool { return true }

// edit is a merge patch of a Machine's metadata. A nil annotation is removed.
// The patch fails if the Machine has another UID or, when ResourceVersion is set, another version.
type edit struct {
	UID             types.UID          `json:"uid"`
	ResourceVersion string             `json:"resourceVersion,omitempty"`
	Annotations     map[string]*string `json:"annotations"`
}

func (c machineClient) patch(ctx context.Context, m machine, e edit) (patched machine, err error) {
	e.UID = m.UID
	body, err := json.Marshal(map[string]edit{"metadata": e})
	if err != nil {
		return patched, err
	}
	err = c.rest.Patch(types.MergePatchType).Namespace(m.Namespace).Resource("machines").Name(m.Name).
		Param("fieldManager", "apivip").Body(body).Timeout(writeTimeout).Do(ctx).Into(&patched)
	return patched, err
}
