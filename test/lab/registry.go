package lab

import (
	"context"
	"fmt"
	"net/netip"

	"github.com/apivip/apivip/test/lab/pki"
	"github.com/apivip/apivip/test/lab/programs"
)

// The one account of a registry that asks for a login.
const (
	RegistryUser         = "lab"
	RegistryPassword     = "secret"
	registryPasswordHash = "$2b$04$YNkBmn7wbmeLV0J8GKdnXOI7Z50C9/VdB0HvBfktSYmIJ1lLsSEte"
)

// RegistryOptions describes an image registry.
type RegistryOptions struct {
	Listen           netip.AddrPort
	Names            []string // for its certificate
	Login, PlainHTTP bool
}

// StartRegistry starts the CNCF's Distribution, and returns the file of the authority to trust.
func (m *Machine) StartRegistry(options RegistryOptions) (caFile string) {
	l := m.lab
	l.t.Helper()
	ca := pki.NewCA("registry")
	pair := m.writeFile(l.unique("registry")+".pem", ca.Issue(pki.Subject{Name: "registry", Names: options.Names, Addrs: []netip.Addr{options.Listen.Addr()}}).PEM())
	config := fmt.Sprintf("version: 0.1\nstorage: {filesystem: {rootdirectory: %s}}\nhttp:\n  addr: %q\n", m.path(l.unique("registry")), options.Listen)
	if !options.PlainHTTP {
		config += fmt.Sprintf("  tls: {certificate: %s, key: %[1]s}\n", pair)
	}
	if options.Login {
		config += fmt.Sprintf("auth: {htpasswd: {realm: lab, path: %s}}\n", m.writeFile("htpasswd", []byte(RegistryUser+":"+registryPasswordHash)))
	}
	registry := m.Start(l.program(programs.FromDebian("docker-registry", "usr/bin/docker-registry")), "serve", m.writeFile("registry.yaml", []byte(config)))
	registry.WaitUntil("listening", func() error {
		conn, err := m.DialContext(context.Background(), "tcp", options.Listen.String())
		if err == nil {
			conn.Close()
		}
		return err
	})
	return m.writeFile(l.unique("registry")+".crt", ca.CertPEM())
}
