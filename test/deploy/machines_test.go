package deploy_test

import (
	"fmt"
	"testing"

	"k8s.io/apimachinery/pkg/types"

	"github.com/apivip/apivip/controlplane/model"
	"github.com/apivip/apivip/test/lab/programs"
)

// The Machine's definition is Cluster API's own. Its controllers and webhooks do not run.
func TestHookChangesOnlyItsOwnAnnotations(t *testing.T) {
	const hook = "pre-drain.delete.hook.machine.cluster.x-k8s.io/apivip"
	c := newCluster(t)
	source, err := programs.ClusterAPI.Source("sigs.k8s.io/cluster-api")
	c.check(err)
	c.kubectl("apply", "-f", root+"/deploy/capi-hook.yaml")
	c.kubectl("apply", "--server-side", "-f", source+"/core/config/crd/bases/cluster.x-k8s.io_machines.yaml")
	c.kubectl("wait", "--for=condition=Established", "crd/machines.cluster.x-k8s.io")
	c.kubectl("apply", "--server-side", "-f", c.WriteFile("machine.yaml", []byte(`
apiVersion: cluster.x-k8s.io/v1beta2
kind: Machine
metadata: {name: cp, namespace: default, finalizers: [example.com/stay]}
spec:
  clusterName: a
  bootstrap: {dataSecretName: a}
  infrastructureRef: {apiGroup: infrastructure.cluster.x-k8s.io, kind: LabMachine, name: cp}
`)))
	api := c.client(c.tokenKubeconfigIn("apivip-capi", "apivip-capi-hook", nil)).CoreV1().RESTClient()
	patch := func(body string) error {
		return api.Patch(types.MergePatchType).AbsPath("/apis/cluster.x-k8s.io/v1beta2/namespaces/default/machines/cp").
			Body([]byte(body)).Do(t.Context()).Error()
	}
	const byMachinePolicy = "only its own annotations"
	tries := 0
	c.Eventually(soon, func() error {
		tries++ // until the policy is loaded, each try changes the Machine
		return refused(patch(label("try", fmt.Sprintf(`"%d"`, tries))), byMachinePolicy)
	})

	c.check(patch(annotation(hook, `"apivip"`)))
	c.kubectl("annotate", "machine", "cp", "pre-drain.delete.hook.machine.cluster.x-k8s.io/backup=a")
	for _, body := range []string{
		`{"spec": {"bootstrap": {"dataSecretName": "b"}}}`,
		`{"metadata": {"finalizers": null}}`,
		annotation("cluster.x-k8s.io/remediate-machine", `""`),
		annotation("pre-drain.delete.hook.machine.cluster.x-k8s.io/backup", "null"),
		`{"metadata": {"annotations": null}}`,
	} {
		c.wantRefused(body, patch(body), byMachinePolicy)
	}

	drain := annotation(model.MachineDrainAnnotation, `"true"`)
	c.wantRefused("drain a Machine that stays", patch(drain), "is being deleted")
	c.kubectl("delete", "--wait=false", "machine", "cp")
	c.check(patch(drain))
	c.check(patch(annotation(hook, "null")))
}
