package structure

import "github.com/cilium/ebpf/asm"

// buffer is an argument through which a BPF helper reads or fills memory.
type buffer struct {
	pointer asm.Register
	size    asm.Register // holds the size, or the map that gives it
	part    part
	filled  bool
}

type part int

const (
	plainBytes part = iota
	mapKey
	mapValue
)

func reads(pointer, size asm.Register) buffer { return buffer{pointer: pointer, size: size} }
func fills(pointer, size asm.Register) buffer {
	return buffer{pointer: pointer, size: size, filled: true}
}
func readsKey(pointer asm.Register) buffer {
	return buffer{pointer: pointer, size: asm.R1, part: mapKey}
}
func readsValue(pointer asm.Register) buffer {
	return buffer{pointer: pointer, size: asm.R1, part: mapValue}
}

// helpers follows the kernel's bpf_func_proto of each. A buffer is filled only
// where that says ARG_PTR_TO_UNINIT_MEM.
var helpers = map[asm.BuiltinFunc][]buffer{
	asm.FnMapLookupElem: {readsKey(asm.R2)},
	asm.FnMapUpdateElem: {readsKey(asm.R2), readsValue(asm.R3)},
	asm.FnMapDeleteElem: {readsKey(asm.R2)},
	asm.FnSkStorageGet:  {readsValue(asm.R3)},
	asm.FnRingbufOutput: {reads(asm.R2, asm.R3)},
	asm.FnSetsockopt:    {reads(asm.R4, asm.R5)},
	asm.FnSkLookupTcp:   {reads(asm.R2, asm.R3)},
	asm.FnSkcLookupTcp:  {reads(asm.R2, asm.R3)},
	asm.FnCsumDiff:      {reads(asm.R1, asm.R2), reads(asm.R3, asm.R4)},
	asm.FnSkbStoreBytes: {reads(asm.R3, asm.R4)},
	asm.FnRedirectNeigh: {reads(asm.R2, asm.R3)},

	asm.FnSkbLoadBytes:    {fills(asm.R3, asm.R4)},
	asm.FnGetsockopt:      {fills(asm.R4, asm.R5)},
	asm.FnGetCurrentComm:  {fills(asm.R1, asm.R2)},
	asm.FnProbeReadKernel: {fills(asm.R1, asm.R2)},

	asm.FnGetCurrentCgroupId: nil,
	asm.FnGetCurrentPidTgid:  nil,
	asm.FnGetCurrentTaskBtf:  nil,
	asm.FnGetNetnsCookie:     nil,
	asm.FnGetPrandomU32:      nil,
	asm.FnGetSocketCookie:    nil,
	asm.FnKtimeGetNs:         nil,
	asm.FnL3CsumReplace:      nil,
	asm.FnL4CsumReplace:      nil,
	asm.FnRedirect:           nil,
	asm.FnSkbChangeTail:      nil,
	asm.FnSkcToTcpSock:       nil,
	asm.FnSkFullsock:         nil,
	asm.FnSkRelease:          nil,
	asm.FnSkStorageDelete:    nil,
	asm.FnSockOpsCbFlagsSet:  nil,
	asm.FnSpinLock:           nil,
	asm.FnSpinUnlock:         nil,
	asm.FnTcpSock:            nil,
}
