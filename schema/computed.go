package schema

import (
	"fmt"
	"slices"
	"time"

	"github.com/apache/arrow-go/v18/arrow"
)

// Evaluator computes a column of so many rows from its input, which is nil for a function that reads no column. It may fail with FailedValues.
type Evaluator func(input arrow.Array, rows int) (arrow.Array, error)

// Computed is a column that one of Paimon's functions derives from another.
type Computed struct {
	// Call is as the user wrote it.
	Name, Call string
	// Input names the column that it reads, if any.
	Input string
	// Volatile is as in Column.
	Volatile bool
	// Bind fits the function to that column.
	Bind func(input Column, zone *time.Location) (Column, Evaluator, error)
}

func (c Computed) String() string { return c.Name + "=" + c.Call }

// OrderComputed puts each column after the one that it reads, and otherwise
// keeps the order.
func OrderComputed(pending []Computed) ([]Computed, error) {
	var ordered []Computed
	for len(pending) > 0 {
		var waiting []Computed
		for _, c := range pending {
			if slices.ContainsFunc(pending, func(other Computed) bool { return other.Name == c.Input }) {
				waiting = append(waiting, c)
			} else {
				ordered = append(ordered, c)
			}
		}
		if len(waiting) == len(pending) {
			return nil, fmt.Errorf("%s depends on itself, directly or through other computed columns", waiting[0])
		}
		pending = waiting
	}
	return ordered, nil
}
