package kubeconfig

import (
	"bytes"
	"encoding/json"
	"errors"
	"io"
	"regexp"
	"strings"

	"go.yaml.in/yaml/v3"
	"golang.org/x/text/encoding/unicode"
	"golang.org/x/text/transform"
)

// document is a kubeconfig as the YAML library's node tree, which keeps comments,
// the order of keys, quotes, and keys that client-go does not know.
type document struct {
	text  []byte       // as it was read
	trees []*yaml.Node // clients read the first, and any others are kept
}

// plainText returns UTF-8 with no byte order mark and Unix line ends. kubectl also
// reads the UTF-16 that Windows PowerShell writes.
func plainText(content []byte) []byte {
	text, _, _ := transform.Bytes(unicode.BOMOverride(transform.Nop), content) // it replaces what it cannot convert
	return bytes.ReplaceAll(text, []byte("\r\n"), []byte("\n"))
}

func parse(content []byte) (*document, error) {
	d := &document{text: plainText(content)}
	for decoder := yaml.NewDecoder(bytes.NewReader(d.text)); ; {
		tree := new(yaml.Node)
		if err := decoder.Decode(tree); errors.Is(err, io.EOF) && len(d.trees) > 0 {
			return d, nil
		} else if err != nil {
			return nil, err
		}
		d.trees = append(d.trees, tree)
	}
}

func (d *document) root() *yaml.Node { return d.trees[0].Content[0] }

// encode writes JSON if that is what was read, and else YAML as kubectl indents it.
func (d *document) encode() ([]byte, error) {
	if json.Valid(d.text) {
		return d.encodeJSON()
	}
	var out bytes.Buffer
	encoder := yaml.NewEncoder(&out)
	encoder.SetIndent(2)
	encoder.CompactSeqIndent()
	for _, tree := range d.trees {
		respell(tree, false)
		if err := encoder.Encode(tree); err != nil {
			return nil, err
		}
	}
	err := encoder.Close()
	return out.Bytes(), err
}

// respell changes the two spellings whose value the encoder would get wrong: it adds
// line breaks to folded text, and makes the null in `{key: }` an empty string.
func respell(node *yaml.Node, inFlow bool) {
	switch {
	case node.Style&yaml.FoldedStyle != 0 && strings.Contains(node.Value, "\n"):
		node.Style = node.Style&^yaml.FoldedStyle | yaml.LiteralStyle
	case inFlow && node.Value == "" && node.ShortTag() == "!!null":
		node.Value = "null"
	}
	for _, child := range node.Content {
		respell(child, inFlow || node.Style&yaml.FlowStyle != 0)
	}
}

var firstIndent = regexp.MustCompile(`\n([ \t]+)`)

func (d *document) encodeJSON() ([]byte, error) {
	var compact, out bytes.Buffer
	writeJSON(&compact, d.root())
	var err error
	if indent := firstIndent.FindSubmatch(d.text); indent != nil {
		err = json.Indent(&out, compact.Bytes(), "", string(indent[1]))
	} else {
		err = json.Compact(&out, compact.Bytes())
	}
	return append(out.Bytes(), '\n'), err
}

// writeJSON goes by the tree, as encoding/json would sort the keys and round the numbers.
func writeJSON(out *bytes.Buffer, node *yaml.Node) {
	switch {
	case node.Kind != yaml.ScalarNode:
		brackets, separators := "[]", ",,"
		if node.Kind == yaml.MappingNode {
			brackets, separators = "{}", ",:"
		}
		out.WriteByte(brackets[0])
		for i, child := range node.Content {
			if i > 0 {
				out.WriteByte(separators[i%2])
			}
			writeJSON(out, child)
		}
		out.WriteByte(brackets[1])
	case node.ShortTag() == "!!str":
		encoder := json.NewEncoder(out)
		encoder.SetEscapeHTML(false)
		_ = encoder.Encode(node.Value) // a string cannot fail
	default:
		out.WriteString(node.Value)
	}
}

// comment stops at a quote, as it also matches within a string, whose quoting may change.
var comment = regexp.MustCompile(`(?:^|\s)(#[^"'\\\r\n]*)`)

// lostComment returns a comment that an edit has dropped, or nothing. The library
// keeps all but those in a few odd places.
func lostComment(before, after []byte) string {
	for _, match := range comment.FindAllSubmatch(plainText(before), -1) {
		if text := bytes.TrimSpace(match[1]); !bytes.Contains(after, text) {
			return string(text)
		}
	}
	return ""
}
