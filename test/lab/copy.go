package lab

import (
	"context"
	"crypto/tls"
	"errors"
	"fmt"
	"io"
	"log"
	"net"
	"net/http"
	"net/netip"
	"slices"
	"sync"
	"sync/atomic"
	"time"

	"go.etcd.io/etcd/api/v3/mvccpb"
	clientv3 "go.etcd.io/etcd/client/v3"

	"github.com/apivip/apivip/test/lab/pki"
)

// StartCopy restores a snapshot on a new machine with the same keys, as in a drill. The
// original runs on. Its Nodes are in the copy, beside the copy's own.
func (cp *ControlPlane) StartCopy(snapshot string, on *Machine) *ControlPlane {
	cp.lab.t.Helper()
	c := &ControlPlane{
		CAFile: cp.CAFile, EtcdPKI: cp.EtcdPKI, lab: cp.lab, dir: cp.lab.unique("copy"), options: ControlPlaneOptions{Families: cp.options.Families, SANs: cp.options.SANs},
		labCA: cp.labCA, admin: cp.admin, etcdCA: cp.etcdCA, tokenSigner: cp.tokenSigner, serviceAccountKey: cp.serviceAccountKey, cas: cp.cas,
	}
	c.startChurn = sync.OnceFunc(c.churn)
	s := c.newServer(on)
	c.Restore(snapshot)
	s.register()
	return c
}

// StartImpostor listens on the apiserver's port of a machine, with a certificate such as k3s issues to
// any kubelet: from the cluster's CA, for the name, localhost and the Service's address.
// It answers 200 to everything, and counts the requests that it gets.
func (cp *ControlPlane) StartImpostor(on *Machine, name string) (requests *atomic.Int64) {
	cp.lab.t.Helper()
	pair := cp.cas[0].Issue(pki.Subject{Name: name, Names: []string{name, "localhost"}, Addrs: []netip.Addr{cp.Service().Addr(), on.Addr(cp.family())}})
	certificate, pairErr := tls.X509KeyPair(pair.CertPEM(), pair.KeyPEM())
	var (
		listener net.Listener
		err      error
	)
	on.Do(func() {
		listener, err = new(net.ListenConfig).Listen(context.Background(), "tcp", on.AddrPort(cp.family(), APIServerPort).String())
	})
	cp.lab.check(errors.Join(pairErr, err), "start an impostor on %s", on)

	requests = new(atomic.Int64)
	server := &http.Server{
		Handler:           http.HandlerFunc(func(http.ResponseWriter, *http.Request) { requests.Add(1) }),
		TLSConfig:         &tls.Config{Certificates: []tls.Certificate{certificate}, MinVersion: tls.VersionTLS12},
		ReadHeaderTimeout: time.Minute,
		ErrorLog:          log.New(io.Discard, "", 0),
	}
	cp.lab.t.Cleanup(func() { server.Close() })
	go func() { _ = server.ServeTLS(listener, "", "") }() // until the lab ends
	return requests
}

// KeepListing makes a copy's EndpointSlice list the original's servers until stop is called. After
// a restore it does so for 15 s, which a slow boot may use up. This holds their leases open.
func (cp *ControlPlane) KeepListing(original *ControlPlane) (stop func()) {
	cp.lab.t.Helper()
	var leases []*mvccpb.KeyValue
	original.callQuorum("read the apiservers' leases", nil, func(ctx context.Context, client *clientv3.Client) error {
		found, err := client.Get(ctx, "/registry/masterleases/", clientv3.WithPrefix())
		if err != nil {
			return err
		}
		if leases = found.Kvs; len(leases) != len(original.Servers) {
			return fmt.Errorf("there are %d", len(leases))
		}
		return nil
	})
	apply := func(purpose string, op func(*mvccpb.KeyValue) clientv3.Op) {
		cp.lab.t.Helper()
		for _, lease := range leases {
			cp.callQuorum(purpose, nil, func(ctx context.Context, client *clientv3.Client) error {
				_, err := client.Do(ctx, op(lease))
				return err
			})
		}
	}
	apply("hold a lease open", func(l *mvccpb.KeyValue) clientv3.Op { return clientv3.OpPut(string(l.Key), string(l.Value)) })
	cp.WaitListed(slices.Concat(original.Servers, cp.Servers)...)
	return func() {
		apply("end a lease", func(l *mvccpb.KeyValue) clientv3.Op { return clientv3.OpDelete(string(l.Key)) })
	}
}
