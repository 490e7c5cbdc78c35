package schema

import (
	"errors"

	"github.com/apache/arrow-go/v18/arrow"
)

// ErrOnlySourceKnows means that a target's rows do not tell what a change has made of them, so the table has to be copied again.
var ErrOnlySourceKnows = errors.New("only the source knows the outcome")

// RowChange is what a change of definition has done to a table's existing rows, as far as its source can tell.
// Values are in the types that the source delivers them in.
type RowChange struct {
	// Origins maps each renamed column to its old name, and each new one to "".
	Origins map[string]string
	// Defaults holds the new columns that are not NULL in those rows. Each has an array of its one value, or nil if only the server knows.
	Defaults map[string]arrow.Array
	// Conversions holds, by their new names, the columns whose values may have changed.
	Conversions map[string]Conversion
	// Computations holds the new columns that follow from others.
	Computations map[string]Computation
	// Removal tells which rows are gone, if any are.
	Removal *Removal
}

// Origin returns what a column was called before the change, or "" if it is new.
func (c RowChange) Origin(column string) string {
	if origin, moved := c.Origins[column]; moved {
		return origin
	}
	return column
}

// Conversion returns what some values of a column have become. It fails for a value of which it cannot be sure.
type Conversion func(old arrow.Array) (arrow.Array, error)

// Computation makes a column of some others, which it names as they were before the change.
type Computation struct {
	Columns  []string
	Evaluate func(columns []arrow.Array, rows int) (arrow.Array, error)
}

// Removal tells the rows that are gone by their values in some columns, which it names as they were before the change.
type Removal struct {
	Columns []string
	// Matches returns the test of a batch's rows. The test fails for a row of which it cannot be sure.
	Matches func(columns []arrow.Array) func(row int) (bool, error)
}
