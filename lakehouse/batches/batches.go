// Package batches measures, reads and picks from Arrow batches. Like all code
// here it leaves their memory to the garbage collector, and releases nothing.
package batches

import (
	"iter"

	"github.com/apache/arrow-go/v18/arrow"
	"github.com/apache/arrow-go/v18/arrow/array"
	"github.com/apache/arrow-go/v18/arrow/bitutil"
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
func Size(batch arrow.RecordBatch) int64 { return ColumnsSize(batch.Columns()) }

// ColumnsSize is Size for a batch's columns.
func ColumnsSize(columns []arrow.Array) (size int64) {
	for _, column := range columns {
		size += ArraySize(column)
	}
	return size
}

// LargeBytes is the size from which a row, or a batch that is meant to be small, is handled by itself and copied as little as possible.
const LargeBytes = 16 << 20

// Weight returns the memory to count for a batch of so many bytes that waits to be written. A large one takes
// twice its size again to be encoded and compressed, which no share of the memory limit provides for.
func Weight(bytes int64) int64 {
	if bytes >= LargeBytes {
		return 3 * bytes
	}
	return bytes
}

// Column returns the parts of one column.
func Column(batches []arrow.RecordBatch, i int) []arrow.Array {
	parts := make([]arrow.Array, len(batches))
	for j, batch := range batches {
		parts[j] = batch.Column(i)
	}
	return parts
}

// Rows counts the rows of some batches.
func Rows(batches []arrow.RecordBatch) (rows int) {
	for _, batch := range batches {
		rows += int(batch.NumRows())
	}
	return rows
}

// Texts returns a string or binary array's bytes, and where in them each value begins and the last one ends.
func Texts(a arrow.Array) (offsets []int32, data []byte) {
	if buffer := a.Data().Buffers()[2]; buffer != nil {
		data = buffer.Bytes()
	}
	if a.Len() > 0 {
		offsets = arrow.GetOffsets[int32](a.Data(), 1)
	}
	return offsets, data
}

// ValidRuns yields the stretches without a NULL between two rows. The last ends at to, and may be empty.
func ValidRuns(a arrow.Array, from, to int) iter.Seq2[int, int] {
	return func(yield func(start, end int) bool) {
		if a.NullN() > 0 {
			valid, offset := a.NullBitmapBytes(), a.Data().Offset()
			for row := from; row < to; row++ {
				if bitutil.BitIsNotSet(valid, offset+row) {
					if from < row && !yield(from, row) {
						return
					}
					from = row + 1
				}
			}
		}
		yield(from, to)
	}
}

// Slice returns the rows from one up to another, without copying them.
func Slice(columns []arrow.Array, from, to int) []arrow.Array {
	sliced := make([]arrow.Array, len(columns))
	for i, column := range columns {
		sliced[i] = array.NewSlice(column, int64(from), int64(to))
	}
	return sliced
}
