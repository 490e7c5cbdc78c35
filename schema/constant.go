package schema

import (
	"encoding/json"
	"math"
	"slices"
	"strings"
	"time"

	"github.com/apache/arrow-go/v18/arrow"
	"github.com/apache/arrow-go/v18/arrow/array"
	"github.com/apache/arrow-go/v18/arrow/memory"
)

// Constant is one value, in the JSON of Iceberg's metadata. Empty stands for NULL.
type Constant string

// ConstantOf returns the first of some values of a type. It fails for any that some reader of the metadata would not get exactly.
func ConstantOf(t Type, values arrow.Array) (c Constant, ok bool) {
	const exactInJSON = 1 << 53
	value := Value(values, 0)
	switch t.Kind {
	case Boolean, Int, Decimal, String:
		ok = true
	case Long:
		n := integers(values)(0)
		ok = -exactInJSON < n && n < exactInJSON
	case Double:
		f := values.(*array.Float64).Value(0)
		ok = f != 0 || !math.Signbit(f)
	case Date, Timestamp, Instant:
		at := clock(values, time.UTC, t.Kind)(0)
		layout := map[Kind]string{Date: time.DateOnly, Timestamp: "2006-01-02T15:04:05.999999", Instant: "2006-01-02T15:04:05.999999-07:00"}[t.Kind]
		value, ok = at.Format(layout), 0 < at.Year() && at.Year() <= 9999
	default:
	}
	encoded, err := json.Marshal(value)
	return Constant(encoded), ok && err == nil
}

// Fill returns the field's values in so many rows that are older than it.
func (f Field) Fill(rows int) (arrow.Array, error) {
	if f.Initial == "" {
		return array.MakeArrayOfNull(memory.DefaultAllocator, f.Type.Arrow(), rows), nil
	}
	one, _, err := array.FromJSON(memory.DefaultAllocator, f.Type.Arrow(), strings.NewReader("["+string(f.Initial)+"]"))
	if err != nil {
		return nil, err
	}
	return repeatValue(one, rows)
}

// repeatValue returns so many rows of the value of an array that has one.
func repeatValue(one arrow.Array, rows int) (values arrow.Array, err error) {
	const growth = 64 // each part of a concatenation costs as much as many values
	for values = one; values.Len() < rows && err == nil; {
		values, err = array.Concatenate(slices.Repeat([]arrow.Array{values}, min(growth, (rows-1)/values.Len()+1)), memory.DefaultAllocator)
	}
	if err != nil {
		return nil, err
	}
	return array.Concatenate([]arrow.Array{array.NewSlice(values, 0, int64(rows))}, memory.DefaultAllocator) // whose buffers end with the rows
}
