package state

import (
	"encoding/json"
	"errors"
	"fmt"
	"net/netip"
	"time"

	"github.com/apivip/apivip/controlplane/model"
)

// Version is the version of the state file's format. A new field that an older
// release can do without does not raise it, so that a rollback keeps the file.
const Version = 1

var errNewer = errors.New("a newer apivip wrote it")

type document struct {
	Version  int              `json:"version"`
	Service  []netip.AddrPort `json:"service"`
	Steered  bool             `json:"steered,omitempty"`
	Nodes    int              `json:"nodes,omitempty"`
	Backends []backend        `json:"backends"`
}

type backend struct {
	Address       netip.AddrPort `json:"address"`
	Node          string         `json:"node,omitempty"`
	Discovered    bool           `json:"discovered,omitempty"`
	Listed        bool           `json:"listed,omitempty"`
	Foreign       bool           `json:"foreign,omitempty"`
	Removed       bool           `json:"removed,omitempty"`
	Drain         string         `json:"drain,omitempty"`
	AbsentSeconds uint32         `json:"absentSeconds,omitempty"`
}

func encode(memory model.Memory) ([]byte, error) {
	doc := document{Version: Version, Service: memory.Service, Steered: memory.Steered, Nodes: memory.Nodes}
	for _, r := range memory.Backends {
		doc.Backends = append(doc.Backends, backend{
			Address: r.Address, Node: r.Node, Discovered: r.Discovered, Listed: r.Listed,
			Foreign: r.Foreign, Removed: r.Removed, Drain: r.Drain, AbsentSeconds: uint32(r.AbsentFor / time.Second),
		})
	}
	content, err := json.MarshalIndent(doc, "", "  ")
	return append(content, '\n'), err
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

	memory := model.Memory{Service: doc.Service, Steered: doc.Steered, Nodes: doc.Nodes}
	for _, b := range doc.Backends {
		memory.Backends = append(memory.Backends, model.Remembered{
			Address: b.Address, Node: b.Node, Discovered: b.Discovered, Listed: b.Listed,
			Foreign: b.Foreign, Removed: b.Removed, Drain: b.Drain, AbsentFor: time.Duration(b.AbsentSeconds) * time.Second,
		})
	}
	return memory, nil
}

func (doc *document) check() error {
	if doc.Version < 1 {
		return errors.New("it has no version")
	}
	if doc.Nodes < 0 || doc.Nodes > 1e6 || len(doc.Service) > 2 {
		return fmt.Errorf("no cluster has %d Nodes and %d Service addresses", doc.Nodes, len(doc.Service))
	}
	addresses := append([]netip.AddrPort(nil), doc.Service...)
	for _, b := range doc.Backends {
		addresses = append(addresses, b.Address)
	}
	for _, a := range addresses {
		if !a.IsValid() || a.Port() == 0 {
			return errors.New("an entry has no address")
		}
	}
	return nil
}
