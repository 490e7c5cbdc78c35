package formats

import (
	"errors"
	"fmt"
	"math/big"
	"slices"
	"strconv"
	"strings"
	"time"

	"github.com/apache/arrow-go/v18/arrow"
	"github.com/apache/arrow-go/v18/arrow/array"
	"github.com/apache/arrow-go/v18/arrow/decimal128"
	"github.com/apache/arrow-go/v18/arrow/memory"
	"github.com/shopspring/decimal"

	"lakesync/schema"
)

// Column is a column as some messages have it.
type Column struct {
	schema.Column
	// Append adds a value that is not null to a builder of the column's type. After an error it
	// has added nothing, unless IsReplaced holds for that.
	Append func(out array.Builder, v Value) error
	// choose is set where the declaration leaves the type open. See For.
	choose func(stored schema.Type, v Value) *Column
	// hasPlaceholder marks an array for which Debezium has one.
	hasPlaceholder bool
}

// For returns the column as a table has to read a value of it. stored is the type that the table has for it, or zero.
func (c *Column) For(stored schema.Type, v Value) *Column {
	if c.choose == nil {
		return c
	}
	chosen := *c.choose(stored, v)
	chosen.Comment, chosen.choose = c.Comment, c.choose
	return &chosen
}

// Holds reports whether a column that For has returned for a table can read another value too.
func (c *Column) Holds(stored schema.Type, v Value) bool {
	return c.choose == nil || c.choose(stored, v).Type == c.Type
}

// tinyInt reads MySQL's TINYINT(1), which is a boolean until it holds another number than 0 and 1.
func tinyInt(name string) Column {
	truth := plainColumn(schema.Boolean.Type())
	number := columnOf(schema.Int.Type(), func(v Value) (int32, error) {
		if n, isWord := map[string]int32{"false": 0, "true": 1}[string(v.Text())]; isWord {
			return n, nil
		}
		return smallInteger(v)
	})
	truth.Name, number.Name = name, name
	c := truth
	c.choose = func(stored schema.Type, v Value) *Column {
		if stored.Kind != "" && stored != truth.Type {
			return &number
		}
		if text := string(v.Text()); text == "" || text == "0" || text == "1" {
			return &truth
		}
		if _, err := smallInteger(v); err != nil { // it is a word, or at fault
			return &truth
		}
		return &number
	}
	return c
}

// Types are the columns that a message declares. Messages that declare the same mostly share them.
type Types struct {
	Columns    []Column
	places     map[string]int
	ignoreCase bool
}

func (c Config) newTypes(columns []Column) *Types {
	t := &Types{places: map[string]int{}, ignoreCase: c.IgnoreCase}
	for _, column := range columns {
		name := c.Fold(column.Name)
		if _, repeated := t.places[name]; !repeated {
			t.places[name], t.Columns = len(t.Columns), append(t.Columns, column)
		}
	}
	return t
}

// Column returns the named one. What a message does not declare is text.
func (t *Types) Column(name string) (c Column, declared bool) {
	if t != nil {
		if i, ok := t.places[fold(name, t.ignoreCase)]; ok {
			return t.Columns[i], true
		}
	}
	c = plainColumn(schema.String.Type())
	c.Name = name
	return c, false
}

// PlainTypes declares those of the columns whose values can be written as people would.
func (c Config) PlainTypes(columns []schema.Column) *Types {
	var declared []Column
	for _, column := range columns {
		if plain := plainColumn(column.Type); plain.Type == column.Type && !column.Metadata {
			plain.Column = column
			declared = append(declared, plain)
		}
	}
	return c.newTypes(declared)
}

var (
	// errZeroDate is for MySQL's other way to write NULL.
	errZeroDate  = errors.New("it is a zero date")
	errNotFinite = errors.New("a decimal is neither NaN nor infinite")
)

// IsReplaced reports whether Append has added NULL or a stand-in, for a value that no type of the lake holds.
func IsReplaced(err error) bool {
	return errors.Is(err, schema.ErrInfinite) || errors.Is(err, errNoSuchDate) || errors.Is(err, errNotFinite)
}

// columnOf returns a column whose builder takes what parse gives.
func columnOf[T any](t schema.Type, parse func(Value) (T, error)) Column {
	return Column{Column: schema.Column{Type: t}, Append: func(out array.Builder, v Value) error {
		switch parsed, err := parse(v); {
		case err == nil:
			out.(interface{ Append(T) }).Append(parsed)
		case errors.Is(err, errZeroDate):
			out.AppendNull()
		case errors.Is(err, schema.ErrInfinite):
			out.(interface{ Append(T) }).Append(parsed)
			return err
		case IsReplaced(err):
			out.AppendNull()
			return err
		default:
			return fmt.Errorf("%.80s does not fit %s: %w", v, t, err)
		}
		return nil
	}}
}

// textOf returns a column of what print makes of a value.
func textOf(print func(Value) (string, error)) Column { return columnOf(schema.String.Type(), print) }

var (
	errSyntax = errors.New("it is not written as one")
	errRange  = errors.New("it has too many digits")
)

// plainColumn reads values that are written as people would write them.
func plainColumn(t schema.Type) Column {
	switch t.Kind {
	case schema.Boolean:
		return columnOf(t, func(v Value) (bool, error) {
			truth, err := strconv.ParseBool(string(v.Text()))
			if err != nil {
				err = schema.Remap(errSyntax, "tinyint1-not-bool")
			}
			return truth, err
		})
	case schema.Int:
		return columnOf(t, smallInteger)
	case schema.Long:
		return columnOf(t, integer)
	case schema.Float:
		return columnOf(t, float)
	case schema.Double:
		return columnOf(t, func(v Value) (float64, error) {
			f, err := strconv.ParseFloat(string(v.Text()), 64)
			return f, errors.Unwrap(err)
		})
	case schema.Decimal:
		return decimalColumn(t, number)
	case schema.Date:
		return columnOf(t, func(v Value) (arrow.Date32, error) {
			at, err := parseDate(v, time.DateOnly, "2006-01-02Z")
			return arrow.Date32FromTime(at), err
		})
	case schema.Timestamp, schema.Instant:
		return columnOf(t, func(v Value) (arrow.Timestamp, error) {
			at, err := parseDate(v, time.RFC3339, time.DateTime, "2006-01-02T15:04:05")
			return arrow.Timestamp(at.UnixMicro()), err
		})
	case schema.Time:
		return columnOf(t, func(v Value) (arrow.Time64, error) {
			at, err := parseTime(string(v.Text()), time.TimeOnly, "15:04:05Z")
			return arrow.Time64(at.AddDate(1970, 0, 0).UnixMicro()), err
		})
	default:
		return Column{Column: schema.Column{Type: schema.String.Type()}, Append: func(out array.Builder, v Value) error {
			out.(*array.StringBuilder).BinaryBuilder.Append(v.Text())
			return nil
		}}
	}
}

func smallInteger(v Value) (int32, error) {
	n, err := strconv.ParseInt(string(v.Text()), 10, 32)
	return int32(n), errors.Unwrap(err)
}

func integer(v Value) (int64, error) {
	n, err := strconv.ParseInt(string(v.Text()), 10, 64)
	return n, errors.Unwrap(err)
}

func float(v Value) (float32, error) {
	f, err := strconv.ParseFloat(string(v.Text()), 32)
	return float32(f), errors.Unwrap(err)
}

// mostDigits is above what any database allows, and bounds the arithmetic on a number.
const mostDigits = 1 << 18

// notFinite has PostgreSQL's words and Debezium's.
var notFinite = []string{"NAN", "INFINITY", "-INFINITY", "POSITIVE_INFINITY", "NEGATIVE_INFINITY"}

func number(v Value) (decimal.Decimal, error) {
	if len(v) > mostDigits {
		return decimal.Zero, errRange
	}
	n, err := decimal.NewFromString(string(v.Text()))
	switch {
	case err != nil && slices.Contains(notFinite, strings.ToUpper(string(v.Text()))):
		return n, errNotFinite
	case err != nil:
		return n, errSyntax
	case n.Exponent() > mostDigits || n.Exponent() < -mostDigits:
		return n, errRange
	}
	return n, nil
}

func decimalColumn(t schema.Type, parse func(Value) (decimal.Decimal, error)) Column {
	limit := new(big.Int).Exp(big.NewInt(10), big.NewInt(int64(t.Precision)), nil)
	return columnOf(t, func(v Value) (decimal128.Num, error) {
		n, err := parse(v)
		if err != nil {
			return decimal128.Num{}, err
		}
		if unscaled := n.Shift(t.Scale); unscaled.IsInteger() {
			if digits := unscaled.BigInt(); digits.CmpAbs(limit) < 0 {
				return decimal128.FromBigInt(digits), nil
			}
		}
		return decimal128.Num{}, errRange
	})
}

// listOf returns a column of lists, whose items are all parsed before any is added.
func listOf[T any](kind schema.Kind, parse func(Value) ([]T, error)) Column {
	return nullableListOf(kind, func(v Value) ([]T, []bool, error) {
		items, err := parse(v)
		return items, nil, err
	})
}

// nullableListOf is listOf for a parse that also tells which items are not NULL.
func nullableListOf[T any](kind schema.Kind, parse func(Value) (items []T, valid []bool, err error)) Column {
	return Column{Column: schema.Column{Type: kind.Type()}, Append: func(out array.Builder, v Value) error {
		items, valid, err := parse(v)
		if err != nil {
			return fmt.Errorf("%.80s does not fit %s: %w", v, kind, err)
		}
		list := out.(*array.ListBuilder)
		list.Append(true)
		list.ValueBuilder().(interface{ AppendValues([]T, []bool) }).AppendValues(items, valid)
		return nil
	}}
}

// arrayOf returns a column of JSON lists.
func arrayOf[T any](kind schema.Kind, parse func(Value) (T, error)) Column {
	return nullableListOf(kind, func(v Value) ([]T, []bool, error) {
		items, err := itemsOf(v)
		parsed, valid := make([]T, len(items)), make([]bool, len(items))
		for i := 0; i < len(items) && err == nil; i++ {
			if !items[i].IsNull() {
				parsed[i], err = parse(items[i])
				valid[i] = true
			}
		}
		return parsed, valid, err
	})
}

// listOfColumn returns a column of JSON lists, whose items are read as another column's values.
func listOfColumn(item Column) Column {
	appendItems := func(out array.Builder, items []Value) error {
		for _, v := range items {
			if v.IsNull() {
				out.AppendNull()
			} else if err := item.Append(out, v); err != nil && !IsReplaced(err) {
				return err
			}
		}
		return nil
	}
	return Column{Column: schema.Column{Type: item.Type.List()}, Append: func(out array.Builder, v Value) error {
		items, err := itemsOf(v)
		if err == nil { // a builder cannot take back the items before one that fails
			err = appendItems(array.NewBuilder(memory.DefaultAllocator, item.Type.Arrow()), items)
		}
		if err != nil {
			return fmt.Errorf("%.80s does not fit %s: %w", v, item.Type.List(), err)
		}
		list := out.(*array.ListBuilder)
		list.Append(true)
		return appendItems(list.ValueBuilder(), items)
	}}
}

func labels(v Value) ([]string, error) {
	if text := string(v.Text()); text != "" {
		return strings.Split(text, ","), nil
	}
	return nil, nil
}
