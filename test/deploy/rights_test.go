package deploy_test

import (
	"fmt"
	"strings"

	coordinationv1 "k8s.io/api/coordination/v1"
	corev1 "k8s.io/api/core/v1"
	apierrors "k8s.io/apimachinery/pkg/api/errors"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/types"
	applyv1 "k8s.io/client-go/applyconfigurations/coordination/v1"

	"github.com/apivip/apivip/test/lab"
)

// Who refused, as the message shows.
const (
	byRBAC   = "cannot"
	byPolicy = "only its own Lease"
)

func refused(err error, by string) error {
	if apierrors.IsForbidden(err) && strings.Contains(err.Error(), by) {
		return nil
	}
	return fmt.Errorf("want Forbidden with %q, got: %s", by, fmt.Sprint(err))
}

func (c *cluster) wantRefused(what string, err error, by string) {
	c.t.Helper()
	if err := refused(err, by); err != nil {
		c.t.Errorf("%s: %v", what, err)
	}
}

func (c *cluster) applyLease(kubeconfig, name string, dryRun ...string) error {
	c.t.Helper()
	_, err := c.client(kubeconfig).CoordinationV1().Leases(lab.Namespace).Apply(c.t.Context(),
		applyv1.Lease(name, lab.Namespace), metav1.ApplyOptions{FieldManager: "test", Force: true, DryRun: dryRun})
	return err
}

// waitEnforced waits until the apiserver has loaded a writer's role and policy.
func (c *cluster) waitEnforced(writer string) {
	c.t.Helper()
	c.Eventually(soon, func() error { return refused(c.applyLease(writer, "nobody", metav1.DryRunAll), byPolicy) })
}

// checkReads covers what an agent asks only when something is wrong, and what it never needs.
func (c *cluster) checkReads(kubeconfig string) {
	c.t.Helper()
	ctx, client := c.t.Context(), c.client(kubeconfig)
	if _, err := client.CoreV1().Services("default").Get(ctx, "kubernetes", metav1.GetOptions{}); err != nil {
		c.t.Errorf("the quorum read: %v", err)
	}
	named := metav1.ListOptions{FieldSelector: "metadata.name=kubernetes"}
	if _, err := client.CoreV1().Endpoints("default").List(ctx, named); err != nil {
		c.t.Errorf("list the Endpoints: %v", err)
	}
	if watch, err := client.CoreV1().Endpoints("default").Watch(ctx, named); err != nil {
		c.t.Errorf("watch the Endpoints: %v", err)
	} else {
		watch.Stop()
	}

	if _, err := client.CoreV1().ConfigMaps(metav1.NamespacePublic).Get(ctx, "cluster-info", metav1.GetOptions{}); !apierrors.IsNotFound(err) {
		c.t.Errorf("get cluster-info, which the lab lacks: %v", err)
	}

	_, err := client.CoreV1().ConfigMaps(metav1.NamespacePublic).Get(ctx, "another", metav1.GetOptions{})
	c.wantRefused("get another ConfigMap", err, byRBAC)
	_, err = client.CoreV1().Endpoints("default").List(ctx, metav1.ListOptions{})
	c.wantRefused("list all Endpoints", err, byRBAC)
	_, err = client.CoreV1().Namespaces().List(ctx, metav1.ListOptions{})
	c.wantRefused("list Namespaces", err, byRBAC)
	_, err = client.CoordinationV1().Leases("default").List(ctx, metav1.ListOptions{})
	c.wantRefused("list other Leases", err, byRBAC)
}

// checkCannotWrite tries every way to change the server's heartbeat, and to make a new one.
func (c *cluster) checkCannotWrite(kubeconfig, by string) {
	c.t.Helper()
	ctx, leases, name := c.t.Context(), c.client(kubeconfig).CoordinationV1().Leases(lab.Namespace), c.server.Name
	c.wantRefused("apply", c.applyLease(kubeconfig, name), by)
	c.wantRefused("apply a new one", c.applyLease(kubeconfig, "nobody"), by)
	_, err := leases.Patch(ctx, name, types.MergePatchType, []byte(`{"spec":{"holderIdentity":"x"}}`), metav1.PatchOptions{})
	c.wantRefused("patch", err, by)
	_, err = leases.Create(ctx, &coordinationv1.Lease{ObjectMeta: metav1.ObjectMeta{GenerateName: "x"}}, metav1.CreateOptions{})
	c.wantRefused("create", err, by)
	_, err = leases.Update(ctx, &coordinationv1.Lease{ObjectMeta: metav1.ObjectMeta{Name: name}}, metav1.UpdateOptions{})
	c.wantRefused("update", err, byRBAC)
	c.wantRefused("delete", leases.Delete(ctx, name, metav1.DeleteOptions{}), byRBAC)
	c.wantRefused("delete all", leases.DeleteCollection(ctx, metav1.DeleteOptions{}, metav1.ListOptions{}), byRBAC)
}

// checkEvents has a reporter do what it needs to leave one.
func (c *cluster) checkEvents(kubeconfig string) {
	c.t.Helper()
	events := c.client(kubeconfig).CoreV1().Events("default")
	_, err := events.List(c.t.Context(), metav1.ListOptions{})
	c.check(err)
	_, err = events.Create(c.t.Context(), &corev1.Event{ObjectMeta: metav1.ObjectMeta{Name: "x"}}, metav1.CreateOptions{})
	c.check(err)
}

// checkRequests asks for the requests in flight, which name users.
func (c *cluster) checkRequests(reporter, worker string) {
	c.t.Helper()
	read := func(kubeconfig string) error {
		return c.client(kubeconfig).CoreV1().RESTClient().Get().AbsPath("/debug/api_priority_and_fairness/dump_requests").Do(c.t.Context()).Error()
	}
	c.check(read(reporter))
	c.wantRefused("a worker reads the requests in flight", read(worker), byRBAC)
}
