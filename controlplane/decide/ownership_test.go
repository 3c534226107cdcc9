package decide_test

import (
	"go/ast"
	"go/parser"
	"go/token"
	"path/filepath"
	"slices"
	"strings"
	"testing"
)

// It goes by names, so it lets a write through if the same file declares a field of that name.
func TestFieldsAreWrittenWhereTheyAreDeclared(t *testing.T) {
	for _, pattern := range []string{"*.go", "reporter/*.go"} {
		positions, declared := token.NewFileSet(), map[string][]string{}
		var written []*ast.Ident
		paths, _ := filepath.Glob(pattern)
		for _, path := range slices.DeleteFunc(paths, func(path string) bool { return strings.HasSuffix(path, "_test.go") }) {
			file, err := parser.ParseFile(positions, path, nil, 0)
			if err != nil {
				t.Fatal(err)
			}
			for node := range ast.Preorder(file) {
				switch node := node.(type) {
				case *ast.StructType:
					for _, field := range node.Fields.List {
						for _, name := range field.Names {
							declared[name.Name] = append(declared[name.Name], path)
						}
					}
				case *ast.AssignStmt:
					written = append(written, fieldsIn(node.Lhs...)...)
				case *ast.IncDecStmt:
					written = append(written, fieldsIn(node.X)...)
				}
			}
		}
		if len(written) == 0 {
			t.Fatalf("no field is written in %s", pattern)
		}
		for _, field := range written {
			at, owners := positions.Position(field.Pos()), declared[field.Name]
			if !field.IsExported() && !slices.Contains(owners, at.Filename) {
				t.Errorf("%s writes %s, which belongs to %v", at, field.Name, owners)
			}
		}
	}
}

func fieldsIn(targets ...ast.Expr) (fields []*ast.Ident) {
	for _, target := range targets {
		if element, ok := target.(*ast.IndexExpr); ok {
			target = element.X
		}
		if selector, ok := target.(*ast.SelectorExpr); ok {
			fields = append(fields, selector.Sel)
		}
	}
	return fields
}
