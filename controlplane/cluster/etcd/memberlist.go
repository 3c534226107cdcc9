package etcd

import (
	"bytes"
	"cmp"
	"context"
	"crypto/tls"
	"errors"
	"fmt"
	"io"
	"iter"
	"net"
	"net/http"
	"net/url"
	"time"

	"google.golang.org/protobuf/encoding/protowire"

	"github.com/apivip/apivip/controlplane/model"
)

// MemberList and Status are the only calls that the agent makes, and they are made by hand.
// The gRPC library and etcd's types would add 5 MB to the memory of every node.

const (
	grpcPrefix = 5 // a byte for compression, and the message's length
	maxAnswer  = 1 << 20
	// A connection is pinged after this much silence, and closed after as much again.
	// TCP alone could take minutes to notice that a member's machine has rebooted.
	pingAfter = 5 * time.Second
)

// consistency is the one field of the request.
type consistency byte

const (
	serializable consistency = iota // answered during an election too
	linearizable                    // needs the quorum
)

// memberList has the fields that the agent uses from etcdserverpb.MemberListResponse.
type memberList struct {
	cluster, answeredBy uint64
	members             []listedMember
}

type listedMember struct {
	id         uint64
	name       string
	clientURLs []string
	learner    bool
}

// clientConn is one HTTP/2 connection to a member's client port. Nothing is retried, as
// that would turn a refusal, which shows that etcd has stopped, into a timeout.
type clientConn struct {
	*http.ClientConn
	endpoint string
}

type dialFunc func(ctx context.Context, network, address string) (net.Conn, error)

func connect(ctx context.Context, endpoint string, settings *tls.Config, dial dialFunc) (*clientConn, error) {
	u, err := url.Parse(endpoint)
	if err != nil {
		return nil, err
	}
	transport := http.Transport{DialContext: dial, TLSClientConfig: settings.Clone(), Protocols: new(http.Protocols)}
	transport.HTTP2, transport.IdleConnTimeout = &http.HTTP2Config{SendPingTimeout: pingAfter, PingTimeout: pingAfter}, 2*pingAfter
	transport.Protocols.SetHTTP2(true)
	transport.Protocols.SetUnencryptedHTTP2(true)
	conn, err := transport.NewClientConn(ctx, u.Scheme, u.Host)
	if err != nil {
		return nil, err
	}
	return &clientConn{conn, endpoint}, nil
}

func (c *clientConn) memberList(ctx context.Context, read consistency) (memberList, error) {
	answer, err := c.call(ctx, "Cluster/MemberList", byte(protowire.EncodeTag(1, protowire.VarintType)), byte(read))
	if err != nil {
		return memberList{}, err
	}
	return parseMemberList(answer)
}

// leader reads that field of etcdserverpb.StatusResponse.
func (c *clientConn) leader(ctx context.Context) (leader model.EtcdID, err error) {
	answer, err := c.call(ctx, "Maintenance/Status")
	for f := range fields(answer, &err) {
		if f.number == 4 {
			leader = model.EtcdID(f.varint)
		}
	}
	return leader, err
}

func (c *clientConn) call(ctx context.Context, method string, message ...byte) ([]byte, error) {
	body := append([]byte{0, 0, 0, 0, byte(len(message))}, message...)
	request, err := http.NewRequestWithContext(ctx, http.MethodPost, c.endpoint+"/etcdserverpb."+method, bytes.NewReader(body))
	if err != nil {
		return nil, err
	}
	request.Header = http.Header{"Content-Type": {"application/grpc"}, "Te": {"trailers"}, "User-Agent": {"apivip"}}
	response, err := c.RoundTrip(request)
	if err != nil {
		return nil, err
	}
	defer response.Body.Close()
	answer, err := io.ReadAll(io.LimitReader(response.Body, maxAnswer))
	if err != nil {
		return nil, err
	}
	// An error may come with the headers, and no trailers.
	outcome := func(key string) string { return cmp.Or(response.Trailer.Get(key), response.Header.Get(key)) }
	if outcome("Grpc-Status") != "0" || len(answer) < grpcPrefix {
		return nil, fmt.Errorf("etcd's %s failed: %.200s", method, cmp.Or(outcome("Grpc-Message"), response.Status))
	}
	return answer[grpcPrefix:], nil
}

// parseMemberList uses the field numbers in etcd's rpc.proto.
func parseMemberList(message []byte) (list memberList, err error) {
	for f := range fields(message, &err) {
		switch f.number {
		case 1:
			for header := range fields(f.bytes, &err) {
				switch header.number {
				case 1:
					list.cluster = header.varint
				case 2:
					list.answeredBy = header.varint
				}
			}
		case 2:
			list.members = append(list.members, parseMember(f.bytes, &err))
		}
	}
	return list, err
}

func parseMember(message []byte, err *error) (member listedMember) {
	for f := range fields(message, err) {
		switch f.number {
		case 1:
			member.id = f.varint
		case 2:
			member.name = fmt.Sprintf("%.63s", f.bytes)
		case 4:
			member.clientURLs = append(member.clientURLs, string(f.bytes))
		case 5:
			member.learner = f.varint != 0
		}
	}
	return member
}

type field struct {
	number protowire.Number
	varint uint64
	bytes  []byte
}

// fields yields a message's fields. If the message is damaged it stops and sets err, because
// a truncated list must not be mistaken for a removal.
func fields(message []byte, err *error) iter.Seq[field] {
	return func(yield func(field) bool) {
		for len(message) > 0 {
			number, kind, size := protowire.ConsumeField(message)
			if size < 0 {
				*err = errors.New("etcd's answer is damaged")
				return
			}
			_, _, tag := protowire.ConsumeTag(message)
			f := field{number: number}
			if kind == protowire.BytesType {
				f.bytes, _ = protowire.ConsumeBytes(message[tag:])
			} else {
				f.varint, _ = protowire.ConsumeVarint(message[tag:])
			}
			message = message[size:]
			if !yield(f) {
				return
			}
		}
	}
}
