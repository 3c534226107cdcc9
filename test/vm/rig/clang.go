package rig

import (
	"bytes"
	"fmt"
	"net"
	"net/http"
	"os"
	"os/exec"
	"strings"

	"github.com/apivip/apivip/test/lab"
	"github.com/apivip/apivip/test/lab/programs"
)

const remoteClang = `#!/bin/sh
cd /; find var/run/cilium/state -name '*.h' | tar -cT - | curl -sS --fail-with-body --data-binary @- -H "Arguments: $*" http://%s
`

// startClang returns a script that has this machine compile Cilium's programs, with the headers that
// the agent has written. Under emulation each would take minutes.
func (c *Cluster) startClang(source string) (script string) {
	c.t.Helper()
	clang, address := c.must(programs.System("clang-19")), c.laptop.AddrPort(lab.IPv4, 8080)
	var (
		listener net.Listener
		err      error
	)
	c.laptop.Do(func() { listener, err = net.Listen("tcp", address.String()) })
	c.must("", err)
	c.t.Cleanup(func() { listener.Close() })

	compile := func(w http.ResponseWriter, r *http.Request) error {
		dir, err := os.MkdirTemp(c.laptop.StateDir, "headers")
		if err != nil {
			return err
		}
		args := strings.NewReplacer("/var/run/cilium", dir+"/var/run/cilium", "/var/lib/cilium", source).Replace(r.Header.Get("Arguments"))
		cmd := exec.Command("sh", append([]string{"-ec", `tar -x; exec "$0" "$@"`, clang}, strings.Fields(args)...)...)
		var complaints bytes.Buffer
		cmd.Dir, cmd.Stdin, cmd.Stderr = dir, r.Body, &complaints
		object, err := cmd.Output()
		if err != nil {
			c.Lab.Notef("clang %s: %v: %s", args, err, &complaints)
			return err
		}
		_, err = w.Write(object)
		return err
	}
	go func() {
		_ = http.Serve(listener, http.HandlerFunc(func(w http.ResponseWriter, r *http.Request) { // until the test ends
			if err := compile(w, r); err != nil {
				http.Error(w, err.Error(), http.StatusInternalServerError)
			}
		}))
	}()
	return fmt.Sprintf(remoteClang, address)
}
