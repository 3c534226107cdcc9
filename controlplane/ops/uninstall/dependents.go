package uninstall

import (
	"context"
	"errors"
	"fmt"
	"net"
	"net/netip"
	"os"
	"regexp"
	"slices"
	"strings"
	"time"

	"github.com/apivip/apivip/controlplane/host/bootunit"
	"github.com/apivip/apivip/controlplane/host/config"
	"github.com/apivip/apivip/controlplane/host/kubelet"
	"github.com/apivip/apivip/controlplane/host/state"
	"github.com/apivip/apivip/controlplane/kernel/routes"
	"github.com/apivip/apivip/controlplane/kernel/sockets"
	"github.com/apivip/apivip/controlplane/model"
	"github.com/apivip/apivip/controlplane/ops/kubeconfig"
	"github.com/apivip/apivip/loader"
	"github.com/apivip/apivip/maps"
)

const dialTimeout = 2 * time.Second

// removal is what a node would lose with apivip.
type removal struct {
	vips    []netip.AddrPort
	service []netip.AddrPort // those that kube-proxy takes over, once kubelet has started it
	census  sockets.Census   // of the node's own network namespace
	without *net.Dialer      // dials as if apivip were gone
}

// checkDependents fails with a line for each client that would be cut off, and its remedy.
func (n node) checkDependents(ctx context.Context) error {
	_, memory, stateErr := state.Open(n.StateDir)
	if len(memory.Backends) > 0 {
		stateErr = nil // the previous copy will do
	}
	_, configErr := config.Stored(n.StateDir)
	r := removal{vips: config.StoredVIPs(n.StateDir, memory), service: memory.Service, without: &net.Dialer{Timeout: dialTimeout}}
	m, err := loader.Inspect(n.BPFFS)
	if err == nil {
		defer m.Close()
		err = r.readKernel(m)
	}
	if err != nil && !errors.Is(err, os.ErrNotExist) {
		return fmt.Errorf("cannot tell which clients depend on a VIP: %w", err)
	}
	// Without pins, only these files say which addresses are VIPs.
	if damage := errors.Join(stateErr, configErr); damage != nil && err != nil {
		return fmt.Errorf("cannot tell which addresses are VIPs: %w", damage)
	}

	var refusals []error
	found := n.Kubelet()
	if found.Err != nil {
		refusals = append(refusals, fmt.Errorf("cannot tell whether kubelet depends on a VIP: %w; repair that first", found.Err))
	}
	// A kubelet whose name has two addresses needs its remedy once.
	uses := slices.CompactFunc(found.Dials(ctx, r.vips), func(a, b kubelet.Use) bool { return a.Path == b.Path })
	for _, use := range uses {
		if slices.Contains(r.service, use.VIP) || !use.Answers(ctx, r.without) {
			refusals = append(refusals, fmt.Errorf("%s; %s", use, n.remedy(use)))
		}
	}
	kubeletRefused := len(refusals) > 0
	for _, user := range r.stranded(ctx) {
		if user.Command != "kubelet" || !kubeletRefused {
			refusals = append(refusals, fmt.Errorf("%s is connected through the VIP %s; point it at another address and restart it", user, user.VIP))
		}
	}
	return errors.Join(refusals...)
}

func (r *removal) readKernel(m *maps.Maps) error {
	all, err := routes.Routes(m)
	if err != nil {
		return err
	}
	for _, route := range all {
		if route.Kind == model.AdoptedVIP { // its clients are as they were before apivip
			continue
		}
		if r.vips = append(r.vips, route.VIP); route.Kind == model.ServiceVIP {
			r.service = append(r.service, route.VIP)
		}
	}
	path, err := routes.New(m)
	if err != nil {
		return err
	}
	r.without.Control = path.Bypass
	r.census, err = sockets.Node{Maps: m}.Census(nil, nil)
	return err
}

// stranded returns the processes whose next dial nothing would take. That covers a
// kubelet inside another program, and one that has not been restarted since its
// file was changed.
func (r *removal) stranded(ctx context.Context) (users []sockets.User) {
	for _, vip := range slices.Compact(slices.SortedFunc(slices.Values(r.vips), netip.AddrPort.Compare)) {
		isService := slices.Contains(r.service, vip)
		connected := slices.DeleteFunc(r.census.Users(func(used netip.AddrPort) bool { return used == vip }), func(user sockets.User) bool {
			// The agent dials each VIP to see that it works.
			return user.Command == "apivip" || isService && !slices.Contains(model.Daemons(), user.Command)
		})
		if len(connected) > 0 && (isService || !r.takesConnection(ctx, vip)) {
			users = append(users, connected...)
		}
	}
	return users
}

func (r *removal) takesConnection(ctx context.Context, vip netip.AddrPort) bool {
	conn, err := r.without.DialContext(ctx, "tcp", vip.String())
	if err == nil {
		conn.Close()
	}
	return err == nil
}

func (n node) remedy(use kubelet.Use) string {
	if !kubeconfig.CanRevert(use.Cluster) {
		return "set the server in that file to an apiserver or a load balancer, and restart kubelet"
	}
	program := "apivip"
	if (bootunit.Host{Root: n.HostRoot}).HasBinary() {
		program = bootunit.Binary
	}
	return fmt.Sprintf("on the node, run: %s kubeconfig --revert %s && systemctl restart kubelet", program, shellWord(use.Path))
}

var plainWord = regexp.MustCompile(`^[\w./-]+$`)

func shellWord(text string) string {
	if plainWord.MatchString(text) {
		return text
	}
	return "'" + strings.ReplaceAll(text, "'", `'\''`) + "'"
}
