package kubelet

import (
	"cmp"
	"context"
	"crypto/tls"
	"crypto/x509"
	"fmt"
	"net"
	"net/netip"
	"net/url"
	"slices"
	"strconv"
	"strings"
	"time"

	"github.com/apivip/apivip/controlplane/host/dns"
	"github.com/apivip/apivip/controlplane/host/parallel"
	"github.com/apivip/apivip/controlplane/model"
)

const (
	resolveTimeout   = 2 * time.Second
	handshakeTimeout = 3 * time.Second
)

// Use is a kubeconfig that leads kubelet to a VIP.
type Use struct {
	Kubeconfig
	VIP netip.AddrPort
	// InDoubt says that the server has the VIP's port, and a name that does not resolve.
	InDoubt bool

	addresses []netip.AddrPort // every address that the host resolves to
}

func (u Use) String() string {
	if u.InDoubt {
		return fmt.Sprintf("kubelet's %s names %s, which does not resolve and may be the VIP %s", u.Path, u.endpoint.Host, u.VIP)
	}
	return fmt.Sprintf("kubelet's %s names the VIP %s", u.Path, u.VIP)
}

// Dials returns each pair of a kubeconfig and one of these VIPs that it leads to.
// It resolves a name only if the port is a VIP's, and leaves out the files in k.Err.
func (k Kubelet) Dials(ctx context.Context, vips []netip.AddrPort) []Use {
	vips = slices.Compact(slices.SortedFunc(slices.Values(vips), netip.AddrPort.Compare))
	var uses []Use
	for _, c := range k.Kubeconfigs {
		host, port := c.endpoint.Host, c.endpoint.Port
		if !slices.ContainsFunc(vips, func(vip netip.AddrPort) bool { return vip.Port() == port }) {
			continue
		}
		addresses := resolve(ctx, host, port)
		for _, vip := range vips {
			if inDoubt := len(addresses) == 0 && vip.Port() == port; inDoubt || slices.Contains(addresses, vip) {
				uses = append(uses, Use{Kubeconfig: c, VIP: vip, InDoubt: inDoubt, addresses: addresses})
			}
		}
	}
	return uses
}

// splitServer returns port zero for a malformed server. Like client-go, it needs no scheme.
func splitServer(server string) (host string, port uint16) {
	if !strings.Contains(server, "://") {
		server = "https://" + server
	}
	parsed, err := url.Parse(server)
	if err != nil || parsed.Hostname() == "" {
		return "", 0
	}
	number, err := strconv.ParseUint(cmp.Or(parsed.Port(), "443"), 10, 16)
	if err != nil {
		return "", 0
	}
	return parsed.Hostname(), uint16(number)
}

func resolve(ctx context.Context, host string, port uint16) []netip.AddrPort {
	ctx, cancel := context.WithTimeout(ctx, resolveTimeout)
	defer cancel()
	ips, _ := dns.System.Lookup(ctx, host) // with no answer, whatever the reason, the use is in doubt
	return dns.WithPort(ips, port)
}

// Answers reports whether kubelet would reach its cluster by this dialer: whether
// one of its server's addresses shows a certificate of its CA, for the name that
// it asks for. No credentials are sent.
func (u Use) Answers(ctx context.Context, dialer *net.Dialer) bool {
	return answers(ctx, dialer, u.endpoint, u.addresses...)
}

func answers(ctx context.Context, dialer *net.Dialer, server model.DaemonServer, addresses ...netip.AddrPort) bool {
	config := &tls.Config{RootCAs: x509.NewCertPool(), ServerName: server.Name, MinVersion: tls.VersionTLS12}
	config.RootCAs.AppendCertsFromPEM([]byte(server.CA)) // without one, nothing is verified

	// Twice, as a balancer may pick a server that is gone.
	return slices.ContainsFunc(slices.Repeat(addresses, 2), func(address netip.AddrPort) bool {
		ctx, cancel := context.WithTimeout(ctx, handshakeTimeout)
		defer cancel()
		conn, err := (&tls.Dialer{NetDialer: dialer, Config: config}).DialContext(ctx, "tcp", address.String())
		if err == nil {
			conn.Close()
		}
		return err == nil
	})
}

// ServerAnswers is Answers for the server in the most likely kubeconfig.
func (k Kubelet) ServerAnswers(ctx context.Context, dialer *net.Dialer) bool {
	server := k.Endpoint()
	return answers(ctx, dialer, server, resolve(ctx, server.Host, server.Port)...)
}

// WhereClusterAnswers returns the addresses that pass Answers. It tries all at once, as some may be silent.
func (k Kubelet) WhereClusterAnswers(ctx context.Context, dialer *net.Dialer, addresses []netip.AddrPort) []netip.AddrPort {
	answering := parallel.Map(addresses, func(address netip.AddrPort) bool { return k.clusterAnswersAt(ctx, dialer, address) })
	return slices.DeleteFunc(slices.Clone(addresses), func(address netip.AddrPort) bool { return !answering[address] })
}

// If kubelet does not dial the address, clusterAnswersAt asks for a name that every apiserver has.
func (k Kubelet) clusterAnswersAt(ctx context.Context, dialer *net.Dialer, address netip.AddrPort) bool {
	if uses := k.Dials(ctx, []netip.AddrPort{address}); len(uses) > 0 {
		return uses[0].Answers(ctx, dialer)
	}
	i := slices.IndexFunc(k.Kubeconfigs, func(c Kubeconfig) bool { return c.Cluster.Server != "" })
	return i >= 0 && answers(ctx, dialer, model.DaemonServer{Name: "kubernetes", CA: k.Kubeconfigs[i].endpoint.CA}, address)
}
