package state

import (
	"encoding/json"
	"errors"
	"fmt"
	"net/netip"
	"slices"
	"strings"
	"time"

	"github.com/apivip/apivip/controlplane/model"
)

// Version is the version of the state file's format. A new field that an older
// release can do without does not raise it, so that a rollback keeps the file.
const Version = 1

var errNewer = errors.New("a newer apivip wrote it")

// document is the state file. The JSON tags of model.Memory are part of its format.
type document struct {
	Version int `json:"version"`
	model.Memory
	Backends []backend `json:"backends"`
	Extras   []backend `json:"extraBackends,omitempty"`
}

type backend struct {
	model.Remembered
	AbsentSeconds uint32 `json:"absentSeconds,omitempty"`
}

func encode(memory model.Memory) ([]byte, error) {
	doc := document{Version, memory, encodeBackends(memory.Backends), encodeBackends(memory.Extras)}
	content, err := json.MarshalIndent(doc, "", "  ")
	return append(content, '\n'), err
}

func encodeBackends(remembered []model.Remembered) (backends []backend) {
	for _, r := range remembered {
		backends = append(backends, backend{r, uint32(r.AbsentFor / time.Second)})
	}
	return backends
}

func decode(content []byte) (model.Memory, error) {
	if len(content) == 0 {
		return model.Memory{}, errors.New("it is empty")
	}
	// The version comes first, as the rest may have another shape.
	var header struct{ Version int }
	if err := json.Unmarshal(content, &header); err != nil {
		return model.Memory{}, fmt.Errorf("it is cut short or damaged: %w", err)
	}
	if header.Version > Version {
		return model.Memory{}, fmt.Errorf("%w, in format %d", errNewer, header.Version)
	}
	var doc document
	if err := json.Unmarshal(content, &doc); err != nil {
		return model.Memory{}, fmt.Errorf("it is damaged: %w", err)
	}
	if err := doc.check(); err != nil {
		return model.Memory{}, fmt.Errorf("it is damaged: %w", err)
	}

	memory := doc.Memory
	memory.Backends, memory.Extras = decodeBackends(doc.Backends), decodeBackends(doc.Extras)
	return memory, nil
}

func decodeBackends(backends []backend) (remembered []model.Remembered) {
	for _, b := range backends {
		b.AbsentFor = time.Duration(b.AbsentSeconds) * time.Second
		remembered = append(remembered, b.Remembered)
	}
	return remembered
}

func (doc *document) check() error {
	if doc.Version < 1 {
		return errors.New("it has no version")
	}
	if doc.Nodes < 0 || doc.Nodes > model.MaxNodes || len(doc.Service) > 2 {
		return fmt.Errorf("no cluster has %d Nodes and %d Service addresses", doc.Nodes, len(doc.Service))
	}
	if slices.ContainsFunc(doc.Extras, func(b backend) bool { return b.Pool.Port == 0 }) {
		return errors.New("an extra backend has no pool")
	}
	if doc.KubeletCgroup == ".." || strings.Contains(doc.KubeletCgroup, "/") {
		return errors.New("kubelet's cgroup is not a child of the root")
	}
	addresses := append([]netip.AddrPort(nil), doc.Service...)
	for _, v := range doc.VIPs {
		addresses = append(addresses, v.Address)
	}
	for _, b := range slices.Concat(doc.Backends, doc.Extras) {
		addresses = append(addresses, b.Address)
	}
	for _, a := range addresses {
		if !model.Dialable(a) {
			return errors.New("an entry has no address that can be dialled")
		}
	}
	return nil
}
