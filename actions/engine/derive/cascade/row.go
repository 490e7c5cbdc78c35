package cascade

import (
	"encoding/binary"
	"slices"

	"github.com/apache/arrow-go/v18/arrow"
	"github.com/apache/arrow-go/v18/arrow/array"
	"github.com/apache/arrow-go/v18/arrow/memory"

	"lakesync/lakehouse/batches"
	"lakesync/lakehouse/pool"
	"lakesync/schema"
)

// cell is one value. The zero cell is NULL.
type cell struct {
	values arrow.Array
	index  int
}

func (c cell) isNull() bool { return c.values == nil || c.values.IsNull(c.index) }

// appendTo appends bytes that only identical cells of one type share, and that begin no other cell's.
func (c cell) appendTo(out []byte) []byte {
	if c.isNull() {
		return append(out, 0)
	}
	out = append(out, 1)
	var text string
	switch values := c.values.(type) {
	case *array.String:
		text = values.Value(c.index)
	case *array.Binary:
		text = values.ValueString(c.index)
	case *array.Boolean, *array.List:
		text = values.ValueStr(c.index)
	default:
		size := values.DataType().(arrow.FixedWidthDataType).Bytes()
		start := (values.Data().Offset() + c.index) * size
		return append(out, values.Data().Buffers()[1].Bytes()[start:start+size]...)
	}
	return append(binary.AppendUvarint(out, uint64(len(text))), text...)
}

func (c cell) isIdentical(other cell) bool {
	var a, b [32]byte
	return string(c.appendTo(a[:0])) == string(other.appendTo(b[:0]))
}

// arrayOf copies cells of one type into an array.
func arrayOf(kind arrow.DataType, cells []cell) arrow.Array {
	if !slices.ContainsFunc(cells, func(c cell) bool { return !c.isNull() }) {
		return array.MakeArrayOfNull(memory.DefaultAllocator, kind, len(cells))
	}
	shape := arrow.NewSchema([]arrow.Field{{Type: kind, Nullable: true}}, nil)
	null := array.MakeArrayOfNull(memory.DefaultAllocator, kind, 1)
	var sources []arrow.RecordBatch
	places := map[arrow.Array]int32{}
	picks := make([]batches.Pick, len(cells))
	var last arrow.Array
	var place int32
	for i, c := range cells {
		if c.values == nil {
			c = cell{values: null}
		}
		if c.values != last {
			if _, known := places[c.values]; !known {
				places[c.values] = int32(len(sources))
				sources = append(sources, array.NewRecordBatch(shape, []arrow.Array{c.values}, int64(c.values.Len())))
			}
			last, place = c.values, places[c.values]
		}
		picks[i] = batches.Pick{Batch: place, Row: int32(c.index)}
	}
	return batches.Gather(sources, picks, pool.Pool{}).Column(0)
}

// batch is rows of one table. It lacks the columns that the user has excluded.
type batch struct {
	names  []string
	arrays []arrow.Array
	// cellErrors and nulled are as in schema.Rows.
	cellErrors, nulled []schema.ConversionError
}

func newBatch(rows schema.Rows) *batch {
	b := &batch{arrays: rows.Columns(), cellErrors: rows.ConversionErrors, nulled: rows.Nulled}
	for _, field := range rows.Schema().Fields() {
		b.names = append(b.names, field.Name)
	}
	return b
}

// row is a row of a batch, with what cascades have since assigned to its columns.
type row struct {
	*batch
	index    int
	assigned []assignment
}

type assignment struct {
	column string
	value  cell
}

// get returns a column's value, and whether that is known.
func (r row) get(column string) (value cell, known bool) {
	for _, a := range slices.Backward(r.assigned) {
		if a.column == column {
			return a.value, true
		}
	}
	i := slices.Index(r.names, column)
	if i < 0 {
		return cell{}, false
	}
	return cell{r.arrays[i], r.index}, true
}

// with returns the row after some assignments, and the columns that they change.
func (r row) with(assignments []assignment) (next row, changed []string) {
	next = r
	next.assigned = slices.Clip(r.assigned)
	for _, a := range assignments {
		if old, _ := r.get(a.column); !old.isIdentical(a.value) {
			next.assigned = append(next.assigned, a)
			changed = append(changed, a.column)
		}
	}
	return next, changed
}

// exactKey appends bytes that only rows with identical values in some columns share.
func (r row) exactKey(out []byte, columns []string) []byte {
	for _, column := range columns {
		value, _ := r.get(column)
		out = value.appendTo(out)
	}
	return out
}

// rowsOf copies rows of a table into one batch.
func rowsOf(table *schema.Table, rows []row) schema.Rows {
	shape := table.Arrow()
	arrays, cells := make([]arrow.Array, len(table.Columns)), make([]cell, len(rows))
	for i, column := range table.Columns {
		for j, r := range rows {
			if r.assigned == nil {
				cells[j] = cell{r.arrays[i], r.index}
			} else {
				cells[j], _ = r.get(column.Name)
			}
		}
		arrays[i] = arrayOf(shape.Field(i).Type, cells)
	}
	copied := schema.Rows{RecordBatch: array.NewRecordBatch(shape, arrays, int64(len(rows)))}
	for j, r := range rows {
		copied.ConversionErrors = r.appendCellErrors(copied.ConversionErrors, r.cellErrors, j)
		copied.Nulled = r.appendCellErrors(copied.Nulled, r.nulled, j)
	}
	return copied
}

// appendCellErrors appends those of a batch's conversion errors that the row still has, for the row's place in another batch.
func (r row) appendCellErrors(out, cellErrors []schema.ConversionError, place int) []schema.ConversionError {
	first, _ := slices.BinarySearchFunc(cellErrors, r.index, func(f schema.ConversionError, index int) int { return f.Row - index })
	for _, cellError := range cellErrors[first:] {
		if cellError.Row != r.index {
			break
		}
		if cellError.Column == schema.WholeRow || !slices.ContainsFunc(r.assigned, func(a assignment) bool { return a.column == r.names[cellError.Column] }) {
			cellError.Row = place
			out = append(out, cellError)
		}
	}
	return out
}

// marked names the columns of a table that are marked.
func marked(table *schema.Table, marks []bool) (names []string) {
	for i, column := range table.Columns {
		if marks[i] {
			names = append(names, column.Name)
		}
	}
	return names
}

func overlap(a, b []string) bool {
	return slices.ContainsFunc(a, func(name string) bool { return slices.Contains(b, name) })
}
