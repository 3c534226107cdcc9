package maps

import "github.com/apivip/apivip/bpf"

// SetRootCgroup tells the programs which cgroup the fallbacks are attached to.
func (m *Maps) SetRootCgroup(id uint64) error {
	var baseline bpf.ApivipBaseline
	err := m.raw.ApivipBaseline.Lookup(only, &baseline)
	if err == nil {
		baseline.RootCgroup = id
		err = m.raw.ApivipBaseline.Put(only, baseline)
	}
	return wrap("set the root cgroup", err)
}
