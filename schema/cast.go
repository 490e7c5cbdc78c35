package schema

import (
	"errors"
	"fmt"
	"math/big"
	"strconv"
	"strings"
	"time"
	"unicode/utf8"

	"github.com/apache/arrow-go/v18/arrow"
	"github.com/apache/arrow-go/v18/arrow/array"
	"github.com/apache/arrow-go/v18/arrow/decimal128"
	"github.com/shopspring/decimal"
)

// cast converts the values of a column to another type, exactly or not at all.
func cast(values arrow.Array, from Column, to Type, zone *time.Location) (arrow.Array, error) {
	switch kind := from.Type.Kind; {
	case from.Type == to:
		return values, nil
	case to.Kind == String:
		return mapValues(values, to, Text(values, from, zone))
	case kind == String && to.Kind == Variant:
		texts := values.(*array.String)
		return mapValues(values, to, func(row int) (string, error) { return asVariant(texts.Value(row)) })
	case kind == Int && to.Kind == Long:
		value := integers(values)
		return mapValues(values, to, func(row int) (int64, error) { return value(row), nil })
	case kind == Boolean && to.Kind == Int:
		return mapValues(values, to, truthsAs[int32](values))
	case kind == Boolean && to.Kind == Long:
		return mapValues(values, to, truthsAs[int64](values))
	case kind == Float && to.Kind == Double:
		floats := values.(*array.Float32)
		return mapValues(values, to, func(row int) (float64, error) { return float64(floats.Value(row)), nil })
	case kind == Instant && to.Kind == Timestamp:
		at := clock(values, zone, kind)
		return mapValues(values, to, func(row int) (arrow.Timestamp, error) { return wallClock(at(row)), nil })
	case kind == Decimal && to.Kind == Decimal:
		value := decimals(values)
		return mapValues(values, to, func(row int) (decimal128.Num, error) {
			n, fits := toDecimal(value(row), to)
			if !fits {
				return n, Remap(fmt.Errorf("%s does not fit %s", value(row), to), DefaultMapping)
			}
			return n, nil
		})
	}
	return nil, fmt.Errorf("cannot convert %s to %s", from.Type, to)
}

// casts reports whether cast converts between two types.
func casts(from, to Type) bool {
	widest, related := WidestOfColumn(from, to)
	return related && widest == to || to.Kind == String || from.Kind == Instant && to.Kind == Timestamp || from.Kind == Decimal && to.Kind == Decimal
}

// truthsAs reads booleans as 1 and 0.
func truthsAs[T int32 | int64](values arrow.Array) func(row int) (T, error) {
	truths := values.(*array.Boolean)
	return func(row int) (T, error) {
		if truths.Value(row) {
			return 1, nil
		}
		return 0, nil
	}
}

func decimals(values arrow.Array) func(row int) decimal.Decimal {
	numbers := values.(*array.Decimal128)
	scale := numbers.DataType().(*arrow.Decimal128Type).Scale
	return func(row int) decimal.Decimal { return decimal.NewFromBigInt(numbers.Value(row).BigInt(), -scale) }
}

func toDecimal(value decimal.Decimal, t Type) (n decimal128.Num, fits bool) {
	unscaled := value.Shift(t.Scale)
	limit := new(big.Int).Exp(big.NewInt(10), big.NewInt(int64(t.Precision)), nil)
	if !unscaled.IsInteger() || unscaled.BigInt().CmpAbs(limit) >= 0 {
		return n, false
	}
	return decimal128.FromBigInt(unscaled.BigInt()), true
}

// Text reads values in the text form that Paimon gives them.
func Text(values arrow.Array, column Column, zone *time.Location) func(row int) (string, error) {
	if column.Type.Kind == Binary {
		bytes := values.(*array.Binary)
		return func(row int) (string, error) {
			if !utf8.Valid(bytes.Value(row)) {
				return "", Remap(errors.New("the bytes are not UTF-8 text, so the column has to stay binary or be excluded"), DefaultMapping)
			}
			return bytes.ValueString(row), nil
		}
	}
	format := formatter(values, column, zone)
	return func(row int) (string, error) { return format(row), nil }
}

func formatter(values arrow.Array, column Column, zone *time.Location) func(row int) string {
	switch kind := column.Type.Kind; kind {
	case Float:
		floats := values.(*array.Float32)
		return func(row int) string { return FormatFloat(float64(floats.Value(row)), 32) }
	case Double:
		doubles := values.(*array.Float64)
		return func(row int) string { return FormatFloat(doubles.Value(row), 64) }
	case Decimal:
		value := decimals(values)
		return func(row int) string { return value(row).String() }
	case Date, Timestamp, Instant:
		layout := time.DateTime + ".000000"
		if kind == Date {
			layout = time.DateOnly
		} else if column.Millis {
			layout = time.DateTime + ".000"
		}
		at := clock(values, zone, kind)
		return func(row int) string { return at(row).Format(layout) }
	case Boolean, Int, Long, Time, String, Variant, Binary:
		return values.ValueStr
	default:
		lists := values.(*array.List)
		return func(row int) string {
			var items []string
			for i, end := lists.ValueOffsets(row); i < end; i++ {
				items = append(items, lists.ListValues().ValueStr(int(i)))
			}
			return strings.Join(items, ",")
		}
	}
}

// FormatFloat writes the shortest digits that identify f, in Java's notation.
func FormatFloat(f float64, bits int) string {
	withPoint := func(digits string) string {
		if strings.Contains(digits, ".") {
			return digits
		}
		return digits + ".0"
	}
	if size := max(f, -f); size == 0 || 1e-3 <= size && size < 1e7 {
		return withPoint(strconv.FormatFloat(f, 'f', -1, bits))
	}
	digits, exponent, _ := strings.Cut(strconv.FormatFloat(f, 'e', -1, bits), "e")
	power, _ := strconv.Atoi(exponent)
	return withPoint(digits) + "E" + strconv.Itoa(power)
}
