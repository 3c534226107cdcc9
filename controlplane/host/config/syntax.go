package config

import (
	"bytes"
	"encoding/binary"
	"fmt"
	"regexp"
	"slices"
	"sort"
	"strings"
	"unicode/utf16"
	"unicode/utf8"
)

// Text that is copied from a web page has these, and they look like spaces.
const (
	noBreakSpace = "\u00a0"
	retypeSpaces = "replace the no-break spaces (U+00A0) with plain ones"
)

var libraryPrefix = regexp.MustCompile(`^yaml: (line \d+: )?`)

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

// fromUTF16 converts what Windows PowerShell writes, and leaves all else alone.
// The library reads it too, but explain must be able to cut it into lines.
func fromUTF16(content []byte) []byte {
	for _, order := range []binary.ByteOrder{binary.LittleEndian, binary.BigEndian} {
		if len(content) >= 2 && len(content)%2 == 0 && order.Uint16(content) == '\ufeff' {
			var units []uint16
			for pair := range slices.Chunk(content[2:], 2) {
				units = append(units, order.Uint16(pair))
			}
			return []byte(string(utf16.Decode(units)))
		}
	}
	return content
}
