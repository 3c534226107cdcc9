package lab

import (
	"encoding/binary"
	"net/netip"

	"github.com/cilium/ebpf"
	"github.com/cilium/ebpf/asm"
	"github.com/cilium/ebpf/link"
)

// AttachRewriter links a connect4 program to the machine's cgroup that sends
// dials for one IPv4 address to another, as a socket load balancer does.
func (m *Machine) AttachRewriter(name string, from, to netip.Addr) (detach func()) {
	m.lab.t.Helper()
	return m.rewrite(name, ebpf.AttachCGroupInet4Connect, from, to, 0)
}

// BalanceSockets stands in for Cilium's socket load balancer, with one backend: getpeername hides the rewrite.
func (m *Machine) BalanceSockets(service, backend netip.AddrPort) {
	m.lab.t.Helper()
	m.rewrite("cil_sock4_connect", ebpf.AttachCGroupInet4Connect, service.Addr(), backend.Addr(), backend.Port())
	m.rewrite("cil_sock4_getpeername", ebpf.AttachCgroupInet4GetPeername, backend.Addr(), service.Addr(), service.Port())
}

// rewrite keeps the port if that is zero.
func (m *Machine) rewrite(name string, hook ebpf.AttachType, from, to netip.Addr, port uint16) (detach func()) {
	l := m.lab
	l.t.Helper()
	const userIP4, userPort = 4, 24 // their offsets in struct bpf_sock_addr
	word := func(ip netip.Addr) int32 { return int32(binary.NativeEndian.Uint32(ip.AsSlice())) }
	program, err := ebpf.NewProgram(&ebpf.ProgramSpec{
		Name: name, Type: ebpf.CGroupSockAddr, AttachType: hook,
		Instructions: asm.Instructions{
			asm.LoadMem(asm.R2, asm.R1, userIP4, asm.Word),
			asm.JNE.Imm32(asm.R2, word(from), "proceed"),
			asm.Mov.Imm32(asm.R2, word(to)),
			asm.StoreMem(asm.R1, userIP4, asm.R2, asm.Word),
			asm.Mov.Imm32(asm.R2, int32(port)),
			asm.JEq.Imm(asm.R2, 0, "proceed"),
			asm.HostTo(asm.BE, asm.R2, asm.Half),
			asm.StoreMem(asm.R1, userPort, asm.R2, asm.Word),
			asm.Mov.Imm(asm.R0, 1).WithSymbol("proceed"),
			asm.Return(),
		},
	})
	l.check(err, "load %s", name)
	defer program.Close()
	attached, err := link.AttachCgroup(link.CgroupOptions{Path: m.Cgroup, Attach: hook, Program: program})
	l.check(err, "attach %s to %s", name, m)
	l.t.Cleanup(func() { attached.Close() })
	return func() { l.check(attached.Detach(), "detach %s from %s", name, m) }
}
