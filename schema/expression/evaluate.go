package expression

import (
	"errors"
	"math"

	"github.com/apache/arrow-go/v18/arrow"
	"github.com/apache/arrow-go/v18/arrow/array"
	"github.com/apache/arrow-go/v18/arrow/decimal128"
	"github.com/apache/arrow-go/v18/arrow/memory"

	"lakesync/schema"
)

// Batch is the rows that a Value is evaluated over.
type Batch struct {
	// Columns has one array for each column of the table. Only a value's Inputs have to be there.
	Columns []arrow.Array
	// Unknown, if set, says why a cell does not have its row's value, or returns nil.
	Unknown func(row, column int) error
	// Times has each row's commit in microseconds, and EventType its kind of change. Both are nil for copied rows.
	Times     []int64
	EventType func(row int) string
}

// Skip stands for a row whose result is not wanted.
const Skip = -1

// ResultType is the type of the arrays that Evaluate returns.
func (v *Value) ResultType() schema.Type {
	if v.isUntyped() {
		return textType
	}
	return v.Type
}

// Evaluate returns the value in each of some rows. It is NULL for a Skip, and where it fails. A failure's Row is a place in rows.
func (v *Value) Evaluate(batch Batch, rows []int32) (arrow.Array, schema.FailedValues) {
	out := array.NewBuilder(memory.DefaultAllocator, v.ResultType().Arrow())
	out.Reserve(len(rows))
	write, c := writerTo(out, v), &cursor{Batch: batch}
	var failed schema.FailedValues
	for i, row := range rows {
		c.row, c.err = int(row), nil
		if row == Skip || !write(c) {
			out.AppendNull()
		}
		if c.err != nil {
			failed = append(failed, schema.FailedValue{Row: i, Err: c.err})
		}
	}
	return out.NewArray(), failed
}

// AllRows returns the places of so many.
func AllRows(count int) []int32 {
	rows := make([]int32, count)
	for i := range rows {
		rows[i] = int32(i)
	}
	return rows
}

// Test returns the test of whether all of some conditions are true in a row. It fails only if the outcome hangs on a condition that fails,
// so their order makes no difference.
func Test(conditions []*Value, batch Batch) func(row int) (bool, error) {
	c := &cursor{Batch: batch}
	var readers []reader[bool]
	for _, condition := range conditions {
		readers = append(readers, readerOf[bool](condition))
	}
	return func(row int) (_ bool, failure error) {
		for _, read := range readers {
			c.row, c.err = row, nil
			switch holds, valid := read(c); {
			case c.err != nil:
				failure = c.err
			case !holds || !valid:
				return false, nil
			}
		}
		return failure == nil, failure
	}
}

// An Arrow array of texts has offsets of 32 bits.
var errTooMuchText = errors.New("the results of one batch of rows take more than 2 GiB")

// writerTo returns what appends the value in the current row to a builder of its type. That appends nothing for NULL, and reports false.
func writerTo(out array.Builder, v *Value) func(*cursor) bool {
	switch out := out.(type) {
	case *array.BooleanBuilder:
		return writing(v, out.Append)
	case *array.Int32Builder:
		return writing(v, func(n int64) { out.Append(int32(n)) })
	case *array.Int64Builder:
		return writing(v, out.Append)
	case *array.Float32Builder:
		return writing(v, func(f float64) { out.Append(float32(f)) })
	case *array.Float64Builder:
		return writing(v, out.Append)
	case *array.Decimal128Builder:
		return writing[decimal128.Num](v, out.Append)
	case *array.Date32Builder:
		return writing(v, func(days int64) { out.Append(arrow.Date32(days)) })
	case *array.Time64Builder:
		return writing(v, func(micros int64) { out.Append(arrow.Time64(micros)) })
	case *array.TimestampBuilder:
		return writing(v, func(micros int64) { out.Append(arrow.Timestamp(micros)) })
	case *array.StringBuilder:
		return writingBytes(out.BinaryBuilder, v)
	case *array.BinaryBuilder:
		return writingBytes(out, v)
	}
	return writingLists(out.(*array.ListBuilder), v)
}

func writing[T any](v *Value, put func(T)) func(*cursor) bool {
	read := readerOf[T](v)
	return func(c *cursor) bool {
		value, valid := read(c)
		if !valid || c.err != nil {
			return false
		}
		put(value)
		return true
	}
}

func writingBytes(out *array.BinaryBuilder, v *Value) func(*cursor) bool {
	fitting := apply1(binaryType, v, func(s string) (string, error) {
		if out.DataLen()+len(s) > math.MaxInt32 {
			return "", errTooMuchText
		}
		return s, nil
	})
	return writing(fitting, out.AppendString)
}

func writingLists(out *array.ListBuilder, v *Value) func(*cursor) bool {
	element := &cursor{Batch: Batch{Columns: make([]arrow.Array, 1)}}
	write := writerTo(out.ValueBuilder(), Column(0, schema.Column{Type: v.Type.Element()}))
	return writing(v, func(l list) {
		out.Append(true)
		element.Columns[0] = l.elements
		for element.row = l.from; element.row < l.to; element.row++ {
			if !write(element) {
				out.ValueBuilder().AppendNull()
			}
		}
	})
}
