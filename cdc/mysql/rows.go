package mysql

import (
	"errors"
	"fmt"
	"slices"

	"github.com/apache/arrow-go/v18/arrow"
	"github.com/apache/arrow-go/v18/arrow/array"

	"lakesync/cdc/mysql/values"
	"lakesync/schema"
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

// grow makes room for so many times the rows that there are.
func (r *rows) grow(times float64) {
	for i := range r.columns {
		r.columns[i].Grow(times)
	}
}

// decode fails with cdc.ErrRetyped once it has seen all columns, so that one new start serves for them all.
func (r *rows) decode() (decoded schema.Rows, err error) {
	shape, arrays := r.table.schema.Arrow(), make([]arrow.Array, len(r.columns))
	var notBoolean []string
	for i, codec := range r.table.codecs {
		arrays[i], err = r.decodeColumn(i, shape.Field(i).Type, func(row int, m values.CellError) {
			cellError := schema.ConversionError{Row: row, Column: i, Value: m.Value, Err: m}
			if m.Tolerated {
				decoded.Nulled = append(decoded.Nulled, cellError)
			} else {
				decoded.ConversionErrors = append(decoded.ConversionErrors, cellError)
			}
		})
		if errors.Is(err, values.ErrNotBoolean) {
			notBoolean = append(notBoolean, codec.Definition.Name)
		} else if err != nil {
			return decoded, fmt.Errorf("%s, column %s: %w", r.table.schema.Name, codec.Definition.Name, err)
		}
	}
	if notBoolean != nil {
		return decoded, r.table.retype(notBoolean)
	}
	byRow := func(a, b schema.ConversionError) int { return a.Row - b.Row }
	slices.SortStableFunc(decoded.ConversionErrors, byRow)
	slices.SortStableFunc(decoded.Nulled, byRow)
	decoded.RecordBatch = array.NewRecordBatch(shape, arrays, int64(r.count))
	return decoded, nil
}

func (r *rows) decodeColumn(i int, kind arrow.DataType, report func(row int, m values.CellError)) (arrow.Array, error) {
	codec, cells := r.table.codecs[i], &r.columns[i]
	switch {
	case r.formats == nil:
		return codec.Decode(cells, kind, nil, report)
	case r.table.formulas[i] == nil:
		return codec.Decode(cells, kind, &r.formats[r.table.kept[i]], report)
	}
	computed, err := r.table.source.evaluate(codec, cells)
	if err != nil {
		return nil, err
	}
	return codec.Decode(&computed, kind, nil, report)
}
