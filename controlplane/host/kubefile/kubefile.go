// Package kubefile reads kubeconfig files. Its errors call the file "it", so a caller
// puts the file's name in front of them.
package kubefile

import (
	"bytes"
	"encoding/base64"
	"errors"
	"fmt"

	"k8s.io/client-go/rest"
	"k8s.io/client-go/tools/clientcmd"
	"k8s.io/client-go/tools/clientcmd/api"

	"github.com/apivip/apivip/controlplane/host/safefile"
)

// File is a parsed kubeconfig. The paths in it are absolute.
type File struct{ *api.Config }

// Read reads a kubeconfig of the host whose root directory is visible at root. It also returns
// the cluster of the current context, and fails if there is none.
func Read(root, path string) (File, *api.Cluster, error) {
	content, err := safefile.ReadIn(root, path)
	if err != nil {
		return File{}, nil, err
	}
	file, err := Parse(content, path)
	if err != nil {
		return File{}, nil, err
	}
	_, cluster, err := file.CurrentCluster()
	return file, cluster, err
}

// Parse parses the content of the kubeconfig at path. As with kubectl, a relative path in
// it starts from that file's directory, even if the file is a symbolic link.
func Parse(content []byte, path string) (File, error) {
	config, err := clientcmd.Load(content)
	switch {
	case errors.As(err, new(base64.CorruptInputError)):
		return File{}, fmt.Errorf("%w: a key that ends in -data takes the output of `base64 -w0 FILE`", err)
	case err != nil:
		return File{}, fmt.Errorf("it is not a kubeconfig, and kubectl could not read it either: %w", err)
	case len(config.Clusters) == 0:
		return File{}, errors.New("it is empty or has no clusters: is it the right file?")
	}
	for _, cluster := range config.Clusters {
		cluster.LocationOfOrigin = path
	}
	for _, user := range config.AuthInfos {
		user.LocationOfOrigin = path
	}
	return File{config}, clientcmd.ResolveLocalPaths(config)
}

// redacted is what the placeholder DATA+OMITTED decodes to, since it happens to be valid base64.
var redacted, _ = base64.StdEncoding.DecodeString("DATA+OMITTED")

// CheckComplete fails for the output of `kubectl config view`, which leaves out certificates and keys.
func (f File) CheckComplete() error {
	var embedded [][]byte
	for _, cluster := range f.Clusters {
		embedded = append(embedded, cluster.CertificateAuthorityData)
	}
	for _, user := range f.AuthInfos {
		embedded = append(embedded, user.ClientCertificateData, user.ClientKeyData)
	}
	for _, data := range embedded {
		if bytes.Equal(data, redacted) {
			return errors.New("it has DATA+OMITTED in place of a certificate: export it with `kubectl config view --raw`")
		}
	}
	return nil
}

// CurrentCluster returns the cluster of the current context, with its name. client-go's own
// error would recommend an environment variable that apivip does not read.
func (f File) CurrentCluster() (name string, cluster *api.Cluster, err error) {
	current := f.Contexts[f.CurrentContext]
	switch {
	case f.CurrentContext == "":
		return "", nil, errors.New("it has no current-context: choose one with `kubectl config use-context`")
	case current == nil:
		return "", nil, fmt.Errorf("it has no context %q: choose one with `kubectl config use-context`", f.CurrentContext)
	case f.Clusters[current.Cluster] == nil:
		return "", nil, fmt.Errorf("it has no cluster %q: add it, or correct the context %q", current.Cluster, f.CurrentContext)
	}
	return current.Cluster, f.Clusters[current.Cluster], nil
}

// CurrentUser returns the user of the current context, which must exist, with the user's
// name. The user is nil if the file does not define it.
func (f File) CurrentUser() (name string, user *api.AuthInfo) {
	name = f.Contexts[f.CurrentContext].AuthInfo
	return name, f.AuthInfos[name]
}

// RESTConfig returns the settings with which a client of the current context connects.
func (f File) RESTConfig() (*rest.Config, error) {
	return clientcmd.NewNonInteractiveClientConfig(*f.Config, f.CurrentContext, &clientcmd.ConfigOverrides{}, nil).ClientConfig()
}
