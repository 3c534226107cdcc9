// Package bpf holds the kernel programs: their C source, the compiled objects
// and their generated bindings. The objects are committed, so that building
// apivip needs no C compiler. After a change to the C, run `make generate`.
package bpf

//go:generate -command bpf2go go tool bpf2go -cc clang-19 -strip llvm-strip-19 -target bpfel -cflags "-Wall -Werror -mcpu=v3 -I/usr/include/x86_64-linux-gnu -I/usr/include/aarch64-linux-gnu"
//go:generate bpf2go -type event -type event_kind -type vip_kind -type vip_flags -type tag_state -type outcome Apivip apivip.c
//go:generate bpf2go -no-global-types DropFilter dropfilter.c
//go:generate bpf2go -no-global-types -type reading Sequence sequence.c
//go:generate bpf2go -no-global-types -type endpoint -type flow_key -type flow -type side -type packet_counters Packet packet.c
