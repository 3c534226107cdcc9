package structure

import (
	"fmt"
	"path/filepath"
	"strings"
	"testing"

	"github.com/cilium/ebpf"
	"github.com/cilium/ebpf/asm"
)

// Older verifiers refuse a program that reads stack which it has not written, be it
// only a struct's padding. Newer ones let root do so, so loading it proves nothing.
func TestNoProgramReadsUnwrittenStack(t *testing.T) {
	objects, err := filepath.Glob(filepath.Join(root, "bpf/*.o"))
	if err != nil || len(objects) == 0 {
		t.Fatalf("found no objects: %v", err)
	}
	for _, object := range objects {
		spec, err := ebpf.LoadCollectionSpec(object)
		if err != nil {
			t.Fatal(err)
		}
		for name, program := range spec.Programs {
			for _, fault := range checkStack(program.Instructions, spec.Maps) {
				t.Errorf("%s in %s: %s", name, filepath.Base(object), fault)
			}
		}
	}
}

func TestTheStackCheck(t *testing.T) {
	type code = asm.Instructions
	var (
		maps  = map[string]*ebpf.MapSpec{"table": {KeySize: 4, ValueSize: 8}}
		table = func(r asm.Register) code { return code{asm.LoadMapPtr(r, 0).WithReference("table")} }
		point = func(r asm.Register, at int32) code { return code{asm.Mov.Reg(r, asm.RFP), asm.Add.Imm(r, at)} }
		set   = func(r asm.Register, n int32) code { return code{asm.Mov.Imm(r, n)} }
		call  = func(helper asm.BuiltinFunc) code { return code{helper.Call()} }
		// Each case comes after a write of the first half of these 8 bytes.
		half   = asm.StoreImm(asm.RFP, -8, 0, asm.Word)
		rest   = asm.StoreImm(asm.RFP, -4, 0, asm.Word)
		load   = code{asm.LoadMem(asm.R0, asm.RFP, -8, asm.DWord)}
		branch = asm.Instruction{OpCode: asm.JEq.Op(asm.ImmSource), Dst: asm.R1, Offset: 1}
	)
	const unwritten = "reads fp-4"
	for name, c := range map[string]struct {
		parts []code
		want  string
	}{
		"a load":                {[]code{load}, unwritten},
		"a load after a store":  {[]code{{rest}, load}, ""},
		"a store on one path":   {[]code{{branch, rest}, load}, unwritten},
		"an atomic add":         {[]code{{asm.StoreXAdd(asm.RFP, asm.R1, asm.Word)}}, "reads fp+0"},
		"a spilled pointer":     {[]code{point(asm.R2, -4), {asm.StoreMem(asm.RFP, -16, asm.R2, asm.DWord), asm.LoadMem(asm.R3, asm.RFP, -16, asm.DWord), asm.LoadMem(asm.R0, asm.R3, 0, asm.Byte)}}, unwritten},
		"a written key":         {[]code{table(asm.R1), point(asm.R2, -8), call(asm.FnMapLookupElem)}, ""},
		"a key":                 {[]code{table(asm.R1), point(asm.R2, -6), call(asm.FnMapLookupElem)}, unwritten},
		"a value":               {[]code{table(asm.R1), point(asm.R2, -8), point(asm.R3, -8), call(asm.FnMapUpdateElem)}, unwritten},
		"an initial value":      {[]code{table(asm.R1), point(asm.R3, -8), call(asm.FnSkStorageGet)}, unwritten},
		"an event":              {[]code{point(asm.R2, -8), set(asm.R3, 8), call(asm.FnRingbufOutput)}, unwritten},
		"a tuple":               {[]code{point(asm.R2, -8), set(asm.R3, 8), call(asm.FnSkLookupTcp)}, unwritten},
		"an option":             {[]code{point(asm.R4, -8), set(asm.R5, 8), call(asm.FnSetsockopt)}, unwritten},
		"a sum":                 {[]code{point(asm.R3, -8), set(asm.R4, 8), call(asm.FnCsumDiff)}, unwritten},
		"bytes for a frame":     {[]code{point(asm.R3, -8), set(asm.R4, 8), call(asm.FnSkbStoreBytes)}, unwritten},
		"what a helper wrote":   {[]code{point(asm.R3, -4), set(asm.R4, 4), call(asm.FnSkbLoadBytes), load}, ""},
		"a size that varies":    {[]code{point(asm.R3, -8), call(asm.FnSkbStoreBytes)}, "cannot tell"},
		"an offset that varies": {[]code{point(asm.R2, -8), {asm.Add.Reg(asm.R2, asm.R1), asm.LoadMem(asm.R0, asm.R2, 0, asm.Byte)}}, "cannot tell"},
		"a helper it never met": {[]code{call(asm.FnSysBpf)}, "add it to helpers"},
		"a function of our own": {[]code{{asm.Call.Label("other")}}, "__always_inline"},
	} {
		program := code{half}
		for _, part := range c.parts {
			program = append(program, part...)
		}
		faults := checkStack(append(program, asm.Return()), maps)
		if (len(faults) == 0) != (c.want == "") || !strings.Contains(fmt.Sprint(faults), c.want) {
			t.Errorf("%s: got %q, want %q", name, faults, c.want)
		}
	}
}
