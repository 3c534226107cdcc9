package etcd

import (
	"os"
	"path/filepath"
	"strings"
	"testing"

	"github.com/apivip/apivip/controlplane/host/config"
)

func TestEachInstallersFilesAreFound(t *testing.T) {
	const (
		kubeadm = "etc/kubernetes/pki/etcd/"
		k3s     = "var/lib/rancher/k3s/server/tls/etcd/"
		rke2    = "var/lib/rancher/rke2/server/tls/etcd/"
	)
	for name, tc := range map[string]struct {
		files, empty []string
		configured   config.Etcd
		wantKey      string
	}{
		"kubeadm": {files: []string{kubeadm + "ca.crt", kubeadm + "healthcheck-client.crt", kubeadm + "healthcheck-client.key"}, wantKey: kubeadm + "healthcheck-client.key"},
		"k3s":     {files: []string{k3s + "server-ca.crt", k3s + "client.crt", k3s + "client.key"}, wantKey: k3s + "client.key"},
		"RKE2, beside empty mounts": {
			files:   []string{rke2 + "server-ca.crt", rke2 + "client.crt", rke2 + "client.key"},
			empty:   []string{kubeadm + "ca.crt", kubeadm + "healthcheck-client.crt", kubeadm + "healthcheck-client.key"},
			wantKey: rke2 + "client.key",
		},
		"a CA alone is no layout": {files: []string{kubeadm + "ca.crt"}},
		"http needs none":         {files: []string{k3s + "server-ca.crt", k3s + "client.crt", k3s + "client.key"}, configured: config.Etcd{Endpoint: "http://127.0.0.1:2379"}},
		"the config wins":         {files: []string{k3s + "server-ca.crt", k3s + "client.crt", k3s + "client.key"}, configured: config.Etcd{CAFile: "ca", KeyFile: "mine"}, wantKey: "mine"},
	} {
		root := t.TempDir()
		for content, files := range map[string][]string{"PEM": tc.files, "": tc.empty} {
			for _, file := range files {
				path := filepath.Join(root, file)
				if err := os.MkdirAll(filepath.Dir(path), 0o700); err != nil {
					t.Fatal(err)
				}
				if err := os.WriteFile(path, []byte(content), 0o600); err != nil {
					t.Fatal(err)
				}
			}
		}
		if got := strings.TrimPrefix(complete(tc.configured, loopbacks[0], root).KeyFile, root+"/"); got != tc.wantKey {
			t.Errorf("%s: the key is %q, want %q", name, got, tc.wantKey)
		}
	}
}
