package schema

import (
	"time"

	"github.com/apache/arrow-go/v18/arrow"
	"github.com/apache/arrow-go/v18/arrow/array"
	"github.com/apache/arrow-go/v18/arrow/memory"
)

// appender is an Arrow builder of values of type T.
type appender[T any] interface {
	array.Builder
	Append(value T)
}

// mapValues builds an array of type t from the rows of in. NULL stays NULL.
// With FailedValues it still returns the array, which has NULL in their rows.
func mapValues[T any](in arrow.Array, t Type, value func(row int) (T, error)) (arrow.Array, error) {
	out := array.NewBuilder(memory.DefaultAllocator, t.Arrow()).(appender[T])
	out.Reserve(in.Len())
	var failed FailedValues
	for row := range in.Len() {
		if in.IsNull(row) {
			out.AppendNull()
		} else if v, err := value(row); err != nil {
			out.AppendNull()
			failed = append(failed, FailedValue{row, err})
		} else {
			out.Append(v)
		}
	}
	return out.NewArray(), failed.OrNil()
}

// FailedValues are the values of one column that could not be converted or computed.
type FailedValues []FailedValue

// FailedValue is one of FailedValues.
type FailedValue struct {
	Row int
	Err error
}

func (m FailedValues) Error() string { return m[0].Err.Error() }

// OrNil returns nil if there are none.
func (m FailedValues) OrNil() error {
	if m == nil {
		return nil
	}
	return m
}

func repeat[T any](out appender[T], value T, n int) arrow.Array {
	out.Reserve(n)
	for range n {
		out.Append(value)
	}
	return out.NewArray()
}

// integers reads an int or long array.
func integers(values arrow.Array) func(row int) int64 {
	if narrow, ok := values.(*array.Int32); ok {
		return func(row int) int64 { return int64(narrow.Value(row)) }
	}
	return values.(*array.Int64).Value
}

// clock reads a date or timestamp array as wall-clock times: instants in zone,
// the others as they stand.
func clock(values arrow.Array, zone *time.Location, kind Kind) func(row int) time.Time {
	if dates, ok := values.(*array.Date32); ok {
		return func(row int) time.Time { return dates.Value(row).ToTime() }
	}
	if kind != Instant {
		zone = time.UTC
	}
	micros := values.(*array.Timestamp)
	return func(row int) time.Time { return time.UnixMicro(int64(micros.Value(row))).In(zone) }
}

// wallClock returns t's reading as a timestamp without a zone.
func wallClock(t time.Time) arrow.Timestamp {
	_, offset := t.Zone()
	return arrow.Timestamp(t.UnixMicro() + int64(offset)*1e6)
}

// RowBuilder makes the columns of a layout of longs, texts and instants, a row at a time.
type RowBuilder []array.Builder

// NewRowBuilder returns one without rows.
func NewRowBuilder(layout *Layout) RowBuilder {
	b := make(RowBuilder, len(layout.Fields))
	for i, field := range layout.Fields {
		b[i] = array.NewBuilder(memory.DefaultAllocator, field.Type.Arrow())
	}
	return b
}

// Add takes an int64, a string or a *time.Time for each field. Empty and nil are NULL.
func (b RowBuilder) Add(values ...any) {
	for i, value := range values {
		switch out := b[i].(type) {
		case *array.Int64Builder:
			out.Append(value.(int64))
		case *array.StringBuilder:
			out.AppendValues([]string{value.(string)}, []bool{value != ""})
		case *array.TimestampBuilder:
			if at := value.(*time.Time); at != nil {
				out.Append(arrow.Timestamp(at.UnixMicro()))
			} else {
				out.AppendNull()
			}
		}
	}
}

// Finish returns the columns.
func (b RowBuilder) Finish() []arrow.Array {
	columns := make([]arrow.Array, len(b))
	for i, out := range b {
		columns[i] = out.NewArray()
	}
	return columns
}
