package client

import (
	"crypto/tls"
	"errors"
	"fmt"
	"net/url"
	"strings"
	"sync"
	"sync/atomic"
	"time"

	"k8s.io/client-go/rest"
	"k8s.io/client-go/transport"
)

// ServerName is in the certificate of nearly every apiserver, whatever its address.
const ServerName = "kubernetes"

// The files are read again when the cached credentials are older than these.
const (
	// A handshake is verified against the CA, so it needs the latest CA.
	freshForHandshake = 100 * time.Millisecond
	freshForRequest   = 30 * time.Second
)

// Credentials are a kubeconfig, or a pod's service account. They follow changes
// to the files, and keep the last good credentials while the files are unreadable.
type Credentials struct {
	root       string
	kubeconfig string // empty for the service account
	report     func(error)

	mu      sync.Mutex // guards current and read
	current *identity
	read    time.Time

	lastName atomic.Int32 // the index in identity.tls of the name that last verified
}

// identity is the credentials as they were read at one time.
type identity struct {
	server    string
	tls       []*tls.Config // one for each name that a server may be known by
	transport *transport.Config
}

// LoadCredentials reads a kubeconfig, or the pod's service account if the path is empty.
// It passes the outcome of each later read to report.
func LoadCredentials(kubeconfig string, report func(error)) (*Credentials, error) {
	return LoadHostCredentials("/", kubeconfig, report)
}

// LoadHostCredentials is LoadCredentials for a kubeconfig of the host whose root directory
// is visible at root. The paths inside the kubeconfig are also that host's.
func LoadHostCredentials(root, kubeconfig string, report func(error)) (*Credentials, error) {
	c := &Credentials{root: root, kubeconfig: kubeconfig, report: report, read: time.Now()}
	var err error
	c.current, err = c.readIdentity()
	if err != nil {
		return nil, err
	}
	return c, nil
}

// Server returns the URL that the credentials came with.
func (c *Credentials) Server() string { return c.identity(freshForRequest).server }

func (c *Credentials) identity(fresh time.Duration) *identity {
	c.mu.Lock()
	defer c.mu.Unlock()
	if time.Since(c.read) > fresh {
		latest, err := c.readIdentity()
		if err == nil {
			c.current = latest
		}
		c.read = time.Now()
		c.report(err)
	}
	return c.current
}

func (c *Credentials) readIdentity() (*identity, error) {
	if c.kubeconfig == "" {
		return readServiceAccount()
	}
	config, err := loadKubeconfig(c.root, c.kubeconfig)
	if err != nil {
		return nil, fmt.Errorf("read the kubeconfig %s: %w", c.kubeconfig, err)
	}
	return newIdentity(config, c.kubeconfig)
}

// newIdentity prepares the credentials for use. The origin names them in errors.
func newIdentity(config *rest.Config, origin string) (*identity, error) {
	config.UserAgent = "apivip"
	own := config.ServerName
	if server, err := url.Parse(config.Host); err == nil && own == "" {
		own = server.Hostname()
	}
	config.ServerName = ServerName
	config.NextProtos = []string{"h2", "http/1.1"}
	// Read the files now, so that client-go starts no reloading of its own.
	if err := rest.LoadTLSFiles(config); err != nil {
		return nil, fmt.Errorf("%s: read the credentials: %w", origin, err)
	}
	config.CAFile, config.CertFile, config.KeyFile = "", "", ""
	if len(config.CAData) == 0 {
		return nil, fmt.Errorf("%s: the credentials have no cluster CA, and apivip admits no server that it cannot verify: "+
			"give the kubeconfig an https:// server and a certificate-authority, in place of insecure-skip-tls-verify", origin)
	}
	// client-go falls back on this token when the file is gone, and a header
	// cannot hold the file's final newline.
	config.BearerToken = strings.TrimSpace(config.BearerToken)
	if config.BearerToken == "" && config.BearerTokenFile != "" {
		return nil, fmt.Errorf("%s: %s holds no token", origin, config.BearerTokenFile)
	}

	settings, err := config.TransportConfig()
	var usual *tls.Config
	if err == nil {
		usual, err = transport.TLSConfigFor(settings)
	}
	if err != nil {
		return nil, fmt.Errorf("%s: use the credentials: %w", origin, err)
	}
	id := &identity{server: config.Host, transport: settings, tls: []*tls.Config{usual}}
	// Where kubectl would trust a server with these credentials, so does the agent.
	if own != "" && own != ServerName {
		asKubectl := usual.Clone()
		asKubectl.ServerName = own
		id.tls = append(id.tls, asKubectl)
	}
	return id, nil
}

func readServiceAccount() (*identity, error) {
	config, err := rest.InClusterConfig()
	if errors.Is(err, rest.ErrNotInCluster) {
		return nil, errors.New("no credentials: pass --kubeconfig, or run in a pod")
	}
	if err != nil {
		return nil, fmt.Errorf("read the pod's service account: %w", err)
	}
	return newIdentity(config, "the pod's service account")
}
