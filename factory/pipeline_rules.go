package factory

import (
	"cmp"
	"errors"
	"slices"
	"strings"
	"time"

	"lakesync/factory/yamlfile"
	"lakesync/schema"
	"lakesync/schema/expression"
	"lakesync/schema/transform"
)

const noUserFunctions = "write the expression with the built-in functions, which docs/transforms.md lists"

// later is for a key that is read once all of its map have been seen.
func later(*yamlfile.Node) {}

func routeKeys() []key {
	return []key{
		{name: "source-table", usage: "The tables, as a pattern for `database.table`.", take: later},
		{name: "sink-table", usage: "Their target, as `database.table`. It may have the pattern's groups, as `$1`.", take: later},
		{name: "replace-symbol", usage: "A text that stands for the source table's name in `sink-table`.", take: later},
		{name: "description", take: later},
	}
}

// rules yields those of a list that have all the required keys.
func (p *pipeline) rules(list *yamlfile.Node, keys []key, required ...string) (rules []*yamlfile.Node) {
	for _, rule := range p.block(list, yamlfile.List) {
		p.takeKeys(p.block(rule, yamlfile.Map), keys, nil)
		if i := slices.IndexFunc(required, func(name string) bool { return rule.Get(name).IsEmpty() }); i >= 0 {
			p.fail(rule, "this %s has no %s", list.Key, required[i])
		} else {
			rules = append(rules, rule)
		}
	}
	return rules
}

// takeRoutes reads each pattern as one expression over "database.table" that heeds case, unlike those of the source and the transforms.
func (p *pipeline) takeRoutes(list *yamlfile.Node) {
	naming := &p.base.job.Naming
	for _, rule := range p.rules(list, routeKeys(), "source-table", "sink-table") {
		source, sink := rule.Get("source-table"), rule.Get("sink-table")
		tables, err := schema.ParseQualified(source.Key, swapDots(strings.Join(schema.SplitList(source.Text), "|"), `\.`))
		p.check(source, err)
		if err != nil {
			continue
		}
		route := schema.RouteRule{Tables: tables, Target: strings.TrimSpace(sink.Text), Symbol: rule.Get("replace-symbol").String()}
		p.check(sink, route.Check())
		naming.Routes = append(naming.Routes, route)
	}
}

const converterKey = "converter-after-transform"

func (p *pipeline) transformKeys() []key {
	return []key{
		{name: "source-table", usage: "The tables. Only the first transform that matches a table counts.", take: later},
		{name: "projection", usage: "Their columns, as a select list.", take: later},
		{name: "filter", usage: "The condition that their rows have to meet.", take: later},
		{name: "primary-keys", usage: "The key of their targets.", take: later},
		{name: "partition-keys", usage: "The partitions of their targets.", take: later},
		{name: "table-options", usage: "Settings of their targets, as `key=value,key=value`.", take: later},
		{name: converterKey, usage: "`SOFT_DELETE` keeps their deleted rows.", take: later},
		{name: "table-options.delimiter", usage: "What parts those settings, in place of the comma.", take: later},
		{name: "description", take: later},
	}
}

func (p *pipeline) takeTransforms(list *yamlfile.Node) {
	var earlier []*schema.Pattern
	for _, rule := range p.rules(list, p.transformKeys(), "source-table") {
		pattern := p.tablesOf(rule.Get("source-table"))
		if pattern == nil {
			continue
		}
		if slices.ContainsFunc(earlier, func(other *schema.Pattern) bool { return strings.EqualFold(other.Text(), pattern.Text()) }) {
			p.fail(rule, "an earlier transform has the same source-table, and only the first would count; merge the two into one transform, with CASE in the projection and OR in the filter")
		}
		p.takeStages(rule, transform.Tables{Pattern: pattern, Unless: slices.Clone(earlier), FromFlink: true})
		p.takeTableShape(rule, pattern)
		earlier = append(earlier, pattern)
	}
}

func (p *pipeline) takeStages(rule *yamlfile.Node, tables transform.Tables) {
	stages := &p.base.job.Stages
	if n := rule.Get("projection"); !n.IsEmpty() {
		text := strings.TrimSpace(strings.ReplaceAll(n.Text, `\*`, "*"))
		items, err := expression.ParseSelectList(text)
		p.check(n, err)
		tables.Origin = n.Place() + ": the projection"
		stages.Projections = append(stages.Projections, transform.Projection{Tables: tables, Text: text, Items: items})
	}
	if n := rule.Get("filter"); !n.IsEmpty() {
		condition, err := expression.Parse(n.Text)
		p.check(n, err)
		tables.Origin = n.Place() + ": the filter"
		stages.Filters = append(stages.Filters, transform.Filter{Tables: tables, Condition: condition})
	}
}

func (p *pipeline) takeTableShape(rule *yamlfile.Node, tables *schema.Pattern) {
	shape := schema.TableShape{Tables: tables}
	var err error
	if n := rule.Get("primary-keys"); n != nil {
		shape.PrimaryKey, err = nameList(strings.ReplaceAll(n.Text, "`", ""))
		p.check(n, err)
	}
	if n := rule.Get("partition-keys"); n != nil {
		shape.Partition, err = schema.ParsePartitions(strings.ReplaceAll(n.Text, "`", ""))
		p.check(n, err)
	}
	if n := rule.Get(converterKey); !n.IsEmpty() {
		shape.SoftDelete, err = oneOf(map[string]bool{"soft_delete": true})(n.Text)
		p.check(n, err)
		if strings.EqualFold(p.file.Get("sink").Get("type").String(), "kafka") {
			p.fail(n, "SOFT_DELETE needs a table to keep the rows in, and this sink is Kafka; remove this key, since the message of a delete already has the deleted row")
		}
	}
	if n := rule.Get("table-options"); !n.IsEmpty() {
		var own lakeLayer
		for _, problem := range own.tableConf().apply("the option", strings.Split(n.Text, cmp.Or(rule.Get("table-options.delimiter").String(), ",")), &p.notes) {
			p.check(n, errors.New(problem))
		}
		if own.lake.IgnoreDeletes || own.lake.FormatVersion != 0 || own.tags.mode != "" {
			p.fail(n, "ignore-delete, format-version and the tags are for all tables of a job; give them in the sink's table.properties")
		}
		shape.Properties = own.lake.Properties
	}
	p.base.shape.Tables = append(p.base.shape.Tables, shape)
}

func (p *pipeline) settingKeys() []key {
	job := &p.base.job
	choosing := func(n *yamlfile.Node, flag string, choices map[string]string) {
		value, err := oneOf(choices)(n.Text)
		p.check(n, err)
		if value != "" {
			p.set(flag, value, n)
		}
	}
	return []key{
		{name: "name", take: later},
		{name: "parallelism", usage: "Stands for `--parallelism`.", take: func(n *yamlfile.Node) { p.set("parallelism", n.Text, n) }},
		{name: "local-time-zone", usage: "The zone of the expressions. By default the process's.", take: func(n *yamlfile.Node) {
			p.check(n, into(&job.Stages.Zone, schema.ParseZone)(n.Text))
		}},
		{name: "execution.runtime-mode", usage: "`BATCH` stands for `--until caught_up`.", take: func(n *yamlfile.Node) {
			choosing(n, "until", map[string]string{"streaming": "", "batch": "caught_up"})
		}},
		{name: behaviorKey, usage: "`lenient`, the default, `evolve`, `try_evolve` or `exception`.", take: func(n *yamlfile.Node) {
			if strings.EqualFold(n.Text, "ignore") {
				p.fail(n, "lakesync does not have the behavior ignore; to keep a target's columns as they are, list them in a projection")
				return
			}
			choosing(n, "schema_change", map[string]string{"lenient": "lenient", "evolve": "mirror", "try_evolve": "mirror", "exception": "fail"})
		}},
		{name: "route-mode", usage: "`ALL_MATCH`, the default, or `FIRST_MATCH`.", take: func(n *yamlfile.Node) {
			p.check(n, into(&job.Naming.FirstRoute, oneOf(map[string]bool{"all_match": false, "first_match": true}))(n.Text))
		}},
		p.refused("user-defined-function", noUserFunctions), p.refused("model", noUserFunctions),
		{name: "transform.decimal.precision.mode"}, {name: "schema.operator.uid"}, {name: "operator.uid.prefix"},
		{name: "schema-operator.rpc-timeout"}, {name: "sink.partitioning.strategy"}, {name: "flink-conf", nested: true},
	}
}

const behaviorKey = "schema.change.behavior"

func (p *pipeline) takeSettings() {
	p.base.job.Stages.Zone = time.Local
	p.takeKeys(p.settings, p.settingKeys(), nil)
	if p.flags["schema_change"] == nil {
		p.flags["schema_change"] = []string{"lenient"}
	}
	p.checkSchemaChangeLists(p.flags["schema_change"][0] == "lenient")
}

var schemaChanges = []string{"add.column", "alter.column.type", "create.table", "drop.column", "drop.table", "rename.column", "truncate.table"}

// checkSchemaChangeLists accepts the lists of a sink that leave out just what the behavior does anyway. A target always outlives its table.
func (p *pipeline) checkSchemaChangeLists(isLenient bool) {
	included, excluded := p.file.Get("sink").Get("include.schema.changes"), p.file.Get("sink").Get("exclude.schema.changes")
	names := func(list *yamlfile.Node, change string) bool {
		tags := schema.SplitList(list.String())
		for _, item := range list.All() {
			tags = append(tags, item.Text)
		}
		return slices.ContainsFunc(tags, func(tag string) bool { return tag == change || slices.Contains(strings.Split(change, "."), tag) })
	}
	for _, change := range schemaChanges {
		isLeftOut := names(excluded, change) || !included.IsEmpty() && !names(included, change) && change != "create.table"
		isIgnored := isLenient && change == "truncate.table"
		if isLeftOut == isIgnored || change == "drop.table" || isLenient && change == "drop.column" || isIgnored && excluded == nil {
			continue
		}
		at := cmp.Or(excluded, included)
		if isIgnored {
			p.fail(at, "with this list Flink CDC would apply truncate.table, which lenient here never does; exclude it, or set %s to evolve", behaviorKey)
		} else {
			p.fail(at, "lakesync cannot leave out %s alone; take it off the list, or list the target's columns in a projection", change)
		}
	}
}
