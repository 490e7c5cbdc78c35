package ddl

import (
	"errors"
	"fmt"
	"slices"
	"strings"
)

// ParseCreateTable reads the output of SHOW CREATE TABLE.
func ParseCreateTable(sql string, dialect Dialect) (*Table, error) {
	p := newParser(sql, dialect)
	t := &Table{}
	var columns []declaration
	var uniques []index
	p.expect("CREATE TABLE")
	p.name()
	p.list(func() {
		if p.token.kind == quotedName {
			columns = append(columns, p.column())
		} else if idx := p.constraint(t); idx.unique {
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
			return nil, errors.New("it is system-versioned, and the binlog mixes its history with its rows")
		default:
			p.skip()
		}
	}
	if p.err != nil {
		return nil, fmt.Errorf("cannot read its definition: %w", p.err)
	}

	for _, d := range columns {
		d.resolve(t.Encoding)
		t.Columns = append(t.Columns, d.Column)
	}
	// The server lists the primary key first.
	for _, idx := range uniques {
		if !slices.ContainsFunc(idx.parts, func(part KeyPart) bool {
			i := t.Index(part.Column)
			return i < 0 || !t.Columns[i].NotNull
		}) {
			t.Key, t.KeyName = idx.parts, idx.name
			break
		}
	}
	for i, part := range t.Key {
		t.Key[i].Column = t.Columns[t.Index(part.Column)].Name
	}
	return t, nil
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
		"VECTOR INDEX", "VECTOR KEY", "PERIOD FOR")
}

// constraint reads an index or constraint, and notes its side effects in t.
func (p *parser) constraint(t *Table) index {
	var idx index
	if p.accept("CONSTRAINT IF NOT EXISTS", "CONSTRAINT") && !p.atConstraint() {
		idx.name = p.name()
	}
	switch {
	case p.accept("FOREIGN KEY"):
		p.foreignKey(t, idx.name)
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

func (p *parser) foreignKey(t *Table, name string) {
	var actions []string
	for !p.atItemEnd() {
		if !p.accept("ON") {
			p.skip()
			continue
		}
		trigger := strings.ToUpper(p.name())
		for _, action := range []string{"CASCADE", "SET NULL"} {
			if p.accept(action) {
				actions = append(actions, "ON "+trigger+" "+action)
			}
		}
	}
	if actions != nil {
		t.Cascades = append(t.Cascades, Cascade{Name: name, Action: strings.Join(actions, " ")})
	}
}
