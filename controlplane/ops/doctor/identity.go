package doctor

import (
	"context"
	"crypto/x509"
	"errors"
	"fmt"
	"regexp"

	"github.com/apivip/apivip/controlplane/cluster/client"
	"github.com/apivip/apivip/controlplane/host/kubefile"
	"github.com/apivip/apivip/controlplane/host/locate"
)

// agentFlagFiles hold the flags of an agent under systemd. The first overrides the second.
var agentFlagFiles = []string{"/etc/default/apivip", "/etc/systemd/system/apivip.service"}

var kubeconfigFlag = regexp.MustCompile(`(?m)^[^#\n]*--kubeconfig[= ]+["']?(/[^\s"']+)`)

// identity is the credentials in use, and what kubelet's kubeconfig says.
type identity struct {
	credentials *client.Credentials // nil if there are none
	origin      string              // empty if none were found
	err         error
	server      string
	certificate *x509.Certificate // nil for a token
	inPod       bool              // so the server is the Service address
	borrowed    bool              // they are kubelet's, and the agent has or will have others

	kubelet kubelet
	unit    unit
}

// unit is the kubeconfig of an agent under systemd. A pod has none.
type unit struct {
	path   string
	server string
}

type kubelet struct {
	root       host   // its own, which may be a container's
	path       string // empty if it has no kubeconfig
	server     string
	serverName string
	err        error
}

// findIdentity prefers the credentials that the agent uses.
func findIdentity(o Options, h host) identity {
	id := identity{kubelet: findKubelet(h, o.Cgroup)}
	if !o.InPod {
		id.unit = findUnit(h)
	}
	switch {
	case o.Kubeconfig != "":
		id.origin = o.Kubeconfig
		id.credentials, id.err = client.LoadCredentials(o.Kubeconfig, func(error) {})
	case o.InPod:
		id.origin, id.inPod = "the pod's service account", true
		id.credentials, id.err = client.LoadCredentials("", func(error) {})
	case id.unit.path != "":
		id.origin = id.unit.path
		id.credentials, id.err = h.credentials(id.unit.path)
	case id.kubelet.path != "":
		id.origin, id.borrowed = id.kubelet.path, true
		id.credentials, id.err = id.kubelet.root.credentials(id.kubelet.path)
	}
	if id.credentials != nil {
		id.server, id.certificate = id.credentials.Server(), id.credentials.Certificate()
	}
	return id
}

// tryPlugin drops credentials whose plugin fails, or every probe would look like a fault of its backend.
func (id *identity) tryPlugin(ctx context.Context) {
	credentials := id.credentials
	if credentials == nil {
		return
	}
	if _, err := within(ctx, stepLimit, func(ctx context.Context) (struct{}, error) { return struct{}{}, credentials.TryPlugin(ctx) }); err != nil {
		id.credentials, id.err = nil, fmt.Errorf("the credential plugin in %s fails: %w", id.origin, err)
	}
}

func findUnit(h host) unit {
	for _, name := range agentFlagFiles {
		text, _ := h.read(name) // most nodes have neither
		if match := kubeconfigFlag.FindSubmatch(text); match != nil {
			u := unit{path: string(match[1])}
			u.server, _ = h.server(u.path)
			return u
		}
	}
	return unit{}
}

func findKubelet(h host, cgroup string) kubelet {
	found := locate.Dirs{HostRoot: string(h), Cgroup: cgroup}.Kubelet()
	if len(found.Kubeconfigs) == 0 {
		return kubelet{err: found.Err}
	}
	k := kubelet{root: host(found.Kubeconfigs[0].Root), path: found.Kubeconfigs[0].Path, err: errors.Join(found.Err, found.CAErr)}
	k.server, k.serverName = k.root.server(k.path)
	return k
}

// server returns the server and tls-server-name of a kubeconfig, or nothing if it cannot be read.
func (h host) server(path string) (server, name string) {
	file, err := kubefile.Read(string(h), path)
	if err != nil {
		return "", ""
	}
	_, cluster, err := file.CurrentCluster()
	if err != nil {
		return "", ""
	}
	return cluster.Server, cluster.TLSServerName
}

func (h host) credentials(path string) (*client.Credentials, error) {
	return client.LoadHostCredentials(string(h), path, func(error) {})
}
