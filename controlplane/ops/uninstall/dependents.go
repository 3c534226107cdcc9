package uninstall

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"net"
	"net/netip"
	"regexp"
	"slices"
	"strings"
	"time"

	"github.com/apivip/apivip/controlplane/api/node"
	"github.com/apivip/apivip/controlplane/host/bootunit"
	"github.com/apivip/apivip/controlplane/host/kubelet"
	"github.com/apivip/apivip/controlplane/kernel/sockets"
	"github.com/apivip/apivip/controlplane/model"
	"github.com/apivip/apivip/controlplane/ops/kubeconfig"
)

const dialTimeout = 2 * time.Second

// removal is what a node would lose with apivip.
type removal struct {
	vips    []netip.AddrPort
	service []netip.AddrPort // kube-proxy takes these over, but only after kubelet has started it
	census  sockets.Census   // of the node's own network namespace
	without *net.Dialer      // dials as if apivip were gone
}

func removalOf(snapshot *node.Snapshot) (*removal, error) {
	damage := snapshot.Damage()
	if len(snapshot.Memory.Backends) > 0 {
		damage = snapshot.ConfigErr // the previous copy of the state will do
	}
	// Without pins, only the state directory says which addresses are VIPs.
	if snapshot.Maps == nil && snapshot.PinsErr == nil && damage != nil {
		return nil, fmt.Errorf("cannot tell which addresses are VIPs: %w", damage)
	}
	bypass, bypassErr := snapshot.Bypass()
	census, censusErr := snapshot.HostCensus()
	if err := cmp.Or(snapshot.PinsErr, bypassErr, censusErr); err != nil {
		return nil, fmt.Errorf("cannot tell which clients depend on a VIP: %w", err)
	}
	without := &net.Dialer{Timeout: dialTimeout, Control: bypass}
	return &removal{vips: snapshot.VIPs(), service: snapshot.Service(), census: census, without: without}, nil
}

// checkDependents fails with a line for each client that would be cut off, and its remedy.
func (n installation) checkDependents(ctx context.Context) error {
	snapshot := node.Read(n.Dirs)
	defer snapshot.Close()
	r, err := removalOf(snapshot)
	if err != nil {
		return err
	}

	var refusals []error
	if snapshot.Kubelet.Err != nil {
		refusals = append(refusals, fmt.Errorf("cannot tell whether kubelet depends on a VIP: %w; repair that first", snapshot.Kubelet.Err))
	}
	// If kubelet's server resolves to two VIPs, the remedy is given only once.
	uses := slices.CompactFunc(snapshot.Kubelet.Dials(ctx, r.vips), func(a, b kubelet.Use) bool { return a.Path == b.Path })
	for _, use := range uses {
		if slices.Contains(r.service, use.VIP) || !use.Answers(ctx, r.without) {
			refusals = append(refusals, fmt.Errorf("%s; %s", use, n.remedy(use)))
		}
	}
	kubeletRefused := len(refusals) > 0
	for _, user := range r.stranded(ctx) {
		if !model.IsOneOf(user.Command, []string{"kubelet"}) || !kubeletRefused {
			refusals = append(refusals, fmt.Errorf("%s is connected through the VIP %s; point it at another address and restart it", user, user.VIP))
		}
	}
	return errors.Join(refusals...)
}

// stranded returns the processes whose next dial would find nothing listening. They include
// a kubelet that runs inside another program, and a kubelet that has not been restarted
// since its kubeconfig was changed.
func (r *removal) stranded(ctx context.Context) (users []sockets.User) {
	for _, vip := range r.vips {
		isService := slices.Contains(r.service, vip)
		connected := slices.DeleteFunc(r.census.Users(func(used netip.AddrPort) bool { return used == vip }), func(user sockets.User) bool {
			// The agent dials each VIP to see that it works.
			return user.Command == "apivip" || isService && !model.IsDaemon(user.Command)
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

func (n installation) remedy(use kubelet.Use) string {
	if !kubeconfig.CanRevert(&use.Cluster) {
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
