// Package yamlfile reads a YAML file that a user wrote. Every value stays the text that was written, so that a password
// such as 0123 survives, and keeps its line for messages.
package yamlfile

import (
	"bytes"
	"errors"
	"fmt"
	"io"
	"os"
	"regexp"
	"slices"
	"strconv"
	"strings"
	"unicode/utf8"

	"go.yaml.in/yaml/v3"

	"lakesync/lakehouse/store"
)

// MaxBytes bounds a file, also once its aliases are expanded.
const MaxBytes = 1 << 20

// Kind is that of a Node.
type Kind int

// The kinds.
const (
	Text Kind = iota
	List
	Map
)

// Node is a value, with its aliases, merges and variables resolved.
type Node struct {
	Kind Kind
	// Key is the node's in its Map.
	Key  string
	Text string
	// Children are in the order of the file.
	Children []*Node

	file string
	line int
}

// Errorf returns an error at the node's line.
func (n *Node) Errorf(format string, args ...any) error {
	return fmt.Errorf("%s: %w", n.Place(), fmt.Errorf(format, args...))
}

// Place names the node's file and line.
func (n *Node) Place() string { return fmt.Sprintf("%s, line %d", n.file, n.line) }

// IsEmpty reports whether nothing was written for the node, or it is absent.
func (n *Node) IsEmpty() bool { return n == nil || n.Text == "" && len(n.Children) == 0 }

// Get returns the child with a key, or nil. The node may be nil.
func (n *Node) Get(key string) *Node {
	if i := slices.IndexFunc(n.All(), func(child *Node) bool { return child.Key == key }); i >= 0 {
		return n.Children[i]
	}
	return nil
}

// All returns the children of a node that may be nil.
func (n *Node) All() []*Node {
	if n == nil {
		return nil
	}
	return n.Children
}

// String returns the text of a node that may be nil.
func (n *Node) String() string {
	if n == nil {
		return ""
	}
	return n.Text
}

// Read returns a file's one document. "${NAME}" in a value is that variable of the environment, and "$${" is "${".
func Read(path string) (*Node, error) {
	content, err := store.ReadUserFileUpTo(path, MaxBytes)
	if err != nil {
		return nil, err
	}
	r := &reader{file: path, room: MaxBytes}
	var document, next yaml.Node
	decoder := yaml.NewDecoder(bytes.NewReader(content))
	err = decoder.Decode(&document)
	if errors.Is(err, io.EOF) {
		return nil, fmt.Errorf("%s is empty", path)
	}
	if err == nil {
		err = decoder.Decode(&next)
	}
	switch {
	case err == nil && next.Content[0].Tag != "!!null":
		return nil, r.at(&next).Errorf("a second document begins here; a file has one job")
	case err != nil && !errors.Is(err, io.EOF):
		return nil, r.explain(content, err)
	}
	return r.resolve(document.Content[0])
}

type reader struct {
	file string
	// room is what is left of MaxBytes.
	room int
	// expanding has the aliases that are being resolved.
	expanding []*yaml.Node
}

func (r *reader) at(n *yaml.Node) *Node { return &Node{file: r.file, line: n.Line} }

var (
	errorLine    = regexp.MustCompile(`^yaml: (?:line (\d+): )?`)
	leadingTab   = regexp.MustCompile(`^[ -]*\t\s*[^\s#]`)
	noBreakSpace = regexp.MustCompile(`^[ -]*([\w.-]+:)?\x{a0}`)
	leadingStar  = regexp.MustCompile(`:\s+\*\s*(,|$)`)
)

// explain names the causes that the parser's own errors do not.
func (r *reader) explain(content []byte, err error) error {
	// The parser's line is that of the fault, or of the value that it was reading.
	first := 1
	if found := errorLine.FindStringSubmatch(err.Error()); found != nil && found[1] != "" {
		first, _ = strconv.Atoi(found[1]) // it is digits
	}
	for i, line := range strings.Split(string(content), "\n") {
		at := &Node{file: r.file, line: i + 1}
		switch {
		case !utf8.ValidString(line):
			return at.Errorf("the text is not UTF-8; save the file as UTF-8")
		case at.line >= first-1 && noBreakSpace.MatchString(line): // the parser takes it for text, and fails at the next key
			return at.Errorf("the line has a no-break space, as text that was pasted from a web page may; YAML takes only plain spaces")
		case at.line < first:
		case leadingTab.MatchString(line):
			return at.Errorf("the line is indented with a tab, and YAML takes only spaces")
		case leadingStar.MatchString(line):
			return at.Errorf(`YAML takes a * at the start of a value for an alias; write \*, or quote the value`)
		}
	}
	return (&Node{file: r.file, line: first}).Errorf("this is not YAML: %s", errorLine.ReplaceAllString(err.Error(), ""))
}

func (r *reader) resolve(from *yaml.Node) (n *Node, err error) {
	n = r.at(from)
	r.room -= 1 + len(from.Value)
	if r.room < 0 {
		return nil, n.Errorf("the aliases make the file longer than %d bytes", MaxBytes)
	}
	switch from.Kind {
	case yaml.AliasNode:
		if slices.Contains(r.expanding, from.Alias) {
			return nil, n.Errorf("the alias *%s is part of its own value", from.Value)
		}
		r.expanding = append(r.expanding, from.Alias)
		defer func() { r.expanding = r.expanding[:len(r.expanding)-1] }()
		return r.resolve(from.Alias)
	case yaml.MappingNode:
		n.Kind = Map
		return n, r.resolveMap(n, from)
	case yaml.SequenceNode:
		n.Kind = List
		for _, item := range from.Content {
			child, err := r.resolve(item)
			if err != nil {
				return nil, err
			}
			n.Children = append(n.Children, child)
		}
		return n, nil
	default:
		// YAML would drop the beginning of a password such as !a b.
		if strings.HasPrefix(from.Tag, "!") && !strings.HasPrefix(from.Tag, "!!") {
			return nil, n.Errorf("YAML takes a value that begins with ! for a tag; put it in quotes")
		}
		return n, n.expand(from.Value)
	}
}

func (r *reader) resolveMap(n *Node, from *yaml.Node) error {
	var merged []*Node
	seen := map[string]*Node{}
	for pair := range slices.Chunk(from.Content, 2) {
		key := pair[0]
		child, err := r.resolve(pair[1])
		if err != nil {
			return err
		}
		child.Key, child.line = key.Value, key.Line
		r.room -= len(key.Value)
		switch earlier := seen[key.Value]; {
		case key.Tag == "!!merge" && child.Kind == List:
			merged = append(merged, child.Children...)
		case key.Tag == "!!merge":
			merged = append(merged, child)
		case earlier != nil:
			return child.Errorf("the key %s is repeated; line %d has it too", key.Value, earlier.line)
		default:
			seen[key.Value], n.Children = child, append(n.Children, child)
		}
	}
	for _, other := range merged {
		if other.Kind != Map {
			return other.Errorf("<< merges maps, and this value is not a map")
		}
		for _, child := range other.Children {
			if seen[child.Key] == nil {
				seen[child.Key], n.Children = child, append(n.Children, child)
			}
		}
	}
	return nil
}

var variable = regexp.MustCompile(`\$\$\{|\$\{([A-Za-z_]\w*)\}`)

func (n *Node) expand(text string) (err error) {
	n.Text = variable.ReplaceAllStringFunc(text, func(reference string) string {
		if reference == "$${" {
			return "${"
		}
		name := strings.Trim(reference, "${}")
		value, isSet := os.LookupEnv(name)
		if !isSet && err == nil {
			err = n.Errorf("the variable %s is not set; set it, or write $${%[1]s} for that text itself", name)
		}
		return value
	})
	return err
}
