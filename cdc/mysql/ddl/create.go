package ddl

import (
	"fmt"
	"slices"
	"strings"
)

// ParseCreateTable reads the output of SHOW CREATE TABLE.
func ParseCreateTable(sql string, dialect Dialect) (*Table, error) {
	p := newParser(sql, dialect)
	p.expect("CREATE TABLE")
	p.name()
	return p.tableDefinition()
}

// tableDefinition reads what follows the table's name there.
func (p *parser) tableDefinition() (*Table, error) {
	t := &Table{Detailed: true}
	var columns []declaration
	var uniques []index
	var periods []period
	var keys keyChanges
	p.list(func() {
		if p.token.kind == quotedName {
			columns = append(columns, p.column())
		} else if p.accept("PERIOD FOR") {
			periods = append(periods, p.period())
		} else if idx := p.constraint(t, &keys); idx.unique {
			uniques = append(uniques, idx)
		}
	})
	for !p.atEnd() && !p.at("PARTITION") {
		switch {
		case p.encoding(&t.Encoding):
		case p.accept("COMMENT ="):
			t.Comment = p.name()
		case p.accept("ENGINE ="):
			t.Engine = p.engine()
		case p.accept("WITH SYSTEM VERSIONING"):
			t.Versioned = true
		default:
			p.skip()
		}
	}
	if p.err != nil {
		return nil, fmt.Errorf("cannot read its definition: %w", p.err)
	}

	if p.accept("PARTITION BY") {
		t.Partitioning = p.partitioning()
	}
	if t.Engine == "" { // another engine ignores foreign keys, or logs what they do
		t.ForeignKeys = keys.added
	}
	t.Columns = slices.Grow(t.Columns, len(columns))
	for _, d := range columns {
		d.resolve(t.Encoding)
		t.Columns = append(t.Columns, d.Column)
		if d.rowEnd {
			t.RowEnd = d.Name
		}
	}
	t.noteDependencies(columns, p.Dialect)
	// The server lists the primary key first.
	for _, idx := range uniques {
		key := t.keyColumns(idx.parts, periods)
		if len(key) > 0 && !slices.ContainsFunc(key, func(part KeyPart) bool {
			i := t.Index(part.Column)
			// The index has each writer's own value of an Expression, which another zone may make ambiguous.
			return i < 0 || !t.Columns[i].NotNull || t.Columns[i].Expression != ""
		}) {
			t.Key, t.KeyName = key, idx.name
			break
		}
	}
	t.OtherUnique = len(uniques) > min(len(t.Key), 1)
	for i, part := range t.Key {
		t.Key[i].Column = t.Columns[t.Index(part.Column)].Name
	}
	return t, t.checkVersioning()
}

// engine reads the name of a storage engine, and returns it as Table.Engine spells it.
func (p *parser) engine() string {
	name := strings.ToUpper(p.name())
	if name == "INNODB" {
		return ""
	}
	return name
}

type index struct {
	name   string
	unique bool
	parts  []KeyPart // an expression is a part without a column
}

// atConstraint reports whether an index or constraint is next, not a column.
func (p *parser) atConstraint() bool {
	ahead := *p
	return ahead.accept("CONSTRAINT", "PRIMARY", "UNIQUE", "INDEX", "KEY", "FULLTEXT", "SPATIAL", "FOREIGN", "CHECK",
		"VECTOR INDEX", "VECTOR KEY")
}

// constraint reads an index or constraint, and notes its side effects in t and keys.
func (p *parser) constraint(t *Table, keys *keyChanges) index {
	var idx index
	optional := p.accept("CONSTRAINT IF NOT EXISTS")
	if (optional || p.accept("CONSTRAINT")) && !p.atConstraint() {
		idx.name = p.name()
	}
	switch {
	case p.accept("FOREIGN KEY"):
		key, optionalKey := p.foreignKey(idx.name)
		keys.add(key, optional || optionalKey)
		return idx
	case p.accept("PRIMARY KEY"):
		idx.name, idx.unique = PrimaryKeyName, true
	case p.accept("UNIQUE KEY", "UNIQUE INDEX", "UNIQUE"):
		idx.unique = true
	case p.accept("KEY", "INDEX"):
	default:
		p.skipItem()
		return idx
	}
	for ; !p.at("(") && !p.atItemEnd(); p.skip() {
		if p.token.kind == quotedName && idx.name != PrimaryKeyName {
			idx.name = p.token.text
		}
	}
	p.indexParts(t, &idx)
	return idx
}

func (p *parser) indexParts(t *Table, idx *index) {
	p.list(func() {
		var part KeyPart
		if p.at("(") {
			t.MayHide = true
		} else {
			part.Column = p.name()
			part.Prefix = p.at("(")
		}
		for ; !p.atItemEnd(); p.skip() {
			part.Descending = part.Descending || p.at("DESC")
		}
		idx.parts = append(idx.parts, part)
	})
	// MariaDB backs a unique index on long values with a hidden hash column.
	t.MayHide = t.MayHide || p.MariaDB && idx.unique && idx.name != PrimaryKeyName
	p.skipItem()
}
