package etcd

import (
	"cmp"
	"crypto/tls"
	"crypto/x509"
	"fmt"
	"os"
	"path/filepath"
	"strings"

	"github.com/apivip/apivip/controlplane/host/config"
	"github.com/apivip/apivip/controlplane/host/safefile"
)

// A loopback is where kubeadm, k3s and RKE2 all put the local member, in the cluster's family.
type loopback string

var loopbacks = []loopback{"127.0.0.1", "[::1]"}

func (l loopback) clientEndpoint() string { return "https://" + string(l) + ":2379" }
func (l loopback) healthEndpoint() string { return "http://" + string(l) + ":2381" }

// layouts are where installers keep client files for etcd.
var layouts = []struct{ dir, ca, client string }{
	{"etc/kubernetes/pki/etcd", "ca.crt", "healthcheck-client"},
	{"var/lib/rancher/k3s/server/tls/etcd", "server-ca.crt", "client"},
	{"var/lib/rancher/rke2/server/tls/etcd", "server-ca.crt", "client"},
}

// complete fills in what the config leaves open, from what lies under root.
func complete(cfg config.Etcd, at loopback, root string) config.Etcd {
	cfg.Endpoint = cmp.Or(cfg.Endpoint, at.clientEndpoint())
	if cfg.CAFile != "" || !secure(cfg) {
		return cfg
	}
	for _, layout := range layouts {
		dir := filepath.Join(root, layout.dir)
		ca, client := filepath.Join(dir, layout.ca), filepath.Join(dir, layout.client)
		if isFile(ca) && isFile(client+".crt") && isFile(client+".key") {
			cfg.CAFile, cfg.CertFile, cfg.KeyFile = ca, client+".crt", client+".key"
			break
		}
	}
	return cfg
}

func secure(cfg config.Etcd) bool { return strings.HasPrefix(cfg.Endpoint, "https:") }

// isFile is false for the empty file or directory that a container gets in
// place of a missing one.
func isFile(path string) bool {
	info, err := os.Stat(path)
	return err == nil && info.Mode().IsRegular() && info.Size() > 0
}

// loadTLS reads the files as they are now. It returns nil for plain http.
func loadTLS(cfg config.Etcd) (*tls.Config, error) {
	if !secure(cfg) {
		return nil, nil
	}
	if cfg.CAFile == "" {
		return nil, fmt.Errorf("found no client files for %s where kubeadm, k3s or RKE2 keep them", cfg.Endpoint)
	}
	ca, err := safefile.Read(cfg.CAFile)
	if err != nil {
		return nil, err
	}
	settings := &tls.Config{RootCAs: x509.NewCertPool(), MinVersion: tls.VersionTLS12}
	if !settings.RootCAs.AppendCertsFromPEM(ca) {
		return nil, fmt.Errorf("%s holds no certificate", cfg.CAFile)
	}
	if cfg.CertFile != "" {
		pair, err := tls.LoadX509KeyPair(cfg.CertFile, cfg.KeyFile)
		if err != nil {
			return nil, fmt.Errorf("read %s and its key: %w", cfg.CertFile, err)
		}
		settings.Certificates = []tls.Certificate{pair}
	}
	return settings, nil
}
