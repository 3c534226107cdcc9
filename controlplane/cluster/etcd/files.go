package etcd

import (
	"cmp"
	"crypto/tls"
	"crypto/x509"
	"errors"
	"fmt"
	"io/fs"
	"path/filepath"
	"slices"
	"strings"

	"github.com/apivip/apivip/controlplane/host/config"
	"github.com/apivip/apivip/controlplane/host/safefile"
)

// A loopback is an address of the local member. kubeadm, k3s and RKE2 all use the one of the cluster's IP family.
type loopback string

var loopbacks = []loopback{"127.0.0.1", "[::1]"}

func (l loopback) clientEndpoint() string { return "https://" + string(l) + ":2379" }
func (l loopback) healthEndpoint() string { return "http://" + string(l) + ":2381" }

// Layout names the installer whose client files for etcd are used.
type Layout string

// The layouts that do not name an installer.
const (
	AnyLayout Layout = "auto"
	NoLayout  Layout = "none"
)

// An installer keeps client files in dir. Some installers do so even on a machine with no
// etcd member, so the path in member must exist too.
type installer struct {
	layout                  Layout
	dir, ca, client, member string
}

var installers = []installer{
	{"kubeadm", "/etc/kubernetes/pki/etcd", "ca.crt", "healthcheck-client", "/"},
	{"k3s", "/var/lib/rancher/k3s/server/tls/etcd", "server-ca.crt", "client", "/var/lib/rancher/k3s/server/db/etcd/member"},
	{"rke2", "/var/lib/rancher/rke2/server/tls/etcd", "server-ca.crt", "client", "/var/lib/rancher/rke2/server/db/etcd/member"},
}

// Check returns an error for a name that is not known.
func (l Layout) Check() error {
	known := []Layout{AnyLayout, NoLayout}
	for _, i := range installers {
		known = append(known, i.layout)
	}
	if !slices.Contains(known, l) {
		return fmt.Errorf("%q is none of %v", l, known)
	}
	return nil
}

// Host is where etcd's client files are looked for.
type Host struct {
	Root   string // where the host's root directory is visible
	Layout Layout
}

// complete fills in what the config leaves open.
func (h Host) complete(cfg config.Etcd, at loopback) config.Etcd {
	cfg.Endpoint = cmp.Or(cfg.Endpoint, at.clientEndpoint())
	if cfg.CAFile != "" || !secure(cfg) {
		return cfg
	}
	for _, i := range installers {
		ca, client := filepath.Join(i.dir, i.ca), filepath.Join(i.dir, i.client)
		if (h.Layout == AnyLayout || h.Layout == i.layout) && h.has(ca, client+".crt", client+".key", i.member) {
			cfg.CAFile, cfg.CertFile, cfg.KeyFile = ca, client+".crt", client+".key"
			break
		}
	}
	return cfg
}

func (h Host) has(paths ...string) bool {
	for _, path := range paths {
		file, err := safefile.OpenIn(h.Root, path)
		if err != nil {
			return false
		}
		file.Close()
	}
	return true
}

// read prefers the host's file. A config may also name a file that is mounted in the agent's pod.
func (h Host) read(path string) ([]byte, error) {
	content, err := safefile.ReadIn(h.Root, path)
	if errors.Is(err, fs.ErrNotExist) {
		return safefile.Read(path)
	}
	return content, err
}

func secure(cfg config.Etcd) bool { return strings.HasPrefix(cfg.Endpoint, "https:") }

// loadTLS reads the files as they are now. It returns nil for plain http.
func (h Host) loadTLS(cfg config.Etcd) (*tls.Config, error) {
	if !secure(cfg) {
		return nil, nil
	}
	if cfg.CAFile == "" {
		return nil, fmt.Errorf("found no client files for %s where kubeadm, k3s or RKE2 keep them", cfg.Endpoint)
	}
	ca, err := h.read(cfg.CAFile)
	if err != nil {
		return nil, err
	}
	settings := &tls.Config{RootCAs: x509.NewCertPool(), MinVersion: tls.VersionTLS12}
	if !settings.RootCAs.AppendCertsFromPEM(ca) {
		return nil, fmt.Errorf("%s holds no certificate", cfg.CAFile)
	}
	if cfg.CertFile != "" {
		cert, certErr := h.read(cfg.CertFile)
		key, keyErr := h.read(cfg.KeyFile)
		pair, err := tls.X509KeyPair(cert, key)
		err = cmp.Or(certErr, keyErr, err)
		if err != nil {
			return nil, fmt.Errorf("read %s and its key: %w", cfg.CertFile, err)
		}
		settings.Certificates = []tls.Certificate{pair}
	}
	return settings, nil
}
