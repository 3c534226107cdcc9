package etcd

import (
	"context"
	"crypto/tls"
	"errors"
	"net"
	"net/netip"
	"net/url"
	"sync"

	"github.com/apivip/apivip/controlplane/host/config"
	"github.com/apivip/apivip/controlplane/model"
)

// Members asks any member of etcd as the apiserver would reach it. It is safe for concurrent use.
type Members struct {
	Host   Host
	Config func() config.Etcd

	idle sync.Map // a *memberConn for each host, while no question is out on it
}

type memberConn struct {
	*clientConn
	name    string
	address netip.AddrPort
}

func (ms *Members) files() config.Etcd { return ms.Host.complete(ms.Config(), loopbacks[0]) }

// HasFiles reports whether the agent has etcd's client files.
func (ms *Members) HasFiles() bool { return ms.files().CAFile != "" }

// Close closes the connections.
func (ms *Members) Close() {
	for _, conn := range ms.idle.Range {
		conn.(*memberConn).Close()
	}
}

// Ask puts one question.
func (ms *Members) Ask(ctx context.Context, order model.AskMember) model.MemberAnswered {
	ctx, cancel := context.WithTimeout(ctx, order.Timeout)
	defer cancel()
	answer := model.MemberAnswered{Order: order, Result: model.Passed}
	switch err := ms.ask(ctx, &answer); {
	case errors.As(err, new(*tls.CertificateVerificationError)):
		answer.Result, answer.Detail = model.Foreign, "the apiserver would reject its certificate: "+err.Error()
	case err != nil:
		answer.Result, answer.Detail = classify(ctx, err), err.Error()
	}
	return answer
}

func (ms *Members) ask(ctx context.Context, answer *model.MemberAnswered) error {
	conn, err := ms.take(ctx, answer.Order)
	if err != nil {
		return err
	}
	defer ms.putBack(answer.Order.Host, conn)

	list, err := conn.memberList(ctx, linearizable)
	if err != nil {
		return err
	}
	answer.Address, answer.Cluster, answer.Member = conn.address, model.EtcdID(list.cluster), model.EtcdID(list.answeredBy)
	for _, m := range list.members {
		if !m.learner {
			answer.Members = append(answer.Members, model.EtcdMember{ID: model.EtcdID(m.id), Name: m.name, Host: hostForOthers(m.clientURLs)})
		}
	}
	if answer.Order.Local {
		answer.Leader, err = conn.leader(ctx)
	}
	return err
}

// take returns the connection that is held to a member, or a new one.
func (ms *Members) take(ctx context.Context, order model.AskMember) (*memberConn, error) {
	held, _ := ms.idle.LoadAndDelete(order.Host)
	if conn, ok := held.(*memberConn); ok {
		if conn.name == order.Name && conn.Available() > 0 {
			return conn, nil
		}
		conn.Close()
	}
	settings, err := ms.Host.loadTLS(ms.files())
	if settings == nil {
		return nil, errors.Join(errors.New("the agent cannot use TLS with etcd"), err)
	}
	settings.ServerName = order.Name
	conn := &memberConn{name: order.Name}
	conn.clientConn, err = connect(ctx, "https://"+order.Host, settings, func(ctx context.Context, network, address string) (net.Conn, error) {
		tcp, err := new(net.Dialer).DialContext(ctx, network, address)
		if err == nil {
			conn.address, err = netip.ParseAddrPort(tcp.RemoteAddr().String())
		}
		return tcp, err
	})
	return conn, err
}

func (ms *Members) putBack(host string, conn *memberConn) {
	other, wasHeld := ms.idle.Swap(host, conn)
	if wasHeld {
		other.(*memberConn).Close()
	}
}

// hostForOthers picks the client URL by which another machine can reach a member.
func hostForOthers(urls []string) string {
	for _, text := range urls {
		u, err := url.Parse(text)
		if err != nil || u.Scheme != "https" || u.Port() == "" || u.Hostname() == "localhost" {
			continue
		}
		if ip, _ := netip.ParseAddr(u.Hostname()); !ip.IsLoopback() && !ip.IsUnspecified() {
			return u.Host
		}
	}
	return ""
}
