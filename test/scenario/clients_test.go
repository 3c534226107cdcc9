package scenario_test

import (
	"crypto/rand"
	"errors"
	"fmt"
	"strings"
	"testing"

	corev1 "k8s.io/api/core/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"

	"github.com/apivip/apivip/controlplane/model"
	"github.com/apivip/apivip/test/lab"
	"github.com/apivip/apivip/test/lab/programs"
)

const pythonClient = `import sys, kubernetes
kubernetes.config.load_kube_config(sys.argv[1])
api = kubernetes.client.CoreV1Api()
if sys.argv[2] == "list":
    print(len(api.list_namespaced_config_map("kube-public").items))
else:
    for event in kubernetes.watch.Watch().stream(api.list_namespaced_config_map, "default"):
        print(event["object"].metadata.name, flush=True)`

const nodeClient = `import * as k8s from "@kubernetes/client-node"
const config = new k8s.KubeConfig()
config.loadFromFile(process.argv[1])
if (process.argv[2] == "list") {
	console.log((await config.makeApiClient(k8s.CoreV1Api).listNamespacedConfigMap({namespace: "kube-public"})).items.length)
} else {
	await new k8s.Watch(config).watch("/api/v1/namespaces/default/configmaps", {},
		(_, object) => console.log(object.metadata.name), err => { if (err) throw err })
}`

// Clients other than client-go's informers are cut in a watch, and half way through a list.
// docs/reference/states.md has what each says.
func TestOtherClientsNoticeACut(t *testing.T) {
	python, pythonErr := programs.PythonWithKubernetes()
	node, modules, nodeErr := programs.NodeWithKubernetes()
	kubectl, kubectlErr := programs.Kubernetes("kubectl")
	c := newCluster(t, lab.ControlPlaneOptions{Servers: 2})
	c.must(errors.Join(pythonErr, nodeErr, kubectlErr))
	a, b := c.Servers[0], c.Servers[1]
	for i := range 2 {
		noise := make([]byte, 500<<10)
		rand.Read(noise)
		large := &corev1.ConfigMap{ObjectMeta: metav1.ObjectMeta{Name: fmt.Sprint(i)}, BinaryData: map[string][]byte{"noise": noise}}
		_, err := c.Admin().CoreV1().ConfigMaps(metav1.NamespacePublic).Create(t.Context(), large, metav1.CreateOptions{})
		c.must(err)
	}
	c.startAgent(lab.AgentOptions{Config: configOf("drainWindow: 3s")})
	c.waitInUseByPods()
	c.annotateNode(b.Name, model.DrainAnnotation, "true")
	c.waitInUse(c.agent, a.Backend())

	conf := c.Kubeconfig(c.Service())
	paths := map[string]string{"list": "/api/v1/namespaces/kube-public/configmaps", "watch": "/api/v1/namespaces/default/configmaps?watch=1"}
	lines := func(verb string) map[string][]string {
		curl := []string{"curl", "-sSN", "--cacert", c.CAFile, "--cert", conf + ".pem", "https://" + c.Service().String() + paths[verb]}
		return map[string][]string{
			"curl":    curl,
			"curl1":   append(curl[:len(curl):len(curl)], "--http1.1"),
			"python":  {python, "-c", pythonClient, conf, verb},
			"node":    {"env", "-C", modules, node, "--input-type=module", "-e", nodeClient, conf, verb},
			"kubectl": {kubectl, "--kubeconfig=" + conf, "--cache-dir=" + t.TempDir(), "get", "configmaps", "-o=name", map[string]string{"list": "-nkube-public", "watch": "-w"}[verb]},
		}
	}
	watches, lists := map[string]*lab.Process{}, map[string]*lab.Process{}
	for name, line := range lines("watch") {
		watches[name] = c.worker.Start(line[0], line[1:]...)
		c.waitSaid(watches[name], "load")
	}
	c.worker.Run("nft", "add table inet stall; add chain inet stall through { type filter hook forward priority 0; }")
	for name, line := range lines("list") {
		pod := c.worker.NewPod(name)
		c.worker.Run("nft", fmt.Sprintf("add chain inet stall %[1]s; add rule inet stall %[1]s quota over 400 kbytes counter drop; "+
			"add rule inet stall through %[2]s saddr %[3]s %[2]s daddr %[4]s jump %[1]s", name, family.NFT(), a.Addr(family), pod.Addr(family)))
		lists[name] = pod.Start(line[0], line[1:]...)
		c.Eventually(2*soon, func() error {
			return equal(name+" is stalled", strings.Contains(c.worker.Run("nft", "list chain inet stall "+name), "packets 0 "), false)
		})
	}

	c.annotateNode(b.Name, model.DrainAnnotation, "false")
	c.annotateNode(a.Name, model.DrainAnnotation, "true")

	for verb, all := range map[string]map[string]*lab.Process{"watch": watches, "list": lists} {
		for name, p := range all {
			c.Eventually(soon, func() error { return equal(name+" hangs in its "+verb, p.Running(), false) })
			log := p.Log()
			t.Logf("%s, %s: %v: %s", name, verb, p.Wait(), log[max(0, len(log)-200):])
			switch succeeded := p.Wait() == nil; name + " " + verb {
			case "python list": // it asks again
				c.must(equal("the objects that Python has listed", strings.TrimSpace(log), "2"))
			case "kubectl watch": // to it, a watch that ends is over, whatever has ended it
			default:
				c.must(equal(name+" has succeeded in its "+verb, succeeded, false))
			}
		}
	}
}
