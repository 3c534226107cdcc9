package capi_test

import (
	"crypto/tls"
	"io"
	"net"
	"net/http"

	corev1 "k8s.io/api/core/v1"
	"k8s.io/streaming/pkg/httpstream"
	"k8s.io/streaming/pkg/httpstream/spdy"

	"github.com/apivip/apivip/test/lab"
	"github.com/apivip/apivip/test/lab/pki"
)

// forwardPorts stands in for the server's kubelet, through which KubeadmControlPlane reaches etcd.
func (p *provider) forwardPorts(server *lab.Server) {
	p.t.Helper()
	pair := pki.NewCA("kubelet")
	certificate, err := tls.X509KeyPair(pair.CertPEM(), pair.KeyPEM())
	p.must("", err)
	var listener net.Listener
	server.Do(func() {
		listener, err = tls.Listen("tcp4", ":10250", &tls.Config{Certificates: []tls.Certificate{certificate}})
	})
	p.must("", err)
	p.t.Cleanup(func() { listener.Close() })

	relay := func(stream httpstream.Stream, accepted <-chan struct{}) {
		<-accepted
		defer stream.Close()
		conn, err := server.DialContext(p.t.Context(), "tcp", "127.0.0.1:"+stream.Headers().Get(corev1.PortHeader))
		if err != nil {
			return
		}
		go func() {
			defer conn.Close()
			_, _ = io.Copy(conn, stream) // until either end goes
		}()
		_, _ = io.Copy(stream, conn)
	}
	go func() {
		_ = http.Serve(listener, http.HandlerFunc(func(w http.ResponseWriter, r *http.Request) { // until the test ends
			if _, err := httpstream.Handshake(r, w, []string{"portforward.k8s.io"}); err != nil {
				return
			}
			conn := spdy.NewResponseUpgrader().UpgradeResponse(w, r, func(stream httpstream.Stream, accepted <-chan struct{}) error {
				if stream.Headers().Get(corev1.StreamType) == corev1.StreamTypeData {
					go relay(stream, accepted)
				}
				return nil
			})
			if conn != nil {
				<-conn.CloseChan()
			}
		}))
	}()
}
