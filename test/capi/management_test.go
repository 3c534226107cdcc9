package capi_test

import (
	"encoding/json"
	"os"
	"testing"

	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"

	"github.com/apivip/apivip/test/lab"
	"github.com/apivip/apivip/test/lab/pki"
	"github.com/apivip/apivip/test/lab/programs"
)

const (
	module       = "sigs.k8s.io/cluster-api"
	preDrainHook = "pre-drain.delete.hook.machine.cluster.x-k8s.io/apivip"
)

// management is a cluster with Cluster API's managers, and none of their webhooks.
type management struct {
	t                  *testing.T
	lab                *lab.Lab
	api                *lab.Server
	kubeconfig         string
	shell              *lab.Shell
	core, controlPlane *lab.Process
}

func startManagement(t *testing.T, l *lab.Lab) *management {
	cp := l.StartControlPlane(lab.ControlPlaneOptions{Servers: 1})
	m := &management{t: t, lab: l, api: cp.Servers[0], kubeconfig: cp.KubeconfigWith(lab.KubeconfigOptions{Embed: true})}
	m.shell = m.api.NewShell("KUBECONFIG=" + m.kubeconfig)
	m.shell.Type(`for part in core controlplane/kubeadm bootstrap/kubeadm; do kubectl create -f "$1/$part/config/crd/bases"; done
		kubectl label crd kubeadmconfigs.bootstrap.cluster.x-k8s.io kubeadmcontrolplanes.controlplane.cluster.x-k8s.io cluster.x-k8s.io/v1beta2=v1beta2`,
		m.must(programs.ClusterAPI.Source(module)))
	m.apply(providerCRDs())
	m.shell.Type("kubectl wait --for=condition=Established crd --all")
	m.startCore()
	m.controlPlane = m.startManager("capi-kubeadm-control-plane", module+"/controlplane/kubeadm")
	return m
}

func (m *management) startCore() { m.core = m.startManager("capi-core", module+"/core") }

// startManager gives it a machine for its ports, and for the file from which leader election takes its namespace.
// That hides the lab's files, which are under /run too.
func (m *management) startManager(name, pkg string) *lab.Process {
	m.t.Helper()
	pair := pki.NewCA("webhooks")
	kubeconfig, err := os.ReadFile(m.kubeconfig)
	m.must("", err)
	return m.lab.NewMachine(name).Start("unshare", "--mount", "sh", "-ec", `
		mount -t tmpfs secrets /var/run
		mkdir -p /var/run/secrets/kubernetes.io/serviceaccount "$1"
		printf default >/var/run/secrets/kubernetes.io/serviceaccount/namespace
		printf %s "$2" >"$1/tls.crt"; printf %s "$3" >"$1/tls.key"; printf %s "$4" >"$1/kubeconfig"
		exec "$0" --leader-elect --kubeconfig="$1/kubeconfig" --webhook-cert-dir="$1" --insecure-diagnostics`,
		m.must(programs.ClusterAPI.Build(name, pkg)), "/var/run/manager", string(pair.CertPEM()), string(pair.KeyPEM()), string(kubeconfig))
}

func (m *management) startHook() *lab.Process {
	return m.api.Start(m.must(programs.Apivip()), "capi-hook", "--kubeconfig="+m.kubeconfig)
}

func (m *management) apply(manifest string) {
	m.t.Helper()
	m.shell.Type(`kubectl apply -f "$1"`, m.lab.WriteFile("manifest.yaml", []byte(manifest)))
}

func (m *management) patch(object, patch string, flags ...string) {
	m.t.Helper()
	m.shell.Type(`kubectl patch --type=merge "$@"`, append(flags, object, "--patch="+patch)...)
}

// machine is a Machine, or the provider's LabMachine of the same name.
type machine struct {
	metav1.ObjectMeta `json:"metadata"`
	Status            struct{ NodeRef struct{ Name string } }
}

func (m machine) hasNode() bool { return m.Status.NodeRef.Name != "" }

func (m machine) is(other machine) bool { return m.UID == other.UID }

func (m *management) machines() []machine { return m.list("cluster.x-k8s.io/v1beta2", "machines") }

func (m *management) list(version, resource string) []machine {
	m.t.Helper()
	var list struct{ Items []machine }
	body, err := m.api.Admin().Discovery().RESTClient().Get().AbsPath("/apis", version, resource).DoRaw(m.t.Context())
	m.must("", err)
	m.must("", json.Unmarshal(body, &list))
	return list.Items
}

func (m *management) must(result string, err error) string {
	m.t.Helper()
	if err != nil {
		m.t.Fatal(err)
	}
	return result
}
