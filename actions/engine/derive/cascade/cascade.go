// Package cascade works out what foreign keys do to child rows, for a source whose log leaves that out.
//
// A Resolver stands between a log and its reader. It finds the children of each changed parent row
// among the rows that the reader has stored, and passes their changes on as if they had been logged.
//
// Where the stored rows cannot tell, the Resolver reports a Doubt instead. The table then differs
// from its source until it has been compared with a view of the source: see Reconciliation.
package cascade

import (
	"context"
	"iter"

	"github.com/apache/arrow-go/v18/arrow"

	"lakesync/cdc"
	"lakesync/schema"
)

// Client is the reader of one log.
type Client interface {
	// Tables describes, as of now, the followed tables that have foreign keys of their own.
	Tables() []*Table
	// Apply takes the next changes of a table, which its Rows show from then on. cascaded means that some were not logged.
	Apply(ctx context.Context, changes cdc.Changes, cascaded bool) error
	// Suspect notes that a transaction may have changed a table in a way that Apply will not be told.
	// From then on, Tables describes it without Rows.
	Suspect(table schema.Name, doubt Doubt, commit cdc.Position) error
}

// Table is a followed table with foreign keys of its own.
type Table struct {
	cdc.Table
	// Since is a position up to which the client has the table's changes already, cascades included.
	Since cdc.Position
	// LastCascade is a position after which no cascade has changed the table, up to Since.
	// It tells the descendants that are behind the table whether they have missed anything.
	LastCascade cdc.Position

	// Rows is nil while the stored rows are not known to be the source's, as during a copy.
	Rows Rows
	// Partial means that the source has other rows than Rows shows, which may have children.
	Partial bool
	// Rejecting means that some are kept out for their values, so that an update may let them in.
	Rejecting bool
	// OldRows is as in cdc.Interest.
	OldRows bool
}

// Rows is a table's stored rows, in the source's columns and types.
type Rows interface {
	// Identity marks the columns by which a change finds its row, as in cdc.Interest.
	// repeats means that equal rows are counted, and do not replace each other.
	Identity() (columns []bool, repeats bool)
	// Lookup yields the rows that have one of some tuples in the columns of a foreign key,
	// given as one array for each. The columns that want does not mark are NULL.
	Lookup(ctx context.Context, key schema.ForeignKey, tuples []arrow.Array, want []bool) iter.Seq2[schema.Rows, error]
}

// Doubt is how stored rows may differ from the source's. Each includes those before it.
// The numbers are part of the stored state.
type Doubt uint8

const (
	// NoDoubt means that the rows are the source's.
	NoDoubt Doubt = iota
	// RowsRemoved means that the source may have lost some.
	RowsRemoved
	// ReferencesChanged means that foreign-key columns may have changed too, with the columns generated from them.
	ReferencesChanged
	// AnyColumn means that the rows may differ in any way.
	AnyColumn
)

// After returns the doubt once a table's definition has changed.
func (d Doubt) After(old, next *schema.Table, effect cdc.Effect) Doubt {
	// A comparison goes by the present constraints and columns to tell which may differ.
	if effect.CascadesMissed || d == ReferencesChanged && !old.SameForeignKeys(next) || d != NoDoubt && len(effect.Defaults) > 0 {
		return AnyColumn
	}
	return d
}
