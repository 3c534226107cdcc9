package kubeadm_test

import (
	"testing"

	"github.com/apivip/apivip/test/lab/programs"
	"github.com/apivip/apivip/test/vm/checks"
)

func TestCluster(t *testing.T) { checks.RunKubeadm(t) }

func TestCilium(t *testing.T) {
	for name, cilium := range map[string]checks.Cilium{
		"in place of kube-proxy":         {Release: programs.Cilium, Values: "kubeProxyReplacement=true"},
		"hostNamespaceOnly":              {Release: programs.Cilium, Values: "kubeProxyReplacement=true,socketLB.hostNamespaceOnly=true", HidesServers: true},
		"1.19.7 with no socket balancer": {Release: programs.OldCilium, Values: "kubeProxyReplacement=false", KubeProxy: true, HidesServers: true},
	} {
		t.Run(name, func(t *testing.T) { checks.RunCilium(t, cilium) })
	}
}
