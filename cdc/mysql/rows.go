package mysql

import (
	"fmt"
	"slices"

	"github.com/apache/arrow-go/v18/arrow"
	"github.com/apache/arrow-go/v18/arrow/array"
	"github.com/apache/arrow-go/v18/arrow/memory"

	"lakesync/cdc/mysql/values"
)

// rows gathers the rows of one table into a batch, straight from their cells.
type rows struct {
	table    *table
	formats  []values.Format // of the log's cells; nil for those of a result
	builder  *array.RecordBuilder
	decoders []values.Decoder
	count    int
	bytes    int
}

func newRows(t *table, formats []values.Format) *rows {
	r := &rows{table: t, builder: array.NewRecordBuilder(memory.DefaultAllocator, t.schema.Arrow())}
	r.expect(formats)
	return r
}

// expect prepares for cells in the given formats, one per column of the definition.
func (r *rows) expect(formats []values.Format) {
	r.formats, r.decoders = formats, make([]values.Decoder, len(r.table.codecs))
	for i, codec := range r.table.codecs {
		if formats == nil {
			r.decoders[i] = codec.FromResult(r.builder.Field(i))
		} else {
			r.decoders[i] = codec.FromLog(r.builder.Field(i), formats[r.table.kept[i]])
		}
	}
}

// append adds a row, with NULL outside the columns of only, unless that is nil.
// After an error the batch is of no more use.
func (r *rows) append(cells [][]byte, only []bool) error {
	if i, err := r.decode(cells, only); err != nil {
		return fmt.Errorf("%s, column %s, %s: %w", r.table.schema.Name, r.table.schema.Columns[i].Name, r.describe(cells), err)
	}
	return nil
}

func (r *rows) decode(cells [][]byte, only []bool) (failed int, err error) {
	// Every cell costs about this in Arrow, however short it is on the wire.
	const cellOverhead = 4
	for i, cell := range cells {
		if cell == nil || only != nil && !only[i] {
			r.builder.Field(i).AppendNull()
		} else if err := r.decoders[i](cell); err != nil {
			return i, err
		}
		r.bytes += len(cell) + cellOverhead
	}
	r.count++
	return 0, nil
}

// describe names a row by its key.
func (r *rows) describe(cells [][]byte) string {
	table := r.table.schema
	inKey := make([]bool, len(cells))
	for i, column := range table.Columns {
		inKey[i] = slices.Contains(table.Key, column.Name)
	}
	key := newRows(r.table, r.formats)
	if i, err := key.decode(cells, inKey); err != nil {
		return fmt.Sprintf("key bytes %x", cells[i])
	}
	return table.DescribeRow(key.take(), 0)
}

// take returns the batch and starts a new one.
func (r *rows) take() arrow.RecordBatch {
	r.count, r.bytes = 0, 0
	return r.builder.NewRecordBatch()
}

// reserveLike makes room for a batch like the last, which saves growing it in steps.
func (r *rows) reserveLike(last arrow.RecordBatch, count int) {
	const slack = 16 // as a fraction
	r.builder.Reserve(count + count/slack)
	for i, column := range last.Columns() {
		if text, ok := column.(interface{ ValueBytes() []byte }); ok {
			size := min(len(text.ValueBytes()), copyBatchBytes)
			r.builder.Field(i).(interface{ ReserveData(int) }).ReserveData(size + size/slack)
		}
	}
}
