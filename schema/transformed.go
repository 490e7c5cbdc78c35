package schema

import (
	"slices"
	"time"

	"github.com/apache/arrow-go/v18/arrow"
)

// Transform tells how a job's stages, which are its projections, masks and filters, have made a Table of the source's.
// All that follows the stages sees only that Table and its rows.
type Transform struct {
	Source *Table
	// Stages describes them for people, and so omits salts and keys.
	Stages []string
	// Identities has a text for each stage that changes with its meaning, its salt or its key, but not with its spelling. It is not to be shown.
	Identities []string
	// Withheld names the source's columns that no column has as they are, and Named those that a select list names as they are.
	Withheld, Named []string
	// Filtered means that some rows are left out. FilterInputs names the source's columns that decide which, as Column.Inputs does.
	Filtered     bool
	FilterInputs []string
	// OfChange has the columns that tell of a change, and not of its row.
	OfChange []ChangeColumn
	// Zone is set if some result depends on one.
	Zone *time.Location
	// Unfit says why the stages do not fit the source's table. The Table then has no columns.
	Unfit error
	// LostKey says why the source's key no longer tells the rows apart. The Table then has no key.
	LostKey error
}

// ChangeColumn is one that follows only from the kind and the time of a change.
type ChangeColumn struct {
	Name string
	// IsEventType means that it is __data_event_type__ as it stands.
	IsEventType bool
	// OnDelete returns its values for deletes at some times, which are in microseconds.
	OnDelete func(times []int64) arrow.Array
}

// Comparison is a test of one column against literals, which are all integers or all texts. It is false for NULL.
type Comparison struct {
	Column string
	// Operator is SQL's: "IN", or one of the six that take one literal.
	Operator string
	Integers []int64
	Texts    []string
}

// AtSource returns the table as it is before any stages.
func (t *Table) AtSource() *Table {
	if t.Transform == nil {
		return t
	}
	return t.Transform.Source
}

// IsFiltered reports whether a stage leaves some of the source's rows out.
func (t *Table) IsFiltered() bool { return t.Transform != nil && t.Transform.Filtered }

// IsFilteredBy reports whether a change to one of the source's columns can bring a row in, or take it out.
func (t *Table) IsFilteredBy(columns []string) bool {
	return t.IsFiltered() && slices.ContainsFunc(columns, func(name string) bool { return slices.Contains(t.Transform.FilterInputs, name) })
}

// Withheld is as in Transform.
func (t *Table) Withheld() []string {
	if t.Transform == nil {
		return nil
	}
	return t.Transform.Withheld
}

// HasSourceColumn reports whether the table has one of the source's columns as it is, and under its own name.
func (t *Table) HasSourceColumn(name string) bool {
	i := t.Column(name)
	return i >= 0 && !t.Columns[i].Derived
}

// Shows reports whether the table has the values of one of the source's columns as they are, under any name.
func (t *Table) Shows(column string) bool {
	return t.AtSource().Column(column) >= 0 && !slices.Contains(t.Withheld(), column)
}
