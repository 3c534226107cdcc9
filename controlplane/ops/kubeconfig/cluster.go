package kubeconfig

import (
	"errors"
	"slices"
	"strings"

	"go.yaml.in/yaml/v3"
	kubeyaml "sigs.k8s.io/yaml"
)

// clusterNode is the mapping that has one cluster's `server`. Its Content
// alternates keys and values.
type clusterNode struct{ *yaml.Node }

func (d *document) cluster(name string) (clusterNode, error) {
	cluster := field(named(field(d.root(), "clusters"), name), "cluster")
	if field(cluster, "server") == nil {
		return clusterNode{}, errors.New("it has no server of its own")
	}
	return clusterNode{cluster}, nil
}

// keyIndex returns -1 unless a mapping has the key itself, and not through an alias.
func keyIndex(mapping *yaml.Node, key string) int {
	if mapping != nil && mapping.Kind == yaml.MappingNode {
		for i := 0; i < len(mapping.Content); i += 2 {
			if mapping.Content[i].Value == key {
				return i
			}
		}
	}
	return -1
}

func field(mapping *yaml.Node, key string) *yaml.Node {
	if i := keyIndex(mapping, key); i >= 0 {
		return mapping.Content[i+1]
	}
	return nil
}

// named returns the item of a list that has this name.
func named(list *yaml.Node, name string) *yaml.Node {
	if list != nil {
		for _, item := range list.Content {
			if value := field(item, "name"); value != nil && value.Value == name {
				return item
			}
		}
	}
	return nil
}

// value returns a key's value. If the key is missing, value adds it after `server`.
func (c clusterNode) value(key string) *yaml.Node {
	if keyIndex(c.Node, key) < 0 {
		c.Content = slices.Insert(c.Content, keyIndex(c.Node, "server")+2, &yaml.Node{Kind: yaml.ScalarNode, Value: key}, new(yaml.Node))
	}
	return field(c.Node, key)
}

// set gives a key a value, in the quotes that it had.
func (c clusterNode) set(key, text string) {
	node := c.value(key)
	node.SetString(text)
	if text == "" && node.Style == 0 {
		node.Tag, node.Value = "!!null", "null" // "" would come back with quotes that it never had
	}
}

func (c clusterNode) remove(key string) {
	if i := keyIndex(c.Node, key); i >= 0 {
		c.keepComments(c.Content[i : i+2]...)
		c.Content = slices.Delete(c.Content, i, i+2)
	}
}

// keepComments saves the comments of nodes that are about to be deleted, by moving them below `server`.
func (c clusterNode) keepComments(nodes ...*yaml.Node) {
	server := c.Content[keyIndex(c.Node, "server")]
	for _, node := range nodes {
		for _, text := range []string{node.HeadComment, node.LineComment, node.FootComment} {
			server.FootComment = strings.TrimSpace(server.FootComment + "\n" + text)
		}
		c.keepComments(node.Content...)
	}
}

// setRecord replaces the cluster's record, or with nil removes it.
func (c clusterNode) setRecord(r *record) error {
	list := c.value("extensions")
	if list.Kind == yaml.AliasNode {
		return errors.New("its extensions are an alias")
	}
	if old := named(list, recordName); old != nil {
		c.keepComments(old)
		list.Content = slices.DeleteFunc(list.Content, func(item *yaml.Node) bool { return item == old })
	}
	if r == nil {
		if len(list.Content) == 0 {
			c.remove("extensions")
		}
		return nil
	}

	// As kubectl would write it, which goes by the JSON tags.
	text, err := kubeyaml.Marshal(map[string]any{"name": recordName, "extension": r})
	if err != nil {
		return err
	}
	item, err := parse(text)
	if err != nil {
		return err
	}
	list.Kind, list.Tag, list.Value = yaml.SequenceNode, "", ""
	list.Content = slices.Insert(list.Content, 0, item.root())
	return nil
}
