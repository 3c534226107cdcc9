package kubeconfig

import (
	"context"
	"crypto/x509"
	"errors"
	"fmt"
	"net/http"
	"net/netip"
	"net/url"
	"slices"
	"strings"
	"time"

	"k8s.io/client-go/rest"
	"k8s.io/client-go/tools/clientcmd"
	"k8s.io/client-go/tools/clientcmd/api"

	"github.com/apivip/apivip/controlplane/model"
	"github.com/apivip/apivip/controlplane/status"
)

const (
	checkTimeout = 5 * time.Second
	maxChecks    = 5
)

// movable fails for a cluster of which it cannot be shown that the VIP is the same thing.
func movable(cluster *api.Cluster) error {
	server, err := url.Parse(cluster.Server)
	switch {
	case cluster.Server == "":
		return errors.New("its cluster has no server")
	case cluster.InsecureSkipTLSVerify || cluster.CertificateAuthority == "" && len(cluster.CertificateAuthorityData) == 0:
		return errors.New("it verifies no CA, so nothing shows that it is for this cluster: " +
			"give it a certificate-authority, and no insecure-skip-tls-verify")
	case err == nil && server.Host != "" && strings.Trim(server.Path, "/") != "":
		return fmt.Errorf("its server has the path %s, so it is a gateway and not an apiserver", server.Path)
	}
	return nil
}

// choose returns a loopback VIP or, where those are off, the Service address. It
// takes one with backends of its own family, and between two keeps to the server's.
// kubelet copies a bootstrap file's server and not its TLS name, so that gets the
// Service address, which every certificate has.
func (n Node) choose(server string, bootstrap bool) (status.VIP, error) {
	if n.Report.Mode == model.Observe {
		return status.VIP{}, errors.New("the agent is in mode observe, and keeps no VIP true: use mode steer or evict")
	}
	ofKind := func(kind model.VIPKind) []status.VIP {
		return slices.DeleteFunc(slices.Clone(n.Report.VIPs), func(vip status.VIP) bool { return vip.Kind != kind })
	}
	vips := ofKind(model.LoopbackVIP)
	if len(vips) == 0 || bootstrap {
		vips = ofKind(model.ServiceVIP)
	}
	if len(vips) == 0 && bootstrap {
		return status.VIP{}, errors.New("it is kubelet's bootstrap file, which needs the Service VIP: enable that in apivip's config")
	}
	if len(vips) == 0 {
		return status.VIP{}, errors.New("this node has no loopback VIP and no Service VIP: enable one in apivip's config")
	}
	vips = slices.DeleteFunc(vips, func(vip status.VIP) bool {
		return len(vip.Backends) == 0 || vip.Backends[0].Addr().Is4() != vip.Address.Addr().Is4()
	})
	if len(vips) == 0 {
		return status.VIP{}, errors.New("the VIP has no backend yet: see `apivip status`")
	}
	ipv6 := false
	if parsed, err := url.Parse(server); err == nil {
		host, _ := netip.ParseAddr(parsed.Hostname()) // a name is of no family
		ipv6 = host.Unmap().Is6()
	}
	return vips[max(0, slices.IndexFunc(vips, func(vip status.VIP) bool { return vip.Address.Addr().Is6() == ipv6 }))], nil
}

// A caller is who a check claims to be.
type caller bool

const (
	asItsUser caller = true
	anonymous caller = false
)

// check asks for /readyz as a client of the new text would, until that passes.
func (f *file) check(ctx context.Context, tries int, as caller) error {
	client, known, err := f.client(as)
	if err != nil {
		return err
	}
	for range min(tries, maxChecks) {
		if err = askReady(ctx, client, f.Server, known); err == nil {
			return nil
		}
	}
	if errors.As(err, new(x509.UnknownAuthorityError)) {
		return fmt.Errorf("its CA did not sign the certificate at %s: its current context is for another cluster, or the CA is out of date", f.Server)
	}
	return fmt.Errorf("%s does not work with it: %w", f.Server, err)
}

// client also tells whether it has credentials. It runs no plugin for them: this
// is root, and the file may be anyone's.
func (f *file) client(as caller) (client *http.Client, known bool, err error) {
	config, err := clientcmd.NewNonInteractiveClientConfig(*f.config, f.config.CurrentContext, &clientcmd.ConfigOverrides{}, nil).ClientConfig()
	if err != nil {
		return nil, false, err
	}
	if as == anonymous {
		config = rest.AnonymousClientConfig(config)
	}
	config.ExecProvider, config.AuthProvider, config.Impersonate = nil, nil, rest.ImpersonationConfig{}
	config.UserAgent, config.Timeout, config.BearerToken = "apivip", checkTimeout, strings.TrimSpace(config.BearerToken)
	if config.Proxy == nil {
		config.Proxy = func(*http.Request) (*url.URL, error) { return nil, nil } // and not this shell's
	}
	if client, err = rest.HTTPClientFor(config); err != nil {
		return nil, false, fmt.Errorf("use its credentials: %w", err)
	}
	client.CheckRedirect = func(*http.Request, []*http.Request) error { return http.ErrUseLastResponse }
	return client, config.BearerToken != "" || config.CertFile != "" || len(config.CertData) > 0, nil
}

func askReady(ctx context.Context, client *http.Client, server string, known bool) error {
	request, err := http.NewRequestWithContext(ctx, http.MethodGet, strings.TrimSuffix(server, "/")+"/readyz", nil)
	if err != nil {
		return err
	}
	request.Close = true // so that the next try is a new dial
	response, err := client.Do(request)
	if err != nil {
		return errors.Unwrap(err) // without the URL
	}
	defer response.Body.Close()
	switch code := response.StatusCode; {
	case code == http.StatusOK, code == http.StatusForbidden, code == http.StatusUnauthorized && !known:
		return nil // some clusters tell only some users
	case code == http.StatusUnauthorized:
		return errors.New("its credentials are not accepted; have they expired?")
	default:
		return fmt.Errorf("/readyz answers with status %d", code)
	}
}
