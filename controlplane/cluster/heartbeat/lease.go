// Package heartbeat carries reports between agents, as Leases. The agent beside
// each apiserver writes one, named after its Node, and every agent watches all.
package heartbeat

import (
	"fmt"
	"net/netip"
	"slices"
	"strconv"
	"time"

	coordinationv1 "k8s.io/api/coordination/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/types"
	"k8s.io/apimachinery/pkg/util/validation"

	"github.com/apivip/apivip/controlplane/model"
)

// Namespace holds the Leases.
const Namespace = "apivip-system"

const leasesPath = "/apis/coordination.k8s.io/v1/namespaces/" + Namespace + "/leases"

// The label marks a heartbeat, and its value is the format's version. Agents
// select on it, so they do not see the Leases of a later format. New
// annotations and causes need no new version.
const (
	formatLabel = "apivip.io/heartbeat"
	format      = "v1"
)

const (
	addressKey     = "apivip.io/address"
	stateKey       = "apivip.io/state"
	reasonKey      = "apivip.io/reason"
	incarnationKey = "apivip.io/incarnation"
	sequenceKey    = "apivip.io/sequence"
)

// encode makes the Lease for a report. With an owner, the Lease is deleted with its Node.
func encode(r model.Report, owner types.UID, now time.Time) *coordinationv1.Lease {
	lease := &coordinationv1.Lease{
		TypeMeta: metav1.TypeMeta{APIVersion: "coordination.k8s.io/v1", Kind: "Lease"},
		ObjectMeta: metav1.ObjectMeta{
			Name:      r.Node,
			Namespace: Namespace,
			Labels:    map[string]string{formatLabel: format},
			Annotations: map[string]string{
				addressKey:     r.Address.String(),
				stateKey:       string(r.Health),
				reasonKey:      string(r.Cause),
				incarnationKey: r.Incarnation,
				sequenceKey:    strconv.FormatUint(r.Sequence, 10),
			},
		},
		// The time makes each renewal a watch event. No decision about health depends on it.
		Spec: coordinationv1.LeaseSpec{HolderIdentity: &r.Node, RenewTime: &metav1.MicroTime{Time: now}},
	}
	if owner != "" {
		lease.OwnerReferences = []metav1.OwnerReference{{APIVersion: "v1", Kind: "Node", Name: r.Node, UID: owner}}
	}
	return lease
}

func decode(lease *coordinationv1.Lease) (model.Report, error) {
	notes := lease.Annotations
	bad := func(key string) (model.Report, error) {
		return model.Report{}, fmt.Errorf("the heartbeat of %s has an invalid %s: %.60q", lease.Name, key, notes[key])
	}
	r := model.Report{
		Node:        lease.Name,
		Health:      model.Health(notes[stateKey]),
		Cause:       model.Cause(notes[reasonKey]),
		Incarnation: notes[incarnationKey],
	}
	address, err := netip.ParseAddrPort(notes[addressKey])
	if err != nil || !model.Dialable(address) {
		return bad(addressKey)
	}
	r.Address = netip.AddrPortFrom(address.Addr().Unmap(), address.Port())
	r.Sequence, err = strconv.ParseUint(notes[sequenceKey], 10, 64)
	if err != nil || r.Sequence == 0 {
		return bad(sequenceKey)
	}
	switch {
	case !slices.Contains([]model.Health{model.Ready, model.Unready, model.MemberRemoved}, r.Health):
		return bad(stateKey)
	case !isWord(string(r.Cause)):
		return bad(reasonKey)
	case r.Incarnation == "" || !isWord(r.Incarnation):
		return bad(incarnationKey)
	}
	return r, nil
}

func isWord(text string) bool { return len(validation.IsValidLabelValue(text)) == 0 }
