package lab

import (
	"fmt"
	"net/netip"
	"regexp"

	"github.com/prometheus/procfs"

	"github.com/apivip/apivip/test/lab/pki"
	"github.com/apivip/apivip/test/lab/programs"
)

// KonnectivityPort is where a Konnectivity server takes its agents.
const KonnectivityPort = 8132

// Konnectivity starts real servers and agents that trust each other.
type Konnectivity struct {
	lab     *Lab
	address netip.AddrPort
	caFile  string
	pemFile string
}

// NewKonnectivity makes the certificates for agents that dial an address.
func (l *Lab) NewKonnectivity(address netip.AddrPort) *Konnectivity {
	l.t.Helper()
	name := l.unique("konnectivity")
	ca := pki.NewCA(name)
	return &Konnectivity{
		lab:     l,
		address: address,
		caFile:  l.WriteFile(name+".crt", ca.CertPEM()),
		pemFile: l.WriteFile(name+".pem", ca.Issue(pki.Subject{Name: name, Addrs: []netip.Addr{address.Addr()}}).PEM()),
	}
}

// KonnectivityServer is a server on a machine of its own, whose name is its ID.
type KonnectivityServer struct {
	*Process
	Address netip.AddrPort
}

// StartServer starts one that tells its agents that there are count servers.
func (k *Konnectivity) StartServer(name string, count int) *KonnectivityServer {
	k.lab.t.Helper()
	m := k.lab.NewMachine(name)
	p := m.Start(k.lab.program(programs.KonnectivityServer()),
		"--server-id="+name, fmt.Sprint("--server-count=", count), fmt.Sprint("--agent-port=", KonnectivityPort),
		"--cluster-ca-cert="+k.caFile, "--cluster-cert="+k.pemFile, "--cluster-key="+k.pemFile,
		"--uds-name="+m.path("konnectivity.socket"), "--server-port=0")
	m.awaitPeer(p, m.AddrPort(IPv4, 8092)) // its health port, which it opens last
	return &KonnectivityServer{Process: p, Address: m.AddrPort(DefaultFamily(), KonnectivityPort)}
}

// Accepted is the kernel's count of the TCP connections to the server's machine.
func (s *KonnectivityServer) Accepted() int {
	s.host.lab.t.Helper()
	return int(*s.tcpCounters().PassiveOpens)
}

// KonnectivityAgent is an agent in a pod of its own.
type KonnectivityAgent struct{ *Process }

// StartAgent starts one on a machine. It does not wait for it.
func (k *Konnectivity) StartAgent(m *Machine, flags ...string) *KonnectivityAgent {
	k.lab.t.Helper()
	own := []string{
		"--proxy-server-host=" + k.address.Addr().String(), fmt.Sprint("--proxy-server-port=", k.address.Port()),
		"--ca-cert=" + k.caFile, "--agent-cert=" + k.pemFile, "--agent-key=" + k.pemFile,
	}
	pod := m.NewPod(k.lab.unique("konnectivity-agent"))
	return &KonnectivityAgent{pod.Start(k.lab.program(programs.KonnectivityAgent()), append(own, flags...)...)}
}

// Dials is the kernel's count of the TCP dials from the agent's pod.
func (a *KonnectivityAgent) Dials() int {
	a.host.lab.t.Helper()
	return int(*a.tcpCounters().ActiveOpens)
}

var konnectivityAnswer = regexp.MustCompile(`"Connect to server" serverID="(.+)"`)

// Answers names the server that answered each dial, in order. One that the agent
// had a connection to already is named again.
func (a *KonnectivityAgent) Answers() (servers []string) {
	a.host.lab.t.Helper()
	for _, match := range konnectivityAnswer.FindAllStringSubmatch(a.Log(), -1) {
		servers = append(servers, match[1])
	}
	return servers
}

// tcpCounters are those of the process's network namespace.
func (p *Process) tcpCounters() procfs.Tcp {
	l := p.host.lab
	l.t.Helper()
	proc, err := procfs.NewProc(p.Pid())
	l.check(err, "find %s", p)
	counters, err := proc.Snmp()
	l.check(err, "read the TCP counters of %s", p)
	return counters.Tcp
}
