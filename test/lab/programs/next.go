package programs

import (
	"bytes"
	"encoding/json"
	"fmt"
	"os"
	"path/filepath"

	"github.com/apivip/apivip/maps"
)

// NextRelease builds apivip as it would be after a change to the map of VIPs:
// with the next layout, and that map under a new name.
func NextRelease() (string, error) {
	checkout, err := Checkout()
	if err != nil {
		return "", err
	}
	return once("next-"+digest([]byte(checkout)), func(dir string) (string, error) {
		overlay, err := writeNextLayout(checkout, dir)
		if err != nil {
			return "", err
		}
		latest := filepath.Join(dir, "apivip")
		if err := run("building the next release", Go("build", checkout, "-overlay", overlay, "-o", latest, "./cmd/apivip")); err != nil {
			return "", err
		}
		return keep(latest)
	})
}

// writeNextLayout puts the files that differ in dir, and returns the overlay that names them.
func writeNextLayout(checkout, dir string) (overlay string, err error) {
	rename := [2]string{"apivip_vips", "apivip_vip2"}
	replace := map[string]string{}
	for file, edit := range map[string][2]string{
		"maps/maps.go":        {fmt.Sprint("Layout = ", maps.Layout), fmt.Sprint("Layout = ", maps.Layout+1)},
		"bpf/apivip_bpfel.go": rename,
		"bpf/apivip_bpfel.o":  rename,
		"bpf/packet_bpfel.go": rename,
		"bpf/packet_bpfel.o":  rename,
	} {
		path := filepath.Join(checkout, file)
		content, err := os.ReadFile(path)
		if err != nil {
			return "", err
		}
		if !bytes.Contains(content, []byte(edit[0])) {
			return "", fmt.Errorf("%s lacks %q", file, edit[0])
		}
		replace[path] = filepath.Join(dir, filepath.Base(file))
		if err := os.WriteFile(replace[path], bytes.ReplaceAll(content, []byte(edit[0]), []byte(edit[1])), 0o600); err != nil {
			return "", err
		}
	}
	content, err := json.Marshal(map[string]map[string]string{"Replace": replace})
	if err != nil {
		return "", err
	}
	overlay = filepath.Join(dir, "overlay.json")
	return overlay, os.WriteFile(overlay, content, 0o600)
}
