// Schema prints the chart's values.schema.json: values.yaml here, and under "config" what
// the agent's own readers take.
package main

import (
	_ "embed"
	"encoding/json"
	"log"
	"os"

	"sigs.k8s.io/yaml"

	"github.com/apivip/apivip/controlplane/host/config"
)

//go:embed values.yaml
var values []byte

func main() {
	var schema map[string]any
	if err := yaml.Unmarshal(values, &schema); err != nil {
		log.Fatal(err)
	}
	schema["properties"].(map[string]any)["config"] = config.Describe()
	out := json.NewEncoder(os.Stdout)
	out.SetIndent("", "  ")
	if err := out.Encode(schema); err != nil {
		log.Fatal(err)
	}
}
