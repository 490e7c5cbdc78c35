package stats

import (
	"bytes"
	"fmt"
	"math"
	"slices"

	"github.com/apache/arrow-go/v18/arrow"
	"github.com/apache/arrow-go/v18/arrow/array"
	"github.com/apache/arrow-go/v18/arrow/decimal128"
	"github.com/apache/iceberg-go"

	"lakesync/lakehouse/batches"
)

// Observed is what the rows of a file really hold. It shares no code with the
// writer's statistics, so that it can be a check of them.
type Observed struct {
	Rows    int64
	columns []observedColumn
}

type observedColumn struct {
	field iceberg.NestedField
	bounds
	nulls, nans int64
}

// Observe begins with no rows.
func Observe(schema *iceberg.Schema) *Observed {
	o := &Observed{}
	for _, field := range schema.Fields() {
		o.columns = append(o.columns, observedColumn{field: field})
	}
	return o
}

// Add takes rows, given as one array per field of the schema.
func (o *Observed) Add(columns []arrow.Array) {
	o.Rows += int64(columns[0].Len())
	for i, column := range columns {
		o.columns[i].add(column)
	}
}

func (c *observedColumn) add(column arrow.Array) {
	t := c.field.Type
	c.nulls += int64(column.NullN())
	if column.NullN() == column.Len() {
		return
	}
	switch column.DataType().ID() {
	case arrow.BOOL:
		c.include(t, booleanBounds(column.(*array.Boolean)))
	case arrow.INT32, arrow.DATE32:
		c.include(t, integerBounds[int32](t, column))
	case arrow.INT64, arrow.TIME64, arrow.TIMESTAMP:
		c.include(t, integerBounds[int64](t, column))
	case arrow.FLOAT32:
		addFloats[float32](c, column)
	case arrow.FLOAT64:
		addFloats[float64](c, column)
	case arrow.DECIMAL128:
		c.include(t, decimalBounds(column.(*array.Decimal128)))
	case arrow.STRING, arrow.BINARY:
		c.include(t, textBounds(column))
	default: // a list has no bounds
	}
}

func booleanBounds(column *array.Boolean) bounds {
	lower, upper := byte(1), byte(0)
	for row := range column.Len() {
		switch {
		case column.IsNull(row):
		case column.Value(row):
			upper = 1
		default:
			lower = 0
		}
	}
	return bounds{[]byte{lower}, []byte{upper}}
}

func integerBounds[T int32 | int64](t iceberg.Type, column arrow.Array) bounds {
	values := arrow.GetValues[T](column.Data(), 1)
	lower, upper := int64(math.MaxInt64), int64(math.MinInt64)
	for start, end := range batches.ValidRuns(column, 0, column.Len()) {
		for _, value := range values[start:end] {
			lower = min(lower, int64(value))
			upper = max(upper, int64(value))
		}
	}
	return bounds{encodeInteger(t, lower), encodeInteger(t, upper)}
}

func addFloats[T float32 | float64](c *observedColumn, column arrow.Array) {
	values := arrow.GetValues[T](column.Data(), 1)
	lower, upper := math.Inf(1), math.Inf(-1)
	for start, end := range batches.ValidRuns(column, 0, column.Len()) {
		for _, value := range values[start:end] {
			if math.IsNaN(float64(value)) {
				c.nans++
				continue
			}
			lower = min(lower, float64(value)) // which has -0.0 before +0.0
			upper = max(upper, float64(value))
		}
	}
	if lower <= upper {
		c.include(c.field.Type, bounds{encodeFloat(c.field.Type, lower), encodeFloat(c.field.Type, upper)})
	}
}

func decimalBounds(column *array.Decimal128) bounds {
	values := column.Values()
	lower, upper := decimal128.New(math.MaxInt64, math.MaxUint64), decimal128.New(math.MinInt64, 0)
	for start, end := range batches.ValidRuns(column, 0, column.Len()) {
		for _, value := range values[start:end] {
			if value.Less(lower) {
				lower = value
			}
			if upper.Less(value) {
				upper = value
			}
		}
	}
	return bounds{encodeDecimal(lower), encodeDecimal(upper)}
}

func textBounds(column arrow.Array) bounds {
	offsets, data := batches.Texts(column)
	var lower, upper []byte
	first := true
	for start, end := range batches.ValidRuns(column, 0, column.Len()) {
		for row := start; row < end; row++ {
			value := data[offsets[row]:offsets[row+1]]
			switch {
			case first:
				lower, upper, first = value, value, false
			case bytes.Compare(value, upper) > 0:
				upper = value
			case bytes.Compare(value, lower) < 0:
				lower = value
			}
		}
	}
	return bounds{append([]byte{}, lower...), append([]byte{}, upper...)}
}

// Check fails if the metrics could have a reader skip or miscount one of the rows.
// Its error names a column and no value, since it ends up in logs.
func (o *Observed) Check(m *Metrics) error {
	for _, c := range o.columns {
		id := c.field.ID
		switch {
		case !(bounds{m.Lower[id], m.Upper[id]}).admit(c.field.Type, c.bounds):
			return fmt.Errorf("the bounds of the column %s leave out some of its values", c.field.Name)
		case differs(m.Values, id, o.Rows):
			return fmt.Errorf("the count of values of the column %s is %d, and not %d", c.field.Name, m.Values[id], o.Rows)
		case differs(m.Nulls, id, c.nulls):
			return fmt.Errorf("the count of NULLs of the column %s is %d, and not %d", c.field.Name, m.Nulls[id], c.nulls)
		case differs(m.NaNs, id, c.nans):
			return fmt.Errorf("the count of NaNs of the column %s is %d, and not %d", c.field.Name, m.NaNs[id], c.nans)
		}
	}
	return nil
}

func differs(counts map[int]int64, id int, actual int64) bool {
	count, stated := counts[id]
	return stated && count != actual
}

// Extremes returns a column's least and greatest value, and NULL and NaN if it has them.
func (o *Observed) Extremes(id int) []iceberg.Optional[iceberg.Literal] {
	c := o.columns[slices.IndexFunc(o.columns, func(c observedColumn) bool { return c.field.ID == id })]
	var values []iceberg.Optional[iceberg.Literal]
	if c.nulls > 0 {
		values = append(values, iceberg.Optional[iceberg.Literal]{})
	}
	encoded := [][]byte{c.lower, c.upper}
	if c.nans > 0 {
		encoded = append(encoded, encodeFloat(c.field.Type, math.NaN()))
	}
	for _, value := range encoded {
		literal, err := iceberg.LiteralFromBytes(c.field.Type, value)
		if err == nil { // or the column has nothing but NULL and NaN
			values = append(values, iceberg.Optional[iceberg.Literal]{Val: literal, Valid: true})
		}
	}
	return values
}

// Equal reports whether two partition values of a type are the same.
func Equal(t iceberg.Type, a, b any) bool {
	x, err := encode(t, a)
	if err != nil {
		return false
	}
	y, err := encode(t, b)
	return err == nil && (x == nil) == (y == nil) && (bytes.Equal(x, y) || isNaN(t, x) && isNaN(t, y))
}
