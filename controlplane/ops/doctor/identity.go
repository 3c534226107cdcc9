package doctor

import (
	"cmp"
	"context"
	"crypto/x509"
	"errors"
	"fmt"
	"regexp"

	"github.com/apivip/apivip/controlplane/cluster/client"
	"github.com/apivip/apivip/controlplane/host/kubefile"
	"github.com/apivip/apivip/controlplane/host/kubelet"
	"github.com/apivip/apivip/controlplane/host/safefile"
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
	inPod       bool              // they are a pod's, so the server is the Service address
	borrowed    bool              // they are kubelet's, and the agent has or will have others

	kubelet    kubelet.Kubeconfig // the one that kubelet most likely uses, if any
	kubeletErr error
	unit       unit
}

// unit is the kubeconfig of an agent under systemd. An agent in a pod has none.
type unit struct {
	path   string
	server string
}

// findIdentity prefers the credentials that the agent uses, and falls back on kubelet's.
func findIdentity(o Options, found kubelet.Kubelet) identity {
	id := identity{kubelet: found.Likeliest(), kubeletErr: errors.Join(found.Err, found.CAErr)}
	if !o.InPod {
		id.unit = findUnit(o.HostRoot)
	}
	root, path := "/", o.Kubeconfig
	switch {
	case path != "":
	case o.InPod:
		id.inPod = true
	case id.unit.path != "":
		root, path = o.HostRoot, id.unit.path
	case id.kubelet.Path != "":
		root, path, id.borrowed = id.kubelet.Root, id.kubelet.Path, true
	default:
		return id
	}
	id.origin = cmp.Or(path, "the pod's service account")
	id.credentials, id.err = client.LoadHostCredentials(root, path, func(error) {})
	if id.err == nil {
		id.server, id.certificate = id.credentials.Server(), id.credentials.Certificate()
	}
	return id
}

// tryPlugin drops credentials whose plugin fails. Otherwise every probe would fail, and the backends would get the blame.
func (id *identity) tryPlugin(ctx context.Context) {
	credentials := id.credentials
	if credentials == nil {
		return
	}
	_, err := within(ctx, stepLimit, func(ctx context.Context) (struct{}, error) { return struct{}{}, credentials.TryPlugin(ctx) })
	if err != nil {
		id.credentials, id.err = nil, fmt.Errorf("the credential plugin in %s fails: %w", id.origin, err)
	}
}

func findUnit(hostRoot string) unit {
	for _, name := range agentFlagFiles {
		text, _ := safefile.ReadIn(hostRoot, name) // most nodes have neither file
		if match := kubeconfigFlag.FindSubmatch(text); match != nil {
			path := string(match[1])
			return unit{path: path, server: serverIn(hostRoot, path)}
		}
	}
	return unit{}
}

// serverIn returns nothing for a kubeconfig that cannot be read. The check of the credentials reports why.
func serverIn(hostRoot, path string) string {
	_, cluster, err := kubefile.Read(hostRoot, path)
	if err != nil {
		return ""
	}
	return cluster.Server
}
