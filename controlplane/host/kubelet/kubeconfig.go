package kubelet

import (
	"errors"
	"io/fs"
	"os"
	"path/filepath"
	"strings"

	"k8s.io/client-go/tools/clientcmd"
	"k8s.io/client-go/tools/clientcmd/api"

	"github.com/apivip/apivip/controlplane/host/safefile"
)

// Kubeconfig is a file that kubelet is configured with.
type Kubeconfig struct {
	Root      string // where kubelet's file system is seen, which may be a container's
	Path      string // within that
	Bootstrap bool   // kubelet uses it while the other is missing or has expired

	info fs.FileInfo // nil if it may not be opened
}

// kubeconfigsIn returns those that a command line names. It was run in dir.
func kubeconfigsIn(args []string, root, dir string) (found []Kubeconfig) {
	for _, flag := range []string{"--kubeconfig", "--bootstrap-kubeconfig"} {
		path := lastValue(args, flag)
		if path == "" {
			continue
		}
		if !filepath.IsAbs(path) {
			path = filepath.Join("/", dir, path)
		}
		found = append(found, Kubeconfig{Root: root, Path: path, Bootstrap: flag != "--kubeconfig"})
	}
	return found
}

func lastValue(args []string, flag string) (value string) {
	for i, arg := range args {
		if text, ok := strings.CutPrefix(arg, flag+"="); ok {
			value = text
		} else if arg == flag && i+1 < len(args) {
			value = args[i+1]
		}
	}
	return value
}

// find reports whether the file may exist, and notes which file it is.
func (c *Kubeconfig) find() bool {
	f, err := safefile.OpenIn(c.Root, c.Path)
	if err != nil {
		return errors.Is(err, fs.ErrPermission)
	}
	defer f.Close()
	c.info, err = f.Stat()
	return err == nil
}

// Is reports whether this is that file, under whatever name.
func (c Kubeconfig) Is(file fs.FileInfo) bool { return os.SameFile(c.info, file) }

func (c Kubeconfig) sameAs(other Kubeconfig) bool { return c.Is(other.info) }

// cluster returns that of the current context.
func (c Kubeconfig) cluster() (*api.Cluster, error) {
	content, err := safefile.ReadIn(c.Root, c.Path)
	if err != nil {
		return nil, err
	}
	file, err := clientcmd.Load(content)
	if err != nil {
		return nil, err
	}
	current := file.Contexts[file.CurrentContext]
	if current == nil || file.Clusters[current.Cluster] == nil {
		return nil, errors.New("it has no current cluster")
	}
	return file.Clusters[current.Cluster], nil
}
