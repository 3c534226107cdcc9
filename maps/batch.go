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
