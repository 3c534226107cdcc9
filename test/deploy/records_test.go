package deploy_test

import (
	"fmt"
	"strings"

	corev1 "k8s.io/api/core/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/types"

	"github.com/apivip/apivip/controlplane/cluster/record"
	"github.com/apivip/apivip/test/lab"
)

// awaitRecords waits for the records of the worker's agent and the server's.
func (c *cluster) awaitRecords() {
	c.t.Helper()
	for _, name := range []string{c.worker.Name, c.server.Name} {
		c.Eventually(soon, func() error {
			_, err := c.Admin().CoreV1().ConfigMaps(record.Namespace).Get(c.t.Context(), name, metav1.GetOptions{})
			return err
		})
	}
}

func (c *cluster) patchRecord(kubeconfig, name, patch string) error {
	c.t.Helper()
	_, err := c.client(kubeconfig).CoreV1().ConfigMaps(record.Namespace).
		Patch(c.t.Context(), name, types.MergePatchType, []byte(patch), metav1.PatchOptions{})
	return err
}

// checkRecords has the worker try all else that its right to write a record might allow.
func (c *cluster) checkRecords(worker, reporter string) {
	c.t.Helper()
	ctx, core := c.t.Context(), c.client(worker).CoreV1()
	records := core.ConfigMaps(record.Namespace)
	sized := func(kib int) string {
		return fmt.Sprintf(`{"data": {"record.json": %q}}`, strings.Repeat("x", kib<<10))
	}
	c.check(c.patchRecord(worker, c.worker.Name, sized(64)))
	c.check(c.patchRecord(reporter, c.server.Name, sized(256)))
	c.wantRefused("a control-plane agent's large record", c.patchRecord(reporter, c.server.Name, sized(257)), "no larger")

	// The worker's own record, with more than an agent would put there.
	long := strings.Repeat("x", 100<<10)
	managed := `{"metadata": {"managedFields": [{"manager": "m", "operation": "Update", "apiVersion": %q, "fieldsType": "FieldsV1", "fieldsV1": %s}]}}`
	for _, attempt := range []struct{ what, patch, refusal string }{
		{"65 KiB", sized(65), "no larger"},
		{"1 MiB", sized(1023), "no larger"},
		{"wide characters", fmt.Sprintf(`{"data": {"record.json": %q}}`, strings.Repeat("界", 30<<10)), "no larger"},
		{"a long time", fmt.Sprintf(`{"data": {"written": %q}}`, long), "no larger"},
		{"another key", `{"data": {"ca.crt": ""}}`, "only the keys"},
		{"binary data", `{"binaryData": {"blob": "AA=="}}`, "only the keys"},
		{"immutable", `{"immutable": true}`, "not be immutable"},
		{"another label", `{"metadata": {"labels": {"grafana_dashboard": "1"}}}`, "no other label"},
		{"another format", `{"metadata": {"labels": {"apivip.io/record": "v2"}}}`, "must have the label"},
		{"no label", `{"metadata": {"labels": null}}`, "must have the label"},
		{"an annotation", `{"metadata": {"annotations": {"note": ""}}}`, "no annotation"},
		{"a finalizer", `{"metadata": {"finalizers": ["example.com/stay"]}}`, "no finalizer"},
		{"a long managed field", fmt.Sprintf(managed, "v1", `{"f:data": {"f:`+long+`": {}}}`), "managedFields"},
		{"a deep managed field", fmt.Sprintf(managed, "v1", `{"f:a": {"f:b": {"f:c": {"f:`+long+`": {}}}}}`), "managedFields"},
	} {
		c.wantRefused("a record with "+attempt.what, c.patchRecord(worker, c.worker.Name, attempt.patch), attempt.refusal)
	}

	// A label that someone else has added must not lock the agent out.
	admin := c.Kubeconfig(c.server.Backend())
	c.check(c.patchRecord(admin, c.worker.Name, `{"metadata": {"labels": {"backup": "a"}, "annotations": {"note": "a"}}}`))
	c.check(c.patchRecord(worker, c.worker.Name, sized(1)))
	c.wantRefused("change that label", c.patchRecord(worker, c.worker.Name, `{"metadata": {"labels": {"backup": "b"}}}`), "no other label")

	c.wantRefused("delete its record", records.Delete(ctx, c.worker.Name, metav1.DeleteOptions{}), byRBAC)
	c.check(c.Admin().CoreV1().ConfigMaps(record.Namespace).Delete(ctx, c.worker.Name, metav1.DeleteOptions{}))
	create := func(name, owner string) error {
		_, err := records.Create(ctx, &corev1.ConfigMap{ObjectMeta: metav1.ObjectMeta{
			Name: name, Labels: map[string]string{"apivip.io/record": "v1"},
			OwnerReferences: []metav1.OwnerReference{{APIVersion: "v1", Kind: "Node", Name: owner, UID: "uid"}},
		}}, metav1.CreateOptions{})
		return err
	}
	c.wantRefused("a record with another owner", create(c.worker.Name, c.server.Name), "no owner but")
	c.check(create(c.worker.Name, c.worker.Name))
	c.wantRefused("make a further record", create("further", "further"), "only its own record")
	c.wantRefused("change another's record", c.patchRecord(worker, c.server.Name, sized(1)), "only its own record")

	_, err := records.List(ctx, metav1.ListOptions{})
	c.wantRefused("read the records", err, byRBAC)
	drain := []byte(`{"metadata": {"annotations": {"apivip.io/drain": "true"}}}`)
	_, err = core.ConfigMaps(lab.Namespace).Patch(ctx, "apivip", types.MergePatchType, drain, metav1.PatchOptions{})
	c.wantRefused("change the config", err, byRBAC)
	_, err = core.Nodes().Patch(ctx, c.server.Name, types.MergePatchType, drain, metav1.PatchOptions{})
	c.wantRefused("drain a Node", err, byRBAC)
}
