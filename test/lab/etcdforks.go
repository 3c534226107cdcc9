package lab

import (
	"os"

	"github.com/apivip/apivip/test/lab/programs"
)

// ForceNewCluster starts the server's stopped member as a cluster of its own. It keeps its IDs and its data,
// and the other members are not told.
func (s *Server) ForceNewCluster() {
	s.lab.t.Helper()
	s.forcesNewCluster, s.member = true, false
	s.Etcd.Start()
	s.WaitMember()
}

// RestoreAlone is ForceNewCluster from a snapshot, which gives the member new IDs.
func (s *Server) RestoreAlone(snapshot string) {
	s.lab.t.Helper()
	s.etcdData, s.member = s.path(s.lab.unique("etcd")), false
	peer := s.url(EtcdPeerPort)
	s.Run(s.lab.program(programs.Etcdutl()), "snapshot", "restore", snapshot, "--name="+s.Name, "--data-dir="+s.etcdData,
		"--initial-advertise-peer-urls="+peer, "--initial-cluster="+s.Name+"="+peer, "--initial-cluster-token="+s.lab.unique("restored"))
	s.Etcd.Start()
	s.WaitMember()
}

// ReplaceWithLearner is ReplaceMember, but the new member gets no vote.
func (s *Server) ReplaceWithLearner() {
	s.lab.t.Helper()
	if s.Etcd.Running() {
		s.Etcd.Kill()
	}
	s.lab.check(os.RemoveAll(s.etcdData), "remove the data of the old member of %s", s)
	s.joinAsLearner()
}
