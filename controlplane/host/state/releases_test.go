package state

import (
	"net/netip"
	"testing"

	"github.com/apivip/apivip/controlplane/model"
)

// Release 0.2.0 wrote the sample, which has the fields that it added to format 1.
func TestTheStateOf020StaysReadable(t *testing.T) {
	open(t, "testdata/v1-0.2.0", model.Memory{
		Service: []netip.AddrPort{at("10.96.0.1:443")},
		Steered: true,
		Nodes:   120,
		Backends: []model.Remembered{
			{Address: at("192.0.2.11:6443"), Node: "cp-1", Discovered: true, Listed: true},
			{Address: at("192.0.2.12:6443"), Node: "cp-2", Discovered: true, Listed: true},
		},
		VIPs: []model.KnownVIP{
			{Address: at("10.96.0.1:443"), Works: true},
			{Address: at("127.0.0.1:7445"), Needed: true},
			{Address: at("192.0.2.101:8443"), Held: true},
		},
		KubeletCgroup: "system.slice",
		Endpoints:     []model.KnownEndpoint{{Address: at("192.0.2.100:6443"), Shows: model.ShowsServer, Adopted: true}},
		Answers:       []model.Answer{{Host: "api.test", Address: netip.MustParseAddr("192.0.2.101")}},
	})
}

func TestKubeletsClusterIsKept(t *testing.T) {
	memory := later
	memory.Cluster = model.KubeletCluster{Kubeconfig: "/etc/kubernetes/kubelet.conf", Server: "api.test:6443", Keys: []string{"sha256:01", "sha256:02"}}
	open(t, saved(t, memory), memory)
}

// No release's sample has these keys. A round trip would not notice that one was renamed.
func TestTheKeysThatNoSampleHas(t *testing.T) {
	dir := t.TempDir()
	write(t, dir, currentFile, `{"version": 1, "backends": [{"address": "192.0.2.11:6443", "outsider": true}],
		"kubelet": {"kubeconfig": "/kubelet.conf", "server": "api.test:6443", "caKeys": ["sha256:01"]}}`)
	open(t, dir, model.Memory{
		Backends: []model.Remembered{{Address: at("192.0.2.11:6443"), Outsider: true}},
		Cluster:  model.KubeletCluster{Kubeconfig: "/kubelet.conf", Server: "api.test:6443", Keys: []string{"sha256:01"}},
	})
}
