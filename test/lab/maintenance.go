package lab

import (
	"cmp"
	"context"
	"fmt"
	"os"
	"strings"
	"time"

	clientv3 "go.etcd.io/etcd/client/v3"
	"k8s.io/client-go/util/workqueue"
)

// ReplaceMember gives a server whose member was removed a new, empty one. Its apiserver runs on.
func (s *Server) ReplaceMember() {
	s.lab.t.Helper()
	if s.Etcd.Running() {
		s.Etcd.Kill()
	}
	s.lab.check(os.RemoveAll(s.etcdData), "remove the data of the old member of %s", s)
	s.joinEtcd()
}

// FillEtcd stores that much outside Kubernetes's keys, in values of a small object's size.
func (cp *ControlPlane) FillEtcd(megabytes int) {
	cp.lab.t.Helper()
	const valueSize, valuesPerTxn = 1000, 125
	value, errs := strings.Repeat("x", valueSize), make([]error, megabytes*1e6/(valueSize*valuesPerTxn))
	cp.lab.check(cp.Leader().callEtcd(10*time.Minute, func(ctx context.Context, client *clientv3.Client) error {
		workqueue.ParallelizeUntil(ctx, 4, len(errs), func(txn int) {
			var puts []clientv3.Op
			for i := range valuesPerTxn {
				puts = append(puts, clientv3.OpPut(fmt.Sprintf("/ballast/%06d/%03d", txn, i), value))
			}
			_, errs[txn] = client.Txn(ctx).Then(puts...).Commit()
		})
		return cmp.Or(cmp.Or(errs...), ctx.Err())
	}), "store %d MB in etcd", megabytes)
}

// Defragment has the server's member rewrite its database, and waits until it has.
func (s *Server) Defragment() {
	s.lab.t.Helper()
	began := s.lab.Notef("%s: defragments", s.Etcd)
	s.lab.check(s.callEtcd(waitLimit, func(ctx context.Context, client *clientv3.Client) error {
		_, err := client.Defragment(ctx, client.Endpoints()[0])
		return err
	}), "defragment")
	s.lab.Notef("%s: defragmented in %v", s.Etcd, time.Since(began).Round(time.Millisecond))
}

// WaitMember waits until the server's member answers a quorum read.
func (s *Server) WaitMember() {
	s.lab.t.Helper()
	s.Etcd.WaitUntil("in a quorum", s.etcdHealth)
}
