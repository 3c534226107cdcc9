package programs

import (
	"cmp"
	"fmt"
	"os"
	"os/exec"
	"path/filepath"
	"strings"
)

// A Tool is a module in test/tools, which names the version of programs that the lab builds
// from source. Each has its own, so that their dependencies stay out of apivip's and each other's.
type Tool string

// The tools that tests name.
const (
	Cilium     Tool = "cilium"
	OldCilium  Tool = "cilium-1.19"
	ClusterAPI Tool = "capi"
)

// etcdTool goes by $APIVIP_LAB_ETCD.
func etcdTool() Tool {
	return Tool(strings.TrimSuffix("etcd-"+os.Getenv("APIVIP_LAB_ETCD"), "-"))
}

// Etcd builds the etcd server.
func Etcd() (string, error) { return etcdTool().Build("etcd", "go.etcd.io/etcd/server/v3") }

// Etcdutl builds the program that restores etcd's snapshots.
func Etcdutl() (string, error) { return etcdTool().Build("etcdutl", "go.etcd.io/etcd/etcdutl/v3") }

// KonnectivityAgent builds the agent.
func KonnectivityAgent() (string, error) {
	return Tool("konnectivity").Build("konnectivity-agent", "sigs.k8s.io/apiserver-network-proxy/cmd/agent")
}

// KonnectivityServer builds its server.
func KonnectivityServer() (string, error) {
	return Tool("konnectivity").Build("konnectivity-server", "sigs.k8s.io/apiserver-network-proxy/cmd/server")
}

func (t Tool) dir() (string, error) {
	checkout, err := Checkout()
	return filepath.Join(checkout, "test/tools", string(t)), err
}

// Build builds one of its packages, under a name.
func (t Tool) Build(name, pkg string, flags ...string) (string, error) {
	module, err := t.dir()
	if err != nil {
		return "", err
	}
	versions, err := os.ReadFile(filepath.Join(module, "go.mod"))
	if err != nil {
		return "", err
	}
	return once(name+"-"+digest(versions), func(dir string) (string, error) {
		binary := filepath.Join(dir, name)
		if exists(binary) {
			return binary, nil
		}
		cmd := Go("build", module, append(flags, "-ldflags=-s -w", "-o", binary+".partial", pkg)...)
		if err := run("building "+name+", which takes a few minutes the first time", cmd); err != nil {
			return "", err
		}
		return binary, os.Rename(binary+".partial", binary)
	})
}

// Source fetches a module that it requires, and returns the directory.
func (t Tool) Source(required string) (string, error) {
	module, err := t.dir()
	if err != nil {
		return "", err
	}
	fetched := run("fetching "+required, exec.Command("go", "mod", "download", "-C", module, required))
	dir, err := exec.Command("go", "list", "-C", module, "-m", "-f", "{{.Dir}}", required).Output()
	if err = cmp.Or(fetched, err); err != nil {
		return "", fmt.Errorf("find the source of %s: %w", required, err)
	}
	return strings.TrimSpace(string(dir)), nil
}
