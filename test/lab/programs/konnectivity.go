package programs

import (
	"os"
	"path/filepath"
)

// KonnectivityAgent builds the agent, at the version that test/konnectivity names.
func KonnectivityAgent() (string, error) { return buildKonnectivity("agent") }

// KonnectivityServer builds its server.
func KonnectivityServer() (string, error) { return buildKonnectivity("server") }

func buildKonnectivity(command string) (string, error) {
	checkout, err := Checkout()
	if err != nil {
		return "", err
	}
	tools := filepath.Join(checkout, "test", "konnectivity")
	versions, err := os.ReadFile(filepath.Join(tools, "go.mod"))
	if err != nil {
		return "", err
	}
	name := "konnectivity-" + command
	return once(name+"-"+digest(versions), func(dir string) (string, error) {
		binary := filepath.Join(dir, name)
		if exists(binary) {
			return binary, nil
		}
		cmd := Go("build", tools, "-ldflags=-s -w", "-o", binary+".partial",
			"sigs.k8s.io/apiserver-network-proxy/cmd/"+command)
		if err := run("building "+name, cmd); err != nil {
			return "", err
		}
		return binary, os.Rename(binary+".partial", binary)
	})
}
