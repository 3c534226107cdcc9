package rig

import (
	"fmt"
	"path/filepath"
	"strings"

	corev1 "k8s.io/api/core/v1"
	"sigs.k8s.io/yaml"

	"github.com/apivip/apivip/test/lab"
	"github.com/apivip/apivip/test/lab/programs"
	"github.com/apivip/apivip/test/vm/guest"
)

// CiliumSystem has what Cilium's image would bring.
var CiliumSystem = guest.Linux612.With("ipset")

const ciliumModule = "github.com/cilium/cilium"

// ciliumValues turn off what needs another image, or a second node.
const ciliumValues = "ipam.mode=kubernetes,hubble.enabled=false,envoy.enabled=false,l7Proxy=false,healthChecking=false,endpointHealthChecking.enabled=false"

const ciliumUnit = `[Unit]
Description=Cilium's agent, in place of its DaemonSet
Wants=routing.service
After=routing.service
StartLimitIntervalSec=0

[Service]
Environment=K8S_NODE_NAME=%H CILIUM_K8S_NAMESPACE=kube-system
ExecStart=/usr/local/bin/cilium-agent --config-dir=/etc/cilium/config --k8s-kubeconfig-path=/etc/cilium/kubeconfig
Restart=always
RestartSec=5

[Install]
WantedBy=multi-user.target
`

// Cilium gives the cluster its CRDs and config, from the chart with some values. It returns what
// puts the agent on a disk, as the unit cilium, which dials the Service address and is not enabled.
func (c *Cluster) Cilium(release programs.Tool, values string) func(guest.Disk) {
	c.t.Helper()
	source := c.must(release.Source(ciliumModule))
	agent := c.must(release.Build("cilium-agent", ciliumModule+"/daemon", "-tags=osusergo", "-gcflags=all=-dwarf=false"))
	plugin := c.must(release.Build("cilium-cni", ciliumModule+"/plugins/cilium-cni", "-tags=osusergo", "-gcflags=all=-dwarf=false"))

	c.Shell.Type(`kubectl apply --server-side --recursive -f "$1"`, filepath.Join(source, "pkg/k8s/apis/cilium.io/client/crds"))
	manifest := c.Shell.Type(`helm template cilium "$1" -n kube-system --set "$2" -s templates/cilium-configmap.yaml`,
		filepath.Join(source, "install/kubernetes/cilium"), ciliumValues+","+values)
	c.Apply(manifest)
	var config corev1.ConfigMap
	c.must("", yaml.Unmarshal([]byte(manifest), &config))

	return func(disk guest.Disk) {
		for key, value := range config.Data {
			disk.Write("/etc/cilium/config/"+key, strings.TrimPrefix(value, "/host"))
		}
		disk.Copy(c.KubeconfigWith(lab.KubeconfigOptions{Server: fmt.Sprint(c.Service()), Embed: true}), "/etc/cilium/kubeconfig")
		disk.Copy(agent, "/usr/local/bin/cilium-agent")
		disk.Copy(plugin, "/usr/lib/cni/cilium-cni")
		c.Shell.Type(`mkdir -p "$2" "$3"; cp -r "$1" "$2"`, filepath.Join(source, "bpf"), disk.Path("/var/lib/cilium"), disk.Path("/etc/cni/net.d"))
		disk.Copy(c.Lab.WriteFile("clang", []byte(c.startClang(source))), "/usr/bin/clang")
		disk.Write("/etc/systemd/system/cilium.service", ciliumUnit)
	}
}
