// Package batches measures, joins and picks from Arrow batches. Like all code
// here it leaves their memory to the garbage collector, and releases nothing.
package batches

import (
	"context"

	"github.com/apache/arrow-go/v18/arrow"
	"github.com/apache/arrow-go/v18/arrow/array"
	"github.com/apache/arrow-go/v18/arrow/compute"
	"github.com/apache/arrow-go/v18/arrow/memory"
)

// ArraySize returns the memory that an array holds on to.
func ArraySize(a arrow.Array) int64 {
	const bookkeeping = 256
	size := int64(bookkeeping)
	for _, buffer := range a.Data().Buffers() {
		if buffer != nil {
			size += int64(cap(buffer.Buf()))
		}
	}
	if list, ok := a.(*array.List); ok {
		size += ArraySize(list.ListValues())
	}
	return size
}

// Size returns the memory that a batch holds on to.
func Size(batch arrow.RecordBatch) (size int64) {
	for _, column := range batch.Columns() {
		size += ArraySize(column)
	}
	return size
}

// Column returns the parts of one column.
func Column(batches []arrow.RecordBatch, i int) []arrow.Array {
	parts := make([]arrow.Array, len(batches))
	for j, batch := range batches {
		parts[j] = batch.Column(i)
	}
	return parts
}

// Join copies batches of one schema into one.
func Join(batches []arrow.RecordBatch) (_ arrow.RecordBatch, err error) {
	columns := make([]arrow.Array, batches[0].NumCols())
	for i := range columns {
		if columns[i], err = array.Concatenate(Column(batches, i), memory.DefaultAllocator); err != nil {
			return nil, err
		}
	}
	return array.NewRecordBatch(batches[0].Schema(), columns, int64(columns[0].Len())), nil
}

// Take copies the given rows of a batch.
func Take(ctx context.Context, batch arrow.RecordBatch, rows []int32) (_ arrow.RecordBatch, err error) {
	buffers := []*memory.Buffer{nil, memory.NewBufferBytes(arrow.GetBytes(rows))}
	indices := array.NewInt32Data(array.NewData(arrow.PrimitiveTypes.Int32, len(rows), buffers, nil, 0, 0))
	columns := make([]arrow.Array, batch.NumCols())
	for i, column := range batch.Columns() {
		if columns[i], err = compute.TakeArray(ctx, column, indices); err != nil {
			return nil, err
		}
	}
	return array.NewRecordBatch(batch.Schema(), columns, int64(len(rows))), nil
}

// Filter returns the rows that keep accepts, or nil if there are none.
func Filter(ctx context.Context, batch arrow.RecordBatch, keep func(row int) bool) (arrow.RecordBatch, error) {
	var rows []int32
	for row := range int(batch.NumRows()) {
		if keep(row) {
			rows = append(rows, int32(row))
		}
	}
	switch len(rows) {
	case 0:
		return nil, nil
	case int(batch.NumRows()):
		return batch, nil
	}
	return Take(ctx, batch, rows)
}
