package wide

import (
	"iter"
	"math/bits"
	"slices"

	"github.com/apache/arrow-go/v18/arrow"
	"github.com/apache/arrow-go/v18/arrow/array"
	"github.com/apache/arrow-go/v18/arrow/memory"

	"lakesync/lakehouse/batches"
	"lakesync/lakehouse/keyindex"
	"lakesync/schema"
)

// noRow picks the row of NULLs with which every rowSet begins.
var noRow = batches.Pick{}

// rowSet holds rows in the batches in which they came.
type rowSet struct {
	// parts has, for each field, an array for each batch.
	parts [][]arrow.Array
}

func newRowSet(fields []schema.Field) rowSet {
	s := rowSet{parts: make([][]arrow.Array, len(fields))}
	for i, field := range fields {
		s.parts[i] = []arrow.Array{array.MakeArrayOfNull(memory.DefaultAllocator, field.Type.Arrow(), 1)}
	}
	return s
}

// add returns the number of the new batch.
func (s rowSet) add(columns []arrow.Array) int32 {
	for i, column := range columns {
		s.parts[i] = append(s.parts[i], column)
	}
	return int32(len(s.parts[0]) - 1)
}

func (s rowSet) isSame(a, b batches.Pick) bool {
	if a == noRow || b == noRow {
		return a == b
	}
	return !slices.ContainsFunc(s.parts, func(parts []arrow.Array) bool {
		return !batches.Equal(parts[a.Batch], int(a.Row), parts[b.Batch], int(b.Row))
	})
}

// gather returns one array per field.
func (s rowSet) gather(picks []batches.Pick) []arrow.Array {
	columns, picksNulls := make([]arrow.Array, len(s.parts)), slices.Contains(picks, noRow)
	for i, parts := range s.parts {
		if !picksNulls && len(parts) > 1 { // a batch with a NULL would have every row's validity looked up
			parts = slices.Concat(parts[1:2], parts[1:])
		}
		columns[i] = batches.GatherColumn(parts, picks)
	}
	return columns
}

// rowIndex finds a row by its key. It takes a third of the memory of a map for keys of one integer, so that larger tables fit.
type rowIndex struct {
	slots []indexSlot
	// rests has the rest of each slot's key. It is nil while all are zero.
	rests [][2]uint64
	count int
}

// indexSlot is free if its row is noRow.
type indexSlot struct {
	prefix uint64
	row    batches.Pick
}

func newRowIndex(rows int) *rowIndex { return &rowIndex{slots: make([]indexSlot, rows+rows/2+8)} }

// slotOf returns the slot that has a key, or the free one that would get it.
func (x *rowIndex) slotOf(key keyindex.Key) int {
	const golden = 0x9E3779B97F4A7C15
	start, _ := bits.Mul64((key.Prefix^(key.Rest[0]*golden+key.Rest[1])*golden)*golden, uint64(len(x.slots)))
	for i := int(start); ; i++ {
		if i == len(x.slots) {
			i = 0
		}
		if slot := x.slots[i]; slot.row == noRow || slot.prefix == key.Prefix && x.restAt(i) == key.Rest {
			return i
		}
	}
}

func (x *rowIndex) restAt(slot int) (rest [2]uint64) {
	if x.rests != nil {
		return x.rests[slot]
	}
	return rest
}

func (x *rowIndex) get(key keyindex.Key) batches.Pick { return x.slots[x.slotOf(key)].row }

// put reports whether the key is new. It takes the row either way.
func (x *rowIndex) put(key keyindex.Key, row batches.Pick) (isNew bool) {
	if 4*x.count >= 3*len(x.slots) {
		x.grow()
	}
	if x.rests == nil && key.Rest != [2]uint64{} {
		x.rests = make([][2]uint64, len(x.slots))
	}
	i := x.slotOf(key)
	if isNew = x.slots[i].row == noRow; isNew {
		x.count++
	}
	x.slots[i] = indexSlot{key.Prefix, row}
	if x.rests != nil {
		x.rests[i] = key.Rest
	}
	return isNew
}

func (x *rowIndex) grow() {
	old := *x
	*x = *newRowIndex(2 * old.count)
	for i, slot := range old.slots {
		if slot.row != noRow {
			x.put(keyindex.Key{Prefix: slot.prefix, Rest: old.restAt(i)}, slot.row)
		}
	}
}

// inBatchesOf joins small batches until they have so many bytes, since a look-up costs much the same for many rows as for few.
func inBatchesOf(bytes int64, small iter.Seq2[[]arrow.Array, error], visit func([]arrow.Array) error) error {
	var held [][]arrow.Array
	var size int64
	flush := func() (err error) {
		if len(held) == 0 {
			return nil
		}
		joined := held[0]
		if len(held) > 1 {
			joined, err = concatenate(held)
		}
		if held, size = nil, 0; err != nil {
			return err
		}
		return visit(joined)
	}
	for columns, err := range small {
		if err == nil {
			const bytesForEachRow = 64 // its keys and picks
			held, size = append(held, columns), size+batches.ColumnsSize(columns)+bytesForEachRow*int64(columns[0].Len())
		}
		if err == nil && size >= bytes {
			err = flush()
		}
		if err != nil {
			return err
		}
	}
	return flush()
}

func concatenate(all [][]arrow.Array) (joined []arrow.Array, err error) {
	joined = make([]arrow.Array, len(all[0]))
	for i := range joined {
		parts := make([]arrow.Array, len(all))
		for j, columns := range all {
			parts[j] = columns[i]
		}
		if joined[i], err = array.Concatenate(parts, memory.DefaultAllocator); err != nil {
			return nil, err
		}
	}
	return joined, nil
}

func hasNull(columns []arrow.Array, row int) bool {
	return slices.ContainsFunc(columns, func(c arrow.Array) bool { return c.NullN() > 0 && c.IsNull(row) })
}

// kept returns the values of the rows that a mask marks.
func kept[T any](values []T, mask []bool) (some []T) {
	for row, value := range values {
		if mask[row] {
			some = append(some, value)
		}
	}
	return some
}

// keptColumns is kept for arrays. It returns nil for no rows.
func keptColumns(columns []arrow.Array, mask []bool) []arrow.Array {
	return batches.Select(columns, func(row int) bool { return mask[row] })
}
