package maps

import (
	"net/netip"

	"github.com/apivip/apivip/bpf"
)

// Entry is a socket in the index: see bpf/index.h.
type Entry struct {
	Cookie        uint64
	Outcome       Outcome
	Tag           Tag // for an unsteered socket, only the dialled address and the process
	Connecting    bool
	Local, Remote netip.AddrPort
	Namespace     uint64 // its inode
	Interface     uint32 // that it is bound to, if any
}

func decodeEntry(cookie uint64, raw *bpf.ApivipEntry) Entry {
	return Entry{
		Cookie: cookie, Outcome: outcomes[raw.Outcome],
		Tag: decodeTag(&raw.Tag), Connecting: raw.Tag.State == bpf.ApivipTagStateTAG_CONNECTING,
		Local: decodeEndpoint(raw.Local), Remote: decodeEndpoint(raw.Remote), Namespace: uint64(raw.Netns), Interface: raw.Interface,
	}
}

// Index returns every entry.
func (m *Maps) Index() (entries []Entry, err error) {
	err = m.EachIndexed(func(e Entry) { entries = append(entries, e) })
	return entries, err
}

// EachIndexed visits every entry, and keeps none.
func (m *Maps) EachIndexed(visit func(Entry)) error {
	err := eachEntry(m.raw.ApivipIndex, func(cookie uint64, raw *bpf.ApivipEntry) { visit(decodeEntry(cookie, raw)) })
	return wrap("read the index of sockets", err)
}

// Indexed returns one socket's entry, and false if it has none.
func (m *Maps) Indexed(cookie uint64) (Entry, bool) {
	var raw bpf.ApivipEntry
	if m.raw.ApivipIndex.Lookup(cookie, &raw) != nil {
		return Entry{}, false
	}
	return decodeEntry(cookie, &raw), true
}

// Unindex removes the entry of a socket whose end the hooks did not see.
func (m *Maps) Unindex(cookie uint64) error { return unlessMissing(m.raw.ApivipIndex.Delete(cookie)) }

// Missed counts the writes to the index that have failed.
func (m *Maps) Missed() (missed uint64, err error) {
	err = m.raw.ApivipMissed.Lookup(only, &missed)
	return missed, err
}

// Watch makes the index include dials to these addresses, even if they are not steered.
func (m *Maps) Watch(addresses []netip.AddrPort) error {
	wanted := map[bpf.ApivipEndpoint]bool{}
	for _, address := range addresses {
		wanted[encodeEndpoint(address)] = true
	}
	return wrap("set the addresses to watch", setEntries(m.raw.ApivipWatched, wanted))
}
