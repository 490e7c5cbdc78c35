package omission

import (
	"slices"

	"github.com/apache/arrow-go/v18/arrow"
	"github.com/apache/arrow-go/v18/arrow/array"
	"github.com/apache/arrow-go/v18/arrow/memory"

	"lakesync/cdc"
	"lakesync/lakehouse/batches"
	"lakesync/schema"
)

// changeEnd returns end, or the next row if end would part an update from its old row.
func changeEnd(ops []cdc.Op, end int) int {
	if hasOldRow(ops, end) {
		return end + 1
	}
	return end
}

// hasOldRow reports whether the row before is the old row of the same update.
func hasOldRow(ops []cdc.Op, row int) bool {
	return row > 0 && (ops[row-1] == cdc.KeyChangeBefore || ops[row-1] == cdc.UpdateBefore)
}

// concatenate joins changes of one table.
func concatenate(parts []cdc.Changes) (cdc.Changes, error) {
	if len(parts) == 1 {
		return parts[0], nil
	}
	all := cdc.Changes{Table: parts[0].Table}
	var rows []arrow.RecordBatch
	for _, part := range parts {
		appendRows(&all, part, 0, len(part.Ops))
		rows = append(rows, part.Rows)
	}
	columns := make([]arrow.Array, rows[0].NumCols())
	for i := range columns {
		var err error
		columns[i], err = array.Concatenate(batches.Column(rows, i), memory.DefaultAllocator)
		if err != nil {
			return all, err
		}
	}
	all.Rows.RecordBatch = array.NewRecordBatch(rows[0].Schema(), columns, int64(len(all.Ops)))
	return all, nil
}

// Select returns the changes whose rows keep accepts. It may be none.
func Select(changes cdc.Changes, keep func(row int) bool) cdc.Changes {
	some := cdc.Changes{Table: changes.Table}
	columns := batches.Select(changes.Rows.Columns(), func(row int) bool {
		kept := keep(row)
		if kept {
			appendRows(&some, changes, row, row+1)
		}
		return kept
	})
	if columns != nil {
		some.Rows.RecordBatch = array.NewRecordBatch(changes.Rows.Schema(), columns, int64(len(some.Ops)))
	}
	return some
}

// appendRows appends all that changes say about a range of their rows, except for the values.
func appendRows(out *cdc.Changes, changes cdc.Changes, from, to int) {
	shift := len(out.Ops) - from
	out.Ops = append(out.Ops, changes.Ops[from:to]...)
	out.Times = append(out.Times, changes.Times[from:to]...)
	if changes.Commits != nil {
		out.Commits = append(out.Commits, changes.Commits[from:to]...)
	}
	appendCellErrors := func(out, cellErrors []schema.ConversionError) []schema.ConversionError {
		for _, cellError := range within(cellErrors, rowOfCellError, from, to) {
			cellError.Row += shift
			out = append(out, cellError)
		}
		return out
	}
	out.Rows.ConversionErrors = appendCellErrors(out.Rows.ConversionErrors, changes.Rows.ConversionErrors)
	out.Rows.Nulled = appendCellErrors(out.Rows.Nulled, changes.Rows.Nulled)
	for _, omission := range within(changes.Omissions, rowOfOmission, from, to) {
		omission.Row += shift
		out.Omissions = append(out.Omissions, omission)
	}
}

func rowOfCellError(cellError schema.ConversionError) int { return cellError.Row }

func rowOfOmission(omission cdc.Omission) int { return omission.Row }

// within returns the items of a range of rows, given all in the order of their rows.
func within[T any](items []T, rowOf func(T) int, from, to int) []T {
	compare := func(item T, row int) int { return rowOf(item) - row }
	start, _ := slices.BinarySearchFunc(items, from, compare)
	end, _ := slices.BinarySearchFunc(items, to, compare)
	return items[start:end]
}
