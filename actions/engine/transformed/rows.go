package transformed

import (
	"cmp"
	"errors"
	"fmt"
	"slices"

	"github.com/apache/arrow-go/v18/arrow"
	"github.com/apache/arrow-go/v18/arrow/array"

	"lakesync/lakehouse/batches"
	"lakesync/schema"
	"lakesync/schema/expression"
)

// input is a batch of the source's rows, as expressions take it.
type input struct {
	schema.Rows
	batch expression.Batch
	// unknown has the cells whose values are not there.
	unknown map[cell]error
}

type cell struct{ row, column int }

// errOmitted is the failure of an expression whose message has left an input out.
var errOmitted = errors.New("the message leaves it out")

func (t *table) newInput(rows schema.Rows) *input {
	in := &input{Rows: rows, batch: expression.Batch{Columns: rows.Columns()}}
	for _, failure := range rows.ConversionErrors {
		// The source's own error may quote the value.
		in.noteUnknown(t, cell{failure.Row, failure.Column}, errors.New("its value cannot be converted"))
	}
	return in
}

func (in *input) noteUnknown(t *table, at cell, cause error) {
	if in.unknown == nil {
		in.unknown = map[cell]error{}
		in.batch.Unknown = func(row, column int) error { return in.unknown[cell{row, column}] }
	}
	in.unknown[at] = fmt.Errorf("it needs the column %s, and %w", t.stages.Source.Columns[at.column].Name, cause)
}

// selection is the rows of an input that go on, in order.
type selection struct {
	rows []int32
	// failures has, by a place in rows, why the filter could not judge that row.
	failures []schema.ConversionError
}

func (s *selection) add(row int, failure error) {
	if failure != nil {
		s.failures = append(s.failures, schema.ConversionError{Row: len(s.rows), Column: schema.WholeRow, Err: failure})
	}
	s.rows = append(s.rows, int32(row))
}

// emitting returns what transforms rows that were read from the table. It leaves the columns NULL that wanted does not mark, unless that is nil.
func (t *table) emitting(wanted []bool, emit func(schema.Rows) error) func(schema.Rows) error {
	return func(rows schema.Rows) error {
		in := t.newInput(rows)
		passes, kept := expression.Test(t.stages.Conditions, in.batch), selection{rows: make([]int32, 0, rows.NumRows())}
		for row := range int(rows.NumRows()) {
			if holds, err := passes(row); holds || err != nil {
				kept.add(row, err)
			}
		}
		if len(kept.rows) == 0 {
			return nil
		}
		return emit(t.project(in, kept, func(column int) []int32 {
			if wanted == nil || wanted[column] {
				return kept.rows
			}
			return slices.Repeat([]int32{expression.Skip}, len(kept.rows))
		}))
	}
}

// project makes the table's columns for the selected rows. rowsOf returns those for a computed column, with a Skip where it is not needed.
func (t *table) project(in *input, kept selection, rowsOf func(column int) []int32) schema.Rows {
	out := schema.Rows{ConversionErrors: kept.failures}
	var picks []batches.Pick
	if len(kept.rows) < int(in.NumRows()) {
		picks = make([]batches.Pick, len(kept.rows))
		for i, row := range kept.rows {
			picks[i].Row = row
		}
	}
	columns := make([]arrow.Array, len(t.stages.Columns))
	for i, v := range t.stages.Columns {
		place, isAsIs := v.AsIs()
		if !isAsIs {
			var failed schema.FailedValues
			columns[i], failed = v.Evaluate(in.batch, rowsOf(i))
			for _, failure := range failed {
				out.ConversionErrors = append(out.ConversionErrors, schema.ConversionError{Row: failure.Row, Column: i, Err: failure.Err})
			}
			continue
		}
		columns[i] = in.Column(place)
		if picks != nil {
			columns[i] = batches.GatherColumn(columns[i:i+1], picks)
		}
		out.ConversionErrors = kept.appendMoved(out.ConversionErrors, in.ConversionErrors, place, i)
		out.Nulled = kept.appendMoved(out.Nulled, in.Nulled, place, i)
	}
	for _, cellErrors := range [][]schema.ConversionError{out.ConversionErrors, out.Nulled} {
		slices.SortStableFunc(cellErrors, func(a, b schema.ConversionError) int { return cmp.Compare(a.Row, b.Row) })
	}
	out.RecordBatch = array.NewRecordBatch(t.Schema().Arrow(), columns, int64(len(kept.rows)))
	return out
}

// appendMoved appends the errors of the selected rows in one of the source's columns, for the column that has it.
func (s selection) appendMoved(out, cellErrors []schema.ConversionError, from, to int) []schema.ConversionError {
	for _, cellError := range cellErrors {
		if place, isKept := slices.BinarySearch(s.rows, int32(cellError.Row)); isKept && cellError.Column == from {
			cellError.Row, cellError.Column = place, to
			out = append(out, cellError)
		}
	}
	return out
}

// inputsOf marks the source's columns from which the marked ones of the table follow, and with those of the filter if it is to be applied.
func (t *table) inputsOf(columns []bool, withFilter bool) []bool {
	var values []*expression.Value
	for i, v := range t.stages.Columns {
		if i < len(columns) && columns[i] {
			values = append(values, v)
		}
	}
	if withFilter {
		values = append(values, t.stages.Conditions...)
	}
	marks := make([]bool, len(t.stages.Source.Columns))
	for _, v := range values {
		for _, place := range v.Inputs {
			marks[place] = true
		}
	}
	return marks
}
