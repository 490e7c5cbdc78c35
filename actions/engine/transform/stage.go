// Package transform turns a source table's rows into those of its target. It keeps no state and
// does no I/O, so the copy, the log, verification and publishing all get the same result.
package transform

import (
	"github.com/apache/arrow-go/v18/arrow"

	"lakesync/cdc"
	"lakesync/lakehouse/batches"
	"lakesync/schema"
)

// Stage is the way from one definition of a source table to one layout. It is immutable.
type Stage struct {
	// Table is the source's, with its label.
	Table      schema.Shard
	Projection *schema.Projection
	Layout     *schema.Layout
}

// Output is what some rows or changes do to a target.
type Output struct {
	// Columns has one array per field of the layout. It is nil if no row reaches the target.
	Columns []arrow.Array
	// Deleted, Times and Commits are by row of Columns. They are nil for copied rows, and Commits unless the changes have them.
	Deleted []bool
	Times   []int64
	Commits []cdc.Position

	// Rejected are the rows that a rule or a conversion keeps out, and Incomplete those that a message has left values out of.
	Rejected, Incomplete []DeadLetter
	// Nulled are the values that the target gets NULL for. Their rows are synced.
	Nulled []DeadLetter
}

// Rows transforms rows that were read from the table.
func (s Stage) Rows(rows schema.Rows) (Output, error) {
	projected, err := s.Projection.Apply(rows, nil, nil)
	if err != nil {
		return Output{}, err
	}
	return Output{
		Columns:  Accepted(projected),
		Rejected: Rejected(s.Table, rows, projected.Rejects),
		Nulled:   nulled(s.Table, rows, func(row int) bool { return projected.Rejects[row].Reason == "" }),
	}, nil
}

// Changes transforms changes from the log.
func (s Stage) Changes(changes cdc.Changes) (out Output, err error) {
	onlyKeys := changes.OnlyKeys()
	projected, err := s.Projection.Apply(changes.Rows, changes.Times, onlyKeys)
	if err != nil {
		return out, err
	}
	for _, letter := range Rejected(s.Table, changes.Rows, projected.Rejects) {
		if !onlyKeys[letter.Row] {
			out.Rejected = append(out.Rejected, letter)
		}
	}
	out.Incomplete = incomplete(s.Table, changes)
	if out.Incomplete != nil && projected.Rejects == nil {
		projected.Rejects = map[int]schema.Reject{}
	}
	for _, letter := range out.Incomplete {
		projected.Rejects[letter.Row] = schema.Reject{Reason: letter.Reason, Keyless: true}
	}
	out.Nulled = nulled(s.Table, changes.Rows, func(row int) bool { return !changes.Ops[row].IsOld() && projected.Rejects[row].Reason == "" })
	for _, letters := range [][]DeadLetter{out.Rejected, out.Incomplete, out.Nulled} {
		for i := range letters {
			letters[i].Time = changes.Times[letters[i].Row]
		}
	}
	var kept []int
	out.Columns, out.Deleted, kept = Admit(projected, changes.Old(), s.Layout)
	out.Times, out.Commits = Pick(changes.Times, kept), Pick(changes.Commits, kept)
	return out, nil
}

// Accepted returns the projected rows that nothing has rejected, or nil.
func Accepted(p schema.Projected) []arrow.Array {
	if p.Rejects == nil {
		return p.Columns
	}
	return batches.Select(p.Columns, func(row int) bool { return p.Rejects[row].Reason == "" })
}

// Admit returns what projected changes do to a target, or nil. A rejected row takes the place of its
// earlier version by deleting it, if its key tells which row that is. kept is nil if all rows are kept.
func Admit(p schema.Projected, old []bool, layout *schema.Layout) (columns []arrow.Array, deleted []bool, kept []int) {
	if p.Rejects == nil {
		return p.Columns, old, nil
	}
	columns = batches.Select(p.Columns, func(row int) bool {
		reject, rejected := p.Rejects[row]
		if rejected && (reject.Keyless || layout.Mode == schema.Multiset) {
			return false
		}
		deleted = append(deleted, old[row] || rejected)
		kept = append(kept, row)
		return true
	})
	return columns, deleted, kept
}

// Pick returns the values of some rows, or of all if rows is nil.
func Pick[T any, Row int | int32](values []T, rows []Row) []T {
	if values == nil || rows == nil {
		return values
	}
	picked := make([]T, len(rows))
	for i, row := range rows {
		picked[i] = values[row]
	}
	return picked
}
