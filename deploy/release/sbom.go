package main

import (
	"cmp"
	"debug/buildinfo"
	"encoding/json"
	"net/url"
	"runtime/debug"
	"slices"
	"strings"
)

// component is CycloneDX's.
type component struct {
	Type    string `json:"type"`
	Name    string `json:"name"`
	Version string `json:"version"`
	PURL    string `json:"purl"`
}

func componentOf(kind, module, version string) component {
	return component{kind, module, version, "pkg:golang/" + module + "@" + url.QueryEscape(version)}
}

// writeSBOM lists the modules that the binaries say they were linked from. The image has nothing else.
func (r *release) writeSBOM() error {
	var (
		product   component
		libraries []component
	)
	for _, architecture := range architectures {
		info, err := buildinfo.ReadFile(r.path(binaryFor(architecture)))
		if err != nil {
			return err
		}
		product = componentOf("application", info.Main.Path, "v"+r.image.Tag)
		for _, module := range append(info.Deps, &debug.Module{Path: "stdlib", Version: strings.TrimPrefix(info.GoVersion, "go")}) {
			module = cmp.Or(module.Replace, module)
			libraries = append(libraries, componentOf("library", module.Path, module.Version))
		}
	}
	slices.SortFunc(libraries, func(a, b component) int { return cmp.Compare(a.PURL, b.PURL) })
	text, err := json.MarshalIndent(map[string]any{
		"bomFormat": "CycloneDX", "specVersion": "1.5", "version": 1,
		"metadata":   map[string]any{"component": product},
		"components": slices.Compact(libraries),
	}, "", "  ")
	if err != nil {
		return err
	}
	return r.save("apivip.cdx.json", append(text, '\n'))
}
