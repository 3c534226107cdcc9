package lab

import (
	"context"
	"errors"
	"fmt"
	"io"
	"net"
	"net/netip"
	"slices"
	"strings"
	"time"

	"go.etcd.io/etcd/api/v3/etcdserverpb"
	clientv3 "go.etcd.io/etcd/client/v3"
	"go.uber.org/zap"
	"google.golang.org/grpc"

	"github.com/apivip/apivip/test/lab/pki"
	"github.com/apivip/apivip/test/lab/programs"
)

func (s *Server) startEtcd() *Process {
	s.lab.t.Helper()
	ca := s.cp.EtcdPKI + "/ca.crt"
	subject := pki.Subject{Name: s.Name, Names: []string{s.Name, "localhost"}, Addrs: []netip.Addr{s.Backend().Addr()}}
	if !s.EtcdLacksLoopback {
		subject.Addrs = append(subject.Addrs, netip.MustParseAddr("127.0.0.1"), netip.IPv6Loopback())
	}
	pair := s.writeFile("etcd.pem", s.cp.etcdCA.Issue(subject).PEM())
	state := "new"
	if s.joined {
		state = "existing"
	}
	return s.Start(s.lab.program(programs.Etcd()), append(s.memberFlags(),
		"--initial-cluster-state="+state,
		fmt.Sprint("--force-new-cluster=", s.forcesNewCluster),
		"--listen-peer-urls="+s.url(EtcdPeerPort),
		"--listen-client-urls=https://"+s.loopback(EtcdClientPort)+","+s.url(EtcdClientPort),
		"--listen-metrics-urls=http://"+s.loopback(EtcdHealthPort),
		"--advertise-client-urls="+s.url(EtcdClientPort),
		"--client-cert-auth", "--trusted-ca-file="+ca, "--cert-file="+pair, "--key-file="+pair,
		"--peer-client-cert-auth", "--peer-trusted-ca-file="+ca, "--peer-cert-file="+pair, "--peer-key-file="+pair,
		"--experimental-watch-progress-notify-interval=5s", // the name that 3.5 knows too
	)...)
}

// memberFlags are common to etcd and etcdutl.
func (s *Server) memberFlags() []string {
	var cluster []string
	for _, member := range s.cp.members() {
		cluster = append(cluster, member.Name+"="+member.url(EtcdPeerPort))
	}
	return []string{
		"--name=" + s.Name,
		"--data-dir=" + s.etcdData,
		"--initial-advertise-peer-urls=" + s.url(EtcdPeerPort),
		"--initial-cluster=" + strings.Join(cluster, ","),
	}
}

func (cp *ControlPlane) members() []*Server {
	return slices.DeleteFunc(slices.Clone(cp.Servers), func(s *Server) bool { return !s.member })
}

// etcdCall is a use of a client that is connected to one member.
type etcdCall func(context.Context, *clientv3.Client) error

func (s *Server) callEtcd(timeout time.Duration, call etcdCall) error {
	client, err := clientv3.New(clientv3.Config{
		Endpoints: []string{s.url(EtcdClientPort)},
		TLS:       s.cp.etcdCA.Issue(pki.Subject{Name: "lab"}).ClientTLS(s.cp.etcdCA),
		Logger:    zap.NewNop(),
		DialOptions: []grpc.DialOption{grpc.WithContextDialer(func(ctx context.Context, address string) (net.Conn, error) {
			return s.lab.bridge.dial(ctx, "tcp", address)
		})},
	})
	if err != nil {
		return err
	}
	defer client.Close()
	ctx, cancel := context.WithTimeout(context.Background(), timeout)
	defer cancel()
	if err := call(ctx, client); err != nil {
		return fmt.Errorf("etcd on %s: %w", s, err)
	}
	return nil
}

func (s *Server) etcdHealth() error {
	return s.callEtcd(500*time.Millisecond, func(ctx context.Context, client *clientv3.Client) error {
		_, err := client.Get(ctx, "health")
		return err
	})
}

// callQuorum repeats a call until it succeeds through some healthy member other
// than avoid. etcd refuses changes of membership until the members have been
// connected for 5 s, so that is the usual reason to repeat.
func (cp *ControlPlane) callQuorum(purpose string, avoid *Server, call etcdCall) {
	cp.lab.t.Helper()
	cp.lab.check(poll(waitLimit, func() error {
		errs := []error{errors.New("no member is in a quorum")}
		for _, s := range cp.members() {
			if s == avoid || s.Etcd.Process == nil || !s.Etcd.Running() {
				continue
			}
			err := s.etcdHealth()
			if err == nil {
				return s.callEtcd(10*time.Second, call)
			}
			errs = append(errs, err)
		}
		return errors.Join(errs...)
	}), "%s", purpose)
}

// findMember returns the ID of the server's member, or zero.
func (s *Server) findMember(ctx context.Context, client *clientv3.Client) (uint64, error) {
	list, err := client.MemberList(ctx)
	if err != nil {
		return 0, err
	}
	i := slices.IndexFunc(list.Members, func(m *etcdserverpb.Member) bool {
		return slices.Contains(m.PeerURLs, s.url(EtcdPeerPort))
	})
	if i < 0 {
		return 0, nil
	}
	return list.Members[i].ID, nil
}

// MemberID returns the ID of the server's member.
func (s *Server) MemberID() (id uint64) {
	s.lab.t.Helper()
	s.cp.callQuorum("find the member of "+s.Name, nil, func(ctx context.Context, client *clientv3.Client) (err error) {
		id, err = s.findMember(ctx, client)
		return err
	})
	return id
}

// RemoveMember removes the server's member through another one, and tells its
// apiserver nothing. It returns when the request that etcd accepted was sent,
// which in a young cluster is up to 5 s after the call.
func (s *Server) RemoveMember() (asked time.Time) {
	s.lab.t.Helper()
	s.cp.callQuorum("remove the member of "+s.Name, s, func(ctx context.Context, client *clientv3.Client) error {
		id, err := s.findMember(ctx, client)
		if err != nil || id == 0 { // if it is gone, the answer to the last try was lost
			return err
		}
		asked = time.Now()
		_, err = client.MemberRemove(ctx, id)
		return err
	})
	if asked.IsZero() {
		s.lab.t.Fatalf("%s has no member to remove", s)
	}
	s.member = false
	s.lab.Notef("%s: etcd member removed, as asked %v ago", s, time.Since(asked).Round(time.Millisecond))
	return asked
}

func (s *Server) joinAsLearner() (id uint64) {
	s.lab.t.Helper()
	s.cp.callQuorum("add a member for "+s.Name, s, func(ctx context.Context, client *clientv3.Client) (err error) {
		if id, err = s.findMember(ctx, client); err != nil || id != 0 {
			return err
		}
		added, err := client.MemberAddAsLearner(ctx, []string{s.url(EtcdPeerPort)})
		if err == nil {
			id = added.Member.ID
		}
		return err
	})
	// A new member gives up if the peer that it asks has not heard of it yet.
	for _, peer := range s.cp.members() {
		peer.Etcd.WaitUntil("up to date", peer.etcdHealth)
	}
	s.member, s.joined = true, true
	s.Etcd.Start()
	return id
}

func (s *Server) joinEtcd() {
	s.lab.t.Helper()
	id := s.joinAsLearner()
	s.cp.callQuorum("give a vote to "+s.Name, s, func(ctx context.Context, client *clientv3.Client) error {
		s.Etcd.mustRun()
		_, err := client.MemberPromote(ctx, id)
		return err
	})
	s.Etcd.WaitUntil("in a quorum", s.etcdHealth)
}

// Leader returns the server whose member leads etcd.
func (cp *ControlPlane) Leader() (leader *Server) {
	cp.lab.t.Helper()
	cp.callQuorum("find etcd's leader", nil, func(ctx context.Context, client *clientv3.Client) error {
		status, err := client.Status(ctx, client.Endpoints()[0])
		if err != nil {
			return err
		}
		for _, leader = range cp.members() {
			if id, err := leader.findMember(ctx, client); err != nil || id == status.Leader {
				return err
			}
		}
		return fmt.Errorf("no server has the ID %x", status.Leader)
	})
	return leader
}

// Followers returns the other servers that have a member.
func (cp *ControlPlane) Followers() []*Server {
	cp.lab.t.Helper()
	leader := cp.Leader()
	return slices.DeleteFunc(cp.members(), func(s *Server) bool { return s == leader })
}

// MoveLeader hands etcd's leadership to a server.
func (cp *ControlPlane) MoveLeader(to *Server) {
	cp.lab.t.Helper()
	cp.lab.check(poll(waitLimit, func() error {
		return cp.Leader().callEtcd(5*time.Second, func(ctx context.Context, client *clientv3.Client) error {
			id, err := to.findMember(ctx, client)
			if err == nil {
				_, err = client.MoveLeader(ctx, id)
			}
			return err
		})
	}), "make %s etcd's leader", to)
	cp.lab.Notef("%s: leads etcd", to)
}

// Snapshot saves etcd's content, and returns the file.
func (cp *ControlPlane) Snapshot() string {
	cp.lab.t.Helper()
	var content []byte
	cp.callQuorum("take a snapshot", nil, func(ctx context.Context, client *clientv3.Client) error {
		snapshot, err := client.SnapshotWithVersion(ctx)
		if err != nil {
			return err
		}
		defer snapshot.Snapshot.Close()
		content, err = io.ReadAll(snapshot.Snapshot)
		return err
	})
	cp.lab.Notef("etcd: snapshot taken")
	return cp.writeFile(cp.lab.unique("snapshot"), content)
}

// Restore kills every apiserver and etcd, and founds a new etcd from a snapshot
// on all of Servers, removed members included. Revisions go backwards. It waits
// until the apiservers are ready.
func (cp *ControlPlane) Restore(snapshot string) {
	cp.lab.t.Helper()
	etcdutl := cp.lab.program(programs.Etcdutl())
	for _, s := range cp.Servers {
		for _, daemon := range []*Daemon{s.APIServer, s.Etcd} {
			if daemon.Process != nil && daemon.Running() {
				daemon.Kill()
			}
		}
		s.member, s.joined, s.etcdData = true, false, s.path(cp.lab.unique("etcd"))
	}
	token := "--initial-cluster-token=" + cp.lab.unique("restored") // gives new cluster and member IDs
	for _, s := range cp.Servers {
		s.Run(etcdutl, append([]string{"snapshot", "restore", snapshot, token}, s.memberFlags()...)...)
	}
	cp.lab.Notef("etcd: restored")
	cp.startMembers()
}

// StoreUndecryptableSecret writes one whose key no apiserver has. From its next start,
// each fails informer-sync in /readyz, and serves all else.
func (cp *ControlPlane) StoreUndecryptableSecret() {
	cp.lab.t.Helper()
	cp.callQuorum("store a Secret", nil, func(ctx context.Context, client *clientv3.Client) error {
		_, err := client.Put(ctx, "/registry/secrets/default/lost", "k8s:enc:aescbc:v1:lost:text")
		return err
	})
}
