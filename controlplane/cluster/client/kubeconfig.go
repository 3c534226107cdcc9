package client

import (
	"bytes"
	"encoding/base64"
	"errors"
	"fmt"

	"k8s.io/client-go/rest"
	"k8s.io/client-go/tools/clientcmd"
	clientcmdapi "k8s.io/client-go/tools/clientcmd/api"

	"github.com/apivip/apivip/controlplane/host/safefile"
)

func loadKubeconfig(path string) (*rest.Config, error) {
	content, err := safefile.Read(path)
	if err != nil {
		return nil, fmt.Errorf("read the kubeconfig: %w", err)
	}
	if bytes.Contains(content, []byte("-data: DATA+OMITTED")) {
		return nil, fmt.Errorf("%s has DATA+OMITTED in place of a certificate: export it with `kubectl config view --raw`", path)
	}
	file, err := clientcmd.Load(content)
	if errors.As(err, new(base64.CorruptInputError)) {
		return nil, fmt.Errorf("%s: %w: a key that ends in -data takes the output of `base64 -w0 FILE`", path, err)
	}
	if err != nil {
		return nil, fmt.Errorf("%s is not a kubeconfig: %w", path, err)
	}
	if err := ResolvePaths(file, path); err != nil {
		return nil, fmt.Errorf("%s: %w", path, err)
	}
	return restConfigOf(file, path)
}

// ResolvePaths makes the paths in a kubeconfig absolute. They are relative to the
// file, and not to the target of a link.
func ResolvePaths(file *clientcmdapi.Config, path string) error {
	for _, cluster := range file.Clusters {
		cluster.LocationOfOrigin = path
	}
	for _, user := range file.AuthInfos {
		user.LocationOfOrigin = path
	}
	return clientcmd.ResolveLocalPaths(file)
}

func restConfigOf(file *clientcmdapi.Config, origin string) (*rest.Config, error) {
	if _, err := CurrentCluster(file); err != nil {
		return nil, fmt.Errorf("%s %w", origin, err)
	}
	// client-go would go on as an anonymous user.
	if user := file.Contexts[file.CurrentContext].AuthInfo; file.AuthInfos[user] == nil {
		return nil, fmt.Errorf("%s has no user %q: add it, or correct the context %q", origin, user, file.CurrentContext)
	}
	config, err := clientcmd.NewNonInteractiveClientConfig(*file, file.CurrentContext, &clientcmd.ConfigOverrides{}, nil).ClientConfig()
	if err != nil {
		return nil, fmt.Errorf("%s: %w", origin, err)
	}
	return config, nil
}

// CurrentCluster returns the current context's cluster. Put the file's name before its
// error. client-go's own would advise an environment variable that apivip does not read.
func CurrentCluster(file *clientcmdapi.Config) (name string, err error) {
	current := file.Contexts[file.CurrentContext]
	switch {
	case len(file.Clusters) == 0:
		return "", errors.New("is empty or has no clusters: is it the right file?")
	case file.CurrentContext == "":
		return "", errors.New("has no current-context: choose one with `kubectl config use-context`")
	case current == nil:
		return "", fmt.Errorf("has no context %q: choose one with `kubectl config use-context`", file.CurrentContext)
	case file.Clusters[current.Cluster] == nil:
		return "", fmt.Errorf("has no cluster %q: add it, or correct the context %q", current.Cluster, file.CurrentContext)
	}
	return current.Cluster, nil
}
