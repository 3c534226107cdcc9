package programs

import (
	"os"
	"path/filepath"
)

// Etcd builds the etcd server, at the version that test/tools names.
func Etcd() (string, error) { return buildTool("tools", "etcd", "go.etcd.io/etcd/server/v3") }

// Etcdutl builds the program that restores etcd's snapshots.
func Etcdutl() (string, error) { return buildTool("tools", "etcdutl", "go.etcd.io/etcd/etcdutl/v3") }

// buildTool builds a package that a module under test/ names.
func buildTool(module, name, pkg string) (string, error) {
	checkout, err := Checkout()
	if err != nil {
		return "", err
	}
	tools := filepath.Join(checkout, "test", module)
	versions, err := os.ReadFile(filepath.Join(tools, "go.mod"))
	if err != nil {
		return "", err
	}
	return once(name+"-"+digest(versions), func(dir string) (string, error) {
		binary := filepath.Join(dir, name)
		if exists(binary) {
			return binary, nil
		}
		cmd := Go("build", tools, "-ldflags=-s -w", "-o", binary+".partial", pkg)
		if err := run("building "+name+", which takes a few minutes the first time", cmd); err != nil {
			return "", err
		}
		return binary, os.Rename(binary+".partial", binary)
	})
}

// KonnectivityAgent builds the agent, at the version that test/konnectivity names.
func KonnectivityAgent() (string, error) {
	return buildTool("konnectivity", "konnectivity-agent", "sigs.k8s.io/apiserver-network-proxy/cmd/agent")
}

// KonnectivityServer builds its server.
func KonnectivityServer() (string, error) {
	return buildTool("konnectivity", "konnectivity-server", "sigs.k8s.io/apiserver-network-proxy/cmd/server")
}
