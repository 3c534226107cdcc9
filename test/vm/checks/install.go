package checks

import (
	"encoding/json"
	"fmt"
	"net/netip"
	"slices"
	"strings"

	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"

	"github.com/apivip/apivip/controlplane/api/status"
	"github.com/apivip/apivip/controlplane/model"
)

func (r *suite) install() {
	r.must(equal("the file system of /sys/fs/cgroup", r.sh("awk '$2 == \"/sys/fs/cgroup\" {print $3}' /proc/mounts | tail -n 1"), "cgroup2\n"))
	r.kubectl("apply", r.manifest("apivip.yaml"))
	r.configure(r.seeded(""))
	r.awaitPod("the agent's pod", ourPods)
	r.await("the DaemonSet", func() error {
		set, err := r.API().AppsV1().DaemonSets(namespace).Get(r.t.Context(), daemonSet, metav1.GetOptions{})
		if err != nil {
			return err
		}
		return equal("ready pods", set.Status.NumberReady, 1)
	})

	// Only its token can have told it of the servers that are no seeds.
	r.awaitInUse(r.Servers()...)
	r.awaitStatus("every server's heartbeat", func(report status.Report) error {
		for _, backend := range report.Backends {
			if !slices.Contains(backend.Sources, model.SourceHeartbeat) {
				return fmt.Errorf("%s is named only by %v", backend.Address, backend.Sources)
			}
		}
		return nil
	})
	r.wantLinks()
	r.wantReadableMap()
}

// wantLinks fails unless the programs are where attach: auto puts them: links hold
// the connect hooks of kubelet and the pods, and none that Cilium would clear.
func (r *suite) wantLinks() {
	r.t.Helper()
	type program struct {
		ID   int
		Name string
	}
	type link struct {
		Program int `json:"prog_id"`
	}
	var links []link
	r.must(json.Unmarshal([]byte(r.sh("bpftool --json link show")), &links))
	pods := strings.TrimSpace(r.sh("cd /sys/fs/cgroup; ls -d kubepods*"))
	for cgroup, linked := range map[string]map[string]bool{
		"":             {"sockops": true, "root4": false, "root6": false, "peer4": false, "peer6": false},
		"system.slice": {"connect4": true, "connect6": true},
		pods:           {"connect4": true, "connect6": true},
	} {
		var attached []program
		r.must(json.Unmarshal([]byte(r.sh("bpftool --json cgroup show /sys/fs/cgroup/"+cgroup)), &attached))
		for hook, byLink := range linked {
			i := slices.IndexFunc(attached, func(p program) bool { return p.Name == "apivip_"+hook })
			if i < 0 || slices.Contains(links, link{attached[i].ID}) != byLink {
				r.t.Fatalf("want apivip_%s on /%s (by a link: %v); it has %v, and the links are %v", hook, cgroup, byLink, attached, links)
			}
		}
	}
}

// wantReadableMap fails unless bpftool, with no help from us, shows where the
// Service address leads.
func (r *suite) wantReadableMap() {
	r.t.Helper()
	type endpoint struct {
		Addr [16]byte
		Port uint16
	}
	address := func(e endpoint) netip.AddrPort { return netip.AddrPortFrom(netip.AddrFrom16(e.Addr).Unmap(), e.Port) }
	var vips []struct {
		Key   endpoint
		Value struct{ Slots []endpoint }
	}
	r.must(json.Unmarshal([]byte(r.sh("bpftool map dump pinned "+pins+"/v*/maps/apivip_vips*")), &vips))
	service := r.service()
	var backends []netip.AddrPort
	for _, vip := range vips {
		for _, slot := range vip.Value.Slots {
			if address(vip.Key) == service && slot.Port != 0 {
				backends = append(backends, address(slot))
			}
		}
	}
	if !sameSet(backends, addresses(r.Servers())) {
		r.t.Fatalf("the map leads %s to %v", service, backends)
	}
}
