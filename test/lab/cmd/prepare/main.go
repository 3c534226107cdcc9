// Prepare fetches and builds the programs that the scenarios run. Each scenario would get
// its own, but on a new machine that would starve the scenarios beside it.
package main

import (
	"log"

	"golang.org/x/sync/errgroup"

	"github.com/apivip/apivip/test/lab/programs"
)

type getter func() (path string, err error)

func main() {
	kubernetes := func() (string, error) { return programs.Kubernetes("kube-apiserver") }
	clusterAPI := func() (string, error) { return programs.ClusterAPI.Source("sigs.k8s.io/cluster-api") }
	client := func() (string, error) { return programs.Build("test/lab/cmd/apiclient") }
	system := func(name string) getter { return func() (string, error) { return programs.System(name) } }

	// The lists go on side by side: downloads, Debian's packages, and builds.
	var lists errgroup.Group
	for _, list := range [][]getter{
		{kubernetes, clusterAPI},
		{system("nft"), system("bpftool"), system("haproxy"), programs.NginxStreamModule, programs.PythonWithKubernetes},
		{programs.Etcd, programs.Etcdutl, client, programs.Released, programs.NextRelease, programs.KonnectivityAgent, programs.Apivip},
	} {
		lists.Go(func() error {
			for _, get := range list {
				if _, err := get(); err != nil {
					return err
				}
			}
			return nil
		})
	}
	if err := lists.Wait(); err != nil {
		log.Fatal(err)
	}
}
