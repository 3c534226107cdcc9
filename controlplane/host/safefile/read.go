// Package safefile reads files within a size limit, and replaces them atomically.
package safefile

import (
	"fmt"
	"io"
	"os"
)

// MaxSize is the size of the largest file that Read accepts.
const MaxSize = 1 << 20

// Read returns a file's content. It stops as soon as that passes MaxSize.
func Read(path string) ([]byte, error) { return readAndClose(os.Open(path)) }

func readAndClose(f *os.File, err error) ([]byte, error) {
	if err != nil {
		return nil, err
	}
	defer f.Close()
	content, err := io.ReadAll(io.LimitReader(f, MaxSize+1))
	if err != nil {
		return nil, err
	}
	if len(content) > MaxSize {
		return nil, fmt.Errorf("%s is larger than the limit of 1 MiB; is it the right file?", f.Name())
	}
	return content, nil
}
