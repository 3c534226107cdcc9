package kubeconfig

import (
	"bytes"
	"errors"
	"fmt"
	"io/fs"
	"os"
	"path/filepath"
	"syscall"

	"github.com/apivip/apivip/controlplane/cluster/client"

	"k8s.io/client-go/tools/clientcmd"
	"k8s.io/client-go/tools/clientcmd/api"

	"github.com/apivip/apivip/controlplane/host/safefile"
)

// file is a kubeconfig on its way from one text to another.
type file struct {
	Result
	target   string // Path without symbolic links
	old      []byte // as it was read
	content  []byte // as it is to be
	config   *api.Config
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
	if f.target, err = resolve(path); err == nil {
		f.old, err = safefile.Read(f.target)
	}
	if err != nil {
		return nil, withoutPath(err)
	}
	return f, f.load(f.old)
}

// resolve goes by the real working directory. filepath.Abs would take ".." off $PWD, which may be a link.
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

// load takes a text for the file's, and reads it as its clients will.
func (f *file) load(content []byte) error {
	if bytes.Contains(content, []byte("DATA+OMITTED")) {
		return errors.New("it has DATA+OMITTED in place of a certificate: export it with `kubectl config view --raw`")
	}
	config, err := clientcmd.Load(content)
	if err != nil {
		return fmt.Errorf("kubectl could not read it either: %w", err)
	}
	if len(config.Clusters) == 0 {
		return errors.New("it has no clusters: is it a kubeconfig?")
	}
	f.content, f.config, f.Changed = content, config, !bytes.Equal(content, f.old)
	return client.ResolvePaths(config, f.Path)
}

func (f *file) currentCluster() (name string, err error) {
	if name, err = client.CurrentCluster(f.config); err != nil {
		return "", fmt.Errorf("it %w", err)
	}
	return name, nil
}

// user returns that of the current context, which must exist.
func (f *file) user() *api.AuthInfo {
	if user := f.config.AuthInfos[f.config.Contexts[f.config.CurrentContext].AuthInfo]; user != nil {
		return user
	}
	return api.NewAuthInfo()
}
