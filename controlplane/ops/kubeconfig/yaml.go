package kubeconfig

import (
	"cmp"
	"encoding/binary"
	"regexp"
	"slices"
	"strings"
	"unicode/utf16"
	"unicode/utf8"

	"go.yaml.in/yaml/v3"
)

const (
	byteOrderMark = "\ufeff"
	blanks        = " \t\r\n"
)

// The parser tells where a node starts, and these find the rest.
var (
	lineBreak    = regexp.MustCompile("\r\n|[\r\n\u0085\u2028\u2029]")
	anchorAndTag = regexp.MustCompile(`^([&!]\S*\s+)*`)
	doubleQuoted = regexp.MustCompile(`^"(?s:[^"\\]|\\.)*"`)
	singleQuoted = regexp.MustCompile(`^'([^']|'')*'`)
	flowEnd      = regexp.MustCompile(`^[\[{]?([\s,]|#.*)*[\]}]`)
)

// source is a YAML text, and the way in which it was saved.
type source struct {
	body    string // in UTF-8
	mark    string // the byte order mark, if it has one
	newline string
	utf16   binary.AppendByteOrder // nil for UTF-8
}

// decode also takes UTF-16, which Windows PowerShell writes and kubectl reads.
func decode(content []byte) source {
	s := source{body: string(content)}
	for _, order := range []interface {
		binary.ByteOrder
		binary.AppendByteOrder
	}{binary.LittleEndian, binary.BigEndian} {
		if len(content) >= 2 && len(content)%2 == 0 && order.Uint16(content) == '\ufeff' {
			var units []uint16
			for pair := range slices.Chunk(content, 2) {
				units = append(units, order.Uint16(pair))
			}
			s.body, s.utf16 = string(utf16.Decode(units)), order
		}
	}
	if body, marked := strings.CutPrefix(s.body, byteOrderMark); marked {
		s.body, s.mark = body, byteOrderMark
	}
	s.newline = cmp.Or(lineBreak.FindString(s.body), "\n")
	return s
}

func (s source) bytes() (content []byte) {
	if s.utf16 == nil {
		return []byte(s.mark + s.body)
	}
	for _, unit := range utf16.Encode([]rune(s.mark + s.body)) {
		content = s.utf16.AppendUint16(content, unit)
	}
	return content
}

// start returns the offset of a node. Its column counts characters.
func (s source) start(node *yaml.Node) (at int) {
	if breaks := lineBreak.FindAllStringIndex(s.body, node.Line-1); len(breaks) > 0 {
		at = breaks[len(breaks)-1][1]
	}
	for range node.Column - 1 {
		_, size := utf8.DecodeRuneInString(s.body[at:])
		at += size
	}
	return at
}

// span returns the offsets around a node: for a scalar, around what a new value
// would replace. It can be wrong about a scalar of several lines.
func (s source) span(node *yaml.Node) (start, end int) {
	start = s.start(node)
	start += len(anchorAndTag.FindString(s.body[start:]))
	switch rest := s.body[start:]; {
	case node.Kind == yaml.AliasNode:
		return start, start + len("*"+node.Value)
	case node.Kind != yaml.ScalarNode:
		end = start
		if len(node.Content) > 0 {
			_, end = s.span(node.Content[len(node.Content)-1])
		}
		if isFlow(node) {
			end += len(flowEnd.FindString(s.body[end:]))
		}
		return start, end
	case node.Style&yaml.DoubleQuotedStyle != 0:
		return start, start + len(doubleQuoted.FindString(rest))
	case node.Style&yaml.SingleQuotedStyle != 0:
		return start, start + len(singleQuoted.FindString(rest))
	case node.Style&(yaml.LiteralStyle|yaml.FoldedStyle) != 0:
		start = len(s.body) - len(strings.TrimLeft(s.body[s.lineEnd(start):], blanks))
		return start, s.lineEnd(start)
	}
	return start, min(start+len(node.Value), len(s.body))
}

func (s source) lineEnd(at int) int {
	if n := strings.IndexAny(s.body[at:], "\r\n"); n >= 0 {
		return at + n
	}
	return len(s.body)
}

// indent returns what is before an offset on its line, and whether that is blank.
func (s source) indent(at int) (before string, blank bool) {
	before = s.body[strings.LastIndexAny(s.body[:at], "\r\n")+1 : at]
	return before, strings.Trim(before, blanks) == ""
}
