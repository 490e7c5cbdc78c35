package mysql

import (
	"fmt"
	"slices"
	"strings"
	"sync"

	"lakesync/cdc"
	"lakesync/cdc/mysql/ddl"
	"lakesync/schema"
)

// NumericColumns are the TINYINT(1) columns that have held a value other than 0 and 1, and so are
// no booleans. The set outlives a connection, and a new process fills it again from the stored
// definitions. It is safe for concurrent use.
type NumericColumns struct {
	target  func(schema.Name) string
	columns sync.Map // its keys are targetColumns
}

type targetColumn struct{ target, column string }

// NewNumericColumns returns an empty set. Tables with the same target share their columns' types,
// so that a job starts again once for a column, and not once for each of its shards.
func NewNumericColumns(target func(schema.Name) string) *NumericColumns {
	return &NumericColumns{target: target}
}

func (n *NumericColumns) key(table schema.Name, column string) targetColumn {
	return targetColumn{n.target(table.Original()), strings.ToLower(column)}
}

func (n *NumericColumns) add(table schema.Name, column string) (isNew bool) {
	_, known := n.columns.LoadOrStore(n.key(table, column), nil)
	return !known
}

// marked returns a definition with the columns flagged that are in the set, and adds those that it has flagged
// already. By the flag a column is followed through a rename, by the set through a new description.
func (n *NumericColumns) marked(table schema.Name, def *ddl.Table) *ddl.Table {
	flagged := *def
	flagged.Columns = slices.Clone(def.Columns) // also without the spare room that decoding leaves
	for i, column := range def.Columns {
		if column.Numeric {
			n.add(table, column.Name)
		} else if column.IsBool() {
			_, flagged.Columns[i].Numeric = n.columns.Load(n.key(table, column.Name))
		}
	}
	return &flagged
}

// retype has later definitions of the table give some columns as int, and returns the cdc.ErrRetyped that says so.
func (t *table) retype(columns []string) error {
	cfg, name := &t.source.cfg, t.schema.Name
	for _, column := range columns {
		if cfg.Numeric.add(name, column) {
			cfg.Log.Warn("a TINYINT(1) holds a value other than 0 and 1, so the column becomes an int", "column", name.String()+"."+column)
		}
	}
	return fmt.Errorf("%s, column %s: %w", name, strings.Join(columns, ", "), cdc.ErrRetyped)
}
