package schema

import (
	"errors"
	"fmt"
	"strings"
	"time"

	"github.com/apache/arrow-go/v18/arrow"
	"github.com/apache/arrow-go/v18/arrow/array"
	"github.com/apache/arrow-go/v18/arrow/memory"
	"github.com/shopspring/decimal"
)

// StoredColumn is a source column as its target has it.
type StoredColumn struct {
	Column Column
	Field  Field
	zone   *time.Location
}

// Stored returns the shard's columns, in their order.
func (p *Projection) Stored() []StoredColumn {
	stored := make([]StoredColumn, len(p.shard.Columns))
	for i, column := range p.shard.Columns {
		stored[i] = StoredColumn{Column: column, Field: p.layout.Field(p.outputs[i].name), zone: p.zone}
	}
	return stored
}

// IsLossless reports whether different values of the column differ in the field too.
// An instant that is stored as a reading on the clock does not, in the hour that repeats.
func (c StoredColumn) IsLossless() bool {
	return c.Column.Type.Kind != Instant || c.Field.Type.Kind == Instant || c.zone == nil || c.zone.String() == "UTC"
}

// ToField converts values of the column. One that the field cannot hold is in no stored row, and becomes NULL.
func (c StoredColumn) ToField(values arrow.Array) (arrow.Array, error) {
	converted, err := cast(values, c.Column, c.Field.Type, c.zone)
	if _, byRow := errors.AsType[FailedValues](err); byRow {
		return converted, nil
	}
	return converted, err
}

// ToColumn returns values of the column for which ToField gives the stored ones.
func (c StoredColumn) ToColumn(stored arrow.Array) (arrow.Array, error) {
	if c.Field.Type == c.Column.Type {
		return stored, nil
	}
	// Every type that a field can have in place of its column's prints as that column would.
	values, failed := c.reparse(stored)
	if failed != nil {
		return nil, fmt.Errorf("column %s has a value that is no %s: %w", c.Field.Name, c.Column.Type, failed[0].Err)
	}
	return values, nil
}

// Recast converts stored values to another type. One that the type cannot hold becomes NULL.
func Recast(values arrow.Array, from, to Type) (arrow.Array, error) {
	converted, err := recast(values, Column{Type: from}, to, time.UTC)
	if _, byRow := errors.AsType[FailedValues](err); byRow {
		return converted, nil
	}
	return converted, err
}

// recast is cast between any two types, for values that no source can convert any more. What cast does not convert goes by its text.
func recast(values arrow.Array, from Column, to Type, zone *time.Location) (arrow.Array, error) {
	switch {
	case casts(from.Type, to):
		return cast(values, from, to, zone)
	case from.Type.Kind == Date && to.Kind == Timestamp:
		day := clock(values, zone, Date)
		return mapValues(values, to, func(row int) (arrow.Timestamp, error) { return wallClock(day(row)), nil })
	}
	converted, failed := StoredColumn{Column: Column{Type: to}, Field: Field{Type: from.Type}, zone: zone}.reparse(values)
	return converted, failed.OrNil()
}

// reparse has NULL where it fails.
func (c StoredColumn) reparse(stored arrow.Array) (_ arrow.Array, failed FailedValues) {
	printed := formatter(stored, Column{Type: c.Field.Type}, c.zone)
	out := array.NewBuilder(memory.DefaultAllocator, c.Column.Type.Arrow())
	out.Reserve(stored.Len())
	for row := range stored.Len() {
		if stored.IsNull(row) {
			out.AppendNull()
		} else if err := c.parse(out, printed(row)); err != nil {
			failed = append(failed, FailedValue{row, err})
			out.AppendNulls(row + 1 - out.Len())
		}
	}
	return out.NewArray(), failed
}

// parse is the inverse of text.
func (c StoredColumn) parse(out array.Builder, printed string) error {
	switch out := out.(type) {
	case *array.BinaryBuilder:
		out.AppendString(printed)
	case *array.TimestampBuilder:
		zone := time.UTC
		if c.Column.Type.Kind == Instant {
			zone = c.zone
		}
		at, err := time.ParseInLocation(time.DateTime, printed, zone)
		if err == nil {
			out.Append(arrow.Timestamp(at.UnixMicro()))
		}
		return err
	case *array.Decimal128Builder:
		return appendDecimal(out, printed, c.Column.Type)
	case *array.ListBuilder:
		out.Append(true)
		if printed != "" {
			return appendItems(out.ValueBuilder(), printed)
		}
	default:
		return out.AppendValueFromString(printed)
	}
	return nil
}

func appendDecimal(out *array.Decimal128Builder, printed string, t Type) error {
	value, err := decimal.NewFromString(printed)
	if err != nil {
		return err
	}
	number, fits := toDecimal(value, t)
	if !fits {
		return fmt.Errorf("%s does not fit", printed)
	}
	out.Append(number)
	return nil
}

func appendItems(out array.Builder, printed string) error {
	for item := range strings.SplitSeq(printed, ",") {
		if texts, isText := out.(*array.StringBuilder); isText {
			texts.Append(item)
		} else if err := out.AppendValueFromString(item); err != nil {
			return err
		}
	}
	return nil
}
