package programs

import (
	"encoding/json"
	"fmt"
	"os"
	"os/exec"
	"path/filepath"
)

const (
	clusterAPI    = "sigs.k8s.io/cluster-api@v1.14.2"
	clusterAPISum = "h1:o3GFNaeNFAOEEMpDPfhCK+2CjmV6gtQ8yLEcUwCg7bA="
)

// MachineCRD fetches Cluster API's definition of a Machine, with its Go module.
func MachineCRD() (string, error) {
	return once("cluster-api", func(string) (string, error) {
		defer announce("fetching " + clusterAPI)()
		cmd := exec.Command("go", "mod", "download", "-json", clusterAPI)
		cmd.Dir = os.TempDir() // outside the checkout, whose go.sum it would add to
		output, err := cmd.Output()
		if err != nil {
			return "", fmt.Errorf("%v: %w\n%s", cmd, err, output)
		}
		var fetched struct{ Dir, Sum string }
		if err := json.Unmarshal(output, &fetched); err != nil {
			return "", fmt.Errorf("%v: %w", cmd, err)
		}
		if fetched.Sum != clusterAPISum {
			return "", fmt.Errorf("%s has the checksum %s, not %s", clusterAPI, fetched.Sum, clusterAPISum)
		}
		return filepath.Join(fetched.Dir, "core/config/crd/bases/cluster.x-k8s.io_machines.yaml"), nil
	})
}
