package client

import (
	"errors"
	"fmt"

	"k8s.io/client-go/rest"
	"k8s.io/client-go/tools/clientcmd/api"

	"github.com/apivip/apivip/controlplane/host/kubefile"
	"github.com/apivip/apivip/controlplane/host/safefile"
)

// loadKubeconfig reads a kubeconfig of the host whose root directory is visible at root.
func loadKubeconfig(root, path string) (*rest.Config, error) {
	file, cluster, err := kubefile.Read(root, path)
	if err != nil {
		return nil, err
	}
	if err := file.CheckComplete(); err != nil {
		return nil, err
	}
	name, user := file.CurrentUser()
	if user == nil { // client-go would go on as an anonymous user
		return nil, fmt.Errorf("it has no user %q: add it, or correct the context %q", name, file.CurrentContext)
	}
	if root != "/" {
		if err := embedFiles(root, cluster, user); err != nil {
			return nil, err
		}
	}
	return file.RESTConfig()
}

// embedFiles replaces each path with the file's content, because client-go would look for
// the file under this process's own root.
func embedFiles(root string, cluster *api.Cluster, user *api.AuthInfo) (err error) {
	if user.Exec != nil {
		return errors.New("it runs a credential plugin, which works only on the host itself")
	}
	embed := func(path *string, data *[]byte) {
		if *path != "" && len(*data) == 0 && err == nil {
			*data, err = safefile.ReadIn(root, *path)
		}
		*path = ""
	}
	token := []byte(user.Token)
	embed(&cluster.CertificateAuthority, &cluster.CertificateAuthorityData)
	embed(&user.ClientCertificate, &user.ClientCertificateData)
	embed(&user.ClientKey, &user.ClientKeyData)
	embed(&user.TokenFile, &token)
	user.Token = string(token)
	return err
}
