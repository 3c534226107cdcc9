package lab

import (
	"context"
	"crypto/tls"
	"errors"
	"io"
	"net"
	"net/netip"

	"github.com/vishvananda/netlink"
	"golang.org/x/sys/unix"
	corev1 "k8s.io/api/core/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/client-go/tools/clientcmd"
	"k8s.io/client-go/tools/clientcmd/api"

	"github.com/apivip/apivip/test/lab/pki"
)

// Floating is an address on the machines' network that none has by itself.
var Floating = netip.AddrPortFrom(Spare(5), APIServerPort)

// PublishEndpoint writes kube-public/cluster-info, as kubeadm does with its controlPlaneEndpoint.
func (cp *ControlPlane) PublishEndpoint(hostPort string) {
	cp.lab.t.Helper()
	kubeconfig, err := clientcmd.Write(api.Config{Clusters: map[string]*api.Cluster{
		"": {Server: "https://" + hostPort, CertificateAuthorityData: pki.Bundle(cp.cas...)},
	}})
	cp.lab.check(err, "encode cluster-info")
	create(cp, cp.Admin().CoreV1().ConfigMaps(metav1.NamespacePublic),
		&corev1.ConfigMap{ObjectMeta: metav1.ObjectMeta{Name: "cluster-info"}, Data: map[string]string{"kubeconfig": string(kubeconfig)}})
}

// Float stands in for kube-vip or keepalived: it moves Floating to a machine, and has the others forget where it was.
func (l *Lab) Float(to *Machine) {
	l.t.Helper()
	l.mu.Lock()
	defer l.mu.Unlock()
	address := &netlink.Addr{IPNet: ipNet(netip.PrefixFrom(Floating.Addr(), Floating.Addr().BitLen())), Flags: unix.IFA_F_NODAD}
	for _, m := range l.machines {
		if m == nil || m.ns == nil { // it is gone, or a guest
			continue
		}
		if err := m.ns.run(func() error {
			uplink, err := netlink.LinkByName(uplinkName)
			if err != nil {
				return err
			}
			// There may be neither.
			_ = netlink.NeighDel(&netlink.Neigh{LinkIndex: uplink.Attrs().Index, IP: address.IP})
			if _ = netlink.AddrDel(uplink, address); m == to {
				return netlink.AddrAdd(uplink, address)
			}
			return nil
		}); err != nil {
			l.t.Fatalf("move the floating address to %s: %v", to, err)
		}
	}
}

// StartGateway stands in for a gateway that ends TLS, with a certificate from the cluster's
// own CA. It answers no request.
func (cp *ControlPlane) StartGateway(on *Machine, listen netip.AddrPort) {
	cp.lab.t.Helper()
	pair := cp.cas[0].Issue(pki.Subject{Name: "gateway", Addrs: []netip.Addr{listen.Addr()}})
	certificate, pairErr := tls.X509KeyPair(pair.CertPEM(), pair.KeyPEM())
	var (
		listener net.Listener
		err      error
	)
	on.Do(func() { listener, err = new(net.ListenConfig).Listen(context.Background(), "tcp", listen.String()) })
	cp.lab.check(errors.Join(pairErr, err), "start a gateway on %s", on)
	cp.lab.t.Cleanup(func() { listener.Close() })
	go func() {
		for conn, err := listener.Accept(); err == nil; conn, err = listener.Accept() {
			go func() {
				defer conn.Close()
				_, _ = io.Copy(io.Discard, tls.Server(conn, &tls.Config{Certificates: []tls.Certificate{certificate}, MinVersion: tls.VersionTLS12})) // until the client goes
			}()
		}
	}()
}
