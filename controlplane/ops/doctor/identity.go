package doctor

import (
	"context"
	"crypto/x509"
	"errors"
	"fmt"
	"path/filepath"
	"regexp"

	"k8s.io/client-go/tools/clientcmd"
	clientcmdapi "k8s.io/client-go/tools/clientcmd/api"

	"github.com/apivip/apivip/controlplane/cluster/client"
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
			if file, err := h.kubeconfig(u.path); err == nil { // on a new node it is yet to come
				for _, cluster := range file.Clusters {
					u.server = cluster.Server
				}
			}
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
	if file, err := k.root.kubeconfig(k.path); err == nil { // found.Err says why not
		for _, cluster := range file.Clusters {
			k.server, k.serverName = cluster.Server, cluster.TLSServerName
		}
	}
	return k
}

// kubeconfig reads one, less all but its current context.
func (h host) kubeconfig(path string) (*clientcmdapi.Config, error) {
	content, err := h.read(path)
	if err != nil {
		return nil, err
	}
	file, err := clientcmd.Load(content)
	if err == nil {
		err = clientcmdapi.MinifyConfig(file)
	}
	if err != nil {
		return nil, fmt.Errorf("%s is not a usable kubeconfig: %w", path, err)
	}
	return file, nil
}

// credentials reads a kubeconfig of the host's, in which paths are the host's too.
func (h host) credentials(path string) (*client.Credentials, error) {
	if h == "/" {
		return client.LoadCredentials(path, func(error) {})
	}
	file, err := h.kubeconfig(path)
	if err != nil {
		return nil, err
	}
	embed := func(name *string, data *[]byte) {
		if *name != "" && len(*data) == 0 && err == nil {
			*data, err = h.read(clientcmdapi.ResolvePath(*name, filepath.Dir(path)))
		}
		*name = ""
	}
	for _, cluster := range file.Clusters {
		embed(&cluster.CertificateAuthority, &cluster.CertificateAuthorityData)
	}
	for _, user := range file.AuthInfos {
		if user.Exec != nil {
			return nil, fmt.Errorf("%s runs a credential plugin, which works only on the host itself", path)
		}
		token := []byte(user.Token)
		embed(&user.ClientCertificate, &user.ClientCertificateData)
		embed(&user.ClientKey, &user.ClientKeyData)
		embed(&user.TokenFile, &token)
		user.Token = string(token)
	}
	if err != nil {
		return nil, fmt.Errorf("%s: %w", path, err)
	}
	return client.CredentialsOf(file, path)
}
