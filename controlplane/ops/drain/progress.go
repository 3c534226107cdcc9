package drain

import (
	"cmp"
	"maps"
	"net/netip"
	"slices"
	"time"

	corev1 "k8s.io/api/core/v1"

	"github.com/apivip/apivip/controlplane/cluster/client"
	"github.com/apivip/apivip/controlplane/cluster/record"
)

// Progress is how a drain stands.
type Progress struct {
	Passed time.Duration
	// Observed says that the agent beside the server is counting its connections. Until then the rest is empty.
	Observed bool
	// Left is those connections, less the machine's own and the agents', the most first.
	Left []Source
	// Unmoved are the nodes that have not yet accounted for theirs.
	Unmoved []Unmoved
	// Strangers says that some are from an address that is no Node's. An agent that writes no record
	// may be moving them: an old one, or one on a machine with no Node.
	Strangers bool
}

// Source is where some connections come from.
type Source struct {
	Name        string // a Node's, or else an address
	Connections int
}

// Unmoved is a node that holds up a drain.
type Unmoved struct{ Node, Why string }

// Connections returns how many are left in all.
func (p Progress) Connections() (total int) {
	for _, source := range p.Left {
		total += source.Connections
	}
	return total
}

// fleet tells which Node an address belongs to.
type fleet struct {
	nodes  []corev1.Node
	owners map[netip.Prefix]string // by their own addresses, and their pods' ranges
}

func newFleet(nodes []corev1.Node) fleet {
	f := fleet{nodes, map[netip.Prefix]string{}}
	for _, node := range nodes {
		for _, text := range node.Spec.PodCIDRs {
			if pods, err := netip.ParsePrefix(text); err == nil {
				f.owners[pods.Masked()] = node.Name
			}
		}
		for _, address := range node.Status.Addresses {
			// The Node of a machine that is gone may linger, while a new one has its address.
			if ip, err := netip.ParseAddr(address.Address); err == nil {
				if own := netip.PrefixFrom(ip, ip.BitLen()); f.owners[own] == "" || client.IsReady(&node) {
					f.owners[own] = node.Name
				}
			}
		}
	}
	return f
}

func (f fleet) ownerOf(ip netip.Addr) string {
	for bits := ip.BitLen(); bits > 0; bits-- {
		if prefix, _ := ip.Prefix(bits); f.owners[prefix] != "" {
			return f.owners[prefix]
		}
	}
	return ""
}

func (f fleet) current(r record.Stored, drainedFor time.Duration) bool {
	return r.Age <= drainedFor && !r.Stale(len(f.nodes))
}

// assess reads a server's drain off its count of connections, and the records that are younger than the drain.
func (f fleet) assess(server string, leftovers map[netip.Addr]int, records map[string]record.Stored, drainedFor time.Duration) Progress {
	p := Progress{Observed: true}
	left := map[string]int{}
	for ip, connections := range leftovers {
		owner := f.ownerOf(ip)
		left[cmp.Or(owner, ip.String())] += connections
		p.Strangers = p.Strangers || owner == ""
	}
	for _, node := range f.nodes {
		r, hasRecord := records[node.Name]
		move, heard := r.Moves[server]
		isCurrent := f.current(r, drainedFor)
		// An address that is no Node's may be that of a pod, or of a NAT, on any node that is up.
		suspect := p.Strangers && client.IsReady(&node)
		switch concerned := left[node.Name] > 0 || hasRecord && (suspect || node.Name == server); {
		case !concerned || isCurrent && move.Done:
		case !hasRecord:
			p.Unmoved = append(p.Unmoved, Unmoved{node.Name, "has no agent, or one too old to report"})
		case !isCurrent || !heard:
			p.Unmoved = append(p.Unmoved, Unmoved{node.Name, "has an agent that has not reported on this drain"})
		default:
			p.Unmoved = append(p.Unmoved, Unmoved{node.Name, "has an agent that has not moved all of them"})
		}
		if isCurrent && node.Name != server {
			left[node.Name] -= move.Own
		}
	}
	for _, name := range slices.Sorted(maps.Keys(left)) {
		if left[name] > 0 {
			p.Left = append(p.Left, Source{name, left[name]})
		}
	}
	slices.SortStableFunc(p.Left, func(a, b Source) int { return b.Connections - a.Connections })
	return p
}
