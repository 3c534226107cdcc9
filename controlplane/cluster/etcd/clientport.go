package etcd

import (
	"context"
	"crypto/tls"
	"net"
	"slices"

	"github.com/apivip/apivip/controlplane/model"
)

// identity is what the local member said of itself when it last worked.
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
		if m.tls, err = m.host.loadTLS(cfg); err != nil {
			return err
		}
		if m.client, err = connect(ctx, cfg.Endpoint, m.tls, m.dialWatched); err != nil {
			return err
		}
	}

	list, err := m.client.memberList(ctx, linearizable)
	if err != nil {
		// The next check starts afresh, with the latest files. A connection that merely
		// hangs is kept, to hear it close.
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

// askSurvivors asks all other members at once. A removed member may never learn
// of it, and one survivor that knows is enough: a removal is never undone.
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
