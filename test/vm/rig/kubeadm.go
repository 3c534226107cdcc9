package rig

import (
	"crypto/sha256"
	"embed"
	"fmt"
	"net/netip"
	"os/exec"
	"strings"
	"time"

	"k8s.io/client-go/util/cert"

	"github.com/apivip/apivip/test/lab"
	"github.com/apivip/apivip/test/lab/programs"
	"github.com/apivip/apivip/test/vm/guest"
)

// KubeadmConfig is where a guest has the cluster's.
const KubeadmConfig = "/etc/kubernetes/kubeadm.yaml"

//go:embed node
var nodeFiles embed.FS

var endpoint = fmt.Sprint(endpointName, ":", lab.Floating.Port())

// kubeadm is what a cluster has from Init on.
type kubeadm struct {
	config string
	images []string // tars that every guest has imported
}

// Init runs those phases of `kubeadm init` that come after the control plane's start, with a name for the
// balancer as the controlPlaneEndpoint. It also starts a registry, and leaves the cluster with nothing of apivip.
func (c *Cluster) Init(kubeProxy bool, images ...string) {
	c.t.Helper()
	c.Shell.Type("kubectl delete namespace apivip-system apivip-nodes --wait=false")
	c.StartBalancer()
	registry := c.Lab.NewMachine("registry")
	c.registryCA = registry.StartRegistry(lab.RegistryOptions{Listen: registry.AddrPort(lab.IPv4, 443), Names: []string{registryName}})
	c.hosts = map[string][]netip.Addr{endpointName: {lab.Floating.Addr()}, registryName: {registry.Addr(lab.IPv4)}}
	c.laptop.SetHosts(c.hosts)
	c.Shell.Env = append(c.Shell.Env, "SSL_CERT_FILE="+c.registryCA)
	// A release is built in the lab, which could fetch no module.
	if output, err := exec.Command("go", "mod", "download").CombinedOutput(); err != nil {
		c.t.Fatalf("go mod download: %v\n%s", err, output)
	}

	c.config = c.Lab.WriteFile("kubeadm.yaml", []byte(c.KubeadmConfig(endpoint)))
	admin := c.KubeconfigWith(lab.KubeconfigOptions{Server: endpoint, Embed: true})
	phases := []string{"upload-config all", "bootstrap-token"}
	if kubeProxy {
		phases = append(phases, "addon kube-proxy")
	}
	for _, phase := range phases {
		c.Shell.Type("kubeadm init phase "+phase+` --config "$1" --kubeconfig "$2"`, c.config, admin)
	}
	c.Shell.Type("kubectl create clusterrolebinding kubeadm:cluster-admins --clusterrole=cluster-admin --group=kubeadm:cluster-admins")
	for _, s := range c.Servers {
		s.MirrorPods()
	}
	names := strings.Fields(c.Shell.Type(`kubeadm config images list --config "$1" 2>/dev/null`, c.config))
	c.images = append([]string{c.systemImage(names)}, images...)
}

// NewGuest boots a machine that is ready for `kubeadm join`.
func (c *Cluster) NewGuest(name string, system guest.System, fill ...func(guest.Disk)) *guest.Guest {
	c.t.Helper()
	c.t.Log("booting", name)
	g := guest.New(c.t, c.Lab, name, system.With("curl", "ethtool"), func(disk guest.Disk) {
		disk.Add(nodeFiles, "node")
		disk.Enable("/etc/systemd/system/kubelet.service")
		for _, program := range []string{"kubeadm", "kubelet"} {
			disk.Copy(c.must(programs.Kubernetes(program)), "/usr/local/bin/"+program)
		}
		disk.Copy(c.config, KubeadmConfig)
		disk.Copy(c.registryCA, "/etc/ssl/certs/ca-certificates.crt")
		disk.Write("/etc/hosts", string(lab.HostsFile(c.hosts)))
		c.importImages(disk)
		for _, f := range fill {
			f(disk)
		}
	})
	g.Frugal = true
	g.PowerOn()
	return g
}

// WithAuthorities gives a disk the certificates and keys that control-plane machines share.
func (c *Cluster) WithAuthorities(disk guest.Disk) {
	for name, content := range c.KubeadmPKI() {
		disk.Write("/etc/kubernetes/pki/"+name, string(content))
	}
}

const joinConfig = `apiVersion: kubeadm.k8s.io/v1beta4
kind: JoinConfiguration
discovery: {bootstrapToken: {apiServerEndpoint: %q, token: %s, caCertHashes: ["sha256:%x"]}}
nodeRegistration: {ignorePreflightErrors: [NumCPU]}
timeouts: {etcdAPICall: 8m, controlPlaneComponentHealthCheck: 8m, kubernetesAPICall: 5m}
`

// Role is what a machine joins as.
type Role string

// The roles, as kubeadm's config has them. The patches put to sleep two of the programs that its last phase waits for.
const (
	Worker       Role = ""
	ControlPlane Role = "controlPlane: {}\npatches: {directory: /etc/kubernetes/patches}\nskipPhases: [wait-control-plane]"
)

// Join starts `kubeadm join` on a guest, and returns what waits for it.
func (c *Cluster) Join(g *guest.Guest, role Role) (wait func()) {
	c.t.Helper()
	cas, err := cert.CertsFromFile(c.CAFile)
	c.must("", err)
	config := fmt.Sprintf(joinConfig, endpoint, lab.JoinToken, sha256.Sum256(cas[0].RawSubjectPublicKeyInfo)) + string(role)
	// It polls so fast that it would starve what it waits for.
	script := "echo '" + config + "' >/root/join.yaml; systemd-run --quiet --scope --slice=-.slice --property=CPUWeight=10 kubeadm join --config /root/join.yaml; sync"
	began, done := time.Now(), make(chan error, 1)
	go func() {
		output, err := g.Run(script)
		if err != nil {
			err = fmt.Errorf("kubeadm join on %s: %w\n%s", g, err, output)
		}
		done <- err
	}()
	return func() {
		c.t.Helper()
		c.must("", <-done)
		c.t.Logf("  %s has joined after %v", g, time.Since(began).Round(time.Second))
	}
}

// Bridge gives a guest that has joined the CNI project's bridge plugin, for its Node's range of pods.
func (c *Cluster) Bridge(g *guest.Guest) {
	c.t.Helper()
	c.Shell.Type(`for state in create jsonpath={.spec.podCIDR}; do kubectl wait --timeout=5m --for="$state" "node/$1"; done`, g.Name)
	config := fmt.Sprintf(`{"cniVersion": "1.0.0", "name": "pods", "plugins": [{
		"type": "bridge", "isDefaultGateway": true, "ipMasq": true, "hairpinMode": true, "ipam": {"type": "host-local", "subnet": %q}
	}]}`, c.Shell.Type(`kubectl get node "$1" -o jsonpath={.spec.podCIDR}`, g.Name))
	c.must(g.Run("mkdir -p /etc/cni/net.d; echo '" + config + "' >/etc/cni/net.d/10-pods.conflist; sync"))
}
