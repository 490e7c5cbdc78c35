package mysql

import (
	"fmt"
	"slices"

	"github.com/apache/arrow-go/v18/arrow"
	"github.com/apache/arrow-go/v18/arrow/array"

	"lakesync/cdc/mysql/values"
)

// rows gathers the cells of one table's rows, to be decoded later, a column at a time.
type rows struct {
	table   *table
	formats []values.Format // of the log's cells, for each column of the definition; nil for a result's
	columns []values.Cells
	count   int
	bytes   int
}

// newRows makes room for rows like some others, which may be nil. That saves growing in steps.
func newRows(t *table, formats []values.Format, like *rows) *rows {
	r := &rows{table: t, formats: formats, columns: make([]values.Cells, len(t.codecs))}
	if like != nil {
		copy(r.columns, like.columns)
	}
	for i, model := range r.columns {
		r.columns[i] = values.NewCells(model)
	}
	return r
}

func (r *rows) append(cells [][]byte) {
	// Every cell costs about this in Arrow, however short it is on the wire.
	const cellOverhead = 4
	bytes := 0
	for i, cell := range cells {
		r.columns[i].Append(cell)
		bytes += len(cell) + cellOverhead
	}
	r.count, r.bytes = r.count+1, r.bytes+bytes
}

func (r *rows) decode() (arrow.RecordBatch, error) {
	batch, column, row, err := r.decodeColumns()
	if err != nil {
		return nil, fmt.Errorf("%s, column %s, %s: %w", r.table.schema.Name, r.table.schema.Columns[column].Name, r.describe(row), err)
	}
	return batch, nil
}

func (r *rows) decodeColumns() (_ arrow.RecordBatch, failedColumn, failedRow int, err error) {
	shape, arrays := r.table.schema.Arrow(), make([]arrow.Array, len(r.columns))
	for i, codec := range r.table.codecs {
		var logged *values.Format
		if r.formats != nil {
			logged = &r.formats[r.table.kept[i]]
		}
		if arrays[i], failedRow, err = codec.Decode(&r.columns[i], shape.Field(i).Type, logged); err != nil {
			return nil, i, failedRow, err
		}
	}
	return array.NewRecordBatch(shape, arrays, int64(r.count)), 0, 0, nil
}

// describe names a row by its key.
func (r *rows) describe(row int) string {
	table, cells := r.table.schema, make([][]byte, len(r.columns))
	for i, column := range table.Columns {
		if slices.Contains(table.Key, column.Name) {
			cells[i] = r.columns[i].At(row)
		}
	}
	key := newRows(r.table, r.formats, nil)
	key.append(cells)
	batch, column, _, err := key.decodeColumns()
	if err != nil {
		return fmt.Sprintf("key bytes %x", cells[column])
	}
	return table.DescribeRow(batch, 0)
}
