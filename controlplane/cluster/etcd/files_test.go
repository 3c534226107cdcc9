package etcd

import (
	"cmp"
	"errors"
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
	ofKubeadm := []string{kubeadm + "ca.crt", kubeadm + "healthcheck-client.crt", kubeadm + "healthcheck-client.key"}
	ofRancher := func(dir string) []string {
		return []string{dir + "server-ca.crt", dir + "client.crt", dir + "client.key", dir + "../../db/etcd/member/wal"}
	}
	for name, tc := range map[string]struct {
		files      []string
		layout     Layout
		configured config.Etcd
		wantKey    string
	}{
		"kubeadm":                 {files: ofKubeadm, wantKey: kubeadm + "healthcheck-client.key"},
		"k3s":                     {files: ofRancher(k3s), wantKey: k3s + "client.key"},
		"k3s with no member":      {files: ofRancher(k3s)[:3]},
		"RKE2, beside leftovers":  {files: append(ofRancher(rke2), ofKubeadm...), layout: "rke2", wantKey: rke2 + "client.key"},
		"none is wanted":          {files: ofKubeadm, layout: NoLayout},
		"a CA alone is no layout": {files: ofKubeadm[:1]},
		"http needs none":         {files: ofKubeadm, configured: config.Etcd{Endpoint: "http://127.0.0.1:2379"}},
		"the config wins":         {files: ofKubeadm, configured: config.Etcd{CAFile: "ca", KeyFile: "mine"}, wantKey: "mine"},
	} {
		host := Host{Root: t.TempDir(), Layout: cmp.Or(tc.layout, AnyLayout)}
		for _, file := range tc.files {
			path := filepath.Join(host.Root, file)
			if err := errors.Join(os.MkdirAll(filepath.Dir(path), 0o700), os.WriteFile(path, []byte("PEM"), 0o600)); err != nil {
				t.Fatal(err)
			}
		}
		if got := strings.TrimPrefix(host.complete(tc.configured, loopbacks[0]).KeyFile, "/"); got != tc.wantKey {
			t.Errorf("%s: the key is %q, want %q", name, got, tc.wantKey)
		}
	}
}
