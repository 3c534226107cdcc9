package lab

import (
	"context"
	"fmt"
	"io"
	"net/http"
	"net/netip"
	"slices"
	"strings"
	"time"

	"k8s.io/client-go/kubernetes"
	"k8s.io/client-go/rest"

	"github.com/apivip/apivip/test/lab/pki"
	"github.com/apivip/apivip/test/lab/programs"
)

// The ports of a server, which are kubeadm's.
const (
	APIServerPort  = 6443
	EtcdClientPort = 2379
	EtcdPeerPort   = 2380
	EtcdHealthPort = 2381 // plain HTTP, on loopback
)

// Server is a control-plane machine. Its two daemons fail separately.
type Server struct {
	*Machine
	APIServer *Daemon
	Etcd      *Daemon
	// EtcdLacksLoopback leaves the loopback addresses out of etcd's certificate, from its next start.
	EtcdLacksLoopback bool
	// APIServerFlags follow the control plane's, from the apiserver's next start.
	APIServerFlags []string

	cp               *ControlPlane
	member           bool // whether etcd counts it in
	joined           bool // whether it joined a running etcd, and did not found one
	etcdData         string
	withdrawn        bool
	forcesNewCluster bool

	certifiedUntil time.Time
}

func (cp *ControlPlane) newServer(m *Machine) *Server {
	cp.lab.t.Helper()
	s := &Server{Machine: m, cp: cp, etcdData: m.path(cp.lab.unique("etcd"))}
	s.APIServer, s.Etcd = &Daemon{start: s.startAPIServer}, &Daemon{start: s.startEtcd}
	s.writeServingCertificate()
	s.writeClientCAs()
	cp.unlist(m) // it may be joining for the second time
	cp.mu.Lock()
	defer cp.mu.Unlock()
	cp.Servers = append(cp.Servers, s)
	return s
}

func (s *Server) startAPIServer() *Process {
	s.lab.t.Helper()
	cp := s.cp
	etcd := []string{"https://" + s.loopback(EtcdClientPort)}
	if cp.options.ExternalEtcd {
		etcd = nil
		for _, member := range cp.members() {
			etcd = append(etcd, member.url(EtcdClientPort))
		}
	}
	var services []string
	for _, family := range cp.options.Families {
		services = append(services, serviceNet[family].String())
	}
	etcdClient := s.writeFile("etcd-client.pem", cp.etcdCA.Issue(pki.Subject{Name: "kube-apiserver-etcd-client"}).PEM())
	kubeletClient := s.writeFile("kubelet-client.pem", cp.cas[0].Issue(pki.Subject{Name: "kube-apiserver-kubelet-client", Groups: []string{"system:masters"}}).PEM())

	cmd := s.Command(s.lab.program(programs.Kubernetes("kube-apiserver")), slices.Concat([]string{
		"--advertise-address=" + s.Advertised().Addr().String(),
		fmt.Sprint("--secure-port=", APIServerPort),
		"--service-cluster-ip-range=" + strings.Join(services, ","),
		"--tls-cert-file=" + s.path(servingFile),
		"--tls-private-key-file=" + s.path(servingFile),
		"--client-ca-file=" + s.path(clientCAsFile),
		"--authorization-mode=Node,RBAC",
		"--enable-bootstrap-token-auth",
		"--enable-admission-plugins=NodeRestriction",
		"--allow-privileged",
		"--kubelet-preferred-address-types=InternalIP",
		"--kubelet-client-certificate=" + kubeletClient,
		"--kubelet-client-key=" + kubeletClient,
		"--service-account-issuer=https://kubernetes.default.svc.cluster.local",
		"--service-account-key-file=" + cp.serviceAccountKey,
		"--service-account-signing-key-file=" + cp.serviceAccountKey,
		"--etcd-servers=" + strings.Join(etcd, ","),
		"--etcd-cafile=" + cp.EtcdPKI + "/ca.crt",
		"--etcd-certfile=" + etcdClient,
		"--etcd-keyfile=" + etcdClient,
	}, cp.options.APIServerFlags, s.APIServerFlags)...)
	cmd.Env = append(cmd.Env, "GOGC=400") // which takes a third off its boot
	return s.StartCommand(cmd)
}

// RestartAPIServer kills the apiserver if it runs, and starts it with these APIServerFlags. It does not wait for it.
func (s *Server) RestartAPIServer(flags ...string) {
	s.lab.t.Helper()
	if s.APIServer.Running() {
		s.APIServer.Kill()
	}
	s.APIServerFlags = flags
	s.APIServer.Start()
}

func (s *Server) register() {
	s.lab.t.Helper()
	s.cp.RegisterNode(s.Machine, map[string]string{"node-role.kubernetes.io/control-plane": ""})
}

// Backend returns the address that the apiserver advertises.
func (s *Server) Backend() netip.AddrPort { return s.AddrPort(s.cp.family(), APIServerPort) }

// loopback is in the cluster's family, as with kubeadm.
func (s *Server) loopback(port uint16) string {
	if s.cp.family() == IPv6 {
		return netip.AddrPortFrom(netip.IPv6Loopback(), port).String()
	}
	return fmt.Sprint("127.0.0.1:", port)
}

func (s *Server) url(port uint16) string {
	return "https://" + s.AddrPort(s.cp.family(), port).String()
}

// Admin returns an all-powerful client of this apiserver. It dials from the
// bridge, so it is on no side of a partition, and keeps no connection open.
func (s *Server) Admin() kubernetes.Interface {
	client, err := kubernetes.NewForConfigAndClient(&rest.Config{Host: s.url(APIServerPort), QPS: -1}, s.httpClient(s.cp.admin))
	s.lab.check(err, "make a client for %s", s)
	return client
}

// KeptAdmin is Admin for many requests: it keeps its connections until the lab ends.
func (s *Server) KeptAdmin() kubernetes.Interface {
	kept := s.httpClient(s.cp.admin)
	transport := kept.Transport.(*http.Transport)
	transport.DisableKeepAlives, transport.MaxIdleConnsPerHost = false, 64
	s.lab.t.Cleanup(transport.CloseIdleConnections)
	client, err := kubernetes.NewForConfigAndClient(&rest.Config{Host: s.url(APIServerPort), QPS: -1}, kept)
	s.lab.check(err, "make a client for %s", s)
	return client
}

func (s *Server) httpClient(identity pki.Pair, authorities ...pki.Pair) *http.Client {
	if len(authorities) == 0 {
		s.cp.mu.Lock()
		defer s.cp.mu.Unlock()
		authorities = s.cp.cas
	}
	return &http.Client{Transport: &http.Transport{
		DialContext:           s.lab.bridge.dial,
		TLSClientConfig:       identity.ClientTLS(authorities...),
		DisableKeepAlives:     true,
		ResponseHeaderTimeout: 15 * time.Second,
	}}
}

// Ready returns why the apiserver fails /readyz, or nil.
func (s *Server) Ready() error {
	_, err := get(s.httpClient(s.cp.admin), s.url(APIServerPort)+"/readyz", http.StatusOK)
	return err
}

// WaitReady waits until the apiserver passes /readyz, and returns when it did.
func (s *Server) WaitReady() time.Time {
	s.lab.t.Helper()
	s.APIServer.WaitUntil("ready", s.Ready)
	return s.lab.Notef("%s: ready", s.APIServer)
}

// get returns the body of an answer, which must have that status.
func get(client *http.Client, url string, status int) ([]byte, error) {
	ctx, cancel := context.WithTimeout(context.Background(), 5*time.Second)
	defer cancel()
	request, err := http.NewRequestWithContext(ctx, http.MethodGet, url, nil)
	if err != nil {
		return nil, err
	}
	response, err := client.Do(request)
	if err != nil {
		return nil, err
	}
	defer response.Body.Close()
	body, err := io.ReadAll(response.Body)
	if err == nil && response.StatusCode != status {
		return nil, fmt.Errorf("%s answers %s: %s", url, response.Status, body)
	}
	return body, err
}
