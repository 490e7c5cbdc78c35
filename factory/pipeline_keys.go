package factory

import (
	"slices"
	"strings"

	"lakesync/factory/yamlfile"
)

// key declares one of a pipeline file. A name that ends in a dot stands for all keys that begin so.
type key struct {
	name, usage string
	// take is nil for a key that has no meaning here.
	take func(n *yamlfile.Node)
	// nested means that its value may be a map or a list.
	nested bool
	// isRefused means that take only fails.
	isRefused bool
}

func (k key) matches(name string) bool {
	return name == k.name || strings.HasSuffix(k.name, ".") && strings.HasPrefix(name, k.name)
}

// refused declares a key for what lakesync does not have.
func (p *pipeline) refused(name, remedy string) key {
	return key{name: name, nested: true, isRefused: true, take: func(n *yamlfile.Node) { p.fail(n, "lakesync does not have %s; %s", n.Key, remedy) }}
}

// takeKeys gives each of some nodes to its key. other takes any that has none, unless it is nil.
func (p *pipeline) takeKeys(nodes []*yamlfile.Node, keys []key, other func(*yamlfile.Node)) {
	for _, n := range nodes {
		k := key{take: other}
		i := slices.IndexFunc(keys, func(k key) bool { return k.matches(n.Key) })
		if i >= 0 {
			k = keys[i]
		}
		switch {
		case i < 0 && other == nil:
			p.fail(n, "there is no key %s here%s", n.Key, suggest("", n.Key, keyNames(keys)))
		case n.Kind != yamlfile.Text && !k.nested:
			p.fail(n, "%s takes a single value; put it in quotes if it begins with [ or {", n.Key)
		case k.take == nil:
			p.ignore(n)
		default:
			k.take(n)
		}
	}
}

func keyNames(keys []key) (names []string) {
	for _, k := range keys {
		names = append(names, k.name)
	}
	return names
}
