package maps

import (
	"errors"

	"github.com/cilium/ebpf"
)

// eachEntry reads a whole map in batches. Unlike an iterator, a batch does not start
// over when a key is deleted.
func eachEntry[Key, Value any](m *ebpf.Map, visit func(Key, *Value)) error {
	const batch = 256
	var cursor ebpf.MapBatchCursor
	keys, values := make([]Key, batch), make([]Value, batch)
	for {
		n, err := m.BatchLookup(&cursor, keys, values, nil)
		for i := range n {
			visit(keys[i], &values[i])
		}
		if errors.Is(err, ebpf.ErrKeyNotExist) {
			return nil
		}
		if err != nil {
			return err
		}
	}
}

// setEntries makes a map hold these entries and no others. It deletes first, to make room.
func setEntries[Key, Value comparable](m *ebpf.Map, wanted map[Key]Value) error {
	before := map[Key]Value{}
	err := eachEntry(m, func(key Key, value *Value) { before[key] = *value })
	for key := range before {
		if _, stays := wanted[key]; !stays {
			err = errors.Join(err, unlessMissing(m.Delete(key)))
		}
	}
	for key, value := range wanted {
		if old, there := before[key]; !there || old != value {
			err = errors.Join(err, m.Put(key, value))
		}
	}
	return err
}
