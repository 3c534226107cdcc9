package main

import (
	"archive/tar"
	"bytes"
	"io/fs"
	"os"
	"path"
	"strings"
)

// archive returns a tar of a directory's files, with no times or owners. Some may be edited on their way.
func archive(dir, prefix string, edits map[string]*strings.Replacer) ([]byte, error) {
	var packed bytes.Buffer
	files, writer := os.DirFS(dir), tar.NewWriter(&packed)
	err := fs.WalkDir(files, ".", func(file string, entry fs.DirEntry, err error) error {
		if err != nil || entry.IsDir() || strings.HasPrefix(entry.Name(), ".") {
			return err
		}
		content, err := fs.ReadFile(files, file)
		if err != nil {
			return err
		}
		if edit := edits[file]; edit != nil {
			content = []byte(edit.Replace(string(content)))
		}
		if err := writer.WriteHeader(&tar.Header{Name: path.Join(prefix, file), Mode: 0o644, Size: int64(len(content))}); err != nil {
			return err
		}
		_, err = writer.Write(content)
		return err
	})
	if err == nil {
		err = writer.Close()
	}
	return packed.Bytes(), err
}
