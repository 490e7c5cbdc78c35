package expression

import (
	"errors"
	"fmt"
	"math"
	"slices"
	"strconv"
	"strings"
	"time"
	"unicode/utf8"

	"github.com/apache/arrow-go/v18/arrow/decimal128"
	"github.com/shopspring/decimal"

	"lakesync/schema"
)

var (
	booleanType, intType, longType, doubleType = schema.Boolean.Type(), schema.Int.Type(), schema.Long.Type(), schema.Double.Type()
	textType, binaryType                       = schema.String.Type(), schema.Binary.Type()
	dateType, timestampType, instantType       = schema.Date.Type(), schema.Timestamp.Type(), schema.Instant.Type()

	// Each kind of these two lists converts to the later ones without a CAST.
	numberKinds = []schema.Kind{schema.Int, schema.Long, schema.Decimal, schema.Float, schema.Double}
	momentKinds = []schema.Kind{schema.Date, schema.Timestamp, schema.Instant}
)

// asNumber reads a boolean as 1 or 0, and asCondition an integer as true unless it is 0. A TINYINT(1) may be either, and may change from one to the other.
func asNumber(v *Value) *Value {
	if !v.is(schema.Boolean) {
		return v
	}
	number := apply1(intType, v, total(func(holds bool) int64 {
		if holds {
			return 1
		}
		return 0
	}))
	number.digits, number.Lineage = 1, v.Lineage
	return number
}

func asCondition(v *Value) *Value {
	if !v.is(schema.Int, schema.Long) {
		return v
	}
	return apply1(booleanType, v, total(func(n int64) bool { return n != 0 }))
}

func (b *binder) condition(v *Value) (*Value, error) {
	if v.is(schema.Boolean) {
		return v, nil
	}
	if !v.is(schema.Int, schema.Long, "") {
		return nil, fmt.Errorf("a condition has to be true or false, and this is of type %s", v.typeName())
	}
	return b.call("IS TRUE", v)
}

// exactType returns the decimal type that holds an integer or a decimal.
func exactType(v *Value) schema.Type {
	switch {
	case v.digits > 0:
		return schema.DecimalType(v.digits, 0)
	case v.is(schema.Int):
		return schema.DecimalType(10, 0)
	case v.is(schema.Long):
		return schema.DecimalType(19, 0)
	}
	return v.Type
}

// commonType returns the narrowest type to which all of some values convert without a CAST. A literal text counts as a time beside one.
func commonType(values []*Value) (t schema.Type, err error) {
	typed := slices.DeleteFunc(slices.Clone(values), (*Value).isUntyped)
	if slices.ContainsFunc(typed, func(v *Value) bool { return v.is(momentKinds...) || v.is(schema.Time) }) {
		typed = slices.DeleteFunc(typed, func(v *Value) bool {
			text, isLiteral := literalOf[string](v)
			if isLiteral && t.Kind == "" && strings.Contains(text, "-") && strings.Contains(text, ":") {
				t = timestampType
			}
			return isLiteral
		})
	}
	var whole, scale int32
	for _, v := range typed {
		wider, related := widerKind(t, v.Type)
		if !related {
			return t, fmt.Errorf("a value of type %s does not go with one of type %s; CAST converts a value", t, v.Type)
		}
		exact := exactType(asNumber(v))
		t, whole, scale = wider, max(whole, exact.Precision-exact.Scale), max(scale, exact.Scale)
	}
	if t.Kind == schema.Decimal {
		t = schema.DecimalType(min(whole+scale, schema.MaxPrecision), scale)
	}
	return t, nil
}

func widerKind(a, b schema.Type) (wider schema.Type, related bool) {
	if a.Kind == "" || a == b {
		return b, true
	}
	for _, kinds := range [][]schema.Kind{append([]schema.Kind{schema.Boolean}, numberKinds...), momentKinds, {schema.String, schema.Binary}} {
		i, j := slices.Index(kinds, a.Kind), slices.Index(kinds, b.Kind)
		if i < 0 || j < 0 {
			continue
		}
		if kinds[max(i, j)] == schema.Float { // it does not hold every integer
			return doubleType, true
		}
		return kinds[max(i, j)].Type(), true
	}
	return a, false
}

// unify converts some values to their common type.
func (b *binder) unify(values []*Value) (unified []*Value, err error) {
	t, err := commonType(values)
	if err != nil {
		return nil, err
	}
	return bindAll(values, func(v *Value) (*Value, error) { return b.convert(v, t) })
}

// convert is CAST. It converts a literal at once, so that a mistake in it shows.
func (b *binder) convert(v *Value, to schema.Type) (*Value, error) {
	var converted *Value
	switch {
	case v.Type == to:
		return v, nil
	case v.isUntyped():
		return nullOf(to), nil
	case to.Kind == schema.String:
		converted = b.toText(v)
	case v.is(schema.String):
		converted = b.fromText(v, to)
	case slices.Contains(numberKinds, to.Kind) || to.Kind == schema.Boolean:
		converted = convertNumber(asNumber(v), to)
	default:
		converted = b.convertTime(v, to)
	}
	if converted == nil {
		return nil, fmt.Errorf("a value of type %s cannot be converted to %s", v.Type, to)
	}
	result := &Value{Type: to, Millis: v.Millis && slices.Contains(momentKinds, to.Kind), read: converted.read, Lineage: Lineage{Inputs: v.Inputs, Volatile: v.Volatile}}
	if !v.isConstant() {
		return result, nil
	}
	c := &cursor{}
	result.read = result.read.fold(c)
	return result, c.err
}

func errOutOfRange(t any) error { return fmt.Errorf("the value does not fit %s", t) }

// convertNumber cuts off the fraction for an integer, and rounds for a decimal. It returns nil if the value is no number.
func convertNumber(v *Value, to schema.Type) *Value {
	switch isInteger := v.is(schema.Int, schema.Long); {
	case !v.is(numberKinds...):
		return nil
	case to.Kind == schema.Boolean:
		return apply1(to, convertNumber(v, doubleType), total(func(f float64) bool { return f != 0 }))
	case to.Kind == schema.Float:
		return apply1(to, convertNumber(v, doubleType), func(f float64) (float64, error) { return finite(float64(float32(f))) })
	case to.Kind == schema.Double && isInteger:
		return apply1(to, v, total(func(n int64) float64 { return float64(n) }))
	case to.Kind == schema.Double && v.is(schema.Decimal):
		return apply1(to, v, total(func(n decimal128.Num) float64 { return bigDecimal(n, v.Type).InexactFloat64() }))
	case to.Kind == schema.Double:
		return &Value{Type: to, read: v.read}
	case to.Kind == schema.Decimal && !v.is(schema.Float, schema.Double):
		return rescale(v, to)
	case to.Kind == schema.Decimal:
		return apply1(to, asBig(v), func(d decimal.Decimal) (decimal128.Num, error) { return roundTo(d, to) })
	case isInteger:
		return apply1(to, v, func(n int64) (int64, error) { return fitInteger(n, to) })
	}
	return apply1(to, asBig(v), func(d decimal.Decimal) (int64, error) {
		if whole := d.BigInt(); whole.IsInt64() {
			return fitInteger(whole.Int64(), to)
		}
		return 0, errOutOfRange(to)
	})
}

func fitInteger(n int64, t schema.Type) (int64, error) {
	if t.Kind == schema.Int && int64(int32(n)) != n {
		return 0, errOutOfRange(t)
	}
	return n, nil
}

var errNotFinite = errors.New("the number is not finite")

func finite(f float64) (float64, error) {
	if math.IsInf(f, 0) || math.IsNaN(f) {
		return 0, errNotFinite
	}
	return f, nil
}

var errNotUTF8 = errors.New("the bytes are not UTF-8 text")

func validText(s string) (string, error) {
	if !utf8.ValidString(s) {
		return "", errNotUTF8
	}
	return s, nil
}

// toText returns nil for a list.
func (b *binder) toText(v *Value) *Value {
	var text *Value
	switch v.Type.Kind {
	case schema.String:
		return v
	case "":
		text = nullOf(textType)
	case schema.Binary:
		text = apply1(textType, v, validText)
	case schema.Boolean:
		text = apply1(textType, v, total(strconv.FormatBool))
	case schema.Int, schema.Long:
		text = apply1(textType, v, total(func(n int64) string { return strconv.FormatInt(n, 10) }))
	case schema.Float:
		text = apply1(textType, v, total(func(f float64) string { return schema.FormatFloat(f, 32) }))
	case schema.Double:
		text = apply1(textType, v, total(func(f float64) string { return schema.FormatFloat(f, 64) }))
	case schema.Decimal:
		text = apply1(textType, v, total(func(n decimal128.Num) string { return bigDecimal(n, v.Type).StringFixed(v.Type.Scale) }))
	case schema.Date, schema.Time, schema.Timestamp, schema.Instant:
		layout := map[schema.Kind]string{schema.Date: time.DateOnly, schema.Time: time.TimeOnly + ".999999"}[v.Type.Kind]
		if layout == "" {
			layout = time.DateTime + ".999999"
		}
		text = apply1(textType, b.clock(v), total(func(t time.Time) string { return t.Format(layout) }))
	default:
		return nil
	}
	text.Lineage = v.Lineage
	return text
}

var truths = map[string]bool{"true": true, "t": true, "yes": true, "y": true, "1": true, "false": false, "f": false, "no": false, "n": false, "0": false}

// fromText returns nil for a list.
func (b *binder) fromText(v *Value, to schema.Type) *Value {
	invalid := fmt.Errorf("the text is no %s", to)
	switch {
	case to.IsList():
		return nil
	case to.Kind == schema.Binary:
		return &Value{Type: to, read: v.read}
	case to.Kind == schema.Boolean:
		return apply1(to, v, func(s string) (bool, error) {
			if holds, known := truths[strings.ToLower(strings.TrimSpace(s))]; known {
				return holds, nil
			}
			return false, invalid
		})
	case to.Kind == schema.Float, to.Kind == schema.Double:
		return convertNumber(apply1(doubleType, v, func(s string) (float64, error) {
			if f, err := strconv.ParseFloat(strings.TrimSpace(s), 64); err == nil {
				return finite(f)
			}
			return 0, invalid
		}), to)
	case slices.Contains(numberKinds, to.Kind):
		return convertNumber(apply1(parsedType(to), v, func(s string) (decimal128.Num, error) {
			const longest = 200 // an exponent of millions would take as many digits
			d, err := decimal.NewFromString(strings.TrimSpace(s))
			if err != nil || max(d.Exponent(), -d.Exponent()) > longest {
				return decimal128.Num{}, invalid
			}
			if to.Kind != schema.Decimal {
				d = d.Truncate(0)
			}
			return roundTo(d, parsedType(to))
		}), to)
	}
	zone := b.zoneOf(to)
	return apply1(to, v, func(s string) (int64, error) {
		if t, valid := parseMoment(s, to.Kind, zone); valid {
			return encodeTime(t, to.Kind)
		}
		return 0, invalid
	})
}

// parsedType is the one in which a text is read on its way to an exact type.
func parsedType(to schema.Type) schema.Type {
	if to.Kind == schema.Decimal {
		return to
	}
	return schema.DecimalType(schema.MaxPrecision, 0)
}
