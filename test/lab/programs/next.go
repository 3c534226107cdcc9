package programs

import (
	"bytes"
	"encoding/binary"
	"encoding/json"
	"errors"
	"fmt"
	"math"
	"os"
	"path/filepath"

	"github.com/cilium/ebpf/asm"

	"github.com/apivip/apivip/maps"
)

// rename is what the next release does to the map of VIPs.
var rename = [2]string{"apivip_vips_v2", "apivip_vips_v3"}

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

// WithPacketsRefused copies a release's binary into dir, and spoils its TC programs so
// that any verifier refuses them: they call a helper that does not exist.
func WithPacketsRefused(release, dir string) (string, error) {
	checkout, err := Checkout()
	if err != nil {
		return "", err
	}
	object, objectErr := os.ReadFile(filepath.Join(checkout, "bpf/packet_bpfel.o"))
	content, err := os.ReadFile(release)
	if err = errors.Join(err, objectErr); err != nil {
		return "", err
	}
	call := func(helper asm.BuiltinFunc) []byte {
		return binary.LittleEndian.AppendUint32([]byte{byte(helper.Call().OpCode), 0, 0, 0}, uint32(helper))
	}
	for _, embedded := range [][]byte{object, bytes.ReplaceAll(object, []byte(rename[0]), []byte(rename[1]))} {
		if at := bytes.Index(content, embedded); at >= 0 {
			copy(content[at:], bytes.ReplaceAll(embedded, call(asm.FnSkbLoadBytes), call(math.MaxInt16)))
			spoiled := filepath.Join(dir, "apivip")
			return spoiled, os.WriteFile(spoiled, content, 0o700) //nolint:gosec // it is a program
		}
	}
	return "", fmt.Errorf("%s does not hold the packet path's object", release)
}
