package kubeconfig

import (
	"bytes"
	"cmp"
	"errors"
	"io/fs"
	"os"
	"path/filepath"
	"syscall"

	"k8s.io/client-go/tools/clientcmd/api"

	"github.com/apivip/apivip/controlplane/host/kubefile"
	"github.com/apivip/apivip/controlplane/host/safefile"
)

// file is a kubeconfig that is being edited.
type file struct {
	Result
	target   string // Path without symbolic links
	old      []byte // as it was read
	content  []byte // as it will be written
	config   kubefile.File
	kubelets bool // it is kubelet's, so the node will need the VIP to boot
}

func read(path string) (*file, error) {
	info, err := os.Stat(path)
	if err != nil {
		return nil, withoutPath(err)
	}
	if !info.Mode().IsRegular() {
		return nil, errors.New("it is not a regular file")
	}
	f := &file{Result: Result{Path: path}}
	f.target, err = resolve(path)
	if err == nil {
		f.old, err = safefile.Read(f.target)
	}
	if err != nil {
		return nil, withoutPath(err)
	}
	return f, f.load(f.old)
}

// resolve follows links, starting from the real working directory. filepath.Abs would take ".." off $PWD, which may be a link.
func resolve(path string) (string, error) {
	if !filepath.IsAbs(path) {
		dir, err := syscall.Getwd()
		if err != nil {
			return "", err
		}
		path = dir + "/" + path
	}
	return filepath.EvalSymlinks(path)
}

func withoutPath(err error) error {
	if inner, ok := errors.AsType[*fs.PathError](err); ok {
		return inner.Err
	}
	return err
}

// load makes content the file's new text, and parses it as the file's clients will.
func (f *file) load(content []byte) error {
	config, err := kubefile.Parse(content, f.Path)
	if err != nil {
		return err
	}
	f.content, f.config, f.Changed = content, config, !bytes.Equal(content, f.old)
	return config.CheckComplete()
}

// user returns the user of the current context. That context must exist.
func (f *file) user() *api.AuthInfo {
	_, user := f.config.CurrentUser()
	return cmp.Or(user, api.NewAuthInfo())
}
