// Package bpf holds the kernel programs: their C source, the compiled object
// and its generated bindings. The object is committed, so that building apivip
// needs no C compiler. After a change to the C, run `make generate`.
package bpf

//go:generate go tool bpf2go -cc clang-19 -strip llvm-strip-19 -target bpfel -output-stem apivip -type event -type event_kind -type vip_kind -type tag_state Apivip apivip.c -- -Wall -Werror -mcpu=v3 -I/usr/include/x86_64-linux-gnu -I/usr/include/aarch64-linux-gnu
