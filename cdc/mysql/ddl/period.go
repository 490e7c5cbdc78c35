package ddl

import (
	"errors"
	"slices"
	"strings"
)

// period is one of MariaDB's PERIOD FOR clauses.
type period struct{ name, start, end string }

func (p *parser) period() period {
	found := period{name: p.name()}
	p.expect("(")
	found.start = p.name()
	p.expect(",")
	found.end = p.name()
	p.expect(")")
	return found
}

// keyColumns returns the columns that tell a table's current rows apart, given the parts of a unique key.
func (t *Table) keyColumns(parts []KeyPart, periods []period) (key []KeyPart) {
	for _, part := range parts {
		i := slices.IndexFunc(periods, func(p period) bool { return strings.EqualFold(p.name, part.Column) })
		switch {
		case i >= 0: // WITHOUT OVERLAPS, which the server indexes in this order
			key = append(key, KeyPart{Column: periods[i].end}, KeyPart{Column: periods[i].start})
		case t.RowEnd == "" || !strings.EqualFold(part.Column, t.RowEnd): // that is the same in all current rows
			key = append(key, part)
		}
	}
	return key
}

// checkVersioning fails for a table whose history is kept by transaction.
func (t *Table) checkVersioning() error {
	i := t.Index(t.RowEnd)
	if t.RowEnd != "" && i >= 0 && t.Columns[i].Type != "timestamp" {
		return errors.New("it is versioned by transaction id, so the server logs its changes as statements whatever binlog_format says; " +
			"version it by TIMESTAMP(6) columns instead")
	}
	return nil
}
