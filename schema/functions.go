package schema

import (
	"fmt"
	"math"
	"slices"
	"strconv"
	"strings"
	"time"
	"unicode/utf16"

	"github.com/apache/arrow-go/v18/arrow"
	"github.com/apache/arrow-go/v18/arrow/array"
	"github.com/apache/arrow-go/v18/arrow/decimal128"
	"github.com/apache/arrow-go/v18/arrow/memory"
	"github.com/shopspring/decimal"
)

// mapText binds a function of a column's text form.
func mapText(f func(string) (string, error)) binder {
	return func(input Column, zone *time.Location) (Column, evaluator, error) {
		return Column{Type: String.Type()}, func(values arrow.Array, _ int) (arrow.Array, error) {
			read := text(values, input, zone)
			return mapValues(values, String.Type(), func(row int) (string, error) {
				s, err := read(row)
				if err != nil {
					return "", err
				}
				return f(s)
			})
		}, nil
	}
}

func textFunction(name string, f func(string) string) function {
	bind := func(input Column, zone *time.Location) (Column, evaluator, error) {
		if input.Type.Kind != String {
			return Column{}, nil, fmt.Errorf("%s takes text, and %s is of type %s", name, input.Name, input.Type)
		}
		return mapText(func(s string) (string, error) { return f(s), nil })(input, zone)
	}
	return function{usage: name + "(column)", minArgs: 1, maxArgs: 1, prepare: func([]string) (binder, error) { return bind, nil }}
}

// cutText returns the UTF-16 units of s from begin up to end, or to its end if end is negative.
func cutText(s string, begin, end int) (string, error) {
	units := utf16.Encode([]rune(s))
	if max(begin, end) > len(units) {
		return "", fmt.Errorf("the value has %d characters, and --computed_column needs %d", len(units), max(begin, end))
	}
	if end < 0 {
		end = len(units)
	}
	return string(utf16.Decode(units[begin:end])), nil
}

func prepareSubstring(args []string) (binder, error) {
	begin, err := strconv.Atoi(args[1])
	if err != nil || begin < 0 {
		return nil, fmt.Errorf("begin must be a whole number from 0, not %q", args[1])
	}
	end := -1
	if len(args) > 2 {
		end, err = strconv.Atoi(args[2])
		if err != nil || end <= begin {
			return nil, fmt.Errorf("end must be a whole number above begin, not %q", args[2])
		}
	}
	return mapText(func(s string) (string, error) { return cutText(s, begin, end) }), nil
}

func prepareTruncate(args []string) (binder, error) {
	width, err := strconv.ParseInt(args[1], 10, 32)
	if err != nil || width <= 0 {
		return nil, fmt.Errorf("width must be a whole number from 1, not %q", args[1])
	}
	return func(input Column, zone *time.Location) (Column, evaluator, error) {
		result := Column{Type: input.Type}
		switch input.Type.Kind {
		case String:
			return mapText(func(s string) (string, error) { return cutText(s, 0, int(width)) })(input, zone)
		case Int:
			return result, truncateIntegers[int32](input.Type, width, math.MinInt32), nil
		case Long:
			return result, truncateIntegers[int64](input.Type, width, math.MinInt64), nil
		case Decimal:
			return result, truncateDecimals(input.Type, width), nil
		default:
			return Column{}, nil, fmt.Errorf("truncate takes integers, decimals and text, and %s is of type %s", input.Name, input.Type)
		}
	}, nil
}

func truncateIntegers[T int32 | int64](t Type, width, least int64) evaluator {
	return func(values arrow.Array, _ int) (arrow.Array, error) {
		value := integers(values)
		return mapValues(values, t, func(row int) (T, error) {
			excess := (value(row)%width + width) % width
			if value(row) < least+excess {
				return 0, fmt.Errorf("%d rounded down no longer fits %s", value(row), t)
			}
			return T(value(row) - excess), nil
		})
	}
}

// truncateDecimals rounds down the digits of the text form, which has no
// trailing zeros: with width 10, 8.25 gives 8.2 and 8.20 gives 8.
func truncateDecimals(t Type, width int64) evaluator {
	return func(values arrow.Array, _ int) (arrow.Array, error) {
		value := decimals(values)
		return mapValues(values, t, func(row int) (decimal128.Num, error) {
			shortest := decimal.RequireFromString(value(row).String())
			step := decimal.New(width, shortest.Exponent())
			n, fits := toDecimal(shortest.Sub(shortest.Mod(step).Add(step).Mod(step)), t)
			if !fits {
				return n, fmt.Errorf("%s rounded down no longer fits %s", shortest, t)
			}
			return n, nil
		})
	}
}

var constantTypes = map[string]Type{
	"STRING": String.Type(), "VARCHAR": String.Type(), "CHAR": String.Type(), "BOOLEAN": Boolean.Type(),
	"TINYINT": Int.Type(), "SMALLINT": Int.Type(), "INT": Int.Type(), "INTEGER": Int.Type(), "BIGINT": Long.Type(),
	"FLOAT": Float.Type(), "DOUBLE": Double.Type(), "DECIMAL": DecimalType(10, 0), "BYTES": Binary.Type(),
	"DATE": Date.Type(), "TIME": Time.Type(), "TIMESTAMP": Timestamp.Type(), "TIMESTAMP_LTZ": Instant.Type(),
}

func prepareConstant(args []string) (binder, error) {
	t := String.Type()
	if len(args) > 1 {
		var known bool
		t, known = constantTypes[strings.ToUpper(args[1])]
		if !known {
			return nil, fmt.Errorf("unknown type %q; write one such as STRING, INT, BIGINT, BOOLEAN or DATE", args[1])
		}
	}
	one := array.NewBuilder(memory.DefaultAllocator, t.Arrow())
	switch one := one.(type) {
	case *array.StringBuilder:
		one.Append(args[0])
	case *array.BinaryBuilder:
		one.AppendString(args[0])
	default:
		if err := one.AppendValueFromString(strings.TrimSpace(args[0])); err != nil {
			return nil, fmt.Errorf("cast makes a constant, and %q is no %s: %w", args[0], t, err)
		}
	}
	value := one.NewArray()
	return func(Column, *time.Location) (Column, evaluator, error) {
		return Column{Type: t}, func(_ arrow.Array, n int) (arrow.Array, error) {
			return array.Concatenate(slices.Repeat([]arrow.Array{value}, n), memory.DefaultAllocator)
		}, nil
	}, nil
}

func prepareNow([]string) (binder, error) {
	return func(Column, *time.Location) (Column, evaluator, error) {
		return Column{Type: Timestamp.Type(), Millis: true}, func(_ arrow.Array, n int) (arrow.Array, error) {
			out := array.NewBuilder(memory.DefaultAllocator, Timestamp.Type().Arrow()).(*array.TimestampBuilder)
			return repeat(out, wallClock(time.Now().Truncate(time.Millisecond)), n), nil
		}, nil
	}, nil
}
