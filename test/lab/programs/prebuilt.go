package programs

import (
	"path"
	"path/filepath"
)

// PrebuiltEnv names a directory from which Build takes its programs, for a lab
// on a machine that has neither Go nor the checkout.
const PrebuiltEnv = "APIVIP_LAB_PREBUILT"

// BuildTests builds the tests of a package, named by its directory in the checkout.
func (a Arch) BuildTests(pkg string) (string, error) {
	checkout, err := Checkout()
	if err != nil {
		return "", err
	}
	name := path.Base(pkg) + ".test"
	return once(name+"-"+digest([]byte(checkout+string(a))), func(dir string) (string, error) {
		latest := filepath.Join(dir, name)
		if err := run("building "+name, a.of(Go("test", checkout, "-c", "-vet=off", "-o", latest, "./"+pkg))); err != nil {
			return "", err
		}
		return keep(latest)
	})
}
