package factory

import (
	"errors"
	"fmt"
	"maps"
	"slices"
	"strings"

	"lakesync/factory/yamlfile"
	"lakesync/schema"
)

// A pipeline file is Flink CDC's description of a job. It is translated into the flags of a sync, and so goes through the same factories.
// What no flag can say is set in the layers directly.

// pipeline is the translation of one file.
type pipeline struct {
	file *yamlfile.Node
	// settings has the keys of the file's "pipeline" block, and then the defaults for those that it lacks.
	settings []*yamlfile.Node

	base  *syncLayer
	scope *pipelineScope
	// flags has the values of each, and places where the file has a flag, or a flag and one of its keys.
	flags  map[string][]string
	places map[string]string
	// sections has what the file calls the keys of each conf flag.
	sections map[string]string

	notes    notes
	problems []error
}

func newPipeline() *pipeline {
	base := &syncLayer{ofPipeline: true}
	return &pipeline{base: base, scope: &pipelineScope{sync: base}, flags: map[string][]string{}, places: map[string]string{}, sections: map[string]string{}}
}

func (p *pipeline) fail(at *yamlfile.Node, format string, args ...any) {
	p.problems = append(p.problems, at.Errorf(format, args...))
}

// check takes the outcome of reading a node.
func (p *pipeline) check(at *yamlfile.Node, err error) {
	if err != nil {
		p.fail(at, "%s: %w", at.Key, err)
	}
}

// set gives a flag one more value, which a node has called for.
func (p *pipeline) set(flag, value string, from *yamlfile.Node) {
	p.flags[flag], p.places["--"+flag] = append(p.flags[flag], value), from.Place()+": "+from.Key
}

// setKey is set for a key of a conf flag.
func (p *pipeline) setKey(flag, key, value string, from *yamlfile.Node) {
	p.flags[flag], p.places["--"+flag+" "+key] = append(p.flags[flag], key+"="+value), from.Place()+": "+from.Key
}

// ignore notes a key that has no meaning here.
func (p *pipeline) ignore(n *yamlfile.Node) { p.notes.meaningless = append(p.notes.meaningless, n.Key) }

// block returns the children of a node that has to be a map or a list, or empty.
func (p *pipeline) block(n *yamlfile.Node, kind yamlfile.Kind) []*yamlfile.Node {
	if !n.IsEmpty() && n.Kind != kind {
		what := map[yamlfile.Kind]string{yamlfile.Map: "keys with their values", yamlfile.List: "a list, whose items begin with \"- \""}[kind]
		p.fail(n, "%s takes %s", strings.TrimSpace(n.Key+" here"), what)
		return nil
	}
	return n.All()
}

func (p *pipeline) read(path string, globalConfigs []string) (err error) {
	p.file, err = yamlfile.Read(path)
	if err != nil {
		return err
	}
	p.settings = p.block(p.file.Get("pipeline"), yamlfile.Map)
	for _, path := range globalConfigs {
		defaults, err := yamlfile.Read(path)
		if err != nil {
			return err
		}
		for _, n := range p.block(defaults, yamlfile.Map) {
			if p.file.Get("pipeline").Get(n.Key) == nil {
				p.settings = append(p.settings, n)
			}
		}
	}
	return nil
}

// override lets the command line come after the file. A flag that repeats gets the values of both.
func (p *pipeline) override(commandLine map[string][]string, options []option) {
	for _, setting := range commandLine["D"] {
		if name, value, _ := splitPair(setting); name == "execution.checkpointing.interval" {
			p.flags["commit_interval"] = []string{value}
		} else {
			p.notes.meaningless = append(p.notes.meaningless, name)
		}
	}
	for _, name := range slices.Sorted(maps.Keys(commandLine)) {
		i := slices.IndexFunc(options, func(o option) bool { return o.name == name })
		switch {
		case i < 0:
			p.problems = append(p.problems, fmt.Errorf("--%s does not apply to this file's source and sink", name))
		case options[i].repeats:
			p.flags[name] = append(p.flags[name], commandLine[name]...)
		default:
			p.flags[name] = commandLine[name]
			delete(p.places, "--"+name)
		}
	}
}

// relocate has a message about flags speak of the file.
func (p *pipeline) relocate(message string) string {
	for _, flag := range slices.Backward(slices.Sorted(maps.Keys(p.places))) { // a flag with a key comes before the flag alone
		if rest, isAbout := strings.CutPrefix(message, flag); isAbout && strings.IndexAny(rest, ": ") == 0 {
			return p.places[flag] + rest
		}
	}
	for flag, section := range p.sections {
		message = strings.ReplaceAll(message, "--"+flag+" ", section)
	}
	return message
}

// refuseUnknown makes a mistake of the unknown keys of the source. Those of a catalog or a table may be meant for other programs.
func (p *pipeline) refuseUnknown() {
	p.notes.unknown = slices.DeleteFunc(p.notes.unknown, func(u unknownKey) bool {
		isOfSource := u.flag == "--mysql_conf" || u.flag == "--postgres_conf"
		if isOfSource {
			p.problems = append(p.problems, errors.New(p.relocate(u.flag+" "+u.key+": there is no such key"+u.suggestion)))
		}
		return isOfSource
	})
}

func (p *pipeline) explain(path string) error {
	if len(p.problems) == 1 {
		return schema.Usagef("%w", p.problems[0])
	}
	var list strings.Builder
	for _, problem := range p.problems {
		fmt.Fprintf(&list, "\n  - %v", problem)
	}
	return schema.Usagef("%s has %d problems:%s", path, len(p.problems), &list)
}

func (p *pipeline) blockKeys() []key {
	return []key{
		{name: "source", nested: true, take: later}, {name: "sink", nested: true, take: later}, {name: "pipeline", nested: true, take: later},
		{name: "route", nested: true, take: p.takeRoutes}, {name: "transform", nested: true, take: p.takeTransforms}, {name: "lakesync", nested: true, take: later},
		{name: "wide-table", nested: true, take: p.takeWideTables},
		p.refused("user-defined-function", noUserFunctions), p.refused("model", noUserFunctions),
	}
}

// translate returns the factory that the file calls for, with its options, or nil if the file does not tell which.
func (p *pipeline) translate(verifies bool) (f factory, options []option) {
	p.takeKeys(p.block(p.file, yamlfile.Map), p.blockKeys(), nil)
	source, sink := p.newSource(), p.typeOf("sink", "iceberg", "paimon", "kafka")
	if source == nil || sink == "" {
		return nil, nil
	}
	p.takeSettings()
	sync := syncFactory{p.base, p.scope, source}
	switch {
	case sink == "kafka" && verifies:
		p.fail(p.file.Get("sink"), "verify_pipeline compares tables, and this sink is Kafka; only a pipeline that writes Iceberg tables can be verified")
		return nil, nil
	case sink == "kafka":
		f = p.takeKafkaSink(source)
	case verifies:
		f = verifyFactory{sync}
	default:
		f = sync
	}
	if sink != "kafka" {
		p.takeLakeSink(sink)
	}
	options = f.options()
	p.takeOwnBlock(options)
	return f, append(options, flinkOptions()...)
}

// typeOf returns that of the source or the sink, or "" unless it is one of some.
func (p *pipeline) typeOf(block string, known ...string) string {
	n := p.file.Get(block)
	p.block(n, yamlfile.Map)
	kind := strings.ToLower(n.Get("type").String())
	switch {
	case n == nil:
		p.fail(p.file, "the file has no %s", block)
	case kind == "":
		p.fail(n, "the %s has no type; there are %s", block, schema.Enumerate(known))
	case !slices.Contains(known, kind):
		p.fail(n.Get("type"), "lakesync has no %s of type %s; there are %s", block, kind, schema.Enumerate(known))
	default:
		return kind
	}
	return ""
}

// takeOwnBlock lets the flags of the "lakesync" block come after what the other blocks have said.
func (p *pipeline) takeOwnBlock(options []option) {
	for _, n := range p.block(p.file.Get("lakesync"), yamlfile.Map) {
		name := flagName("--" + n.Key)
		i := slices.IndexFunc(options, func(o option) bool { return o.isCalled(name) })
		if i < 0 {
			p.fail(n, "there is no flag %s for this source and sink%s", n.Key, suggest("", name, names(options)))
			continue
		}
		o, values := options[i], n.Children
		if n.Kind == yamlfile.Text {
			values = []*yamlfile.Node{n}
		}
		if !o.repeats {
			delete(p.flags, o.name)
		}
		for _, value := range values {
			switch {
			case value.Kind != yamlfile.Text:
				p.fail(value, "%s takes single values", n.Key)
			case n.Kind == yamlfile.Map:
				p.setKey(o.name, value.Key, value.Text, value)
			default:
				p.set(o.name, value.Text, n)
			}
		}
	}
}
