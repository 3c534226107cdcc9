// Package client talks to the Kubernetes API. Each of the agent's clients talks to one
// backend, and follows changes to the CA and the credentials on disk. API is for
// the operator's commands, and connects as kubectl does.
package client

import (
	"net/http"
	"net/netip"
	"net/url"

	coordinationv1 "k8s.io/api/coordination/v1"
	corev1 "k8s.io/api/core/v1"
	discoveryv1 "k8s.io/api/discovery/v1"
	"k8s.io/apimachinery/pkg/runtime"
	"k8s.io/apimachinery/pkg/runtime/serializer"
	utilruntime "k8s.io/apimachinery/pkg/util/runtime"
	"k8s.io/client-go/rest"
)

const (
	// NodesPath is where the API keeps the Nodes.
	NodesPath = "/api/v1/nodes"
	// ControlPlaneLabel marks a Node with an apiserver. An etcd-only Node of k3s or RKE2 lacks it.
	ControlPlaneLabel = "node-role.kubernetes.io/control-plane" // SlicePath is the EndpointSlice that lists the apiservers.
	SlicePath         = "/apis/discovery.k8s.io/v1/namespaces/default/endpointslices/kubernetes"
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
