package config

import (
	"bytes"
	"errors"
	"fmt"
	"io"
	"regexp"
	"slices"
	"sort"
	"strings"
	"unicode/utf8"

	"go.yaml.in/yaml/v3"
	"golang.org/x/text/encoding/unicode"
	"golang.org/x/text/transform"
)

// Text that is copied from a web page has these, and they look like spaces.
const (
	noBreakSpace = "\u00a0"
	retypeSpaces = "replace the no-break spaces (U+00A0) with plain ones"
)

var libraryPrefix = regexp.MustCompile(`^yaml: (line \d+: )?`)

// parseYAML returns the one document in content that is not empty.
func parseYAML(content []byte) (*yaml.Node, error) {
	roots, err := documents(content)
	switch {
	case err != nil:
		return nil, explain(content, err)
	case len(roots) == 0:
		return nil, errors.New("the file is empty; it needs at least " + requiredKeys)
	case len(roots) > 1:
		return nil, fmt.Errorf("line %d: a second document begins; merge it into the first", roots[1].Line)
	}
	return roots[0], nil
}

func documents(content []byte) (roots []*yaml.Node, err error) {
	for decoder := yaml.NewDecoder(bytes.NewReader(content)); ; {
		var doc yaml.Node
		if err := decoder.Decode(&doc); errors.Is(err, io.EOF) {
			return roots, nil
		} else if err != nil {
			return nil, err
		}
		if root := doc.Content[0]; !isNull(root) {
			roots = append(roots, root)
		}
	}
}

// explain gives a syntax error its line and a remedy. The library names no line,
// or the one before the enclosing block, so this finds the first line with
// which the text fails in the same way.
func explain(content []byte, err error) error {
	lines := slices.Collect(bytes.Lines(content))
	if i := slices.IndexFunc(lines, func(line []byte) bool { return !utf8.Valid(line) }); i >= 0 {
		return fmt.Errorf("line %d: the text is not UTF-8; save the file in that encoding", i+1)
	}
	i := sort.Search(len(lines)-1, func(i int) bool {
		_, sofar := documents(bytes.Join(lines[:i+1], nil))
		return sofar != nil && sofar.Error() == err.Error()
	})

	problem := libraryPrefix.ReplaceAllString(err.Error(), "")
	remedy := "check the indentation and the space after each colon, and put IPv6 addresses and patterns in quotes"
	switch line := string(lines[i]); {
	case bytes.Contains(content, []byte(noBreakSpace)):
		remedy = retypeSpaces
	case strings.Contains(line, "\t"):
		remedy = "indent with spaces, not tabs"
	case strings.HasPrefix(line, "```"):
		remedy = "remove the Markdown fence"
	case strings.HasPrefix(problem, "control characters"):
		remedy = "remove them, and save the file as UTF-8"
	}
	return fmt.Errorf("line %d: %.200s; %s", i+1, problem, remedy)
}

// toUTF8 drops a byte order mark, and converts the UTF-16 that Windows PowerShell
// writes. The YAML library would too, but explain must be able to cut the text into lines.
func toUTF8(content []byte) []byte {
	text, _, _ := transform.Bytes(unicode.BOMOverride(transform.Nop), content) // it replaces what it cannot convert
	return text
}
