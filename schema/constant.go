package schema

import (
	"encoding/json"
	"slices"
	"strconv"
	"strings"
	"time"

	"github.com/apache/arrow-go/v18/arrow"
	"github.com/apache/arrow-go/v18/arrow/array"
	"github.com/apache/arrow-go/v18/arrow/memory"
	"github.com/shopspring/decimal"
)

// Constant is one value, in the JSON of Iceberg's metadata. Empty stands for NULL.
type Constant string

// ParseConstant reads a value as SQL spells it. It fails for any that it is not sure to keep exactly.
func ParseConstant(t Type, text string) (c Constant, ok bool) {
	var value any
	switch t.Kind {
	case Boolean:
		value, ok = text == "1", text == "0" || text == "1"
	case Int, Long:
		n, err := strconv.ParseInt(text, 10, 54) // beyond that, readers of JSON round
		value, ok = n, err == nil
	case Double, Decimal:
		d, err := decimal.NewFromString(text)
		ok = err == nil && d.Exponent() > -MaxPrecision && d.Exponent() <= 0
		if ok && t.Kind == Decimal {
			_, ok = toDecimal(d, t)
			value = d.StringFixed(t.Scale)
		} else if ok {
			value, ok = d.InexactFloat64(), !d.IsZero() || text[0] != '-'
		}
	case Date:
		at, err := time.Parse(time.DateOnly, text)
		value, ok = text, err == nil && at.Year() > 0
	case Timestamp:
		at, err := time.Parse(time.DateTime, text)
		value, ok = at.Format("2006-01-02T15:04:05"), err == nil && at.Year() > 0 && len(text) == len(time.DateTime)
	case String:
		value, ok = text, true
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
	return array.Concatenate(slices.Repeat([]arrow.Array{one}, rows), memory.DefaultAllocator)
}
