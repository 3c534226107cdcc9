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

type document struct {
	Version       int              `json:"version"`
	Service       []netip.AddrPort `json:"service"`
	Steered       bool             `json:"steered,omitempty"`
	Nodes         int              `json:"nodes,omitempty"`
	Backends      []backend        `json:"backends"`
	Extras        []backend        `json:"extraBackends,omitempty"`
	VIPs          []vip            `json:"vips,omitempty"`
	KubeletCgroup string           `json:"kubeletCgroup,omitempty"`
	Endpoints     []endpoint       `json:"endpoints,omitempty"`
	Answers       []answer         `json:"answers,omitempty"`
	Cluster       cluster          `json:"kubelet,omitzero"`
}

type cluster struct {
	Kubeconfig string   `json:"kubeconfig,omitempty"`
	Server     string   `json:"server,omitempty"`
	Keys       []string `json:"caKeys,omitempty"`
}

type endpoint struct {
	Address netip.AddrPort `json:"address"`
	Shows   model.Showing  `json:"shows,omitempty"`
	Adopted bool           `json:"adopted,omitempty"`
}

type answer struct {
	Host    string     `json:"host"`
	Address netip.Addr `json:"address"`
}

type vip struct {
	Address netip.AddrPort `json:"address"`
	Works   bool           `json:"works,omitempty"`
	Needed  bool           `json:"needed,omitempty"`
	Held    bool           `json:"held,omitempty"`
}

type pool struct {
	Service string `json:"service,omitempty"`
	Port    uint16 `json:"port"`
	TCP     bool   `json:"tcp,omitempty"`
}

type backend struct {
	Pool          pool           `json:"pool,omitzero"`
	Address       netip.AddrPort `json:"address"`
	Node          string         `json:"node,omitempty"`
	Discovered    bool           `json:"discovered,omitempty"`
	Listed        bool           `json:"listed,omitempty"`
	Foreign       bool           `json:"foreign,omitempty"`
	Outsider      bool           `json:"outsider,omitempty"`
	Removed       bool           `json:"removed,omitempty"`
	Drain         string         `json:"drain,omitempty"`
	AbsentSeconds uint32         `json:"absentSeconds,omitempty"`
}

func encode(memory model.Memory) ([]byte, error) {
	doc := document{
		Version: Version, Service: memory.Service, Steered: memory.Steered, Nodes: memory.Nodes,
		Backends: encodeBackends(memory.Backends), Extras: encodeBackends(memory.Extras), KubeletCgroup: memory.KubeletCgroup,
		Cluster: cluster(memory.Cluster),
	}
	for _, known := range memory.VIPs {
		doc.VIPs = append(doc.VIPs, vip(known))
	}
	for _, known := range memory.Endpoints {
		doc.Endpoints = append(doc.Endpoints, endpoint(known))
	}
	for _, known := range memory.Answers {
		doc.Answers = append(doc.Answers, answer(known))
	}
	content, err := json.MarshalIndent(doc, "", "  ")
	return append(content, '\n'), err
}

func encodeBackends(remembered []model.Remembered) (backends []backend) {
	for _, r := range remembered {
		backends = append(backends, backend{
			Pool: pool(r.Pool), Address: r.Address, Node: r.Node, Discovered: r.Discovered, Listed: r.Listed,
			Foreign: r.Foreign, Outsider: r.Outsider, Removed: r.Removed, Drain: r.Drain, AbsentSeconds: uint32(r.AbsentFor / time.Second),
		})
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

	memory := model.Memory{
		Service: doc.Service, Steered: doc.Steered, Nodes: doc.Nodes,
		Backends: decodeBackends(doc.Backends), Extras: decodeBackends(doc.Extras), KubeletCgroup: doc.KubeletCgroup,
		Cluster: model.KubeletCluster(doc.Cluster),
	}
	for _, stored := range doc.VIPs {
		memory.VIPs = append(memory.VIPs, model.KnownVIP(stored))
	}
	for _, stored := range doc.Endpoints {
		memory.Endpoints = append(memory.Endpoints, model.KnownEndpoint(stored))
	}
	for _, stored := range doc.Answers {
		memory.Answers = append(memory.Answers, model.Answer(stored))
	}
	return memory, nil
}

func decodeBackends(backends []backend) (remembered []model.Remembered) {
	for _, b := range backends {
		remembered = append(remembered, model.Remembered{
			Pool: model.Pool(b.Pool), Address: b.Address, Node: b.Node, Discovered: b.Discovered, Listed: b.Listed,
			Foreign: b.Foreign, Outsider: b.Outsider, Removed: b.Removed, Drain: b.Drain, AbsentFor: time.Duration(b.AbsentSeconds) * time.Second,
		})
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
