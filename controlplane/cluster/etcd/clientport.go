package etcd

import (
	"context"
	"crypto/tls"
	"net"
	"net/url"
	"slices"

	pb "go.etcd.io/etcd/api/v3/etcdserverpb"
	"google.golang.org/grpc"
	"google.golang.org/grpc/credentials"
	"google.golang.org/grpc/credentials/insecure"

	"github.com/apivip/apivip/controlplane/model"
)

// identity is what the local member said of itself when it last worked.
type identity struct {
	cluster, member uint64
	others          []string // client URLs
	tls             *tls.Config
}

// connect uses etcd's own gRPC client without the retries that clientv3 puts
// around it. They would turn a refusal, which shows that etcd has stopped, into a timeout.
func connect(endpoint string, settings *tls.Config, options ...grpc.DialOption) (*grpc.ClientConn, error) {
	u, err := url.Parse(endpoint)
	if err != nil {
		return nil, err
	}
	security := insecure.NewCredentials()
	if settings != nil {
		security = credentials.NewTLS(settings)
	}
	return grpc.NewClient("passthrough:///"+u.Host,
		append(options, grpc.WithTransportCredentials(security), grpc.WithNoProxy(), grpc.WithUserAgent("apivip"))...)
}

func (m *Member) askClientPort(ctx context.Context) error {
	if m.client == nil {
		cfg := m.host.complete(m.configured, m.at)
		settings, err := m.host.loadTLS(cfg)
		if err != nil {
			return err
		}
		m.tls = settings
		m.client, err = connect(cfg.Endpoint, settings, grpc.WithContextDialer(func(ctx context.Context, address string) (net.Conn, error) {
			conn, err := m.dialWatched(ctx, address)
			m.dialErr.Store(&err) // gRPC keeps only its text
			return conn, err
		}))
		if err != nil {
			return err
		}
	}

	list, err := pb.NewClusterClient(m.client).MemberList(ctx, &pb.MemberListRequest{Linearizable: true})
	if err != nil {
		if dialErr := m.dialErr.Swap(nil); dialErr != nil && *dialErr != nil {
			err = *dialErr
		}
		// The next check starts afresh, with no back-off and with the latest files.
		// A connection that merely hangs is kept, to hear it close.
		if ctx.Err() == nil {
			m.dropClient()
		}
		return err
	}

	id := &identity{cluster: list.GetHeader().GetClusterId(), member: list.GetHeader().GetMemberId(), tls: m.tls}
	for _, member := range list.Members {
		if member.ID != id.member && !member.IsLearner {
			id.others = append(id.others, member.ClientURLs...)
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
	client, err := connect(endpoint, id.tls)
	if err != nil {
		return model.Inconclusive
	}
	defer client.Close()
	// Not linearizable, so that it is answered during an election too.
	list, err := pb.NewClusterClient(client).MemberList(ctx, &pb.MemberListRequest{})
	if err != nil || list.GetHeader().GetClusterId() != id.cluster {
		return model.Inconclusive
	}
	if slices.ContainsFunc(list.Members, func(member *pb.Member) bool { return member.ID == id.member }) {
		return model.Passed
	}
	return model.Absent
}
