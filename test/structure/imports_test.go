// Package structure holds the direction of imports.
package structure

import (
	"fmt"
	"go/ast"
	"go/parser"
	"go/token"
	"io/fs"
	"maps"
	"os"
	"os/exec"
	"path/filepath"
	"slices"
	"strings"
	"testing"
)

const (
	root         = "../.."
	module       = "github.com/apivip/apivip/"
	controlplane = module + "controlplane/"
	model        = controlplane + "model"
	decide       = controlplane + "decide"
)

// mayImport has each folder of controlplane, and the others that it may import.
var mayImport = map[string][]string{
	"model":   nil,
	"decide":  {"model"},
	"host":    {"model"},
	"kernel":  {"model", "host"},
	"cluster": {"model", "host"},
	"api":     {"model", "host", "kernel"},
	"ops":     {"model", "host", "kernel", "cluster", "api"},
	"agent":   {"model", "host", "kernel", "cluster", "api", "decide"},
}

// pure is the standard packages that need do no I/O. impure has what in them
// does, or reads a clock.
var (
	pure = []string{
		"bytes", "cmp", "errors", "fmt", "iter", "maps", "math", "math/bits", "math/rand/v2",
		"net/netip", "slices", "sort", "strconv", "strings", "time",
	}
	impure = []string{
		"time.Now", "time.Since", "time.Until", "time.Sleep", "time.After", "time.AfterFunc", "time.Tick",
		"time.NewTimer", "time.NewTicker", "fmt.Print", "fmt.Printf", "fmt.Println",
	}
)

func under(path, dir string) bool { return path == dir || strings.HasPrefix(path, dir+"/") }

// folder returns that of controlplane which a package is in, or nothing.
func folder(path string) string {
	rest, found := strings.CutPrefix(path, controlplane)
	if !found {
		return ""
	}
	name, _, _ := strings.Cut(rest, "/")
	return name
}

func isCore(path string) bool { return under(path, model) || under(path, decide) }

// brokenRule returns the rule that forbids an import, if one does.
func brokenRule(from, to string) string {
	kernelSide := from == module+"maps" || from == module+"loader"
	allowed, fromFolder := mayImport[folder(from)]
	_, toFolder := mayImport[folder(to)]
	switch {
	case isCore(from) && !isCore(to) && !slices.Contains(pure, to):
		return "from outside them, model and decide import only standard packages that do no I/O"
	case folder(to) == "decide" && folder(from) != "agent" && folder(from) != "decide":
		return "only agent and decide import decide"
	case fromFolder && toFolder && folder(from) != folder(to) && !slices.Contains(allowed, folder(to)):
		return fmt.Sprintf("of the other folders, %s imports only %v", folder(from), allowed)
	case to == module+"bpf" && !kernelSide:
		return "only maps and loader import bpf"
	case kernelSide && under(to, module+"controlplane"):
		return "maps and loader import nothing from controlplane"
	case under(to, module+"test") && !under(from, module+"test"):
		return "the product imports nothing from test"
	}
	return ""
}

// sources parses all but the tests, by import path. Unlike `go list` it ignores
// build constraints, and lets `go test` see which files the result depends on.
func sources(t *testing.T) (*token.FileSet, map[string][]*ast.File) {
	positions, packages := token.NewFileSet(), map[string][]*ast.File{}
	err := filepath.WalkDir(root, func(path string, entry fs.DirEntry, err error) error {
		switch {
		case err != nil:
			return err
		case entry.IsDir() && path != root && strings.HasPrefix(entry.Name(), "."):
			return filepath.SkipDir
		case !strings.HasSuffix(path, ".go") || strings.HasSuffix(path, "_test.go"):
			return nil
		}
		file, err := parser.ParseFile(positions, path, nil, parser.SkipObjectResolution)
		name := module + strings.TrimPrefix(filepath.Dir(path), root+"/")
		packages[name] = append(packages[name], file)
		return err
	})
	if err != nil || packages[model] == nil || packages[decide] == nil {
		t.Fatalf("cannot read model and decide: %v", err)
	}
	return positions, packages
}

func TestDirectionOfImports(t *testing.T) {
	positions, packages := sources(t)
	for name, files := range packages {
		for _, file := range files {
			for _, spec := range file.Imports {
				if rule := brokenRule(name, strings.Trim(spec.Path.Value, `"`)); rule != "" {
					t.Errorf("%s imports %s, but %s", positions.Position(spec.Pos()), spec.Path.Value, rule)
				}
			}
		}
	}
}

func TestControlplaneHasOnlyItsEightFolders(t *testing.T) {
	entries, err := os.ReadDir(filepath.Join(root, "controlplane"))
	var names []string
	for _, entry := range entries {
		names = append(names, entry.Name())
	}
	if want := slices.Sorted(maps.Keys(mayImport)); err != nil || !slices.Equal(names, want) {
		t.Errorf("controlplane has %v (%v), want %v", names, err, want)
	}
}

// Everything that shows or reads a status imports it, and none of that may change a socket.
func TestStatusDoesNotDependOnKernel(t *testing.T) {
	_, packages := sources(t)
	const status = controlplane + "api/status"
	if packages[status] == nil {
		t.Fatal("cannot read " + status)
	}
	for reached, i := []string{status}, 0; i < len(reached); i++ {
		for _, file := range packages[reached[i]] {
			for _, spec := range file.Imports {
				if to := strings.Trim(spec.Path.Value, `"`); folder(to) == "kernel" {
					t.Errorf("status depends on %s, which %s imports", to, reached[i])
				} else if !slices.Contains(reached, to) {
					reached = append(reached, to)
				}
			}
		}
	}
}

func TestCoreHasNoClockAndNoGoroutine(t *testing.T) {
	positions, packages := sources(t)
	maps.DeleteFunc(packages, func(name string, _ []*ast.File) bool { return !isCore(name) })
	for _, file := range slices.Concat(slices.Collect(maps.Values(packages))...) {
		for node := range ast.Preorder(file) {
			switch node := node.(type) {
			case *ast.GoStmt:
				t.Errorf("%s starts a goroutine", positions.Position(node.Pos()))
			case *ast.SelectorExpr:
				if pkg, ok := node.X.(*ast.Ident); ok && slices.Contains(impure, pkg.Name+"."+node.Sel.Name) {
					t.Errorf("%s uses %s.%s", positions.Position(node.Pos()), pkg.Name, node.Sel.Name)
				}
			}
		}
	}
}

// The generated clientset brings every API group with it, onto every node.
func TestBinaryHasNoClientset(t *testing.T) {
	sources(t) // so that a change to them ends a cached pass
	out, err := exec.CommandContext(t.Context(), "go", "list", "-deps", module+"cmd/apivip").CombinedOutput()
	linked := strings.Fields(string(out))
	if err != nil || !slices.Contains(linked, decide) {
		t.Fatalf("go list: %v\n%s", err, out)
	}
	if i := slices.IndexFunc(linked, func(name string) bool { return under(name, "k8s.io/client-go/kubernetes") }); i >= 0 {
		t.Errorf("the binary links %s; use cluster/client", linked[i])
	}
}
