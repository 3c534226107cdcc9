package kubeconfig

import (
	"encoding/json"
	"errors"
	"fmt"
	"slices"
	"strings"

	"go.yaml.in/yaml/v3"
	kubeyaml "sigs.k8s.io/yaml"
)

// text edits one cluster of a kubeconfig, in YAML or JSON. No encoder gives back
// what it was given, so each edit is a splice at a place that the parser found.
// After an error, edits do nothing.
type text struct {
	source
	name    string
	cluster *yaml.Node // the mapping that has `server`
	err     error
}

func newText(content []byte, cluster string) *text {
	t := &text{source: decode(content), name: cluster}
	t.parse()
	return t
}

func (t *text) parse() {
	var document yaml.Node
	if t.err = yaml.Unmarshal([]byte(t.body), &document); t.err != nil {
		return
	}
	_, clusters := field(document.Content[0], "clusters")
	_, t.cluster = field(named(clusters, t.name), "cluster")
	if key, _ := field(t.cluster, "server"); key == nil {
		t.err = errors.New("it has no server of its own")
	}
}

func (t *text) splice(start, end int, with string) {
	if start < 0 || start > end || end > len(t.body) {
		t.err = errors.New("its layout is not understood")
		return
	}
	t.body = t.body[:start] + with + t.body[end:]
	t.parse()
}

// field returns nothing unless a mapping has the key itself.
func field(mapping *yaml.Node, name string) (key, value *yaml.Node) {
	if mapping != nil && mapping.Kind == yaml.MappingNode {
		for pair := range slices.Chunk(mapping.Content, 2) {
			if pair[0].Value == name {
				return pair[0], pair[1]
			}
		}
	}
	return nil, nil
}

// named returns the item of a list that has this name.
func named(list *yaml.Node, name string) *yaml.Node {
	if list != nil {
		for _, item := range list.Content {
			if _, value := field(item, "name"); value != nil && value.Value == name {
				return item
			}
		}
	}
	return nil
}

func isFlow(node *yaml.Node) bool { return node.Style&yaml.FlowStyle != 0 }

// set gives a key a value, in the quotes that it had.
func (t *text) set(name, value string) {
	if t.err != nil {
		return
	}
	switch key, old := field(t.cluster, name); {
	case old == nil || old.ShortTag() == "!!null" && (old.Value == "" || key.Style != 0): // in JSON, a null's place needs quotes
		t.remove(name)
		_, server := field(t.cluster, "server")
		t.add(name, " "+t.scalar(value, server.Style&^(yaml.LiteralStyle|yaml.FoldedStyle)))
	case old.Kind == yaml.AliasNode || old.Value != value:
		start, end := t.span(old)
		t.splice(start, end, t.scalar(value, old.Style))
	}
}

func (t *text) scalar(value string, style yaml.Style) string {
	plain, _ := yaml.Marshal(value) // a string cannot fail
	switch {
	case style&(yaml.LiteralStyle|yaml.FoldedStyle) != 0:
		return value
	case style&yaml.SingleQuotedStyle != 0:
		return "'" + strings.ReplaceAll(value, "'", "''") + "'"
	case style == 0 && value == "":
		return "null" // and so it stays known that there were no quotes
	case style&yaml.DoubleQuotedStyle != 0, string(plain) != value+"\n", isFlow(t.cluster) && strings.ContainsAny(value, "[]{},?"):
		quoted, _ := json.Marshal(value) // nor here
		return string(quoted)
	}
	return value
}

// add puts a key after `server`. The text of its value may have several lines.
func (t *text) add(name, value string) {
	if t.err != nil {
		return
	}
	key, server := field(t.cluster, "server")
	entry := t.scalar(name, key.Style) + ":" + value
	_, at := t.span(server)
	indent, ownLine := t.indent(t.start(key))
	switch {
	case !isFlow(t.cluster):
		t.addLines(at, indent, entry)
	case ownLine:
		t.splice(at, at, ","+t.newline+indent+entry)
	default:
		t.splice(at, at, ", "+entry)
	}
}

// addLines puts lines after the one that has this offset.
func (t *text) addLines(at int, indent, lines string) {
	at = t.lineEnd(at)
	t.splice(at, at, strings.ReplaceAll("\n"+lines, "\n", t.newline+indent))
}

func (t *text) remove(name string) {
	if key, value := field(t.cluster, name); t.err == nil && key != nil {
		_, end := t.span(value)
		t.cut(t.cluster, t.start(key), end)
	}
}

// cut takes an entry out of a collection, with its line or its comma.
func (t *text) cut(from *yaml.Node, start, end int) {
	before, after := strings.TrimRight(t.body[:start], blanks), strings.TrimLeft(t.body[end:], blanks)
	switch {
	case !isFlow(from):
		if from.Kind == yaml.SequenceNode {
			start = len(before) // the dash
		}
		start = strings.LastIndexAny(t.body[:start], "\r\n")
		if start > 0 && t.body[start-1:start+1] == "\r\n" {
			start--
		}
		end = t.lineEnd(end)
	case strings.HasSuffix(before, ","):
		start = len(before) - 1
	case strings.HasPrefix(after, ","):
		end = len(t.body) - len(strings.TrimLeft(after[1:], blanks))
	}
	t.splice(start, end, "")
}

// addExtension puts one at the head of the cluster's list.
func (t *text) addExtension(name string, content any) {
	if t.err != nil {
		return
	}
	item := map[string]any{"name": name, "extension": content}
	flow, flowErr := json.Marshal(item)
	block, blockErr := kubeyaml.Marshal([]any{item})
	if t.err = errors.Join(flowErr, blockErr); t.err != nil {
		return
	}
	lines := strings.TrimSuffix(string(block), "\n")

	switch key, list := field(t.cluster, "extensions"); {
	case list != nil && list.Kind == yaml.AliasNode:
		t.err = errors.New("its extensions are another's")
	case list == nil || len(list.Content) == 0:
		t.remove("extensions")
		if t.err == nil && isFlow(t.cluster) {
			t.add("extensions", fmt.Sprintf(" [%s]", flow))
		} else {
			t.add("extensions", "\n"+lines)
		}
	case isFlow(list):
		at := t.start(list.Content[0])
		t.splice(at, at, fmt.Sprintf("%s, ", flow))
	default:
		t.addLines(t.start(key), strings.Repeat(" ", list.Column-1), lines)
	}
}

func (t *text) removeExtension(name string) {
	if t.err != nil {
		return
	}
	_, list := field(t.cluster, "extensions")
	switch item := named(list, name); {
	case item == nil:
		t.err = errors.New("its extensions are another's")
	case len(list.Content) == 1:
		t.remove("extensions")
	default:
		start, end := t.span(item)
		t.cut(list, start, end)
	}
}
