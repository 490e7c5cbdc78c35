package expression

import (
	"crypto/sha256"
	"errors"
	"fmt"
	"slices"

	"github.com/apache/arrow-go/v18/arrow"
	"github.com/apache/arrow-go/v18/arrow/array"
	"github.com/apache/arrow-go/v18/arrow/decimal128"

	"lakesync/schema"
)

// Value is an expression that is bound to the columns of a table. It is immutable, and safe for concurrent use.
type Value struct {
	// Type is zero for a NULL that has no type yet.
	Type schema.Type
	// Millis is as in schema.Column.
	Millis bool
	Lineage

	read evaluator
	// isJSON marks a text that PARSE_JSON has checked, and that takes subscripts.
	isJSON bool
	// digits bounds those of an integer, if that is fewer than its type has.
	digits int32
	// conjuncts is set for an AND, and comparison for a test that a database could make too.
	conjuncts  []*Value
	comparison *schema.Comparison
	// column names the one that the value is, unchanged.
	column string
	// joinsAs is the text that a NULL stands for in a concatenation, if any.
	joinsAs string
	// span is set for an INTERVAL, which has no values.
	span *span
}

// Lineage is what a Value follows from.
type Lineage struct {
	// Inputs has the places of the columns that it reads, in order.
	Inputs []int
	// Digest is the same for two values only if they give the same result for every row.
	Digest [sha256.Size]byte
	// Volatile means that it may differ from one reading of a row to the next.
	Volatile bool
	// OneToOne means that it has one input, whose different values give different results.
	OneToOne bool
	// Hides means that it is a hash or a mask.
	Hides bool
	// ReadsZone means that it depends on Settings.Zone.
	ReadsZone bool
}

// AsIs returns the place of the column that the value is, unchanged.
func (v *Value) AsIs() (place int, isColumn bool) {
	if v.column == "" {
		return 0, false
	}
	return v.Inputs[0], true
}

// Conjuncts returns the conditions that all have to be true for this one to be.
func (v *Value) Conjuncts() []*Value {
	if v.conjuncts == nil {
		return []*Value{v}
	}
	return v.conjuncts
}

// Comparison returns the test that the condition is, if it only holds one column against literals.
func (v *Value) Comparison() *schema.Comparison { return v.comparison }

func (v *Value) isConstant() bool { return len(v.Inputs) == 0 && !v.Volatile }

func (v *Value) isUntyped() bool { return v.Type.Kind == "" }

func (v *Value) is(kinds ...schema.Kind) bool { return slices.Contains(kinds, v.Type.Kind) }

// typeName is for messages.
func (v *Value) typeName() string {
	if v.isUntyped() {
		return "NULL"
	}
	return v.Type.String()
}

// cursor is the row under evaluation. err is set once the evaluation has failed, and its result then means nothing.
type cursor struct {
	Batch
	row int
	// element is the place, from 1, that the search of a list has got to.
	element int64
	err     error
}

// reader gives a value in the current row, and false for NULL. T goes by the value's kind:
//
//	bool            boolean
//	int64           int and long; date, in days; time, timestamp and timestamptz, in microseconds
//	float64         float and double
//	decimal128.Num  decimal, times ten to its scale
//	string          string and binary
//	list            all lists
type reader[T any] func(c *cursor) (T, bool)

// list is a range of an array of elements.
type list struct {
	elements arrow.Array
	from, to int
}

// evaluator is a reader of any T, with the operations that do not depend on T. Other evaluators that it is given have the same T.
type evaluator interface {
	isValid(c *cursor) bool
	// choose reads the option that pick gives, or NULL for -1.
	choose(options []evaluator, pick func(*cursor) int) evaluator
	orElse(other evaluator) evaluator
	// nullOnFailure passes on the failures of input alone, which is what the evaluator converts.
	nullOnFailure(input evaluator) evaluator
	// fold returns the constant that it reads in the cursor's row.
	fold(c *cursor) evaluator
}

func (r reader[T]) isValid(c *cursor) bool {
	_, valid := r(c)
	return valid
}

func (reader[T]) choose(options []evaluator, pick func(*cursor) int) evaluator {
	return reader[T](func(c *cursor) (value T, valid bool) {
		if i := pick(c); i >= 0 {
			return options[i].(reader[T])(c)
		}
		return value, false
	})
}

func (r reader[T]) orElse(other evaluator) evaluator {
	fallback := other.(reader[T])
	return reader[T](func(c *cursor) (T, bool) {
		if value, valid := r(c); valid {
			return value, true
		}
		return fallback(c)
	})
}

func (r reader[T]) nullOnFailure(input evaluator) evaluator {
	return reader[T](func(c *cursor) (value T, valid bool) {
		earlier := c.err
		value, valid = r(c)
		if !valid {
			c.err = earlier
			input.isValid(c)
		}
		return value, valid
	})
}

func (r reader[T]) fold(c *cursor) evaluator {
	value, valid := r(c)
	return reader[T](func(*cursor) (T, bool) { return value, valid })
}

func newValue[T any](t schema.Type, read reader[T]) *Value { return &Value{Type: t, read: read} }

func constantOf[T any](t schema.Type, value T) *Value {
	return newValue(t, func(*cursor) (T, bool) { return value, true })
}

func none[T any](*cursor) (value T, valid bool) { return value, false }

// nullOf returns the NULL of a type, or of none.
func nullOf(t schema.Type) *Value {
	switch t.Kind {
	case schema.Boolean:
		return newValue(t, none[bool])
	case schema.Int, schema.Long, schema.Date, schema.Time, schema.Timestamp, schema.Instant:
		return newValue(t, none[int64])
	case schema.Float, schema.Double:
		return newValue(t, none[float64])
	case schema.Decimal:
		return newValue(t, none[decimal128.Num])
	case schema.String, schema.Binary, "":
		return newValue(t, none[string])
	default:
		return newValue(t, none[list])
	}
}

// readerOf takes a value whose kind has that T, or that has no type.
func readerOf[T any](v *Value) reader[T] {
	if v.isUntyped() {
		return none[T]
	}
	return v.read.(reader[T])
}

// literalOf returns a constant. It reports false for any other value, and for NULL.
func literalOf[T any](v *Value) (value T, isLiteral bool) {
	read, fits := v.read.(reader[T])
	if !fits || !v.isConstant() {
		return value, false
	}
	return read(&cursor{})
}

// errNoResult has a function give NULL. It is no failure.
var errNoResult = errors.New("no result")

// outcome is the result of a function as a reader gives it. A row's first failure is the one that it keeps.
func outcome[T any](c *cursor, value T, err error) (T, bool) {
	if err != nil && c.err == nil && !errors.Is(err, errNoResult) {
		c.err = err
	}
	return value, err == nil
}

// apply1, apply2 and apply3 return the value of a function, which is NULL if any argument is.
func apply1[A, R any](t schema.Type, a *Value, f func(A) (R, error)) *Value {
	first := readerOf[A](a)
	return newValue(t, func(c *cursor) (result R, valid bool) {
		x, valid := first(c)
		if !valid {
			return result, false
		}
		result, err := f(x)
		return outcome(c, result, err)
	})
}

func apply2[A, B, R any](t schema.Type, a, b *Value, f func(A, B) (R, error)) *Value {
	first, second := readerOf[A](a), readerOf[B](b)
	return newValue(t, func(c *cursor) (result R, valid bool) {
		x, hasFirst := first(c)
		y, hasSecond := second(c)
		if !hasFirst || !hasSecond {
			return result, false
		}
		result, err := f(x, y)
		return outcome(c, result, err)
	})
}

func apply3[A, B, C, R any](t schema.Type, a, b, last *Value, f func(A, B, C) (R, error)) *Value {
	first, second, third := readerOf[A](a), readerOf[B](b), readerOf[C](last)
	return newValue(t, func(c *cursor) (result R, valid bool) {
		x, hasFirst := first(c)
		y, hasSecond := second(c)
		z, hasThird := third(c)
		if !hasFirst || !hasSecond || !hasThird {
			return result, false
		}
		result, err := f(x, y, z)
		return outcome(c, result, err)
	})
}

// total adapts a function that cannot fail.
func total[A, R any](f func(A) R) func(A) (R, error) {
	return func(a A) (R, error) { return f(a), nil }
}

// Column returns the value that is a table's column at some place.
func Column(place int, column schema.Column) *Value {
	if column.Type.Kind == schema.Variant {
		column.Type = textType
	}
	v := fromArray(column.Type, func(c *cursor) (arrow.Array, int) {
		if c.Unknown != nil && c.err == nil {
			c.err = c.Unknown(c.row, place)
		}
		return c.Columns[place], c.row
	})
	v.Millis, v.column = column.Millis, column.Name
	v.Lineage = Lineage{Inputs: []int{place}, OneToOne: true, Digest: sha256.Sum256(fmt.Appendf(nil, "%q %s %t", column.Name, column.Type, column.Millis))}
	return v
}

// fromArray returns the value that is a cell of an array, or NULL where locate gives no array.
func fromArray(t schema.Type, locate func(*cursor) (arrow.Array, int)) *Value {
	switch t.Kind {
	case schema.Boolean:
		return cellOf(t, locate, (*array.Boolean).Value)
	case schema.Int:
		return cellOf(t, locate, func(a *array.Int32, row int) int64 { return int64(a.Value(row)) })
	case schema.Long:
		return cellOf(t, locate, (*array.Int64).Value)
	case schema.Float:
		return cellOf(t, locate, func(a *array.Float32, row int) float64 { return float64(a.Value(row)) })
	case schema.Double:
		return cellOf(t, locate, (*array.Float64).Value)
	case schema.Decimal:
		return cellOf(t, locate, (*array.Decimal128).Value)
	case schema.Date:
		return cellOf(t, locate, func(a *array.Date32, row int) int64 { return int64(a.Value(row)) })
	case schema.Time:
		return cellOf(t, locate, func(a *array.Time64, row int) int64 { return int64(a.Value(row)) })
	case schema.Timestamp, schema.Instant:
		return cellOf(t, locate, func(a *array.Timestamp, row int) int64 { return int64(a.Value(row)) })
	case schema.String:
		return cellOf(t, locate, (*array.String).Value)
	case schema.Binary:
		return cellOf(t, locate, (*array.Binary).ValueString)
	default:
		return cellOf(t, locate, func(a *array.List, row int) list {
			from, to := a.ValueOffsets(row)
			return list{a.ListValues(), int(from), int(to)}
		})
	}
}

func cellOf[A arrow.Array, T any](t schema.Type, locate func(*cursor) (arrow.Array, int), get func(A, int) T) *Value {
	return newValue(t, func(c *cursor) (value T, valid bool) {
		values, row := locate(c)
		if values == nil || values.IsNull(row) {
			return value, false
		}
		return get(values.(A), row), true
	})
}
