// Command codesdoc writes the manual's list of codes from the catalogue of problems.
package main

//go:generate go run . ../../docs/reference/codes.md

import (
	_ "embed"
	"log"
	"os"
	"regexp"
	"slices"
	"strings"
	"text/template"

	"github.com/apivip/apivip/controlplane/model/problem"
)

//go:embed codes.md.tmpl
var page string

func main() {
	if len(os.Args) != 2 {
		log.Fatal("usage: codesdoc FILE")
	}
	text, err := render()
	if err == nil {
		err = os.WriteFile(os.Args[1], []byte(text), 0o644)
	}
	if err != nil {
		log.Fatal(err)
	}
}

func render() (string, error) {
	functions := template.FuncMap{"sentences": sentences, "codesThatClear": codesThatClear}
	var text strings.Builder
	err := template.Must(template.New("codes").Funcs(functions).Parse(page)).Execute(&text, map[string]any{
		"Clearings":   []problem.Clearing{problem.WithBackend, problem.AfterAnHour, problem.OnRestart, problem.WhenFixed},
		"Findings":    problem.Findings,
		"Refusals":    problem.Refusals,
		"Unprotected": problem.Unprotected,
		"LeftAlone":   problem.LeftAlone,
	})
	return text.String(), err
}

func codesThatClear(when problem.Clearing) string {
	var codes []string
	for _, p := range problem.Warnings {
		if p.Clears == when {
			codes = append(codes, "`"+p.Code+"`")
		}
	}
	slices.Sort(codes)
	return strings.Join(codes, ", ")
}

// literal matches what is already marked as code, and the flags and config keys that should be.
var literal = regexp.MustCompile("`[^`]+`|--[a-z-]+( FILE)?|\\b(adopt\\.enabled|attach|service\\.scope): \\w+|rebalance\\.commands")

// sentences turns the program's messages into Markdown sentences, and skips empty messages.
func sentences(messages ...string) string {
	var all []string
	for _, message := range messages {
		if message != "" {
			message = literal.ReplaceAllStringFunc(message, func(code string) string { return "`" + strings.Trim(code, "`") + "`" })
			all = append(all, strings.ToUpper(message[:1])+message[1:]+".")
		}
	}
	return strings.Join(all, " ")
}
