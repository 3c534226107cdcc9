package capi

import (
	"context"
	"encoding/json"
	"errors"
	"fmt"
	"io"
	"slices"
	"time"

	apierrors "k8s.io/apimachinery/pkg/api/errors"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/types"
	"k8s.io/apimachinery/pkg/watch"
	"k8s.io/client-go/rest"

	"github.com/apivip/apivip/controlplane/cluster/client"
)

const (
	groupPath         = "/apis/cluster.x-k8s.io"
	controlPlaneLabel = "cluster.x-k8s.io/control-plane"
	pausedAnnotation  = "cluster.x-k8s.io/paused"

	// An apiserver without etcd keeps a watch open and silent, so none is trusted for longer.
	watchFor = time.Minute
	// A write waits for Cluster API's webhooks, and others wait for it.
	writeTimeout = 5 * time.Second
)

var errNoClusterAPI = errors.New("this cluster has no Cluster API; is it the management cluster?")

// machine is the part of a Machine that v1beta1 and v1beta2 have in common.
type machine struct {
	APIVersion        string `json:"apiVersion"`
	metav1.ObjectMeta `json:"metadata"`
	Spec              struct {
		ClusterName string `json:"clusterName"`
	} `json:"spec"`
	Status struct {
		NodeRef struct {
			Name string `json:"name"`
		} `json:"nodeRef"`
		Conditions []condition `json:"conditions"`
	} `json:"status"`
}

type condition struct {
	Type   string `json:"type"`
	Status string `json:"status"`
}

// paused goes by the annotation too, as v1beta1 has no such condition.
func (m machine) paused() bool {
	return m.has(pausedAnnotation) || slices.Contains(m.Status.Conditions, condition{"Paused", "True"})
}

func (m machine) String() string { return m.Namespace + "/" + m.Name }

func (m machine) has(annotation string) bool {
	_, ok := m.Annotations[annotation]
	return ok
}

type machineList struct {
	APIVersion      string `json:"apiVersion"`
	metav1.ListMeta `json:"metadata"`
	Items           []machine `json:"items"`
}

// list asks each time which version to use, as Cluster API is upgraded in place.
func list(ctx context.Context, api *client.API, selector string) (machines machineList, err error) {
	var group metav1.APIGroup
	err = fetch(ctx, api.Get().AbsPath(groupPath).Timeout(client.RequestTimeout), &group)
	if apierrors.IsNotFound(err) {
		return machines, errNoClusterAPI
	}
	if err == nil {
		err = fetch(ctx, selection(api, group.PreferredVersion.GroupVersion, selector).Timeout(client.RequestTimeout), &machines)
	}
	if err != nil {
		return machines, fmt.Errorf("list the Machines: %w", err)
	}
	return machines, nil
}

func selection(api *client.API, version, selector string) *rest.Request {
	return api.Get().AbsPath("/apis", version, "machines").Param("labelSelector", selector)
}

// watchFrom tells of the changes to the control-plane Machines since a list. It
// returns nil when it is time to list again.
func watchFrom(ctx context.Context, api *client.API, from machineList, changed func(watch.EventType, machine)) error {
	ctx, cancel := context.WithTimeout(ctx, watchFor)
	defer cancel()
	stream, err := selection(api, from.APIVersion, controlPlaneLabel).
		Param("watch", "true").Param("resourceVersion", from.ResourceVersion).Stream(ctx)
	if err == nil {
		defer stream.Close()
		err = readEvents(json.NewDecoder(stream), changed)
	}
	if ctx.Err() != nil || errors.Is(err, io.EOF) || apierrors.IsResourceExpired(err) || apierrors.IsGone(err) {
		return nil
	}
	return fmt.Errorf("watch the Machines: %w", err)
}

func readEvents(events *json.Decoder, changed func(watch.EventType, machine)) error {
	for {
		var event metav1.WatchEvent
		if err := events.Decode(&event); err != nil {
			return err
		}
		kind := watch.EventType(event.Type)
		if kind == watch.Error {
			failure := &apierrors.StatusError{}
			if err := json.Unmarshal(event.Object.Raw, &failure.ErrStatus); err != nil {
				return err
			}
			return failure
		}
		var m machine
		if err := json.Unmarshal(event.Object.Raw, &m); err != nil {
			return err
		}
		changed(kind, m)
	}
}

// edit is a merge patch of a Machine's metadata. A nil annotation is removed.
// The patch fails unless the UID, and the version if it has one, are the Machine's.
type edit struct {
	UID             types.UID          `json:"uid"`
	ResourceVersion string             `json:"resourceVersion,omitempty"`
	Annotations     map[string]*string `json:"annotations"`
}

func patch(ctx context.Context, api *client.API, m machine, e edit) (patched machine, err error) {
	e.UID = m.UID
	body, err := json.Marshal(map[string]edit{"metadata": e})
	if err != nil {
		return patched, err
	}
	err = fetch(ctx, api.Patch(types.MergePatchType).AbsPath("/apis", m.APIVersion, "namespaces", m.Namespace, "machines", m.Name).
		Param("fieldManager", "apivip").Body(body).Timeout(writeTimeout), &patched)
	return patched, err
}

func fetch[T any](ctx context.Context, request *rest.Request, into *T) error {
	result := request.Do(ctx)
	if err := result.Error(); err != nil {
		return err
	}
	body, _ := result.Raw() // its error is the one above, with less detail
	return json.Unmarshal(body, into)
}
