package factory

import (
	"errors"
	"fmt"
	"regexp"
	"slices"
	"strings"

	"lakesync/factory/yamlfile"
	"lakesync/schema"
)

// newSource returns the layer of the file's source, or nil.
func (p *pipeline) newSource() publishedLayer {
	kind, n := p.typeOf("source", "mysql", "postgres"), p.file.Get("source")
	var layer publishedLayer
	var keys []key
	switch kind {
	case "mysql":
		m := &mysqlLayer{sync: p.base}
		layer, keys = m, p.mysqlKeys(m)
	case "postgres":
		pg := &postgresLayer{sync: p.base}
		layer, keys = pg, p.postgresKeys(pg)
	default:
		return nil
	}
	flag := kind + "_conf"
	p.sections[flag] = "source: "
	p.takeKeys(n.All(), keys, func(n *yamlfile.Node) { p.setKey(flag, n.Key, n.Text, n) })
	if n.Get("tables") == nil {
		p.fail(n, "the source needs the key tables")
		p.setKey(flag, "database-name", ".*", n)
	}

	// Flink CDC takes new tables only on request.
	atRestart, atOnce := p.isOn(n.Get(newlyAddedKey)), p.isOn(n.Get(newlyCreatedKey))
	p.setKey(flag, newlyAddedKey, fmt.Sprint(atRestart || atOnce), n)
	p.set("mode", map[bool]string{true: "combined", false: "divided"}[atOnce], n)
	return layer
}

const newlyAddedKey, newlyCreatedKey = "scan.newly-added-table.enabled", "scan.binlog.newly-added-table.enabled"

// isOn reads a node that may be absent.
func (p *pipeline) isOn(n *yamlfile.Node) bool {
	if n == nil {
		return false
	}
	on, err := truth(n.Text)
	p.check(n, err)
	return on
}

// sourceKeys are those that every source has beside the keys of its conf flag.
func (p *pipeline) sourceKeys(password *password) []key {
	return []key{
		{name: "type", usage: "`mysql` or `postgres`.", take: later}, {name: "name", take: later},
		{name: "password", usage: "The password.", take: func(n *yamlfile.Node) { password.text = &n.Text }},
		{name: newlyAddedKey, usage: "With true, a start adds the tables that are new to the job.", take: later},
		{name: newlyCreatedKey, usage: "With true, a table that is created during the run is copied at once.", take: later},
		{name: "include-comments.enabled"},
		p.refused("database-name", "name the databases in tables"), p.refused("schema-name", "name the schemas in tables"),
	}
}

func (p *pipeline) mysqlKeys(m *mysqlLayer) []key {
	return append(p.sourceKeys(&m.password),
		key{name: "tables", usage: "The tables, as a comma list of `database.table`. `\\.` is any character.", take: func(n *yamlfile.Node) {
			p.selectTables(n, splitTablePatterns(n.Text), "mysql_conf", "database-name")
		}},
		key{name: "tables.exclude", usage: "The tables to leave out.", take: p.excludeTables},
		key{name: "treat-tinyint1-as-boolean.enabled", usage: "With false, a TINYINT(1) is an int.", take: func(n *yamlfile.Node) {
			p.setKey("mysql_conf", "jdbc.properties.tinyInt1isBit", n.Text, n)
		}},
		key{name: "schema-change.enabled", take: func(n *yamlfile.Node) {
			if on, err := truth(n.Text); err != nil || !on {
				p.fail(n, "lakesync always follows schema changes; to keep a target's columns as they are, list them in a projection")
			}
		}},
		key{name: "metadata.list"},
	)
}

func (p *pipeline) postgresKeys(pg *postgresLayer) []key {
	return append(p.sourceKeys(&pg.password),
		key{name: "tables", usage: "The tables, as a comma list of `database.schema.table`, all of one database. `\\.` is any character.", take: func(n *yamlfile.Node) {
			patterns := splitTablePatterns(n.Text)
			database := patterns[0][0]
			if slices.ContainsFunc(patterns, func(parts tablePattern) bool { return len(parts) != 3 || parts[0] != database }) {
				p.fail(n, "each of the tables has to be database.schema.table, with the same database")
			}
			p.base.job.Stages.PostgresDatabase = database
			p.setKey("postgres_conf", "database-name", database, n)
			p.selectTables(n, patterns, "postgres_conf", "schema-name")
		}},
		key{name: "tables.exclude", usage: "The tables to leave out.", take: p.excludeTables},
		key{name: "table-id.include-database", take: func(n *yamlfile.Node) {
			p.check(n, only("false", "a table is known as schema.table, so leave the database out of the routes and transforms")(n.Text))
		}},
		key{name: "jdbc.properties.", take: func(n *yamlfile.Node) {
			if name := strings.TrimPrefix(n.Key, "jdbc.properties."); strings.HasPrefix(strings.ToLower(name), "ssl") {
				p.setKey("postgres_conf", "debezium.database."+name, n.Text, n)
			} else {
				p.ignore(n)
			}
		}},
		key{name: "schema-change.enabled"}, key{name: "metadata.list"}, key{name: "heartbeat.interval"},
	)
}

// tablePattern has a regular expression for each part of a table's name.
type tablePattern []string

var unescapedDot = regexp.MustCompile(`\\.|\.`)

// swapDots turns Flink CDC's pattern, in which "\." is any character and a dot parts the names, into a usual one with separator for the dot.
func swapDots(pattern, separator string) string {
	return unescapedDot.ReplaceAllStringFunc(pattern, func(found string) string {
		switch found {
		case `\.`:
			return "."
		case ".":
			return separator
		}
		return found
	})
}

// splitTablePatterns returns at least one.
func splitTablePatterns(list string) (patterns []tablePattern) {
	for _, pattern := range schema.SplitList(list) {
		patterns = append(patterns, strings.Split(swapDots(pattern, "\x00"), "\x00"))
	}
	if patterns == nil {
		return []tablePattern{{""}}
	}
	return patterns
}

// part returns the table's for 0, and its database's for 1. A pattern that lacks the latter is for any.
func (t tablePattern) part(fromEnd int) string {
	if fromEnd >= len(t) {
		return ".*"
	}
	part := t[len(t)-1-fromEnd]
	if strings.Contains(part, "|") {
		return "(?:" + part + ")"
	}
	return part
}

func (t tablePattern) qualified() string { return t.part(1) + `\.` + t.part(0) }

// anyOf returns the expression that matches some spelling of any of the patterns, in any case.
func anyOf(patterns []tablePattern, spell func(tablePattern) string) string {
	var alternatives []string
	for _, pattern := range patterns {
		alternatives = append(alternatives, spell(pattern))
	}
	return "(?i)" + strings.Join(schema.Distinct(alternatives), "|")
}

// tablesOf reads a node that names tables as a source's "tables" does.
func (p *pipeline) tablesOf(n *yamlfile.Node) *schema.Pattern {
	patterns := splitTablePatterns(n.Text)
	pattern, err := schema.ParseQualified(n.Key, anyOf(patterns, tablePattern.qualified))
	if slices.ContainsFunc(patterns, func(parts tablePattern) bool { return len(parts) > 3 || slices.Contains(parts, "") }) || err != nil {
		p.check(n, errors.Join(fmt.Errorf(`%q is no list of database.table; a dot separates the names, and \.* matches any name, as in shop.\.*`, n.Text), err))
	}
	return pattern
}

// selectTables has a source list those that match. databaseKey is that of its conf flag which selects their databases.
func (p *pipeline) selectTables(n *yamlfile.Node, patterns []tablePattern, flag, databaseKey string) {
	selection := &p.base.job.Selection
	pattern := p.tablesOf(n)
	if pattern == nil {
		p.setKey(flag, databaseKey, ".*", n)
		return
	}
	selection.Qualified.Include = []*schema.Pattern{pattern}
	p.setKey(flag, databaseKey, anyOf(patterns, func(t tablePattern) string { return t.part(1) }), n)
	tables, err := schema.ParsePattern(n.Key, anyOf(patterns, func(t tablePattern) string { return t.part(0) }))
	p.check(n, err)
	selection.Tables.Include = append(selection.Tables.Include, tables)
	for _, pattern := range patterns {
		p.scope.sourceDatabases = append(p.scope.sourceDatabases, pattern.part(1))
	}
}

func (p *pipeline) excludeTables(n *yamlfile.Node) {
	if !n.IsEmpty() {
		p.base.job.Selection.Qualified.Exclude = p.tablesOf(n)
	}
}
