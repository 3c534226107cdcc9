package etcd

import (
	"context"
	"crypto/tls"
	"net"
	"slices"

	"github.com/apivip/apivip/controlplane/model"
)

// identity is the local member's ID and peers, as of its last successful answer.
type identity struct {
	cluster, member uint64
	others          []string // client URLs
	tls             *tls.Config
}

func (m *Member) askClientPort(ctx context.Context) error {
	if m.client != nil && m.client.Available() == 0 { // etcd has closed it, or is about to
		m.dropClient()
	}
	if m.client == nil {
		cfg := m.host.complete(m.configured, m.at)
		var err error
		m.tls, err = m.host.loadTLS(cfg)
		if err != nil {
			return err
		}
		m.client, err = connect(ctx, cfg.Endpoint, m.tls, m.dialWatched)
		if err != nil {
			return err
		}
	}

	list, err := m.client.memberList(ctx, linearizable)
	if err != nil {
		// The next check starts afresh, with the latest files. A connection that merely
		// hangs is kept, so that the agent notices when etcd closes it.
		if ctx.Err() == nil {
			m.dropClient()
		}
		return err
	}

	id := &identity{cluster: list.cluster, member: list.answeredBy, tls: m.tls}
	for _, member := range list.members {
		if member.id != id.member && !member.learner {
			id.others = append(id.others, member.clientURLs...)
		}
	}
	m.identity.Store(id)
	return nil
}

func (m *Member) dropClient() {
	if m.client != nil {
		m.client.Close()
		m.client = nil
	}
}

// askSurvivors asks all other members at once. A removed member may never learn of its
// removal. One member that knows is enough, because a removal is never undone.
func (m *Member) askSurvivors(ctx context.Context) model.Result {
	id := m.identity.Load()
	if id == nil {
		return model.Inconclusive
	}
	answers := make(chan model.Result, len(id.others))
	for _, endpoint := range id.others {
		go func() { answers <- id.askSurvivor(ctx, endpoint) }()
	}
	result := model.Inconclusive
	for range id.others {
		switch answer := <-answers; answer {
		case model.Absent:
			return answer
		case model.Passed:
			result = answer
		}
	}
	return result
}

func (id *identity) askSurvivor(ctx context.Context, endpoint string) model.Result {
	client, err := connect(ctx, endpoint, id.tls, new(net.Dialer).DialContext)
	if err != nil {
		return model.Inconclusive
	}
	defer client.Close()
	list, err := client.memberList(ctx, serializable)
	if err != nil || list.cluster != id.cluster {
		return model.Inconclusive
	}
	if slices.ContainsFunc(list.members, func(member listedMember) bool { return member.id == id.member }) {
		return model.Passed
	}
	return model.Absent
}
