// Package structure holds the direction of imports.
package structure

import (
	"go/ast"
	"go/parser"
	"go/token"
	"io/fs"
	"os/exec"
	"path/filepath"
	"slices"
	"strings"
	"testing"
)

const (
	root   = "../.."
	module = "github.com/apivip/apivip/"
	model  = module + "controlplane/model"
	decide = module + "controlplane/decide"
)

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

// brokenRule returns the rule that forbids an import, if one does.
func brokenRule(from, to string) string {
	kernelSide := from == module+"maps" || from == module+"loader"
	switch {
	case from == model && !slices.Contains(pure, to):
		return "model imports only standard packages that do no I/O"
	case from == decide && to != model && !slices.Contains(pure, to):
		return "decide imports only model, and standard packages that do no I/O"
	case to == decide && from != module+"controlplane/agent":
		return "only agent imports decide"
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

func TestCoreHasNoClockAndNoGoroutine(t *testing.T) {
	positions, packages := sources(t)
	for _, file := range slices.Concat(packages[decide], packages[model]) {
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
		t.Errorf("the binary links %s; use kube.Client", linked[i])
	}
}
