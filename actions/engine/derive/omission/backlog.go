// Package omission completes the rows of which a stream's messages leave values out.
//
// An omitted value is the one that the row had before. A Backlog holds a table's changes back from the first
// such row on, and then finds all earlier rows at once: among the held changes, or by one Lookup in the target.
//
// A row whose earlier version is in neither stays incomplete. It must not enter the target, and Missing remembers it.
package omission

import (
	"context"
	"errors"
	"iter"
	"slices"

	"github.com/apache/arrow-go/v18/arrow"

	"lakesync/cdc"
	"lakesync/lakehouse"
	"lakesync/lakehouse/batches"
	"lakesync/schema"
)

// Rows are those of a target, uncommitted ones included. A lakehouse.Branch has them.
type Rows interface {
	Layout() *schema.Layout
	Lookup(ctx context.Context, by []lakehouse.Probe, want []schema.FieldID) iter.Seq2[[]arrow.Array, error]
}

// Target is where one table's changes go.
type Target struct {
	Rows       Rows
	Projection *schema.Projection
	// KeepsDeleted means that Rows still has a row after its delete.
	KeepsDeleted bool
	// Fallback, if set, has the rows as they are after all changes. It lends values to a row that has no earlier version.
	Fallback Rows
	// Apply takes the next changes, which Rows shows from then on.
	Apply func(Completed) error
}

// Completed is changes with the values that they omitted. Their Omissions are the rows that stay incomplete.
type Completed struct {
	cdc.Changes
	// Assumed marks the rows that are complete only by the Fallback. That is right for a key's last
	// change alone, so Rows must not show them: a change of key would carry their values on.
	Assumed []bool
}

// Settle returns changes that need not wait, and true, unless the layout may have earlier rows for them.
// Only an upsert target finds a row by its key. In any other, a row that may be new counts as new.
func Settle(changes cdc.Changes, layout *schema.Layout) (cdc.Changes, bool) {
	if layout.Mode == schema.Upsert {
		return changes, len(changes.Omissions) == 0
	}
	changes.Omissions = slices.DeleteFunc(slices.Clone(changes.Omissions), func(o cdc.Omission) bool { return o.MayBeNew })
	return changes, true
}

// Backlog is the changes of one table that wait for earlier rows. They all have the same columns.
type Backlog struct {
	held  []cdc.Changes
	bytes int64
}

// Hold adds changes. Once it has any, all later changes of the table have to be added too, to keep their order.
func (b *Backlog) Hold(changes cdc.Changes) {
	const bytesPerRow, bytesPerCell = 160, 8 // for a row's key and version, and for where each of its values comes from
	b.held = append(b.held, changes)
	b.bytes += batches.Size(changes.Rows) + int64(len(changes.Ops))*(bytesPerRow+bytesPerCell*changes.Rows.NumCols())
}

// Size returns about the memory that the held changes take until they are released.
func (b *Backlog) Size() int64 { return b.bytes }

// Release completes the held changes, and gives them to the target. The rows that it finds take about
// so much memory. If they need more, it looks up fewer at a time.
func (b *Backlog) Release(ctx context.Context, target Target, memory int64) error {
	if len(b.held) == 0 {
		return nil
	}
	changes, err := concatenate(b.held)
	*b = Backlog{}
	if err != nil {
		return err
	}
	all, err := withKeys(changes, target)
	if err != nil {
		return err
	}
	rows := len(changes.Ops)
	for from, count := 0, rows; from < rows; {
		to := changeEnd(changes.Ops, min(from+count, rows))
		err := newFiller(all, target, from, to, memory).run(ctx)
		switch {
		case errors.Is(err, errOverBudget):
			count = max((to-from)/4, 1)
		case err != nil:
			return err
		default:
			from, count = to, count+count/4+1
		}
	}
	return nil
}
