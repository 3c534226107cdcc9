package lab

import (
	"encoding/binary"
	"net/netip"
	"slices"

	"github.com/cilium/ebpf"
	"github.com/cilium/ebpf/asm"
	"github.com/cilium/ebpf/link"
)

// The hooks, for each Family.
var (
	connectHooks  = [...]ebpf.AttachType{ebpf.AttachCGroupInet4Connect, ebpf.AttachCGroupInet6Connect}
	peerNameHooks = [...]ebpf.AttachType{ebpf.AttachCgroupInet4GetPeername, ebpf.AttachCgroupInet6GetPeername}
)

// AttachRewriter links a program to the machine's cgroup that sends dials for one
// address to another, as a socket load balancer does.
func (m *Machine) AttachRewriter(name string, from, to netip.Addr) (detach func()) {
	m.lab.t.Helper()
	return m.rewrite(name, connectHooks, from, to, 0)
}

// BalanceSockets stands in for Cilium's socket load balancer, with one backend: getpeername hides the rewrite.
func (m *Machine) BalanceSockets(service, backend netip.AddrPort) {
	m.lab.t.Helper()
	m.rewrite("cil_sock4_connect", connectHooks, service.Addr(), backend.Addr(), backend.Port())
	m.rewrite("cil_sock4_getpeername", peerNameHooks, backend.Addr(), service.Addr(), service.Port())
}

// rewrite keeps the port if that is zero.
func (m *Machine) rewrite(name string, hooks [2]ebpf.AttachType, from, to netip.Addr, port uint16) (detach func()) {
	l := m.lab
	l.t.Helper()
	const userIP4, userIP6, userPort = 4, 8, 24 // their offsets in struct bpf_sock_addr
	hook, userIP := hooks[IPv4], userIP4
	if from.Is6() {
		hook, userIP = hooks[IPv6], userIP6
	}
	var compare, store asm.Instructions
	for i := 0; i < len(from.AsSlice()); i += 4 {
		word := func(ip netip.Addr) int32 { return int32(binary.NativeEndian.Uint32(ip.AsSlice()[i:])) }
		compare = append(compare, asm.LoadMem(asm.R2, asm.R1, int16(userIP+i), asm.Word), asm.JNE.Imm32(asm.R2, word(from), "proceed"))
		store = append(store, asm.Mov.Imm32(asm.R2, word(to)), asm.StoreMem(asm.R1, int16(userIP+i), asm.R2, asm.Word))
	}
	program, err := ebpf.NewProgram(&ebpf.ProgramSpec{
		Name: name, Type: ebpf.CGroupSockAddr, AttachType: hook,
		Instructions: slices.Concat(compare, store, asm.Instructions{
			asm.Mov.Imm32(asm.R2, int32(port)),
			asm.JEq.Imm(asm.R2, 0, "proceed"),
			asm.HostTo(asm.BE, asm.R2, asm.Half),
			asm.StoreMem(asm.R1, userPort, asm.R2, asm.Word),
			asm.Mov.Imm(asm.R0, 1).WithSymbol("proceed"),
			asm.Return(),
		}),
	})
	l.check(err, "load %s", name)
	defer program.Close()
	attached, err := link.AttachCgroup(link.CgroupOptions{Path: m.Cgroup, Attach: hook, Program: program})
	l.check(err, "attach %s to %s", name, m)
	l.t.Cleanup(func() { attached.Close() })
	return func() { l.check(attached.Detach(), "detach %s from %s", name, m) }
}
