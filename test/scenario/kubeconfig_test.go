package scenario_test

import (
	"errors"
	"fmt"
	"os"
	"strings"
	"testing"

	"golang.org/x/sys/unix"

	"github.com/apivip/apivip/test/fakeapi"
	"github.com/apivip/apivip/test/lab"
	"github.com/apivip/apivip/test/lab/pki"
	"github.com/apivip/apivip/test/lab/programs"
)

// A set-up step left a worker's kubelet on the first server, which then dies.
func TestKubeconfigMovesKubeletOffOneServer(t *testing.T) {
	c := newCluster(t, lab.ControlPlaneOptions{Servers: 2})
	a := c.Servers[0]
	conf := c.KubeconfigWith(lab.KubeconfigOptions{User: "system:node:worker", Groups: []string{"system:nodes"}, Embed: true})
	const label = "trusted.label"
	c.must(errors.Join(os.Chown(conf, 1234, 5678), os.Chmod(conf, 0o640), unix.Setxattr(conf, label, []byte("kubelet"), 0)))
	state := func() string {
		var stat unix.Stat_t
		value := make([]byte, 64)
		size, err := unix.Getxattr(conf, label, value)
		content, readErr := os.ReadFile(conf)
		c.must(errors.Join(err, readErr, unix.Stat(conf, &stat)))
		return fmt.Sprintf("%d:%d %o %s\n%s", stat.Uid, stat.Gid, stat.Mode, value[:size], content)
	}
	original := state()
	refused := func(on *lab.Machine, text string, args ...string) {
		t.Helper()
		if _, err := on.Apivip(append([]string{"kubeconfig", conf}, args...)...); err == nil || !strings.Contains(err.Error(), text) {
			t.Fatalf("got %v, want a refusal with %q", err, text)
		}
		c.must(equal("the file after a refusal", state(), original))
	}
	works := func() error {
		_, err := c.worker.Kubectl(conf, "get", "--raw=/api/v1/namespaces/default/services/kubernetes")
		return err
	}

	refused(c.worker, "found no VIP", "--force")
	c.startAgent(lab.AgentOptions{Config: configOf("loopback: {port: 7000}")})
	refused(c.worker, "not set to run at boot")
	c.agent.Options.Flags = []string{"--install-restore"}
	c.agent.Restart()
	foreignCA := c.WriteFile("foreign.crt", pki.NewCA("foreign").CertPEM())
	refused(c.worker, "for another cluster", "--force", c.WriteFile("foreign", []byte(fakeapi.Kubeconfig("certificate-authority: "+foreignCA, ""))))

	// Under another name than its Node's, only its address tells what this machine is.
	c.startAgentOn(a.Machine, lab.AgentOptions{Flags: []string{"--node-name=other"}})
	refused(a.Machine, "on a control-plane machine")

	c.Eventually(soon, func() error { // the agent prepares the unit once it is ready
		_, err := c.worker.Apivip("kubeconfig", conf)
		return err
	})
	pointed := state()
	c.must(equal("twice", c.apivip("kubeconfig", conf), fmt.Sprintf("%s already points at https://%s\n", conf, local(7000))))
	c.must(equal("the file", state(), pointed))
	c.apivip("kubeconfig", "--revert", conf)
	c.must(equal("the file, reverted", state(), original))

	// With no agent the VIP is read from the kernel, and one of its backends is dead.
	c.waitInUse(c.agent, c.Backends()...)
	c.agent.Stop()
	a.APIServer.Kill()
	if works() == nil {
		t.Fatal("the file works without its one server")
	}
	c.apivip("kubeconfig", conf)
	c.must(equal("the file, with no agent", state(), pointed))
	c.agent.Start()
	c.waitInUse(c.agent, c.Servers[1].Backend())
	c.must(works())

	// The way back outlasts kubectl's own rewriting.
	_, err := c.worker.Kubectl(conf, "config", "set-context", "--current", "--namespace=default")
	c.must(err)
	c.must(equal("reverted", c.apivip("kubeconfig", "--revert", "--force", conf), fmt.Sprintf("%s now points at https://%s\n", conf, a.Backend())))
	kubectls := strings.NewReplacer("    namespace: default\n", "", "preferences: {}\n", "") // the latter from an older one
	c.must(equal("the file", kubectls.Replace(state()), original))
}

func TestKubeconfigOnIPv6BehindAProxy(t *testing.T) {
	c := newCluster(t, lab.ControlPlaneOptions{Servers: 1, Families: []lab.Family{lab.IPv6}})
	c.startAgent(lab.AgentOptions{Config: configOf()})
	conf := c.KubeconfigWith(lab.KubeconfigOptions{Server: "cp.invalid:6443", User: "system:kube-proxy", Groups: []string{"system:masters"}})
	_, err := c.worker.Kubectl(conf, "config", "set-cluster", "lab", "--proxy-url=http://127.0.0.1:3128")
	c.must(err)
	pointsAt := func(vip fmt.Stringer) {
		t.Helper()
		c.must(equal("the output", c.apivip("kubeconfig", conf), fmt.Sprintf("%s now points at https://%s\n", conf, vip)))
		_, err := c.worker.Kubectl(conf, "get", "nodes")
		c.must(err)
	}
	pointsAt(lab.Loopback6)

	c.agent.SetConfig(configOf("loopback: {enabled: false}", "allow: {removingBusyVIPs: true}"))
	c.Eventually(soon, func() error { return equal("the loopback VIP", vipOf(c.agent, lab.Loopback6).Address.IsValid(), false) })
	pointsAt(c.Service())

	c.apivip("kubeconfig", "--revert", "--force", conf)
	cluster, err := c.worker.Kubectl(conf, "config", "view", "-o=jsonpath={.clusters[0].cluster['server','proxy-url','tls-server-name']}")
	c.must(errors.Join(err, equal("the cluster", cluster, "https://cp.invalid:6443 http://127.0.0.1:3128")))
}

// Debian's Python client ignores tls-server-name.
func TestPythonReadsARewrittenKubeconfig(t *testing.T) {
	c := newSharedCluster(t)
	c.startAgent(lab.AgentOptions{})
	conf := c.KubeconfigWith(lab.KubeconfigOptions{Embed: true})
	python, err := programs.PythonWithKubernetes()
	c.must(err)

	c.apivip("kubeconfig", conf)

	out := c.worker.Run(python, "-c", `import sys, kubernetes
kubernetes.config.load_kube_config(sys.argv[1])
api = kubernetes.client.CoreV1Api()
print(api.api_client.configuration.host, api.read_namespace("default").metadata.name)`, conf)
	c.must(equal("what Python prints", out, fmt.Sprintf("https://%s default\n", c.Service())))
}
