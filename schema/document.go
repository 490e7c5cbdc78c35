package schema

import (
	"encoding/json"
	"slices"
	"strconv"
	"time"

	"github.com/apache/arrow-go/v18/arrow"
	"github.com/apache/arrow-go/v18/arrow/array"
	"github.com/shopspring/decimal"
)

// Document is Table.Document for a row of the target, which is given as one array per field of the layout.
// It has the source's columns, with each value in the form of the source's type.
func (p *Projection) Document(columns []arrow.Array, row int, names ...string) string {
	var object Object
	for i, column := range p.shard.Columns {
		field := slices.Index(p.sources, i)
		if field >= 0 && (names == nil || slices.Contains(names, column.Name)) {
			object = append(object, Member{column.Name, uncast(columns[field], row, column.Type, p.zone)})
		}
	}
	return object.String()
}

// uncast is Value for a cell that cast has converted from a type. What cannot be converted back stays as it is.
func uncast(values arrow.Array, row int, from Type, zone *time.Location) any {
	if values.IsNull(row) {
		return nil
	}
	switch values := values.(type) {
	case *array.String:
		if value, ok := parseText(values.Value(row), from, zone); ok {
			return value
		}
	case *array.Float64:
		if from.Kind == Float {
			return float32(values.Value(row))
		}
	case *array.Decimal128:
		if value := decimals(values)(row); from.Kind == Decimal && value.Shift(from.Scale).IsInteger() {
			return value.StringFixed(from.Scale)
		}
	case *array.Timestamp:
		if from.Kind == Instant && values.DataType().(*arrow.TimestampType).TimeZone == "" {
			wall := time.UnixMicro(int64(values.Value(row))).UTC()
			at := time.Date(wall.Year(), wall.Month(), wall.Day(), wall.Hour(), wall.Minute(), wall.Second(), wall.Nanosecond(), zone)
			return at.UTC().Format(time.RFC3339Nano)
		}
	}
	return Value(values, row)
}

// parseText undoes text for the kinds whose Value is not that text.
func parseText(text string, from Type, zone *time.Location) (value any, ok bool) {
	switch from.Kind {
	case Boolean, Int, Long:
		return json.RawMessage(text), json.Valid([]byte(text))
	case Float:
		number, err := strconv.ParseFloat(text, 32)
		return float32(number), err == nil
	case Double:
		number, err := strconv.ParseFloat(text, 64)
		return number, err == nil
	case Decimal:
		number, err := decimal.NewFromString(text)
		return number.StringFixed(from.Scale), err == nil
	case Timestamp:
		at, err := time.Parse(time.DateTime, text)
		return at.Format("2006-01-02T15:04:05.999999999"), err == nil
	case Instant:
		at, err := time.ParseInLocation(time.DateTime, text, zone)
		return at.UTC().Format(time.RFC3339Nano), err == nil
	case Binary:
		return []byte(text), true
	default:
		return nil, false
	}
}
