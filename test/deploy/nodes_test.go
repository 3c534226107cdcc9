package deploy_test

import (
	"fmt"
	"testing"

	authenticationv1 "k8s.io/api/authentication/v1"
	corev1 "k8s.io/api/core/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/types"

	"github.com/apivip/apivip/controlplane/cluster/client"
	"github.com/apivip/apivip/controlplane/model"
	"github.com/apivip/apivip/test/lab"
)

const (
	roleLabel    = client.ControlPlaneLabel
	byNodePolicy = "guard-nodes"
)

// account makes a ServiceAccount with rights in every namespace, and returns a kubeconfig with the token of its pod on the worker.
func (c *cluster) account(name, verbs, resources string) string {
	c.t.Helper()
	c.kubectl("create", "serviceaccount", name, "--namespace=kube-system")
	c.kubectl("create", "clusterrole", name, "--verb="+verbs, "--resource="+resources)
	c.kubectl("create", "clusterrolebinding", name, "--clusterrole="+name, "--serviceaccount=kube-system:"+name)
	_, err := c.Admin().CoreV1().Pods("kube-system").Create(c.t.Context(), &corev1.Pod{
		ObjectMeta: metav1.ObjectMeta{Name: name},
		Spec:       corev1.PodSpec{NodeName: c.worker.Name, ServiceAccountName: name, Containers: []corev1.Container{{Name: "a", Image: "a"}}},
	}, metav1.CreateOptions{})
	c.check(err)
	return c.tokenKubeconfigIn("kube-system", name, &authenticationv1.BoundObjectReference{APIVersion: "v1", Kind: "Pod", Name: name})
}

func (c *cluster) patchNode(kubeconfig, name, patch string, subresource ...string) error {
	c.t.Helper()
	_, err := c.client(kubeconfig).CoreV1().Nodes().Patch(c.t.Context(), name, types.MergePatchType, []byte(patch), metav1.PatchOptions{}, subresource...)
	return err
}

// These return merge patches. A value is JSON, so null removes the key.
func label(key, value string) string {
	return fmt.Sprintf(`{"metadata": {"labels": {%q: %s}}}`, key, value)
}

func annotation(key, value string) string {
	return fmt.Sprintf(`{"metadata": {"annotations": {%q: %s}}}`, key, value)
}

func address(ip string) string {
	return fmt.Sprintf(`{"status": {"addresses": [{"type": "InternalIP", "address": %q}]}}`, ip)
}

// The accounts are stand-ins, with the rights that Calico and a cloud controller have on Nodes and pods.
func TestWorkerCannotActThroughNodes(t *testing.T) {
	c := newCluster(t)
	ctx, server, own := t.Context(), c.server.Name, c.worker.Name
	cni := c.account("cni", "patch,update", "nodes/status,pods/status")
	cloud := c.account("cloud", "patch", "nodes,nodes/status")
	admin, kubelet := c.Kubeconfig(c.server.Backend()), c.as("system:node:"+own, "system:nodes")

	t.Log("without the policy, a write to the status sets the label")
	c.Eventually(soon, func() error { return c.patchNode(cni, own, label(roleLabel, `""`), "status") })
	node, err := c.Admin().CoreV1().Nodes().Get(ctx, own, metav1.GetOptions{})
	c.check(err)
	equal(t, "whether the worker has the label", metav1.HasLabel(node.ObjectMeta, roleLabel), true)
	c.applyChart()
	c.Eventually(soon, func() error {
		c.check(c.patchNode(admin, own, label(roleLabel, "null")))
		return refused(c.patchNode(cni, own, label(roleLabel, `""`), "status"), byNodePolicy)
	})

	t.Log("a CNI's token changes nothing that agents go by")
	for _, patch := range []string{
		label(roleLabel, "null"), label(corev1.LabelTopologyZone, `"b"`), label(corev1.LabelOSStable, `"windows"`),
		address("192.0.2.66"), `{"status": {"addresses": null}}`, `{"metadata": {"labels": null}}`,
	} {
		c.wantRefused(patch, c.patchNode(cni, server, patch, "status"), byNodePolicy)
	}
	for _, key := range append([]string{model.DrainRequestAnnotation}, model.DrainAnnotations...) {
		set, remove := annotation(key, `"true"`), annotation(key, "null")
		c.wantRefused(set, c.patchNode(cni, server, set, "status"), byNodePolicy)
		c.wantRefused("a kubelet's "+set, c.patchNode(kubelet, own, set), byNodePolicy)
		c.check(c.patchNode(cloud, server, set))
		c.wantRefused(remove, c.patchNode(cni, server, remove, "status"), byNodePolicy)
		c.check(c.patchNode(cni, server, annotation("flannel.alpha.coreos.com/public-ip", `"192.0.2.1"`), "status"))
		c.check(c.patchNode(cloud, server, remove))
	}
	node, err = c.Admin().CoreV1().Nodes().Get(ctx, own, metav1.GetOptions{})
	c.check(err)
	node.Labels[roleLabel] = ""
	_, err = c.client(cni).CoreV1().Nodes().UpdateStatus(ctx, node, metav1.UpdateOptions{})
	c.wantRefused("an update of the status", err, byNodePolicy)

	t.Log("neither a pod's labels nor a mirror pod lead to the control-plane agent's token")
	c.checkPodsGiveNoToken(cni, kubelet)

	t.Log("a right to every Lease writes no heartbeat, with either variant's policy or both")
	elector, backup := c.account("elector", "create,patch,delete", "leases"), c.account("backup", "create,patch", "leases,pods")
	c.applyChart("--set=variant=systemd")
	unit := c.as("apivip:node:other", "apivip:control-plane")
	c.waitEnforced(unit)
	c.check(c.applyLease(unit, "other"))
	c.check(c.applyLease(c.podKubeconfig(controlPlane, server), server))
	c.check(c.applyLease(backup, "restored"))
	c.wantRefused("write a heartbeat", c.applyLease(elector, own), "no pod but")
	c.wantRefused("delete a heartbeat", c.client(elector).CoordinationV1().Leases(lab.Namespace).Delete(ctx, server, metav1.DeleteOptions{}), "no pod but")

	t.Log("the usual writers are not held up, on a Node with nothing in it either")
	bare := c.as("system:node:bare", "system:nodes")
	c.check(c.createNode(bare, metav1.ObjectMeta{Name: "bare"}))
	const ready = `{"status": {"conditions": [{"type": "Ready", "status": "True"}]}}`
	c.check(c.patchNode(cni, "bare", ready, "status"))
	c.check(c.patchNode(admin, "bare", label(roleLabel, `""`)))
	c.check(c.patchNode(cni, "bare", ready, "status"))
	c.check(c.patchNode(bare, "bare", address("192.0.2.1"), "status"))
	c.check(c.patchNode(bare, "bare", label(corev1.LabelTopologyZone, `"a"`)))
	c.check(c.patchNode(bare, "bare", annotation("kubeadm.alpha.kubernetes.io/cri-socket", `"unix:///run/cri"`)))
	c.check(c.patchNode(cloud, "bare", address("192.0.2.2"), "status"))
	c.check(c.patchNode(cloud, "bare", label(corev1.LabelTopologyZone, `"b"`), "status"))
	c.check(c.createNode(c.as("system:node:zoned", "system:nodes"), metav1.ObjectMeta{
		Name: "zoned", Labels: map[string]string{corev1.LabelTopologyZone: "a", corev1.LabelOSStable: "linux"},
	}))

	t.Log("NodeRestriction passes over a kubelet outside system:nodes, as a cluster without it does over all")
	c.kubectl("create", "clusterrolebinding", "kubelets", "--clusterrole=system:node", "--group=kubelets")
	loose := c.as("system:node:loose", "kubelets")
	c.Eventually(soon, func() error {
		return refused(c.createNode(loose, metav1.ObjectMeta{Name: "loose", Labels: map[string]string{roleLabel: ""}}), byNodePolicy)
	})
	c.check(c.createNode(loose, metav1.ObjectMeta{Name: "loose"}))
	c.wantRefused("a kubelet labels its Node", c.patchNode(loose, "loose", label(roleLabel, `""`)), byNodePolicy)
	c.wantRefused("a kubelet moves a server", c.patchNode(loose, server, address("192.0.2.66"), "status"), byNodePolicy)
}

func (c *cluster) createNode(kubeconfig string, meta metav1.ObjectMeta) error {
	c.t.Helper()
	_, err := c.client(kubeconfig).CoreV1().Nodes().Create(c.t.Context(), &corev1.Node{ObjectMeta: meta}, metav1.CreateOptions{})
	return err
}

func (c *cluster) checkPodsGiveNoToken(cni, kubelet string) {
	c.t.Helper()
	ctx, core := c.t.Context(), c.client(kubelet).CoreV1()
	c.podKubeconfig(worker, c.worker.Name)
	c.podKubeconfig(controlPlane, c.server.Name)
	pods, err := c.Admin().CoreV1().Pods(lab.Namespace).List(ctx, metav1.ListOptions{})
	c.check(err)
	equal(c.t, "the number of pods", len(pods.Items), 2)

	disguise := fmt.Sprintf(`{"metadata": {"labels": {"app.kubernetes.io/component": "control-plane"}},
		"spec": {"serviceAccountName": %q, "nodeName": %q}}`, controlPlane, c.worker.Name)
	for _, pod := range pods.Items {
		_, err := c.client(cni).CoreV1().Pods(lab.Namespace).Patch(ctx, pod.Name, types.MergePatchType, []byte(disguise), metav1.PatchOptions{}, "status")
		c.check(err)
		token := func(account string) error {
			bound := &authenticationv1.BoundObjectReference{APIVersion: "v1", Kind: "Pod", Name: pod.Name, UID: pod.UID}
			_, err := core.ServiceAccounts(lab.Namespace).CreateToken(ctx, account,
				&authenticationv1.TokenRequest{Spec: authenticationv1.TokenRequestSpec{BoundObjectRef: bound}}, metav1.CreateOptions{})
			return err
		}
		if pod.Spec.NodeName == c.worker.Name {
			c.Eventually(soon, func() error { return token(worker) })
		}
		c.wantRefused("a token for "+pod.Name, token(controlPlane), "no relationship")
	}

	_, err = core.Pods(lab.Namespace).Create(ctx, &corev1.Pod{
		ObjectMeta: metav1.ObjectMeta{Name: "mirror", Annotations: map[string]string{corev1.MirrorPodAnnotationKey: "x"}},
		Spec:       corev1.PodSpec{NodeName: c.worker.Name, ServiceAccountName: controlPlane, Containers: []corev1.Container{{Name: "a", Image: "a"}}},
	}, metav1.CreateOptions{})
	c.wantRefused("a mirror pod", err, "service account")
}
