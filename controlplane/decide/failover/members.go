package failover

import (
	"cmp"
	"net/netip"
	"slices"

	"github.com/apivip/apivip/controlplane/model"
)

// members is the etcd cluster that the apiserver was seen to use.
//
// The local member's word on who belongs is final, because it is the member that the apiserver would
// use without apivip. While it cannot answer, the others keep the list current.
type members struct {
	cluster  model.EtcdID // zero until the local member has answered
	local    *member
	peers    []*member
	leader   model.EtcdID
	listedAt model.Instant // zero while the list is stale, and only its sumOfIDs is relied on
	sumOfIDs model.EtcdID
}

func (ms *members) all() []*member { return append([]*member{ms.local}, ms.peers...) }

// removed reports whether the others have dropped the local member.
func (ms *members) removed() bool { return ms.cluster != 0 && !ms.local.listed }

// forget drops what goes stale while nobody is asked. A foreign member stays so, as its connections have to be cut.
func (ms *members) forget() {
	ms.listedAt, ms.local.listed = 0, true
	for _, m := range ms.all() {
		m.out = false
		if m.condition != foreign {
			m.become(unknown, "")
		}
	}
}

// answered takes an answer. It is not trusted if a stall of the agent may have made it fail.
func (ms *members) answered(now model.Instant, e model.MemberAnswered, trusted bool) {
	all := ms.all()
	i := slices.IndexFunc(all, func(m *member) bool { return m.out && m.question == e.Order })
	if i < 0 {
		return
	}
	m := all[i]
	m.out, m.ended = false, now
	switch {
	case e.Result == model.Passed && m == ms.local:
		ms.localPassed(now, e)
	case e.Result == model.Passed:
		ms.peerPassed(now, m, e)
	case m.condition == foreign: // only a pass could show that it belongs after all
	case e.Result == model.Refused:
		m.become(gone, "it refuses connections")
	case e.Result == model.Foreign:
		m.become(unfit, e.Detail)
	case trusted:
		m.fail(now, e.Detail)
	}
}

func (ms *members) localPassed(now model.Instant, e model.MemberAnswered) {
	if e.Cluster != ms.cluster {
		ms.list(now, nil)
	}
	ms.cluster, ms.local.ID, ms.leader = e.Cluster, e.Member, e.Leader
	ms.list(now, e.Members)
	ms.passed(now, ms.local)
}

func (ms *members) peerPassed(now model.Instant, m *member, e model.MemberAnswered) {
	m.address = e.Address
	switch {
	case e.Cluster != ms.cluster || e.Member != m.ID || ms.forkedBy(now, m, e.Members):
		m.become(foreign, "it answers for another cluster")
	case ms.local.address.Addr().Is4() && !e.Address.Addr().Is4():
		m.become(unfit, "the apiserver dials an IPv4 address, and this member has an IPv6 address")
	default:
		if e.Order.Began >= ms.listedAt { // otherwise its list may be older than the one that is held
			ms.list(now, e.Members)
		}
		ms.passed(now, m)
	}
}

// forkedBy reports whether a peer's list is that of a cluster which was made from this one. A restore or
// --force-new-cluster can keep every ID. But it drops all other members at once, and a removal drops only one.
// Where that is the same thing, only a peer that has not restarted is believed.
func (ms *members) forkedBy(now model.Instant, peer *member, list []model.EtcdMember) bool {
	if ms.listedAt == 0 {
		lacks := ms.sumOfIDs - sumOf(list)
		return lacks != 0 && (lacks != ms.local.ID || len(list) == 1)
	}
	missing := len(slices.DeleteFunc(ms.all(), func(m *member) bool { return !m.listed || indexOf(list, m.ID) >= 0 }))
	ranThroughout := peer.condition == well && now.Sub(peer.passed) < quorumLostAfter
	return missing > 1 || missing == 1 && len(list) == 1 && !ranThroughout
}

func sumOf(list []model.EtcdMember) (sum model.EtcdID) {
	for _, m := range list {
		sum += m.ID
	}
	return sum
}

func indexOf(list []model.EtcdMember, id model.EtcdID) int {
	return slices.IndexFunc(list, func(m model.EtcdMember) bool { return m.ID == id })
}

// passed makes a member the witness of those that are failing. A witness's time sets how long they
// are given. So an answer that is suddenly slow does not count, as it may have waited for an election.
func (ms *members) passed(now model.Instant, m *member) {
	wasQuick := m.quick()
	m.pass(now)
	if wasQuick && !m.quick() {
		m.ended = 0 // it is asked again at once
		return
	}
	for _, other := range ms.all() {
		taken := other.test.Offer(m.address, m.question.Began, now)
		if taken {
			other.took = max(other.took, m.took)
		}
	}
}

// list takes the current members. A peer that is no longer one is kept until its connections are cut.
func (ms *members) list(now model.Instant, list []model.EtcdMember) {
	ms.listedAt, ms.sumOfIDs, ms.local.listed = now, sumOf(list), indexOf(list, ms.local.ID) >= 0
	for _, m := range ms.peers {
		// A new local member passes for a peer until it has answered on loopback.
		if indexOf(list, m.ID) < 0 || m.ID == ms.local.ID {
			m.listed, m.out = false, false
			m.become(foreign, "it is no longer a member")
		}
	}
	for _, entry := range list {
		i := slices.IndexFunc(ms.peers, func(m *member) bool { return m.listed && m.ID == entry.ID })
		switch {
		case i >= 0:
			ms.peers[i].EtcdMember = entry
		case entry.ID != ms.local.ID: // an earlier agent may have sent connections there
			address, _ := netip.ParseAddrPort(entry.Host) // for a name, its first answer tells
			ms.peers = append(ms.peers, &member{EtcdMember: entry, address: address, listed: true, used: true})
		}
	}
	ms.peers = slices.DeleteFunc(ms.peers, func(m *member) bool { return !m.listed && !m.mayHaveConnections() })
}

// best returns the peer to use, or nil. Each machine prefers the member whose ID comes next
// after its own, so that two apiservers do not turn to the same one.
func (ms *members) best() *member {
	usable := slices.DeleteFunc(slices.Clone(ms.peers), func(m *member) bool { return m.condition != well })
	if sound := slices.DeleteFunc(slices.Clone(usable), (*member).inDoubt); len(sound) > 0 {
		usable = sound
	}
	if len(usable) == 0 {
		return nil
	}
	return slices.MinFunc(usable, func(a, b *member) int { return cmp.Compare(a.ID-ms.local.ID, b.ID-ms.local.ID) })
}

// ask starts the questions that are due, and lists all that are out.
func (ms *members) ask(t *turn, name string) {
	var witnessWanted model.Instant
	for _, m := range ms.all() {
		if m.test.NeedsWitness() {
			witnessWanted = max(witnessWanted, m.test.FirstFailure())
		}
	}
	for _, m := range ms.all() {
		if m.Host == "" || m != ms.local && !m.listed {
			continue
		}
		// A question from before the witness cannot prove anything, so it is not waited for.
		outdated := m.test.AwaitsRetry(m.question.Began)
		if (!m.out || outdated) && t.reached(m.due(witnessWanted)) {
			m.question, m.out = model.AskMember{Host: m.Host, Name: name, Local: m == ms.local, Began: t.Now, Timeout: m.timeout(t.Now)}, true
		}
		if m.out {
			t.Jobs = append(t.Jobs, model.Job{Key: m.question, Task: m.question})
		}
	}
}
