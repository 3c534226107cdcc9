package kubeconfig

import (
	"encoding/json"
	"errors"
	"fmt"
	"maps"
	"slices"

	"k8s.io/apimachinery/pkg/api/equality"
	"k8s.io/apimachinery/pkg/runtime"
	"k8s.io/client-go/tools/clientcmd/api"

	"github.com/apivip/apivip/controlplane/cluster/client"
)

// The record is an extension of its cluster, which `kubectl config` keeps.
const (
	recordName    = "apivip.io/revert"
	recordVersion = 1
)

// record is what Revert needs. None of its keys ends in "server", because scripts grep and sed for that word.
type record struct {
	Version int    `json:"version"`
	VIP     string `json:"vip"` // the server that was written
	URL     string `json:"formerURL"`
	TLSName string `json:"formerTLSName,omitempty"`
	Proxy   string `json:"formerProxy,omitempty"`
}

// route is the part of a cluster that says how to get there.
type route struct{ server, tlsName, proxy string }

func routeOf(cluster *api.Cluster) route {
	return route{cluster.Server, cluster.TLSServerName, cluster.ProxyURL}
}

// CanRevert reports whether Revert has a former server for this cluster.
func CanRevert(cluster *api.Cluster) bool { return cluster.Extensions[recordName] != nil }

// recordOf returns nil for a cluster that has none.
func recordOf(cluster *api.Cluster) (*record, error) {
	extension, found := cluster.Extensions[recordName]
	if !found {
		return nil, nil
	}
	var r record
	if raw, ok := extension.(*runtime.Unknown); ok {
		if err := json.Unmarshal(raw.Raw, &r); err != nil && r.Version <= recordVersion {
			r = record{}
		}
	}
	switch {
	case r.Version > recordVersion:
		return nil, fmt.Errorf("its extension %s is of version %d: use the newer apivip that wrote it", recordName, r.Version)
	case r.Version != recordVersion || r.VIP == "" || r.URL == "":
		return nil, fmt.Errorf("its extension %s is damaged: delete that extension, and check that `server` is right", recordName)
	}
	return &r, nil
}

// former returns the route that a cluster had without apivip. If someone has
// set another server since, that server is kept.
func former(cluster *api.Cluster, r *record) route {
	if r == nil || cluster.Server != r.VIP && cluster.Server != r.URL {
		return routeOf(cluster)
	}
	return route{r.URL, r.TLSName, r.Proxy}
}

func (f *file) point(name, vip string) error {
	cluster := f.config.Clusters[name]
	old, err := recordOf(cluster)
	if err != nil {
		return err
	}
	// A proxy would dial the VIP from its own machine.
	to, from := route{server: vip, tlsName: client.ServerName}, former(cluster, old)
	if routeOf(cluster) == to && (old == nil || old.VIP == vip) {
		return nil
	}
	if err := f.edit(name, to, &record{recordVersion, vip, from.server, from.tlsName, from.proxy}); err != nil {
		return err
	}
	trial := *f // write nothing that cannot be undone in full
	if err := trial.edit(name, from, nil); err != nil {
		return err
	}
	if lost := lostComment(f.old, trial.content); lost != "" {
		return fmt.Errorf("the comment %.60q would be lost: move it to a line of its own, above a key", lost)
	}
	return nil
}

// revert restores every cluster, because the current context may have changed since Point.
func (f *file) revert() error {
	for _, name := range slices.Sorted(maps.Keys(f.config.Clusters)) {
		cluster := f.config.Clusters[name]
		r, err := recordOf(cluster)
		if r != nil {
			err = f.edit(name, former(cluster, r), nil)
		}
		if err != nil {
			return err
		}
	}
	// A lost comment is only a warning here, because the node may need the revert to reach its cluster.
	if lost := lostComment(f.old, plainText(f.content)); lost != "" {
		f.Warnings = append(f.Warnings, fmt.Sprintf("the comment %q could not be kept; add it again if you need it", lost))
	}
	return nil
}

// edit gives a cluster a route and a record, or none. Then it has client-go read
// the result, and fails unless that and nothing else has changed.
func (f *file) edit(name string, to route, r *record) error {
	want := f.config.DeepCopy()
	cluster := want.Clusters[name]
	content, err := f.edited(name, to, r)
	if err == nil {
		err = f.load(content)
	}
	if err == nil {
		cluster.Server, cluster.TLSServerName, cluster.ProxyURL = to.server, to.tlsName, to.proxy
		err = sameBut(name, f.config.Config, want, r)
	}
	if err != nil {
		return fmt.Errorf("the cluster %q cannot be edited in place (%w): "+
			"remove YAML anchors and duplicate keys, or rewrite the file with `kubectl config view --raw`", name, err)
	}
	return nil
}

func (f *file) edited(name string, to route, r *record) ([]byte, error) {
	doc, err := parse(f.content)
	if err != nil {
		return nil, err
	}
	cluster, err := doc.cluster(name)
	if err != nil {
		return nil, err
	}
	if err := cluster.setRecord(r); err != nil {
		return nil, err
	}
	from := routeOf(f.config.Clusters[name])
	cluster.set("server", to.server)
	switch to.tlsName {
	case from.tlsName:
	case "":
		cluster.remove("tls-server-name")
	default:
		cluster.set("tls-server-name", to.tlsName)
	}
	if to.proxy != from.proxy {
		cluster.set("proxy-url", to.proxy) // an empty value means no proxy, and keeps the key's position
	}
	return doc.encode()
}

// sameBut fails unless two configs are the same but for one cluster's record, which got must have as r.
func sameBut(name string, got, want *api.Config, r *record) error {
	got = got.DeepCopy()
	var written *record
	if cluster := got.Clusters[name]; cluster != nil {
		written, _ = recordOf(cluster) // a damaged record is nil, which fails the comparison below
		delete(cluster.Extensions, recordName)
	}
	delete(want.Clusters[name].Extensions, recordName)
	if !equality.Semantic.DeepEqual(got, want) || !equality.Semantic.DeepEqual(written, r) {
		return errors.New("the edit would change other settings too")
	}
	return nil
}
