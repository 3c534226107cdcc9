package drain

import (
	"cmp"
	"encoding/json"
	"errors"
	"io"
	"net/http"
	"net/http/httptest"
	"net/netip"
	"strings"
	"sync"
	"testing"
	"time"

	coordinationv1 "k8s.io/api/coordination/v1"
	corev1 "k8s.io/api/core/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/labels"
	"k8s.io/client-go/rest"

	"github.com/apivip/apivip/controlplane/cluster/client"
	"github.com/apivip/apivip/controlplane/model"
)

var (
	addressA = netip.MustParseAddr("192.0.2.11")
	addressB = netip.MustParseAddr("192.0.2.12")
	balancer = netip.MustParseAddr("192.0.2.100")
)

func readyNode(name string, address netip.Addr) corev1.Node {
	return corev1.Node{
		ObjectMeta: metav1.ObjectMeta{Name: name, UID: "first", Labels: map[string]string{client.ControlPlaneLabel: ""}},
		Status: corev1.NodeStatus{
			Addresses:  []corev1.NodeAddress{{Type: corev1.NodeInternalIP, Address: address.String()}},
			Conditions: []corev1.NodeCondition{{Type: corev1.NodeReady, Status: corev1.ConditionTrue}},
		},
	}
}

func TestWhoIsHealthy(t *testing.T) {
	says := func(health model.Health, address netip.Addr) map[string]model.Report {
		return map[string]model.Report{"b": {Health: health, Address: netip.AddrPortFrom(address, 6443)}}
	}
	notReady := func(b *corev1.Node) { b.Status.Conditions[0].Status = corev1.ConditionUnknown }
	both, second := []netip.Addr{addressA, addressB}, netip.MustParseAddr("198.51.100.12")
	for name, c := range map[string]struct {
		listed  []netip.Addr
		reports map[string]model.Report
		alter   func(b *corev1.Node)
		against string
	}{
		"listed":                    {listed: both},
		"listed, with no kubelet":   {listed: both, alter: notReady},
		"listed on another network": {listed: []netip.Addr{addressA, second}, reports: says(model.Ready, second)},
		"dead, with a last ready":   {listed: both[:1], reports: says(model.Ready, addressB), against: "b is not in the kubernetes EndpointSlice"},
		"just removed":              {listed: both, reports: says(model.MemberRemoved, addressB), against: "that it is removed"},
		"behind a balancer":         {listed: []netip.Addr{balancer}},
		"dead behind a balancer":    {listed: []netip.Addr{balancer}, alter: notReady, against: "b is not Ready"},
		"an empty slice":            {},
		"being deleted":             {listed: both, alter: func(b *corev1.Node) { b.DeletionTimestamp = new(metav1.Now()) }, against: "b is being deleted"},
		"drained by Cluster API": {
			listed: both, against: "b is draining, by " + model.MachineDrainAnnotation,
			alter: func(b *corev1.Node) { b.Annotations = map[string]string{model.MachineDrainAnnotation: "true"} },
		},
	} {
		plane := controlPlane{nodes: []corev1.Node{readyNode("a", addressA), readyNode("b", addressB)}, listed: c.listed, reports: c.reports}
		if c.alter != nil {
			c.alter(&plane.nodes[1])
		}
		got, err := plane.successorsOf("a")
		if c.against == "" && strings.Join(got, ",") != "b" || c.against != "" && !refused(err, c.against) {
			t.Errorf("%s: got %v, %v; want %s", name, got, err, cmp.Or(c.against, "b"))
		}
	}

	alone := controlPlane{nodes: []corev1.Node{readyNode("a", addressA)}, listed: both}
	if _, err := alone.successorsOf("a"); !refused(err, "a is the only control-plane Node") {
		t.Errorf("alone: %v", err)
	}
}

func refused(err error, because string) bool {
	return errors.Is(err, ErrLastBackend) && strings.Contains(err.Error(), because)
}

// cluster is an API of two Nodes, for the moments that a real one does not hold
// still for. Its clock is years away from ours.
type cluster struct {
	mu          sync.Mutex // guards the rest while a request may be under way
	a, b        corev1.Node
	leases      coordinationv1.LeaseList
	records     corev1.ConfigMapList
	config      corev1.ConfigMap
	beforePatch func()
}

var clusterTime = time.Date(2001, 2, 3, 4, 5, 6, 0, time.UTC)

func newCluster(t *testing.T) (*cluster, *client.API) {
	c := &cluster{a: readyNode("a", addressA), b: readyNode("b", addressB), beforePatch: func() {}}
	routes := http.NewServeMux()
	answer := func(route string, object func(*http.Request) any) {
		routes.HandleFunc(route, func(w http.ResponseWriter, r *http.Request) {
			c.mu.Lock()
			defer c.mu.Unlock()
			w.Header().Set("Content-Type", "application/json")
			w.Header().Set("Date", clusterTime.Format(http.TimeFormat))
			if object := object(r); object == nil {
				w.WriteHeader(http.StatusUnprocessableEntity)
			} else if err := json.NewEncoder(w).Encode(object); err != nil {
				t.Error(err)
			}
		})
	}
	answer("GET /api/v1/nodes", func(*http.Request) any { return corev1.NodeList{Items: []corev1.Node{c.a, c.b}} })
	answer("GET /api/v1/nodes/a", func(*http.Request) any { return c.a })
	answer("GET /apis/coordination.k8s.io/", func(*http.Request) any { return c.leases })
	answer("GET /api/v1/namespaces/apivip-nodes/configmaps", func(*http.Request) any { return c.records })
	answer("GET /api/v1/namespaces/apivip-system/configmaps/apivip", func(*http.Request) any { return c.config })
	answer("PATCH /api/v1/nodes/a", func(r *http.Request) any {
		c.beforePatch()
		var patch corev1.Node
		body, _ := io.ReadAll(r.Body)
		if json.Unmarshal(body, &patch) != nil || patch.UID != "" && patch.UID != c.a.UID {
			return nil
		}
		c.a.Annotations = labels.Merge(c.a.Annotations, patch.Annotations)
		return c.a
	})
	server := httptest.NewServer(routes)
	t.Cleanup(server.Close)
	api, err := client.NewAPI(&rest.Config{Host: server.URL})
	if err != nil {
		t.Fatal(err)
	}
	return c, api
}

func TestLaterOfTwoOperatorsBacksOff(t *testing.T) {
	c, api := newCluster(t)
	c.beforePatch = func() { c.b.Annotations = map[string]string{model.DrainAnnotation: "true"} }
	if _, err := Start(t.Context(), api, "a", false); !refused(err, "b is draining") || drainedByUs(&c.a) {
		t.Errorf("got %v, and a has %v", err, c.a.Annotations)
	}
}

func TestNewNodeOfTheSameNameIsLeftAlone(t *testing.T) {
	c, api := newCluster(t)
	c.beforePatch = func() { c.a.UID = "second" }
	if _, err := Start(t.Context(), api, "a", false); err == nil || !strings.Contains(err.Error(), "a new Node") || drainedByUs(&c.a) {
		t.Errorf("got %v, and a has %v", err, c.a.Annotations)
	}
}

func TestAbandonedHeartbeatBansNobody(t *testing.T) {
	for age, want := range map[time.Duration]bool{model.HeartbeatPeriod: true, time.Hour: false} {
		c, api := newCluster(t)
		c.leases.Items = []coordinationv1.Lease{{ObjectMeta: metav1.ObjectMeta{
			Name:          "b",
			ManagedFields: []metav1.ManagedFieldsEntry{{Time: &metav1.Time{Time: clusterTime.Add(-age)}}},
			Annotations: map[string]string{
				"apivip.io/address": "192.0.2.12:6443", "apivip.io/state": "unready", "apivip.io/incarnation": "x", "apivip.io/sequence": "1",
			},
		}}}
		if _, err := Start(t.Context(), api, "a", false); refused(err, "heartbeat") != want || !want && err != nil {
			t.Errorf("with a heartbeat %v old: %v", age, err)
		}
	}
}
