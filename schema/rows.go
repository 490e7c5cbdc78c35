package schema

import (
	"bytes"
	"cmp"
	"encoding/json"
	"fmt"
	"slices"
	"strings"
	"time"

	"github.com/apache/arrow-go/v18/arrow"
	"github.com/apache/arrow-go/v18/arrow/array"
)

// Rows is a batch of a source table's rows.
type Rows struct {
	arrow.RecordBatch
	// ConversionErrors are in the order of their rows.
	ConversionErrors []ConversionError
	// Nulled are the values that no value of their column's type stands for, such as the 31st of February,
	// in the order of their rows. Their rows are synced, with NULL or whatever else Err says in their place.
	Nulled []ConversionError
}

// ConversionError is a value that its column's type cannot hold. What the batch has in its place means nothing.
type ConversionError struct {
	// Column is WholeRow for a row on which a filter has failed.
	Row, Column int
	// Value is the source's, as text.
	Value string
	Err   error
}

// WholeRow is no column's place.
const WholeRow = -1

// conversionErrorAt returns the conversion error or the nulled value in a cell, or nil.
func (r Rows) conversionErrorAt(row, column int) *ConversionError {
	for _, cellErrors := range [][]ConversionError{r.ConversionErrors, r.Nulled} {
		i, _ := slices.BinarySearchFunc(cellErrors, row, func(f ConversionError, row int) int { return f.Row - row })
		for ; i < len(cellErrors) && cellErrors[i].Row == row; i++ {
			if cellErrors[i].Column == column {
				return &cellErrors[i]
			}
		}
	}
	return nil
}

// describeRow names a row of a batch of t by its key, for a message.
func (t *Table) describeRow(rows Rows, row int) string {
	if len(t.Key) == 0 {
		return "in a row without a key"
	}
	parts := make([]string, len(t.Key))
	for i, name := range t.Key {
		if cellError := rows.conversionErrorAt(row, t.Column(name)); cellError != nil {
			parts[i] = name + "=" + cellError.Value
		} else {
			parts[i] = name + "=" + rows.Column(t.Column(name)).ValueStr(row)
		}
	}
	return "key " + strings.Join(parts, ", ")
}

// Document returns some columns of a row as a JSON object, or all if none are named.
func (t *Table) Document(rows Rows, row int, names ...string) string {
	var object Object
	mayBeFilteredOut := rows.conversionErrorAt(row, WholeRow) != nil
	for i, column := range t.Columns {
		if names != nil && !slices.Contains(names, column.Name) || mayBeFilteredOut && !slices.Contains(t.Key, column.Name) {
			continue
		}
		if cellError := rows.conversionErrorAt(row, i); cellError != nil {
			object = append(object, Member{column.Name, cellError.Value})
		} else {
			object = append(object, Member{column.Name, Value(rows.Column(i), row)})
		}
	}
	return object.String()
}

// Object is a JSON object that keeps the order of its members.
type Object []Member

// Member is a column with its Value.
type Member struct {
	Name  string
	Value any
}

// MarshalJSON implements json.Marshaler.
func (o Object) MarshalJSON() ([]byte, error) { return []byte(o.String()), nil }

func (o Object) String() string {
	var out bytes.Buffer
	encoder := json.NewEncoder(&out)
	encoder.SetEscapeHTML(false)
	put := func(before byte, value any) {
		out.WriteByte(before)
		if encoder.Encode(value) != nil { // JSON has no NaN
			_ = encoder.Encode(fmt.Sprint(value))
		}
		out.Truncate(out.Len() - len("\n"))
	}
	for i, m := range o {
		put("{,"[min(i, 1)], m.Name)
		put(':', m.Value)
	}
	return cmp.Or(out.String(), "{") + "}"
}

// Value returns a cell as JSON is to show it. A decimal is text, which no parser rounds.
func Value(values arrow.Array, row int) any {
	if values.IsNull(row) {
		return nil
	}
	switch values := values.(type) {
	case *array.Decimal128:
		return decimals(values)(row).StringFixed(values.DataType().(*arrow.Decimal128Type).Scale)
	case *array.Timestamp:
		layout := time.RFC3339Nano
		if values.DataType().(*arrow.TimestampType).TimeZone == "" {
			layout = strings.TrimSuffix(layout, "Z07:00")
		}
		return time.UnixMicro(int64(values.Value(row))).UTC().Format(layout)
	case *array.List:
		items := []any{}
		for i, end := values.ValueOffsets(row); i < end; i++ {
			items = append(items, Value(values.ListValues(), int(i)))
		}
		return items
	case *array.Int64:
		return values.Value(row)
	case *array.String:
		return strings.Clone(values.Value(row)) // or it would keep its whole batch
	case *array.Binary:
		return bytes.Clone(values.Value(row))
	}
	return values.GetOneForMarshal(row)
}
