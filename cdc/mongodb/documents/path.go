package documents

import (
	"cmp"
	"encoding/json"
	"fmt"
	"regexp"
	"slices"
	"strconv"
	"strings"

	"github.com/theory/jsonpath"
	"github.com/theory/jsonpath/spec"
	"github.com/tidwall/gjson"
)

// Path picks a value out of a document's JSON. It is written in the JsonPath that Paimon takes.
type Path struct {
	// steps lead to one value, unless the path has a query.
	steps spec.NormalizedPath
	// query is set if the path may match several values.
	query *jsonpath.Path
	// counts is set if it ends in length().
	counts bool
}

// definiteStep is read here, since RFC 9535 takes fewer characters in a bare name than Paimon does.
var definiteStep = regexp.MustCompile(`^(?:\.([^.\[\]()*\s]+)|\['([^'\\]*)'\]|\["([^"\\]*)"\]|\[(-?\d{1,9})\])`)

// ParsePath reads one. Its "$" may be left out.
func ParsePath(text string) (*Path, error) {
	p, rest := &Path{}, strings.TrimPrefix(text, "$")
	if rest == text {
		rest = "." + text
	}
	rest, p.counts = strings.CutSuffix(rest, ".length()")
	for m := definiteStep.FindStringSubmatch(rest); m != nil; m = definiteStep.FindStringSubmatch(rest) {
		var step spec.NormalSelector = spec.Name(strings.Join(m[1:4], ""))
		if index, err := strconv.Atoi(m[4]); err == nil {
			step = spec.Index(index)
		}
		p.steps, rest = append(p.steps, step), rest[len(m[0]):]
	}
	if rest == "" {
		return p, nil
	}
	query, err := jsonpath.Parse(p.steps.String() + rest)
	if err != nil {
		return nil, fmt.Errorf("%q is no path such as $.a.b, $.a[0], $.a[*].b, $.a[?(@.b > 1)] or $.a.length(): %w", text, err)
	}
	p.query = query
	return p, nil
}

// Field returns the top-level field that the path leads into, or "" if that may be any.
func (p *Path) Field() string {
	if len(p.steps) == 0 {
		return ""
	}
	name, _ := p.steps[0].(spec.Name)
	return string(name)
}

// IsField reports whether the path is just a top-level field.
func (p *Path) IsField(name string) bool {
	return len(p.steps) == 1 && p.Field() == name && p.query == nil && !p.counts
}

// Pick returns a string's content, and the JSON of any other value. A path that may match several values gives an array.
// It reports false for null, and if nothing matches.
func (p *Path) Pick(document string) (string, bool) {
	root := gjson.Parse(document)
	value := descend(root, p.steps)
	if p.query != nil {
		value = p.matches(root)
	}
	switch {
	case p.counts && (value.IsArray() || value.IsObject()):
		return strconv.Itoa(len(members(value))), true
	case p.counts, value.Type == gjson.Null:
		return "", false
	case value.Type == gjson.String:
		return value.Str, true
	}
	return value.Raw, true
}

// matches returns them as an array. They keep the document's text and order, which the library's own results would not.
func (p *Path) matches(root gjson.Result) gjson.Result {
	var parsed any
	_ = json.Unmarshal([]byte(root.Raw), &parsed) // a Dialect has written it
	var found []gjson.Result
	for _, node := range p.query.SelectLocated(parsed) {
		found = append(found, descend(root, node.Path))
	}
	if found == nil {
		return gjson.Result{}
	}
	slices.SortStableFunc(found, func(a, b gjson.Result) int { return cmp.Compare(a.Index, b.Index) })
	texts := make([]string, len(found))
	for i, value := range found {
		texts[i] = value.Raw
	}
	return gjson.Parse("[" + strings.Join(texts, ",") + "]")
}

func descend(value gjson.Result, steps spec.NormalizedPath) gjson.Result {
	for _, step := range steps {
		name, isName := step.(spec.Name)
		switch {
		case isName && value.IsObject():
			value = value.Get(gjson.Escape(string(name)))
		case !isName && value.IsArray():
			index := int(step.(spec.Index))
			if index < 0 {
				index += len(members(value))
			}
			value = value.Get(strconv.Itoa(index))
		default:
			return gjson.Result{}
		}
	}
	return value
}

func members(container gjson.Result) (all []gjson.Result) {
	for _, value := range container.ForEach {
		all = append(all, value)
	}
	return all
}
