package kernel_test

import (
	"net/netip"
	"os"
	"path/filepath"
	"strconv"
	"testing"

	"github.com/cilium/ebpf"
	"github.com/cilium/ebpf/link"
	"golang.org/x/sys/unix"

	"github.com/apivip/apivip/maps"
)

// The hooks go by the cgroup in which a socket was made. So that a test can
// hold such a socket itself, this binary has a second job: to make one, and
// hand it over descriptor 3. The variable holds the protocol.
const socketMakerEnv = "APIVIP_TEST_SOCKET_MAKER"

func TestMain(m *testing.M) {
	protocol, err := strconv.Atoi(os.Getenv(socketMakerEnv))
	if err != nil {
		os.Exit(m.Run())
	}
	fd, err := unix.Socket(unix.AF_INET, unix.SOCK_STREAM, protocol)
	if err == nil {
		err = unix.Sendmsg(3, []byte{0}, unix.UnixRights(fd), nil, 0)
	}
	if err != nil {
		panic(err)
	}
}

// socket returns a blocking IPv4 socket of the node's.
func (r *rig) socket() int { return r.socketOf(unix.IPPROTO_TCP) }

func (r *rig) socketOf(protocol int) int {
	r.t.Helper()
	pair, err := unix.Socketpair(unix.AF_UNIX, unix.SOCK_STREAM|unix.SOCK_CLOEXEC, 0)
	r.must(err)
	theirs := os.NewFile(uintptr(pair[1]), "socket")
	defer theirs.Close()
	defer unix.Close(pair[0])

	self, err := os.Executable()
	r.must(err)
	cmd := r.node.Command(self)
	cmd.Env, cmd.ExtraFiles = append(cmd.Environ(), socketMakerEnv+"="+strconv.Itoa(protocol)), []*os.File{theirs}
	r.must(r.node.StartCommand(cmd).Wait())

	control := make([]byte, unix.CmsgSpace(4))
	_, _, _, _, err = unix.Recvmsg(pair[0], make([]byte, 1), control, unix.MSG_CMSG_CLOEXEC)
	r.must(err)
	messages, err := unix.ParseSocketControlMessage(control)
	r.must(err)
	fds, err := unix.ParseUnixRights(&messages[0])
	r.must(err)
	r.t.Cleanup(func() { unix.Close(fds[0]) })
	r.node.StartDialer() // a namespace is found by the processes in it
	return fds[0]
}

func connect(fd int, to netip.AddrPort) error {
	return unix.Connect(fd, &unix.SockaddrInet4{Addr: to.Addr().As4(), Port: int(to.Port())})
}

func (r *rig) tag(fd int) (maps.Tag, bool) {
	r.t.Helper()
	tag, tagged, err := r.pins.Maps().Tag(fd)
	r.must(err)
	return tag, tagged
}

func TestATagNamesVIPBackendAndProcess(t *testing.T) {
	r := newRig(t)
	r.route(r.v4[:1], nil)
	fd := r.socket()
	r.must(connect(fd, service4))

	tag, _ := r.tag(fd)
	r.must(equal("VIP", tag.VIP, service4))
	r.must(equal("backend", tag.Backend, r.v4[0]))
	r.must(equal("process", tag.PID, os.Getpid()))
	r.must(equal("command", tag.Command, "kernel.test"))
}

func TestADirectConnectClearsTheTag(t *testing.T) {
	r := newRig(t)
	r.route(r.v4[:1], nil)
	r.echoes[r.v4[0]].Close()
	fd := r.socket()
	r.must(equal("the first connect", connect(fd, service4), error(unix.ECONNREFUSED)))

	r.listen(r.v4[0])
	r.must(connect(fd, r.v4[0]))
	if tag, tagged := r.tag(fd); tagged {
		t.Fatalf("the socket is still tagged: %+v", tag)
	}
}

func TestTheAgentsSocketsPassTheHook(t *testing.T) {
	r := newRig(t)
	own := r.node.StartEcho(loopback4)
	fd := r.socket()
	r.must(r.pins.Maps().Bypass(fd, loopback4))
	r.must(connect(fd, loopback4))

	r.Eventually(soon, func() error { return equal("connections to the address itself", own.Accepted(), 1) })
	r.must(equal("bypassed", r.counts().Outcomes[maps.Bypassed], 1))
	_, tagged := r.tag(fd)
	r.must(equal("counted as a VIP's", tagged, false))
}

func TestTwoCopiesOfTheHookActAsOne(t *testing.T) {
	r := newRig(t)
	pins, err := filepath.Glob(filepath.Join(r.node.BPFFS, "v*/links/*/apivip_connect4"))
	r.must(err)
	pinned, err := link.LoadPinnedLink(pins[0], nil)
	r.must(err)
	defer pinned.Close()
	info, err := pinned.Info()
	r.must(err)
	program, err := ebpf.NewProgramFromID(info.Program)
	r.must(err)
	defer program.Close()
	second, err := link.AttachCgroup(link.CgroupOptions{Path: r.node.ProcessCgroup, Attach: ebpf.AttachCGroupInet4Connect, Program: program})
	r.must(err)
	defer second.Close()

	dials := r.node.Dial(service4, 6)
	r.wantSpread(dials, r.v4...)
	r.must(equal("getpeername", dials[0].PeerName, service4))
	r.must(equal("steered", r.counts().Outcomes[maps.Steered], 6))
	r.must(equal("not for a VIP", r.counts().Outcomes[maps.NotVIP], 0))
}
