package cdc

import (
	"context"
	"errors"

	"github.com/apache/arrow-go/v18/arrow"

	"lakesync/schema"
)

// A log may leave out what foreign keys do to child rows. Such a log delivers the changes of the
// parent rows instead, from which its reader works out the rest.

// ParentChanges are the logged changes of one table that may have cascaded, unlogged, to a followed table:
// deletes, and updates of referenced columns. The table itself need not be followed, or even selected.
type ParentChanges struct {
	Table schema.Name
	// Columns names all that the foreign keys of the followed tables, and of their ancestors, refer to.
	Columns []string
	// Old and New have an array for each of Columns. New means nothing in a deleted row.
	// Both are nil if the log does not tell the values; any column may then have changed.
	Old, New []arrow.Array
	Deleted  []bool

	// Sequence, Times and Commits are as in Changes, and always set.
	Sequence []int64
	Times    []int64
	Commits  []Position
}

// ViewLog is a Log that can show its tables as they are at one of its boundaries.
type ViewLog interface {
	Log
	// WithView lends use a view of the present. Unlike the other methods it may be called while Next
	// runs, though not while another view of the log is in use. Low covers every batch that Next has returned
	// before. A batch ends at Low, unless the log stands there or is past it already, and another at High.
	// The log delivers no transaction after High until use returns.
	WithView(ctx context.Context, use func(View) error) error
}

// View is all tables of a server at one instant. Opening one reads no row.
type View struct {
	Window
	// Read delivers a table's rows. The columns that are not marked are not read, and NULL. One Read runs at a time.
	// It fails with ErrStaleView if DDL has changed the table since the instant.
	Read func(ctx context.Context, table Table, columns []bool, emit func(schema.Rows) error) error
}

// ErrStaleView means that a table can no longer be read as it was when a View was opened.
var ErrStaleView = errors.New("the table has been redefined since the view was opened")

// Generator is a Table whose source can compute its generated columns.
type Generator interface {
	Table
	// Generate returns the rows with the generated columns computed anew that have one of the changed
	// columns among their Inputs. It reads no row of the source, and may fail with ErrCannotGenerate.
	Generate(ctx context.Context, rows schema.Rows, changed []string) (schema.Rows, error)
}

// ErrCannotGenerate means that only a read of the table tells a generated column's values.
var ErrCannotGenerate = errors.New("a generated column cannot be computed from the synced values")

// CascadeLogger is a source that may log the rows which foreign keys change.
type CascadeLogger interface{ LogsCascades() bool }
