// Package client talks to the Kubernetes API. Each of the agent's clients talks to one
// backend, and follows changes to the CA and the credentials on disk. API is for
// the operator's commands, and connects as kubectl does.
package client

import (
	"context"
	"encoding/json"
	"net/http"
	"net/netip"
	"net/url"

	coordinationv1 "k8s.io/api/coordination/v1"
	corev1 "k8s.io/api/core/v1"
	discoveryv1 "k8s.io/api/discovery/v1"
	apierrors "k8s.io/apimachinery/pkg/api/errors"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/runtime"
	"k8s.io/apimachinery/pkg/runtime/serializer"
	"k8s.io/apimachinery/pkg/types"
	utilruntime "k8s.io/apimachinery/pkg/util/runtime"
	"k8s.io/client-go/rest"
)

const (
	// NodesPath is where the API keeps the Nodes.
	NodesPath = "/api/v1/nodes"
	// ControlPlaneLabel marks a Node with an apiserver. An etcd-only Node of k3s or RKE2 lacks it.
	ControlPlaneLabel = "node-role.kubernetes.io/control-plane"
	// SlicePath is the EndpointSlice that lists the apiservers.
	SlicePath = "/apis/discovery.k8s.io/v1/namespaces/default/endpointslices/kubernetes"
	// IdentitiesPath is where each running apiserver renews its identity Lease.
	IdentitiesPath = "/apis/coordination.k8s.io/v1/namespaces/kube-system/leases"
	// IdentityLabel selects the identity Leases.
	IdentityLabel = "apiserver.kubernetes.io/identity=kube-apiserver"
)

// codecs knows only the API groups in use. The generated clientset would link
// all of them, into an agent that runs on every node.
var codecs = func() runtime.NegotiatedSerializer {
	scheme := runtime.NewScheme()
	utilruntime.Must(corev1.AddToScheme(scheme))
	utilruntime.Must(discoveryv1.AddToScheme(scheme))
	utilruntime.Must(coordinationv1.AddToScheme(scheme))
	return serializer.NewCodecFactory(scheme).WithoutConversion()
}()

// Client makes API requests to one backend. It repeats none, because the core limits their rate.
type Client struct {
	Requester
	Backend   netip.AddrPort
	transport *Transport
}

// Client returns a client of a backend. It connects on first use.
func (d Dialer) Client(backend netip.AddrPort) *Client {
	transport := d.Transport(backend)
	version := corev1.SchemeGroupVersion
	content := rest.ClientContentConfig{GroupVersion: version, Negotiator: runtime.NewClientNegotiator(codecs, version)}
	// NewRESTClient never fails.
	client, _ := rest.NewRESTClient(&url.URL{Scheme: "https", Host: backend.String()}, "", content, nil, &http.Client{
		Transport: transport,
		// The API never redirects. Following a redirect would turn a write into a GET that succeeds.
		CheckRedirect: func(*http.Request, []*http.Request) error { return http.ErrUseLastResponse },
	})
	return &Client{Requester: Requester{RESTClient: client}, Backend: backend, transport: transport}
}

// Close closes the connection, as soon as no request is on it.
func (c *Client) Close() { c.transport.Close() }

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
