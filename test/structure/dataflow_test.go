package structure

import (
	"fmt"
	"maps"
	"slices"

	"github.com/cilium/ebpf"
	"github.com/cilium/ebpf/asm"
	"github.com/cilium/ebpf/btf"
)

// A forward dataflow that finds reads of unwritten stack. Paths that reach an
// instruction with the same registers are merged, and a byte then counts as
// written only if all of them wrote it. What it cannot follow is a fault too.

const (
	stackSize = 512
	slotSize  = 8
)

type kind uint8

const (
	other      kind = iota // anything that does not point into the stack
	number                 // n
	mapHandle              // loaded by instruction n
	onStack                // at fp+n
	maybeStack             // at an offset that is not known
)

type value struct {
	kind kind
	n    int32
}

// blur returns what is left of values that are merged, or computed with.
func blur(a, b value) value {
	if a.kind >= onStack || b.kind >= onStack {
		return value{kind: maybeStack}
	}
	return value{}
}

type point struct {
	pc        int
	registers [asm.RFP + 1]value
}

type stack struct {
	written [stackSize]bool
	spills  [stackSize / slotSize]value
}

func (s stack) merge(with *stack) stack {
	for i := range s.written {
		s.written[i] = s.written[i] && with.written[i]
	}
	for i, spill := range with.spills {
		if s.spills[i] != spill {
			s.spills[i] = blur(s.spills[i], spill)
		}
	}
	return s
}

// walk is one path through a program.
type walk struct {
	point
	stack
	program asm.Instructions
	maps    map[string]*ebpf.MapSpec
	faults  map[int]string // by instruction
}

// checkStack returns a line for each instruction that may read unwritten stack.
func checkStack(program asm.Instructions, specs map[string]*ebpf.MapSpec) (faults []string) {
	var (
		offsets []int // jumps count a wide instruction twice
		start   point
	)
	for each := program.Iterate(); each.Next(); {
		offsets = append(offsets, int(each.Offset))
	}
	start.registers[asm.RFP] = value{kind: onStack}
	w := walk{program: program, maps: specs, faults: map[int]string{}}
	stacks, queue := map[point]stack{start: {}}, []point{start}
	for ; len(queue) > 0; queue = queue[1:] {
		w.point, w.stack = queue[0], stacks[queue[0]]
		for _, jump := range w.step(&program[w.pc]) {
			next, merged := w.point, w.stack
			next.pc, _ = slices.BinarySearch(offsets, offsets[w.pc]+1+jump)
			before, seen := stacks[next]
			if seen {
				merged = merged.merge(&before)
			}
			if !seen || merged != before {
				stacks[next], queue = merged, append(queue, next)
			}
		}
	}
	for _, pc := range slices.Sorted(maps.Keys(w.faults)) {
		faults = append(faults, fmt.Sprintf("instruction %d (%v) %s", offsets[pc], program[pc], w.faults[pc]))
	}
	return faults
}

// step runs an instruction, and returns the jumps that may follow. Zero is none.
func (w *walk) step(ins *asm.Instruction) []int {
	op, size := ins.OpCode, int32(ins.OpCode.Size().Sizeof())
	dst, src := &w.registers[ins.Dst], w.registers[ins.Src]
	switch class := op.Class(); {
	case class.IsALU():
		if op.Source() == asm.ImmSource {
			src = value{number, int32(ins.Constant)}
		}
		if btf.CORERelocationMetadata(ins) != nil { // the loader puts another number there
			src = value{}
		}
		*dst = compute(op.ALUOp(), *dst, src)
	case ins.IsLoadFromMap() && ins.Src == asm.PseudoMapFD:
		*dst = value{mapHandle, int32(w.pc)}
	case class == asm.LdClass:
		*dst = value{}
	case class == asm.LdXClass:
		*dst = w.read(src, int32(ins.Offset), size)
	case class.IsStore() && op.Mode() == asm.AtomicMode:
		w.read(*dst, int32(ins.Offset), size)
		w.write(*dst, int32(ins.Offset), size, value{})
	case class == asm.StClass:
		w.write(*dst, int32(ins.Offset), size, value{})
	case class == asm.StXClass:
		w.write(*dst, int32(ins.Offset), size, src)
	case op.JumpOp() == asm.Call:
		w.call(ins)
	case op.JumpOp() == asm.Exit:
		return nil
	case op.JumpOp() == asm.Ja && class == asm.Jump32Class:
		return []int{int(ins.Constant)}
	case op.JumpOp() == asm.Ja:
		return []int{int(ins.Offset)}
	default:
		return []int{0, int(ins.Offset)}
	}
	return []int{0}
}

// compute does no sums with plain numbers, so that a loop has few states.
func compute(op asm.ALUOp, dst, src value) value {
	switch sum := dst.n + src.n; {
	case op == asm.Mov:
		return src
	case op == asm.Add && dst.kind == onStack && src.kind == number && -stackSize <= sum && sum <= 0:
		return value{onStack, sum}
	}
	return blur(dst, src)
}

func (w *walk) call(ins *asm.Instruction) {
	buffers, known := helpers[asm.BuiltinFunc(ins.Constant)]
	if !ins.IsBuiltinCall() {
		w.faults[w.pc] = "calls a function, which this check does not follow: make it __always_inline"
	} else if !known {
		w.faults[w.pc] = "calls a helper that this check does not know: add it to helpers"
	}
	for _, b := range buffers {
		pointer := w.registers[b.pointer]
		switch size, known := w.sizeOf(b); {
		case pointer.kind < onStack:
		case !known:
			w.faults[w.pc] = "takes a part of the stack, and this check cannot tell how much: pass a constant size"
		case b.filled:
			w.write(pointer, 0, size, value{})
		default:
			w.read(pointer, 0, size)
		}
	}
	clear(w.registers[:asm.R6])
}

func (w *walk) sizeOf(b buffer) (size int32, known bool) {
	from := w.registers[b.size]
	if b.part == plainBytes || from.kind != mapHandle {
		return from.n, b.part == plainBytes && from.kind == number
	}
	spec := w.maps[w.program[from.n].Reference()]
	if b.part == mapKey {
		return int32(spec.KeySize), true
	}
	return int32(spec.ValueSize), true
}

func (w *walk) read(pointer value, offset, size int32) value {
	if pointer.kind == maybeStack {
		w.faults[w.pc] = "may read the stack, and this check cannot tell where: use a constant offset"
	}
	if pointer.kind != onStack {
		return value{}
	}
	first := pointer.n + offset
	for at := first; at < first+size; at++ {
		if at < -stackSize || at >= 0 || !w.written[stackSize+at] {
			w.faults[w.pc] = fmt.Sprintf("reads fp%+d, which may be unwritten: clear all %d bytes first, padding too", at, size)
			return value{}
		}
	}
	if size != slotSize {
		return value{}
	}
	return w.spills[(stackSize+first)/slotSize]
}

func (w *walk) write(pointer value, offset, size int32, v value) {
	if pointer.kind != onStack {
		return
	}
	if size != slotSize {
		v = value{}
	}
	first := stackSize + pointer.n + offset
	for i := max(first, 0); i < min(first+size, stackSize); i++ {
		w.written[i], w.spills[i/slotSize] = true, v
	}
}
