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
func mapValues[T any](in arrow.Array, t Type, value func(row int) (T, error)) (arrow.Array, error) {
	out := array.NewBuilder(memory.DefaultAllocator, t.Arrow()).(appender[T])
	out.Reserve(in.Len())
	for row := range in.Len() {
		if in.IsNull(row) {
			out.AppendNull()
			continue
		}
		v, err := value(row)
		if err != nil {
			return nil, &rowError{row, err}
		}
		out.Append(v)
	}
	return out.NewArray(), nil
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
