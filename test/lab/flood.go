package lab

import (
	"context"
	"fmt"
	"io"
	"net/http"
	"strings"
	"sync"
	"time"

	corev1 "k8s.io/api/core/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
)

const (
	ballastNamespace = "ballast"
	longestFlood     = 3 * time.Minute
)

// StoreBallast makes ConfigMaps that are expensive to list: 10,000 keys in all.
func (cp *ControlPlane) StoreBallast() {
	cp.lab.t.Helper()
	admin := cp.Admin()
	create(cp, admin.CoreV1().Namespaces(), &corev1.Namespace{ObjectMeta: metav1.ObjectMeta{Name: ballastNamespace}})
	data := map[string]string{}
	for i := range 500 {
		data[fmt.Sprint("key-", i)] = strings.Repeat("x", 40)
	}
	for i := range 20 {
		create(cp, admin.CoreV1().ConfigMaps(ballastNamespace), &corev1.ConfigMap{ObjectMeta: metav1.ObjectMeta{Name: fmt.Sprint("ballast-", i)}, Data: data})
	}
}

// Flood keeps that many LISTs of the ballast in flight on the apiserver, as an administrator,
// whom nothing throttles. It goes on until stop is called, and for three minutes at most.
func (s *Server) Flood(lists int) (stop func()) {
	ctx, cancel := context.WithTimeout(context.Background(), longestFlood)
	client := s.httpClient(s.cp.admin)
	transport := client.Transport.(*http.Transport)
	transport.DisableKeepAlives, transport.ForceAttemptHTTP2, transport.DisableCompression, transport.ResponseHeaderTimeout = false, true, true, 0
	var running sync.WaitGroup
	for range lists {
		running.Go(func() {
			for pace := time.Tick(100 * time.Millisecond); ctx.Err() == nil; <-pace {
				request, _ := http.NewRequestWithContext(ctx, http.MethodGet, s.url(APIServerPort)+"/api/v1/namespaces/"+ballastNamespace+"/configmaps", nil)
				request.Header.Set("Accept", "application/yaml") // which takes the most work
				if response, err := client.Do(request); err == nil {
					_, _ = io.Copy(io.Discard, response.Body)
					response.Body.Close()
				}
			}
		})
	}
	s.lab.Notef("%s: flooded with %d LISTs at a time", s, lists)
	stop = func() {
		cancel()
		running.Wait()
		transport.CloseIdleConnections()
	}
	s.lab.t.Cleanup(stop)
	return stop
}
