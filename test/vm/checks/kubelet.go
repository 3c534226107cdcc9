package checks

import (
	"errors"
	"fmt"
	"net/netip"
	"slices"
	"strings"
	"time"

	corev1 "k8s.io/api/core/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/client-go/tools/clientcmd"
)

const kubeletKubeconfig = "/etc/kubernetes/kubelet.conf"

// moveKubeletToVIP does as the manual says.
func (r *suite) moveKubeletToVIP() {
	r.t.Helper()
	r.await("the agent to prepare the boot unit", func() error {
		_, err := r.Run("test -e /opt/apivip/" + restoreUnit)
		return err
	})
	r.sh(hostBinary + " kubeconfig " + kubeletKubeconfig + " && systemctl is-enabled " + restoreUnit + " && systemctl restart kubelet")
	r.awaitRenewal("kubelet to renew its Lease through the VIP")
}

// pointKubelet restarts kubelet with another server, and waits until it works.
func (r *suite) pointKubelet(server netip.AddrPort) {
	r.t.Helper()
	config, err := clientcmd.Load([]byte(r.sh("cat " + kubeletKubeconfig)))
	r.must(err)
	for _, cluster := range config.Clusters {
		cluster.Server, cluster.TLSServerName = "https://"+server.String(), ""
		cluster.Extensions = nil // or a later --revert would go back to the server before this one
	}
	text, err := clientcmd.Write(*config)
	r.must(err)
	r.sh(fmt.Sprintf("cat >%s <<'END'\n%s\nEND\nsync %[1]s; systemctl restart kubelet", kubeletKubeconfig, text))
	r.awaitRenewal(fmt.Sprint("kubelet to renew its Lease through ", server))
}

// renewed returns when kubelet last renewed its Lease, by its own clock.
func (r *suite) renewed() (time.Time, error) {
	lease, err := r.API().CoordinationV1().Leases(corev1.NamespaceNodeLease).Get(r.t.Context(), r.nodeName(), metav1.GetOptions{})
	if err != nil {
		return time.Time{}, err
	}
	return lease.Spec.RenewTime.Time, nil
}

func (r *suite) awaitRenewal(what string) {
	r.t.Helper()
	var before time.Time
	r.await("kubelet to have a Lease", func() (err error) { // a new one takes up to 10 s over it
		before, err = r.renewed()
		return err
	})
	r.await(what, func() error {
		latest, err := r.renewed()
		if err == nil && latest.Equal(before) {
			return errors.New("the Lease has not changed")
		}
		return err
	})
}

// peersOf returns where a program has connections to the apiserver's port. Unlike
// getpeername, ss tells where the packets go.
func (r *suite) peersOf(program string) (peers []netip.AddrPort) {
	r.t.Helper()
	for line := range strings.Lines(r.sh(fmt.Sprint("ss --no-header --numeric --processes --tcp state established dport = :", r.first.Address.Port()))) {
		if strings.Contains(line, `"`+program+`"`) {
			peer, err := netip.ParseAddrPort(strings.Fields(line)[3])
			r.must(err)
			peers = append(peers, peer)
		}
	}
	return peers
}

func (r *suite) kubeletsServers() []Server {
	r.t.Helper()
	peers := r.peersOf("kubelet")
	return slices.DeleteFunc(slices.Clone(r.Servers()), func(s Server) bool { return !slices.Contains(peers, s.Address) })
}
