package discovery

import (
	"context"
	"fmt"
	"net/http"
	"strings"
	"sync/atomic"
	"testing"
	"time"

	"github.com/apivip/apivip/controlplane/cluster/client"
	"github.com/apivip/apivip/controlplane/model"
	"github.com/apivip/apivip/controlplane/model/problem"
	"github.com/apivip/apivip/test/fakeapi"
)

// What each source must ask for: a path and its selector.
const (
	getService   = "/api/v1/namespaces/default/services metadata.name=kubernetes"
	getSlices    = "/apis/discovery.k8s.io/v1/namespaces/default/endpointslices kubernetes.io/service-name=kubernetes"
	getEndpoints = "/api/v1/namespaces/default/endpoints metadata.name=kubernetes"
	getNodes     = "/api/v1/nodes node-role.kubernetes.io/control-plane"
	getLeases    = "/apis/coordination.k8s.io/v1/namespaces/kube-system/leases apiserver.kubernetes.io/identity=kube-apiserver"
)

// api is a server's answers. Whatever else is asked for is not found.
type api map[string]http.HandlerFunc

type heard struct {
	t                *testing.T
	events, warnings chan string
}

func listen(t *testing.T, source func(Cluster, context.Context), answers api) heard {
	t.Parallel()
	ca := fakeapi.NewAuthority(t)
	server := fakeapi.Serve(t, fakeapi.HTTP2, ca.Issue(client.ServerName), func(w http.ResponseWriter, r *http.Request) {
		query := r.URL.Query()
		handler := answers[strings.TrimSpace(r.URL.Path+" "+query.Get("labelSelector")+query.Get("fieldSelector")+query.Get("limit"))]
		if handler == nil {
			handler = failure(http.StatusNotFound)
		}
		handler(w, r)
	})
	h := heard{t, make(chan string, 100), make(chan string, 100)}
	cluster := Cluster{
		Conn: client.NewWatchConn(ca.Dialer()),
		Send: func(e model.Event) {
			if _, ofWatch := e.(model.Watching); !ofWatch {
				h.events <- fmt.Sprintf("%T%s", e, describe(e))
			}
		},
		Warn: func(p problem.Problem, err error) {
			if err != nil {
				h.warnings <- fmt.Sprintf("%s: %v; %s", p.Code, err, p.Remedy)
			}
		},
	}
	cluster.Conn.Move(server.Address, 0)
	fakeapi.Background(t, func(ctx context.Context) { source(cluster, ctx) })
	return h
}

func (h heard) expect(events ...string) {
	h.t.Helper()
	for _, want := range events {
		if got := fakeapi.Next(h.t, h.events); got != "model."+want {
			h.t.Fatalf("got  %s\nwant model.%s", got, want)
		}
	}
}

// describe leaves out what only a Service's nominations have, and the versions.
func describe(e model.Event) string {
	if n, ok := e.(model.Nominated); ok && !n.Pool.Extra() {
		return fmt.Sprintf("{%s %v}", n.Source, n.Backends)
	}
	if m, ok := e.(model.Machines); ok {
		var machines []string
		for _, machine := range m.Nodes {
			machines = append(machines, fmt.Sprintf("{%s %v %s %s}", machine.Name, machine.Addresses, machine.Drain, machine.Zone))
		}
		return fmt.Sprintf("{%s %v}", m.Source, machines)
	}
	return fmt.Sprint(e)
}

func failure(code int) http.HandlerFunc {
	return func(w http.ResponseWriter, _ *http.Request) { fakeapi.Answer(w, code, fakeapi.Status(code, "no")) }
}

func object(body string) http.HandlerFunc {
	return func(w http.ResponseWriter, _ *http.Request) { fakeapi.Answer(w, http.StatusOK, body) }
}

func TestService(t *testing.T) {
	listen(t, Cluster.service, api{getService: fakeapi.Collection(fakeapi.List("v1", "Service",
		`{"spec": {"clusterIPs": ["10.96.0.1", "fd00::1"], "ports": [{"name": "other", "port": 80}, {"name": "https", "port": 443}]}}`), nil),
	}).expect("ServiceFound{[10.96.0.1:443 [fd00::1]:443]}")
}

func slice(name, ports, endpoints string) string {
	return fmt.Sprintf(`{"apiVersion": "discovery.k8s.io/v1", "kind": "EndpointSlice", "metadata": {"name": %q}, "ports": [%s], "endpoints": [%s]}`,
		name, ports, endpoints)
}

func sliceList(items ...string) string {
	return fakeapi.List("discovery.k8s.io/v1", "EndpointSlice", items...)
}

func TestSlices(t *testing.T) {
	listen(t, Cluster.endpoints, api{getSlices: fakeapi.Collection(sliceList(
		slice("a", `{"name": "https", "port": 6443}, {"name": "other", "port": 1}`, `
			{"addresses": ["192.0.2.1"], "conditions": {"ready": true}},
			{"addresses": ["192.0.2.2"], "conditions": {"ready": false}},
			{"addresses": ["::ffff:192.0.2.3"]},
			{"addresses": ["cp.invalid"]}`),
		slice("b", `{"port": 443}`, `{"addresses": ["2001:db8::1"]}`),
		slice("c", `{"name": "https"}`, `{"addresses": ["192.0.2.4"]}`),
	), nil)}).expect("Nominated{endpoints [192.0.2.1:6443 192.0.2.3:6443 [2001:db8::1]:443]}")
}

var legacy = fakeapi.List("v1", "Endpoints",
	`{"subsets": [{"addresses": [{"ip": "192.0.2.7"}], "notReadyAddresses": [{"ip": "192.0.2.8"}], "ports": [{"port": 6443}]}]}`)

func TestEndpointsStandInForSlicesOutOfReach(t *testing.T) {
	for code, remedy := range map[int]string{http.StatusForbidden: "RBAC roles", http.StatusNotFound: "retrying"} {
		t.Run(http.StatusText(code), func(t *testing.T) {
			h := listen(t, Cluster.endpoints, api{getSlices: failure(code), getEndpoints: fakeapi.Collection(legacy, nil)})
			h.expect("Nominated{endpoints [192.0.2.7:6443]}")
			if got := fakeapi.Next(t, h.warnings); !strings.Contains(got, "cannot read the kubernetes EndpointSlice") || !strings.Contains(got, remedy) {
				t.Errorf("warned %q, want the remedy %q", got, remedy)
			}
		})
	}
}

func TestEndpointsAreFollowedOnlyWhileThereIsNoSlice(t *testing.T) {
	var watches atomic.Int32
	events := make(chan string, 1)
	h := listen(t, Cluster.endpoints, api{
		getSlices: fakeapi.Collection(sliceList(), events),
		getEndpoints: func(w http.ResponseWriter, r *http.Request) {
			if r.URL.Query().Has("watch") {
				watches.Add(1)
				defer watches.Add(-1)
			}
			fakeapi.Collection(legacy, nil)(w, r)
		},
	})
	h.expect("Nominated{endpoints [192.0.2.7:6443]}")
	fakeapi.Until(t, "the Endpoints are watched", func() bool { return watches.Load() == 1 })

	only := slice("kubernetes", `{"port": 6443}`, `{"addresses": ["192.0.2.1"]}`)
	events <- fakeapi.Event("ADDED", only)
	h.expect("Nominated{endpoints [192.0.2.1:6443]}")
	fakeapi.Until(t, "that watch ends", func() bool { return watches.Load() == 0 })

	events <- fakeapi.Event("DELETED", only)
	h.expect("Nominated{endpoints [192.0.2.7:6443]}")
}

// node takes each address as TYPE=ADDRESS.
func node(annotations string, addresses ...string) string {
	var entries []string
	for _, text := range addresses {
		kind, address, _ := strings.Cut(text, "=")
		entries = append(entries, fmt.Sprintf(`{"type": %q, "address": %q}`, kind, address))
	}
	return fmt.Sprintf(`{"apiVersion": "v1", "kind": "Node", "metadata": {"name": "cp", "annotations": {%s}}, "status": {"addresses": [%s]}}`,
		annotations, strings.Join(entries, ","))
}

func TestNodes(t *testing.T) {
	for name, c := range map[string]struct{ node, want string }{
		"internal first":     {node("", "ExternalIP=198.51.100.1", "Hostname=192.0.2.9", "InternalIP=192.0.2.1"), "[192.0.2.1 198.51.100.1] "},
		"dual stack":         {node("", "InternalIP=2001:db8::1", "InternalIP=192.0.2.1", "InternalIP=junk"), "[2001:db8::1 192.0.2.1] "},
		"no external family": {node("", "InternalIP=192.0.2.1", "ExternalIP=2001:db8::1"), "[192.0.2.1] "},
		"external alone":     {node("", "ExternalIP=198.51.100.1"), "[198.51.100.1] "},
		"drained":            {node(`"apivip.io/drain": "true"`), "[] apivip.io/drain"},
		"not drained":        {node(`"apivip.io/drain": "false"`), "[] "},
		"Cluster API":        {node(`"node.cluster.x-k8s.io/apivip-drain": "True"`), "[] node.cluster.x-k8s.io/apivip-drain"},
		"k3s":                {node(`"etcd.k3s.cattle.io/remove": "true"`), "[] etcd.k3s.cattle.io/remove"},
		"RKE2":               {node(`"etcd.rke2.cattle.io/remove": "true"`), "[] etcd.rke2.cattle.io/remove"},
	} {
		t.Run(name, func(t *testing.T) {
			listen(t, Cluster.nodes, api{getNodes: fakeapi.Collection(fakeapi.List("v1", "Node", c.node), nil)}).
				expect("Machines{node [{cp " + c.want + " }]}")
		})
	}
}

func TestSizeCostsOneNode(t *testing.T) {
	listen(t, Cluster.size, api{
		"/api/v1/nodes 1": object(`{"apiVersion": "v1", "kind": "NodeList", "metadata": {"remainingItemCount": 4999}, "items": [{}]}`),
	}).expect("Counted{5000}")
}

func lease(name, host, address string) string {
	return fmt.Sprintf(`{"apiVersion": "coordination.k8s.io/v1", "kind": "Lease", "metadata": {"name": %q,
		"labels": {"kubernetes.io/hostname": %q}, "annotations": {"kubernetes.io/peer-advertise-address": %q}}}`, name, host, address)
}

func leaseList(items ...string) string {
	return fakeapi.List("coordination.k8s.io/v1", "Lease", items...)
}

func identitiesAtOnce(c Cluster, ctx context.Context) { c.pollIdentities(ctx, time.Millisecond) } //nolint:revive // the shape of a method

func TestIdentities(t *testing.T) {
	var lists atomic.Int32
	h := listen(t, identitiesAtOnce, api{
		getLeases: func(w http.ResponseWriter, r *http.Request) {
			leases := []string{lease("b", "CP", ""), lease("c", "no-such-node", ""), lease("d", "../secrets", "")}
			if lists.Add(1) <= 3 { // the same again is no news
				leases = append(leases, lease("a", "", "192.0.2.1:6443"))
			}
			object(leaseList(leases...))(w, r)
		},
		"/api/v1/nodes/cp": object(node("", "InternalIP=192.0.2.2")),
		"/api/v1/secrets":  failure(http.StatusInternalServerError),
	})
	h.expect("Nominated{identity [192.0.2.1:6443]}", "Machines{identity [{cp [192.0.2.2]  } {no-such-node []  }]}", "Nominated{identity []}")
}

func TestFailedLookUpIsNotAnEmptyAnswer(t *testing.T) {
	var mended atomic.Bool
	listen(t, identitiesAtOnce, api{
		getLeases: object(leaseList(lease("b", "cp", ""))),
		"/api/v1/nodes/cp": func(w http.ResponseWriter, r *http.Request) {
			if mended.Swap(true) {
				object(node("", "InternalIP=192.0.2.2"))(w, r)
			} else {
				failure(http.StatusInternalServerError)(w, r)
			}
		},
	}).expect("Machines{identity [{cp [192.0.2.2]  }]}")
}

func TestRunWarnsOfEachSourceThatItCannotRead(t *testing.T) {
	h := listen(t, Cluster.Run, nil)
	missing := map[string]bool{
		"source-service": true, "source-endpointslice": true, "source-endpoints": true,
		"source-nodes": true, "source-identity": true, "source-size": true,
	}
	fakeapi.Until(t, "every source has warned", func() bool {
		code, _, _ := strings.Cut(fakeapi.Next(t, h.warnings), ":")
		delete(missing, code)
		return len(missing) == 0
	})
	if len(h.events) > 0 {
		t.Errorf("a failure was passed on as %s", <-h.events)
	}
}
