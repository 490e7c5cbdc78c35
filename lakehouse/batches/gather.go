package batches

import (
	"iter"
	"slices"

	"github.com/apache/arrow-go/v18/arrow"
	"github.com/apache/arrow-go/v18/arrow/array"
	"github.com/apache/arrow-go/v18/arrow/bitutil"
	"github.com/apache/arrow-go/v18/arrow/decimal128"
	"github.com/apache/arrow-go/v18/arrow/memory"

	"lakesync/lakehouse/pool"
)

// Pick is a row of one of several batches.
type Pick struct{ Batch, Row int32 }

// Gather copies the picked rows into one batch. Arrow's own Take needs the
// batches joined first, and is several times slower on text.
func Gather(from []arrow.RecordBatch, picks []Pick, helpers pool.Pool) arrow.RecordBatch {
	columns := make([]arrow.Array, from[0].NumCols())
	_ = helpers.Each(len(columns), func(i int) error { // nothing here fails
		columns[i] = array.MakeFromData(gather(Column(from, i), picks))
		return nil
	})
	return array.NewRecordBatch(from[0].Schema(), columns, int64(len(picks)))
}

// Arrange yields the picked rows in batches of about so many bytes. A large row comes alone, and is not copied.
func Arrange(from []arrow.RecordBatch, picks []Pick, bytes int64, helpers pool.Pool) iter.Seq[arrow.RecordBatch] {
	return func(yield func(arrow.RecordBatch) bool) {
		sizes := make([][]int32, len(from))
		for i, batch := range from {
			sizes[i] = rowSizes(batch)
		}
		isLarge := func(p Pick) bool { return sizes[p.Batch][p.Row] >= LargeBytes }
		start, sum := 0, int64(0)
		for i, p := range picks {
			sum += int64(sizes[p.Batch][p.Row])
			var batch arrow.RecordBatch
			switch {
			case isLarge(p):
				batch = from[p.Batch].NewSlice(int64(p.Row), int64(p.Row)+1)
			case sum >= bytes || i == len(picks)-1 || isLarge(picks[i+1]):
				batch = Gather(from, picks[start:i+1], helpers)
			default:
				continue
			}
			if !yield(batch) {
				return
			}
			start, sum = i+1, 0
		}
	}
}

// HasLargeRow reports whether some row has LargeBytes or more.
func HasLargeRow(batch arrow.RecordBatch) bool {
	return Size(batch) >= LargeBytes && slices.ContainsFunc(rowSizes(batch), func(size int32) bool { return size >= LargeBytes })
}

// rowSizes is exact for text, of which one value can outweigh all others.
func rowSizes(batch arrow.RecordBatch) []int32 {
	sizes := make([]int32, batch.NumRows())
	for _, column := range batch.Columns() {
		average, offsets := int32(4), []int32(nil)
		if arrow.IsBinaryLike(column.DataType().ID()) {
			offsets, _ = Texts(column)
		} else {
			average = int32(ArraySize(column) / max(batch.NumRows(), 1))
		}
		for row := range sizes {
			sizes[row] += average
			if offsets != nil {
				sizes[row] += offsets[row+1] - offsets[row]
			}
		}
	}
	return sizes
}

// Picks returns the rows that keep accepts, or all if it is nil. They are numbered through the batches.
func Picks(from []arrow.RecordBatch, keep func(row int) bool) []Pick {
	picks, first := make([]Pick, 0, Rows(from)), 0
	for i, batch := range from {
		for row := range int(batch.NumRows()) {
			if keep == nil || keep(first+row) {
				picks = append(picks, Pick{int32(i), int32(row)})
			}
		}
		first += int(batch.NumRows())
	}
	return picks
}

// Filter returns the rows that keep accepts, or nil if there are none.
func Filter(batch arrow.RecordBatch, keep func(row int) bool, helpers pool.Pool) arrow.RecordBatch {
	from := []arrow.RecordBatch{batch}
	switch picks := Picks(from, keep); len(picks) {
	case 0:
		return nil
	case int(batch.NumRows()):
		return batch
	default:
		return Gather(from, picks, helpers)
	}
}

// Select is Filter for bare columns. It asks keep once for each row, in order.
func Select(columns []arrow.Array, keep func(row int) bool) []arrow.Array {
	fields := make([]arrow.Field, len(columns))
	for i, column := range columns {
		fields[i].Type = column.DataType()
	}
	if batch := Filter(array.NewRecordBatch(arrow.NewSchema(fields, nil), columns, int64(columns[0].Len())), keep, pool.Pool{}); batch != nil {
		return batch.Columns()
	}
	return nil
}

func gather(parts []arrow.Array, picks []Pick) arrow.ArrayData {
	kind, buffers, nulls := parts[0].DataType(), []*memory.Buffer{nil}, 0
	if slices.ContainsFunc(parts, func(part arrow.Array) bool { return part.NullN() > 0 }) {
		buffers[0], nulls = gatherBits(picks, func(p Pick) bool { return parts[p.Batch].IsValid(int(p.Row)) })
	}
	var children []arrow.ArrayData
	switch kind.ID() {
	case arrow.STRING, arrow.BINARY:
		buffers = append(buffers, gatherTexts(parts, picks)...)
	case arrow.LIST:
		offsets, elements := gatherLists(parts, picks)
		buffers, children = append(buffers, offsets), append(children, elements)
	case arrow.BOOL:
		values, _ := gatherBits(picks, func(p Pick) bool { return parts[p.Batch].(*array.Boolean).Value(int(p.Row)) })
		buffers = append(buffers, values)
	case arrow.DECIMAL128:
		buffers = append(buffers, gatherFixed[decimal128.Num](parts, picks))
	case arrow.INT32, arrow.FLOAT32, arrow.DATE32:
		buffers = append(buffers, gatherFixed[uint32](parts, picks))
	case arrow.INT64, arrow.UINT64, arrow.FLOAT64, arrow.TIME64, arrow.TIMESTAMP:
		buffers = append(buffers, gatherFixed[uint64](parts, picks))
	default:
		panic("batches: no target has the type " + kind.String())
	}
	return array.NewData(kind, len(picks), buffers, children, nulls, 0)
}

func gatherBits(picks []Pick, isSet func(Pick) bool) (bits *memory.Buffer, unset int) {
	bitmap := make([]byte, bitutil.BytesForBits(int64(len(picks))))
	for i, p := range picks {
		if isSet(p) {
			bitutil.SetBit(bitmap, i)
		} else {
			unset++
		}
	}
	return memory.NewBufferBytes(bitmap), unset
}

func gatherFixed[T uint32 | uint64 | decimal128.Num](parts []arrow.Array, picks []Pick) *memory.Buffer {
	from := make([][]T, len(parts))
	for i, part := range parts {
		from[i] = arrow.GetValues[T](part.Data(), 1)
	}
	values := make([]T, len(picks))
	for i, p := range picks {
		values[i] = from[p.Batch][p.Row]
	}
	return memory.NewBufferBytes(arrow.GetBytes(values))
}

func gatherTexts(parts []arrow.Array, picks []Pick) []*memory.Buffer {
	fromOffsets, fromData := make([][]int32, len(parts)), make([][]byte, len(parts))
	for i, part := range parts {
		fromOffsets[i], fromData[i] = Texts(part)
	}
	offsets := make([]int32, len(picks)+1)
	for i, p := range picks {
		from := fromOffsets[p.Batch]
		offsets[i+1] = offsets[i] + from[p.Row+1] - from[p.Row]
	}
	data := make([]byte, offsets[len(picks)])
	// Neighbouring rows, as a filter leaves them, take one copy.
	for from, to := 0, 0; from < len(picks); from = to {
		p := picks[from]
		for to++; to < len(picks) && picks[to] == (Pick{p.Batch, p.Row + int32(to-from)}); {
			to++
		}
		copy(data[offsets[from]:offsets[to]], fromData[p.Batch][fromOffsets[p.Batch][p.Row]:])
	}
	return []*memory.Buffer{memory.NewBufferBytes(arrow.GetBytes(offsets)), memory.NewBufferBytes(data)}
}

func gatherLists(parts []arrow.Array, picks []Pick) (*memory.Buffer, arrow.ArrayData) {
	elements := make([]arrow.Array, len(parts))
	for i, part := range parts {
		elements[i] = part.(*array.List).ListValues()
	}
	offsets := make([]int32, len(picks)+1)
	var picked []Pick
	for i, p := range picks {
		for element, end := parts[p.Batch].(*array.List).ValueOffsets(int(p.Row)); element < end; element++ {
			picked = append(picked, Pick{p.Batch, int32(element)})
		}
		offsets[i+1] = int32(len(picked))
	}
	return memory.NewBufferBytes(arrow.GetBytes(offsets)), gather(elements, picked)
}
