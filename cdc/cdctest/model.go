// Package cdctest is a source in memory, for tests. A Server keeps every version of its tables, so a
// test can ask what they held at any position. It serves that history as a database's log, or as a stream.
package cdctest

import (
	"maps"
	"slices"
	"time"

	"lakesync/schema"
)

// KeyColumn is the primary key of every table that has one.
const KeyColumn = "id"

// Row has the values that are not NULL, by column. A text column holds its number's digits. Nothing changes a Row in place.
type Row map[string]int64

// With returns the row with another value in a column.
func (r Row) With(column string, value int64) Row {
	next := maps.Clone(r)
	next[column] = value
	return next
}

// Without returns the row with NULL in a column.
func (r Row) Without(column string) Row {
	next := maps.Clone(r)
	delete(next, column)
	return next
}

// Column is of kind schema.Int, schema.Long or schema.String.
type Column struct {
	Name string
	Kind schema.Kind
}

// Definition is a table without its name and its rows.
type Definition struct {
	Columns []Column
	Keyless bool
	// ForeignKeys are as in schema.Table. Each has one column, which refers to its parent's KeyColumn.
	ForeignKeys []schema.ForeignKey
}

// Table is one version of a table. It is immutable.
type Table struct {
	Definition
	Rows []Row
}

// Change is what a transaction has done to one row. Old is nil for an insert, and New for a delete.
type Change struct {
	Table    schema.Name
	Old, New Row
	// Cascaded means that a foreign key has made the change.
	Cascaded bool
}

// Version is a server after one transaction. It is immutable.
type Version struct {
	Tables  map[schema.Name]*Table
	Changes []Change

	// Reads see the version from the time visible on, which may be later than the time at which it was logged.
	logged, visible time.Time
	// statement is nil if the log shows the transaction as its rows.
	statement *statement
}

// IsMalformed reports whether the transaction is a message that a stream's reader cannot parse.
func (v *Version) IsMalformed() bool { return v.statement != nil && v.statement.kind == malformed }

// Tx is an open transaction.
type Tx struct{ next *Version }

// Rows returns those of a table, which has to exist.
func (tx Tx) Rows(table schema.Name) []Row { return tx.next.Tables[table].Rows }

// Write replaces a row, and does what foreign keys ask for. before is nil for an insert, and after for a delete.
func (tx Tx) Write(table schema.Name, before, after Row) {
	tx.apply(Change{Table: table, Old: before, New: after})
}

func (tx Tx) apply(c Change) {
	table := *tx.next.Tables[c.Table]
	table.Rows = slices.Clone(table.Rows)
	if c.Old != nil {
		i := slices.IndexFunc(table.Rows, func(row Row) bool { return maps.Equal(row, c.Old) })
		table.Rows = slices.Delete(table.Rows, i, i+1)
	}
	if c.New != nil {
		table.Rows = append(table.Rows, c.New)
	}
	tx.next.Tables[c.Table] = &table
	tx.next.Changes = append(tx.next.Changes, c)
	if !c.leavesKey() {
		return
	}
	for _, name := range tx.next.Names() {
		for _, key := range tx.next.Tables[name].ForeignKeys {
			if key.Child == name && key.Parent == c.Table {
				tx.cascade(key, c)
			}
		}
	}
}

// leavesKey reports whether the change leaves no row under its old row's key.
func (c Change) leavesKey() bool {
	return c.Old != nil && (c.New == nil || c.New[KeyColumn] != c.Old[KeyColumn])
}

func (tx Tx) cascade(key schema.ForeignKey, parent Change) {
	column := key.Columns[0]
	for _, child := range tx.Rows(key.Child) {
		value, isSet := child[column]
		if !isSet || value != parent.Old[KeyColumn] {
			continue
		}
		c := Change{Table: key.Child, Old: child, Cascaded: true}
		switch {
		case parent.New != nil && key.OnUpdate == schema.Cascade:
			c.New = child.With(column, parent.New[KeyColumn])
		case parent.New != nil, key.OnDelete == schema.SetNull:
			c.New = child.Without(column)
		}
		tx.apply(c)
	}
}

// Names returns those of the tables, in order.
func (v *Version) Names() []schema.Name {
	return slices.SortedFunc(maps.Keys(v.Tables), schema.Name.Compare)
}

// Time returns when the transaction was committed.
func (v *Version) Time() time.Time { return v.logged }
